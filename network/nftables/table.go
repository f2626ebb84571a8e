package nftables

import "fmt"

// The maps that lead from an interface to its sandbox's own chains. A packet
// costs the same however many sandboxes there are.
const (
	sourceMap   = "sources"
	redirectMap = "redirects"
	outMap      = "outbound"
	inMap       = "inbound"
	hostMap     = "host"
)

// The sets that count: looking an interface up adds to its element's counter.
const (
	allowedCounts = "allowed"
	deniedCounts  = "denied"
)

func chainMaps() []string   { return []string{sourceMap, redirectMap, outMap, inMap, hostMap} }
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

	departure := []string{"iifname @" + allowedCounts}
	if o.Masquerade {
		departure = append(departure, "iifname "+sandboxes+" masquerade")
	}

	return []chain{
		// Before connection tracking, which a forged packet could mislead.
		{"arrival", "type filter hook prerouting priority raw;", []string{
			"iifname != " + sandboxes + " accept",
			"iifname vmap @" + sourceMap,
			"ip6 saddr fe80::/10 " + discovery + " accept",
			"ip6 daddr ff02::/16 drop", // uncounted: router solicitations and the like
			"iifname @" + deniedCounts,
			"drop", // a refusal would go to the address's real owner
		}},
		// Chains of type nat see only the first packet of a flow.
		{"steering", "type nat hook prerouting priority dstnat - 10;", []string{
			"iifname " + sandboxes + " iifname vmap @" + redirectMap,
		}},
		{"departure", "type nat hook postrouting priority srcnat - 10;", departure},
		{"input", "type filter hook input priority filter;", input},
		// The host's connection to a slot's last user, whose flows have been
		// forgotten, must not deliver its data to the next.
		{"output", "type filter hook output priority filter;", []string{
			"oifname != " + sandboxes + " accept",
			"ct state new tcp flags & (syn | rst) == 0 reject with tcp reset",
			"ct state invalid tcp flags & (syn | rst) == 0 drop",
		}},
		// The first and third rules carry nearly all traffic.
		{"forward", "type filter hook forward priority filter;", []string{
			"iifname " + sandboxes + " oifname != " + sandboxes + " ct state new,established,related,untracked iifname vmap @" + outMap,
			"iifname " + sandboxes + " goto not_allowed",
			// A denied connection ends at the sandbox's next acknowledgement.
			"meta l4proto tcp ct state established accept",
			"oifname vmap @" + inMap,
			"oifname " + sandboxes + " drop",
		}},

		{name: "not_allowed", rules: []string{
			"ct state invalid drop", // a stray segment of a redirected connection must not reset it
			"oifname " + sandboxes + " goto deny",
			// Replies to ingress. Only a handshake, or a port that the host
			// publishes, shows that the other side began.
			"ct direction reply meta l4proto tcp accept",
			"ct direction reply ct status dnat accept",
			"goto deny",
		}},
		{name: "ingress", rules: []string{
			"ct state related accept",
			// Only with a SYN, or a forgotten outgoing connection could come back as ingress.
			"ct state new tcp flags & (syn | ack) == syn accept",
			"meta l4proto tcp drop",
			"ct direction original ct status dnat accept",
		}},
		{name: "to_host", rules: append(toHost, "iifname vmap @"+hostMap, "goto deny")},
		{name: "deny", rules: []string{"iifname @" + deniedCounts, "goto refuse"}},
		{name: "refuse", rules: []string{
			"meta l4proto tcp reject with tcp reset",
			"reject with icmpx type admin-prohibited",
		}},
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
