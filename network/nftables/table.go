package nftables

import "fmt"

// The maps that lead from an interface to its sandbox's own chains. A packet
// costs the same however many sandboxes there are.
const (
	sourceMap   = "sources"
	redirectMap = "redirects"
	outMap      = "outbound"
	inMap       = "inbound"
)

// The sets that count: looking an interface up adds to its element's counter.
const (
	allowedCounts = "allowed"
	deniedCounts  = "denied"
)

func chainMaps() []string   { return []string{sourceMap, redirectMap, outMap, inMap} }
func counterSets() []string { return []string{allowedCounts, deniedCounts} }

func chainName(chainMap, iface string) string { return chainMap + "_" + iface }

// declareLookups declares the maps and counters, with entries for iface if it is set.
func (s *script) declareLookups(iface string) {
	entry := func(declaration, value string) string {
		if iface == "" {
			return declaration
		}
		return fmt.Sprintf("%s elements = { %q%s }", declaration, iface, value)
	}
	for _, name := range chainMaps() {
		s.declare("map", name, entry("type ifname : verdict;", " : jump "+chainName(name, iface)))
	}
	for _, name := range counterSets() {
		s.declare("set", name, entry("type ifname; counter;", ""))
	}
}

// sharedChains returns the rules that hold for every sandbox. Each lookup of a
// sandbox's filter is followed by a refusal, which is what an interface gets
// while it is not attached.
func (o Options) sharedChains() []chain {
	const discovery = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert }"
	sandboxes := fmt.Sprintf("%q", o.InterfacePrefix+"*")

	input := []string{"iifname " + sandboxes + " goto to_host"}
	toHost := []string{discovery + " accept", "ct state invalid drop", "ct direction reply accept"}
	for _, port := range o.gatewayPorts() {
		// The gateway trusts source addresses, and only a sandbox's are checked.
		input = append(input, port+" ct direction original goto refuse")
		toHost = append(toHost, port+" ct status dnat accept")
	}

	var departure []string
	if o.Masquerade {
		departure = []string{"iifname " + sandboxes + " masquerade"}
	}

	return []chain{
		{name: "refuse", rules: []string{
			"meta l4proto tcp reject with tcp reset",
			"reject with icmpx type admin-prohibited",
		}},
		{name: "deny", rules: []string{"iifname @" + deniedCounts, "goto refuse"}},
		{name: "allow", rules: []string{"iifname @" + allowedCounts, "accept"}},
		{name: "check_source", rules: []string{
			"ip6 daddr ::ffff:0:0/96 iifname @" + deniedCounts + " drop",
			"iifname vmap @" + sourceMap,
			"ip6 saddr fe80::/10 " + discovery + " accept",
			// A link's own chatter, such as router solicitations, is not counted.
			"ip6 daddr ff02::/16 drop",
			"iifname @" + deniedCounts,
			"drop", // a refusal would go to the address's real owner
		}},
		{name: "to_host", rules: append(toHost, "goto deny")},
		{name: "from_sandbox", rules: []string{
			// A stray segment of a redirected connection must not leave or reset it.
			"ct state invalid drop",
			"oifname " + sandboxes + " goto deny",
			// Replies to ingress. Only a handshake, or a port that the host
			// publishes, shows that the other side began.
			"ct direction reply meta l4proto tcp accept",
			"ct direction reply ct status dnat accept",
			"iifname vmap @" + outMap,
			"goto deny",
		}},
		{name: "ingress", rules: []string{
			"ct state related accept",
			// Or a forgotten outgoing connection could come back as ingress.
			"ct state new tcp flags & (syn | ack) != syn drop",
			"ct direction original meta l4proto tcp accept",
			"ct direction original ct status dnat accept",
		}},

		// Before connection tracking, which a forged packet could mislead.
		{"arrival", "type filter hook prerouting priority raw;", []string{"iifname " + sandboxes + " goto check_source"}},
		{"steering", "type nat hook prerouting priority dstnat - 10;", []string{
			"iifname " + sandboxes + " fib daddr type != local iifname vmap @" + redirectMap,
		}},
		{"input", "type filter hook input priority filter;", input},
		{"forward", "type filter hook forward priority filter;", []string{
			"iifname " + sandboxes + " goto from_sandbox",
			"oifname vmap @" + inMap,
			"oifname " + sandboxes + " drop",
		}},
		{"departure", "type nat hook postrouting priority srcnat;", departure},
	}
}

func (o Options) gatewayPorts() []string {
	var ports []string
	if o.GatewayPort != 0 {
		ports = append(ports, fmt.Sprint("tcp dport ", o.GatewayPort))
	}
	if o.DNSPort != 0 {
		ports = append(ports, fmt.Sprint("udp dport ", o.DNSPort))
	}
	return ports
}

// installScript leaves the chains of sandboxes as they are.
func (o Options) installScript() string {
	s := o.script()
	fmt.Fprintf(&s.before, "add table %s\n", s.table)
	s.declareLookups("")
	s.replace(o.sharedChains()...)
	return s.String()
}

// removalScript removes all of an interface's that exists.
func (o Options) removalScript(iface string, sets []string) string {
	s := o.script()
	for _, name := range append(chainMaps(), counterSets()...) {
		s.delete("element", fmt.Sprintf("%s { %q }", name, iface))
	}
	for _, name := range chainMaps() {
		s.replace(chain{name: chainName(name, iface)})
		s.delete("chain", chainName(name, iface))
	}
	s.declareLookups(iface)
	s.deleteSets(sets)
	return s.String()
}
