package nftables

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

const dnsPort = 53

// plan is the kernel's share of one sandbox's policy.
type plan struct {
	options  Options
	sandbox  Sandbox
	policy   *network.Policy
	families []family

	hasNames, proxied bool
	// The policy's openings, by how they are carried.
	filtered []network.Opening // to the DNS filter
	direct   []network.Opening // never through the proxy, and to the host itself too
	ordinary []network.Opening // like an allowed address
}

type family struct {
	header           string // "ip" or "ip6"
	allowed, blocked addressSet
}

func newPlan(o Options, sb Sandbox, edition string) *plan {
	policy := sb.Policy
	if o.DNSPort != 0 {
		policy = policy.WithDNSFilter()
	}
	p := &plan{options: o, sandbox: sb, policy: policy, hasNames: len(policy.NamePorts()) > 0, proxied: policy.Proxy() != nil}
	for _, opening := range policy.Openings() {
		switch {
		case !opening.Direct:
			p.ordinary = append(p.ordinary, opening)
		case !p.filters(netip.AddrPortFrom(opening.First, opening.Ports.First)):
			p.direct = append(p.direct, opening)
		}
	}
	for _, server := range policy.DNSServers() {
		if p.filters(netip.AddrPortFrom(server, dnsPort)) {
			isOperators := slices.ContainsFunc(policy.Openings(), func(o network.Opening) bool { return o.Direct && o.First == server })
			for _, protocol := range []network.Protocol{network.ProtocolUDP, network.ProtocolTCP} {
				p.filtered = append(p.filtered, network.Opening{
					Range: network.Range{First: server, Last: server}, Protocol: protocol,
					Ports: network.PortRange{First: dnsPort, Last: dnsPort}, Direct: isOperators,
				})
			}
		}
	}
	add := func(header, version string, ranges network.Ranges) {
		p.families = append(p.families, family{
			header:  header,
			allowed: addressSet{setName("allowed"+version, edition, sb.Interface), ranges.Allowed},
			blocked: addressSet{setName("blocked"+version, edition, sb.Interface), ranges.Blocked},
		})
	}
	add("ip", "4", policy.IPv4())
	add("ip6", "6", policy.IPv6())
	return p
}

func (p *plan) filters(to netip.AddrPort) bool {
	return p.policy.Route(network.Destination{Addr: to, Protocol: network.ProtocolUDP}).FilterDNS
}

// forwardsTCP reports whether the rules of [plan.filter] pass a connection.
func (p *plan) forwardsTCP(to netip.AddrPort) bool {
	route := p.policy.Route(network.Destination{Addr: to})
	return route.Allowed && !route.Proxy && !route.FilterDNS
}

// keeps reports whether every flow that the kernel carries under old goes on under p.
func (p *plan) keeps(old *plan) bool {
	if len(old.sets())+len(old.direct)+len(old.ordinary)+len(old.filtered) == 0 { // nothing was allowed
		return true
	}
	for i, f := range p.families {
		if !covers(f.allowed.ranges, old.families[i].allowed.ranges) {
			return false
		}
	}
	return (old.proxied || !p.proxied) && slices.Equal(p.filtered, old.filtered) &&
		slices.Equal(p.direct, old.direct) && slices.Equal(p.ordinary, old.ordinary)
}

func covers(outer, inner []network.Range) bool {
	for _, r := range inner {
		for len(outer) > 0 && outer[0].Last.Less(r.Last) {
			outer = outer[1:]
		}
		if len(outer) == 0 || r.First.Less(outer[0].First) {
			return false
		}
	}
	return true
}

// sets returns those that the chains use.
func (p *plan) sets() []addressSet {
	var sets []addressSet
	for _, f := range p.families {
		if len(f.allowed.ranges) > 0 {
			sets = append(sets, f.allowed)
		}
		if p.hasNames {
			sets = append(sets, f.blocked)
		}
	}
	return sets
}

// ifAllowed returns a rule for each family in which any address is allowed.
func (p *plan) ifAllowed(field, then string) []string {
	var rules []string
	for _, f := range p.families {
		if len(f.allowed.ranges) > 0 {
			rules = append(rules, fmt.Sprintf("%s %s @%s %s", f.header, field, f.allowed.name, then))
		}
	}
	return rules
}

// ifOpen returns a rule for each opening.
func ifOpen(openings []network.Opening, addr, port, then string) []string {
	var rules []string
	for _, o := range openings {
		header := "ip"
		if o.First.Is6() {
			header = "ip6"
		}
		rules = append(rules, fmt.Sprintf("%s %s %s %s %s %s %s", header, addr, rangeText(o.Range), o.Protocol, port, portsText(o.Ports), then))
	}
	return rules
}

func portsText(ports network.PortRange) string {
	if ports.First == ports.Last {
		return fmt.Sprint(ports.First)
	}
	return fmt.Sprint(ports.First, "-", ports.Last)
}

func (p *plan) chains() []chain {
	iface := p.sandbox.Interface
	return []chain{
		{name: chainName(sourceMap, iface), rules: p.sources()},
		{name: chainName(redirectMap, iface), rules: p.redirects()},
		{name: chainName(hostMap, iface), rules: ifOpen(p.direct, "daddr", "dport", "accept")},
		{name: chainName(outMap, iface), rules: p.filter("daddr", "dport")},
		{name: chainName(inMap, iface), rules: append([]string{"jump ingress"}, p.filter("saddr", "sport")...)},
	}
}

func (p *plan) sources() []string {
	var rules []string
	for _, addr := range p.sandbox.Addrs {
		if addr.Is4() {
			rules = append(rules, fmt.Sprintf("ip saddr %s accept", addr))
		} else { // a mapped destination would be judged by the wrong family's ranges
			rules = append(rules, fmt.Sprintf("ip6 saddr %s ip6 daddr != ::ffff:0:0/96 accept", addr))
		}
	}
	return rules
}

// redirects sees only the first packet of a flow.
func (p *plan) redirects() []string {
	toGateway := fmt.Sprint("redirect to :", p.options.GatewayPort)
	var rules []string
	for _, o := range p.filtered {
		then := toGateway
		if o.Protocol == network.ProtocolUDP {
			then = fmt.Sprint("redirect to :", p.options.DNSPort)
		}
		if !o.Direct {
			then = "fib daddr type != local " + then
		}
		rules = append(rules, ifOpen([]network.Opening{o}, "daddr", "dport", then)...)
	}
	rules = append(rules, "fib daddr type local accept")
	rules = append(rules, ifOpen(p.direct, "daddr", "dport", "accept")...)
	tcp := slices.DeleteFunc(slices.Clone(p.ordinary), func(o network.Opening) bool { return o.Protocol == network.ProtocolUDP })
	ifAllowed := func(then string) []string {
		return append(p.ifAllowed("daddr", then), ifOpen(tcp, "daddr", "dport", then)...)
	}
	switch {
	case p.proxied:
		rules = append(rules, ifAllowed("meta l4proto tcp "+toGateway)...)
	case p.policy.HasRules():
		// With no route, the kernel's own error lets the client try its next address.
		rules = append(rules, ifAllowed("tcp dport 443 fib daddr oif exists "+toGateway)...)
	}
	if p.hasNames {
		// No name changes the verdict on an allowed or a blocked address.
		rules = append(rules, ifAllowed("accept")...)
		for _, f := range p.families {
			rules = append(rules, fmt.Sprintf("%s daddr @%s accept", f.header, f.blocked.name))
		}
		for _, ports := range p.policy.NamePorts() {
			rules = append(rules, "tcp dport "+portsText(ports)+" "+toGateway)
		}
	}
	return rules
}

// filter judges each forwarded packet by the address and port of its far end, so
// that an update holds for open flows too. It accepts, or returns to a refusal.
func (p *plan) filter(addr, port string) []string {
	var rules []string
	if p.options.KeepOpenFlows {
		rules = append(rules, "ct state established accept")
	}
	// A flow that began under another policy has missed the redirect.
	rules = append(rules, ifOpen(p.filtered, addr, port, "return")...)
	rules = append(rules, ifOpen(p.direct, addr, port, "accept")...)
	if p.proxied {
		rules = append(rules, "meta l4proto tcp return")
	}
	return slices.Concat(rules, p.ifAllowed(addr, "accept"), ifOpen(p.ordinary, addr, port, "accept"))
}

// rangesPerScript keeps a transaction within the default size of a netlink
// buffer, which nft cannot raise from inside a user namespace.
const rangesPerScript = 2000

// fillScripts make the sets, which no rule uses yet. Were they filled by the
// transaction that first uses them, a packet could find them empty.
func (p *plan) fillScripts() []string {
	var scripts []string
	s, count := p.options.script(), 0
	for _, set := range p.sets() {
		s.declareSet(addressSet{name: set.name})
		for ranges := range slices.Chunk(set.ranges, rangesPerScript) {
			if count+len(ranges) > rangesPerScript {
				scripts = append(scripts, s.String())
				s, count = p.options.script(), 0
			}
			s.declareSet(addressSet{set.name, ranges})
			count += len(ranges)
		}
	}
	if s.declarations.Len() > 0 {
		scripts = append(scripts, s.String())
	}
	return scripts
}

// switchScript puts the plan in force, and removes the sets of earlier ones.
func (p *plan) switchScript(stale []string) string {
	s := p.options.script()
	s.replace(p.chains()...)
	s.declareLookups(p.sandbox.Interface)
	s.deleteSets(stale)
	return s.String()
}

// Render returns the table that a [Firewall] would hold for one sandbox with the
// policy p, as text that nft reads. It runs nothing, and the text has no secret.
//
// The sandbox is a stand-in: 192.0.2.2 and 2001:db8:f000::2 on the interface sbx0.
// If p needs a gateway, that is on port 15001, and a DNS filter is on port 15053.
func Render(p *network.Policy) string {
	o := Options{InterfacePrefix: "sbx", Table: "e2bnet"}
	if needsGateway(p) {
		o.GatewayPort = 15001
	}
	if p.Needs()&network.FeatureDNSFilter != 0 {
		o.DNSPort = 15053
	}
	plan := newPlan(o, Sandbox{Interface: "sbx0", Policy: p, Addrs: []netip.Addr{
		netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8:f000::2"),
	}}, "1")

	s := o.script()
	for _, set := range plan.sets() {
		s.declareSet(set)
	}
	s.declareLookups(plan.sandbox.Interface)
	for _, c := range append(plan.chains(), o.sharedChains()...) {
		if c.hook != "" {
			c.rules = append([]string{c.hook}, c.rules...)
		}
		s.declare("chain", c.name, c.rules...)
	}
	return s.String()
}

func needsGateway(p *network.Policy) bool {
	return p.Needs()&^kernelFeatures != 0
}
