package nftables

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

const dnsPort = 53

// plan is the kernel's share of one sandbox's policy.
type plan struct {
	options  Options
	sandbox  Sandbox
	families []family

	hasNames, proxied bool
	filtered          []netip.Addr // the DNS servers behind the filter
	filteredOnly      []netip.Addr // those of them that nothing else allows
}

type family struct {
	header           string // "ip" or "ip6"
	allowed, blocked addressSet
}

func newPlan(o Options, sb Sandbox, edition string) *plan {
	policy := sb.Policy
	p := &plan{options: o, sandbox: sb, hasNames: len(policy.Names()) > 0, proxied: policy.Proxy() != nil}
	if o.DNSPort != 0 {
		p.filtered = policy.DNSServers()
	}
	v4 := policy.IPv4()
	for _, server := range p.filtered {
		if p.decide(server).Reason == network.ReasonDNS {
			p.filteredOnly = append(p.filteredOnly, server)
			v4.Allowed = without(v4.Allowed, server)
		}
	}
	add := func(header, version string, ranges network.Ranges) {
		p.families = append(p.families, family{
			header:  header,
			allowed: addressSet{setName("allowed"+version, edition, sb.Interface), ranges.Allowed},
			blocked: addressSet{setName("blocked"+version, edition, sb.Interface), ranges.Blocked},
		})
	}
	add("ip", "4", v4)
	add("ip6", "6", policy.IPv6())
	return p
}

func (p *plan) decide(addr netip.Addr) network.Decision {
	return p.sandbox.Policy.Decide(network.Destination{Addr: netip.AddrPortFrom(addr, 0)})
}

func without(ranges []network.Range, addr netip.Addr) []network.Range {
	var rest []network.Range
	for _, r := range ranges {
		if addr.Less(r.First) || r.Last.Less(addr) {
			rest = append(rest, r)
			continue
		}
		if r.First != addr {
			rest = append(rest, network.Range{First: r.First, Last: addr.Prev()})
		}
		if r.Last != addr {
			rest = append(rest, network.Range{First: addr.Next(), Last: r.Last})
		}
	}
	return rest
}

func (p *plan) filters(to netip.AddrPort) bool {
	return to.Port() == dnsPort && slices.Contains(p.filtered, to.Addr())
}

// forwardsTCP reports whether the rules of [plan.filter] pass a connection.
func (p *plan) forwardsTCP(to netip.AddrPort) bool {
	return p.decide(to.Addr()).Allowed && !p.proxied && !p.filters(to) && !slices.Contains(p.filteredOnly, to.Addr())
}

// keeps reports whether every flow that the kernel carries under old goes on under p.
func (p *plan) keeps(old *plan) bool {
	if len(old.sets()) == 0 { // nothing was allowed
		return true
	}
	for i, f := range p.families {
		if !covers(f.allowed.ranges, old.families[i].allowed.ranges) {
			return false
		}
	}
	return (old.proxied || !p.proxied) && slices.Equal(p.filtered, old.filtered)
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

func (p *plan) chains() []chain {
	iface := p.sandbox.Interface
	return []chain{
		{name: chainName(sourceMap, iface), rules: p.sources()},
		{name: chainName(redirectMap, iface), rules: p.redirects()},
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
	if len(p.filtered) > 0 {
		servers := "ip daddr " + listText(p.filtered)
		rules = append(rules,
			fmt.Sprintf("%s udp dport %d redirect to :%d", servers, dnsPort, p.options.DNSPort),
			fmt.Sprintf("%s tcp dport %d %s", servers, dnsPort, toGateway))
	}
	switch {
	case p.proxied:
		rules = append(rules, p.ifAllowed("daddr", "meta l4proto tcp "+toGateway)...)
	case p.sandbox.Policy.HasRules():
		rules = append(rules, p.ifAllowed("daddr", "tcp dport 443 "+toGateway)...)
	}
	if p.hasNames {
		// No name changes the verdict on an allowed or a blocked address.
		rules = append(rules, p.ifAllowed("daddr", "accept")...)
		for _, f := range p.families {
			rules = append(rules, fmt.Sprintf("%s daddr @%s accept", f.header, f.blocked.name))
		}
		rules = append(rules, "tcp dport 80 "+toGateway, "tcp dport 443 "+toGateway)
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
	if p.proxied {
		rules = append(rules, "meta l4proto tcp return")
	}
	if len(p.filtered) > 0 {
		rules = append(rules, fmt.Sprintf("ip %s %s meta l4proto { tcp, udp } th %s %d return", addr, listText(p.filtered), port, dnsPort))
	}
	return append(rules, p.ifAllowed(addr, "accept")...)
}

func listText(addrs []netip.Addr) string {
	texts := make([]string, len(addrs))
	for i, addr := range addrs {
		texts[i] = addr.String()
	}
	return "{ " + strings.Join(texts, ", ") + " }"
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
// If p needs a gateway, that is on port 15001 and does not filter DNS.
func Render(p *network.Policy) string {
	o := Options{InterfacePrefix: "sbx", Table: "e2bnet"}
	if needsGateway(p) {
		o.GatewayPort = 15001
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
	return len(p.Names()) > 0 || p.HasRules() || p.Proxy() != nil
}
