package nftables

import (
	"crypto/rand"
	"net/netip"
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

const dnsPort, httpsPort = 53, 443

// A plan is the kernel's part of one sandbox's policy. It adds no verdict of its own.
type plan struct {
	slot
	options Options
	policy  *network.Policy
	logTag  string // see eventLog
	crowded bool   // see crowdedAt

	ranges   [len(families)]network.Ranges
	proxied  bool
	captured bool // all traffic to port 53 goes to the DNS filter
	// The traffic that is open on some ports only, by how it is handled.
	filtered []network.Opening // goes to the DNS filter
	direct   []network.Opening // never goes through the proxy, and may go to the host itself
	ordinary []network.Opening // is handled like an allowed address
	// The fields above leave out the entries that expire, but for filtered.
	expiring []network.Opening

	sets   []set
	chains []sandboxChain // those that have rules
}

// A sandboxChain is reached through an element of a shared map.
type sandboxChain struct {
	chain
	verdictMap string
}

func (c sandboxChain) entry(iface string) set {
	return set{name: c.verdictMap, kind: verdictMap, elements: []element{{key: interfaceKey(iface), chain: c.name}}}
}

func newPlan(o Options, s slot, policy *network.Policy, crowded bool) *plan {
	if o.DNSPort != 0 {
		policy = policy.WithDNSFilter()
	}
	p := &plan{slot: s, options: o, policy: policy, crowded: crowded, proxied: policy.Proxy() != nil, captured: o.GatewayOnly || policy.CapturesDNS()}
	if !o.GatewayOnly {
		p.addVerdicts()
	}
	if o.ConnectionLog != nil {
		p.logTag = rand.Text()
		p.addChain(logMap, []rule{{logTo{o.LogGroup, p.logTag}}})
	}
	return p
}

func (p *plan) addVerdicts() {
	lasting := p.policy.Lasting()
	p.ranges, p.expiring = [...]network.Ranges{lasting.IPv4(), lasting.IPv6()}, p.policy.Expiring()
	p.sortOpenings(lasting.Openings())

	m := matches{addresses: p.useAddresses("allowed", func(r network.Ranges) []network.Range { return r.Allowed })}
	m.tcp, m.udp = p.useOpenings(p.ordinary)
	m.direct = p.useDNSOpenings(p.direct)
	p.addExpiring(&m)
	allowed, filtered := slices.Concat(m.addresses, m.tcp, m.udp), p.useDNSOpenings(p.filtered)
	if p.captured {
		filtered = anyOf{{portIs(tcpPort, dnsPort)}, {portIs(udpPort, dnsPort)}}
	}
	p.addChain(redirectMap, slices.Concat(p.captures(), p.redirects(m)))
	p.addChain(hostMap, m.direct.then(accept))
	p.addChain(outMap, p.filter(allowed, filtered, m.direct))
	p.addChain(inMap, p.filter(allowed.reversed(), filtered.reversed(), m.direct.reversed()))
}

func (p *plan) addChain(verdictMap string, rules []rule) {
	if len(rules) > 0 {
		p.chains = append(p.chains, sandboxChain{chain{name: verdictMap + "_" + p.iface, rules: rules}, verdictMap})
	}
}

func (p *plan) sortOpenings(lasting []network.Opening) {
	for _, o := range lasting {
		switch {
		case !o.Direct:
			p.ordinary = append(p.ordinary, o)
		case !p.filtersAt(o):
			p.direct = append(p.direct, o)
		}
	}
	if p.captured {
		return
	}
	resolvers := map[netip.Addr]bool{}
	for _, o := range slices.Concat(lasting, p.expiring) {
		if o.Direct {
			resolvers[o.First] = true
		}
	}
	for _, server := range p.policy.DNSServers() {
		if !p.filters(netip.AddrPortFrom(server, dnsPort)) {
			continue
		}
		for _, protocol := range []network.Protocol{network.ProtocolTCP, network.ProtocolUDP} {
			p.filtered = append(p.filtered, network.Opening{
				Range: network.Range{First: server, Last: server}, Protocol: protocol,
				Ports: network.PortRange{First: dnsPort, Last: dnsPort}, Direct: resolvers[server],
			})
		}
	}
}

func (p *plan) captures() []rule {
	if !p.captured || p.options.DNSPort == 0 {
		return nil
	}
	return []rule{
		{portIs(udpPort, dnsPort), redirectTo(p.options.DNSPort)},
		{portIs(tcpPort, dnsPort), redirectTo(p.options.GatewayPort)},
	}
}

// redirects returns the rules for the first packet of a flow. They send it to
// the gateway, or leave it to the rules of [plan.filter].
func (p *plan) redirects(m matches) []rule {
	namePorts := p.policy.NamePorts()
	if len(p.filtered) == 0 && len(namePorts) == 0 && !p.proxied && !p.policy.HasRules() {
		return nil
	}
	allowed, toGateway := slices.Concat(m.addresses, m.tcp), redirectTo(p.options.GatewayPort)
	toFilter := func(direct bool) []rule {
		tcp, udp := p.useOpenings(slices.DeleteFunc(slices.Clone(p.filtered), func(o network.Opening) bool { return o.Direct != direct }))
		return slices.Concat(udp.then(redirectTo(p.options.DNSPort)), tcp.then(toGateway))
	}
	// Only the operator's resolver may be at one of the host's own addresses.
	rules := slices.Concat(toFilter(true), []rule{{isToHost, accept}}, toFilter(false), m.direct.then(accept))
	switch {
	case p.proxied:
		rules = append(rules, append(m.addresses.when(isTCP), m.tcp...).then(toGateway)...)
	case p.policy.HasRules():
		// With no route, the kernel's own error lets the client try its next address.
		rules = append(rules, allowed.when(portIs(tcpPort, httpsPort)).then(hasRoute, toGateway)...)
	}
	if len(namePorts) == 0 {
		return rules
	}
	// No name changes the verdict on an allowed or a blocked address.
	blocked := p.useAddresses("blocked", func(r network.Ranges) []network.Range { return r.Blocked })
	return slices.Concat(rules, allowed.then(accept), blocked.then(accept), p.usePorts(namePorts).then(toGateway))
}

// filter returns the rules that judge each forwarded packet by its remote end,
// so that an update holds for open flows too. They accept, or return to a refusal.
func (p *plan) filter(allowed, filtered, direct anyOf) []rule {
	return slices.Concat(
		rules(ruleIf(p.options.KeepOpenFlows, isEstablished, accept)),
		// A flow that began under another policy has missed the redirect.
		filtered.then(leave),
		direct.then(accept),
		rules(ruleIf(p.proxied, isTCP, leave)),
		allowed.then(accept),
	)
}

func (p *plan) filters(to netip.AddrPort) bool {
	if p.captured {
		return to.Port() == dnsPort
	}
	return p.policy.Route(network.Destination{Addr: to, Protocol: network.ProtocolUDP}).FilterDNS
}

func (p *plan) filtersAt(o network.Opening) bool {
	return p.filters(netip.AddrPortFrom(o.First, o.Ports.First))
}

// forwardsTCP reports whether the rules of [plan.filter] accept a connection.
func (p *plan) forwardsTCP(to netip.AddrPort) bool {
	route := p.policy.Route(network.Destination{Addr: to})
	return route.Allowed && !route.Proxy && !route.FilterDNS
}

// keepsDNS reports whether DNS queries take the same path as under old.
func (p *plan) keepsDNS(old *plan) bool {
	return len(old.chains) == 0 || p.captured == old.captured && slices.Equal(p.filtered, old.filtered) && slices.Equal(p.direct, old.direct)
}

// keepsForwarded reports whether p surely forwards all that old does.
func (p *plan) keepsForwarded(old *plan) bool {
	if len(old.expiring) > 0 && !slices.Equal(p.expiring, old.expiring) {
		return false
	}
	for i, ranges := range p.ranges {
		if !covers(ranges.Allowed, old.ranges[i].Allowed) {
			return false
		}
	}
	return len(old.chains) == 0 || (old.proxied || !p.proxied) && (len(old.ordinary) == 0 || slices.Equal(p.ordinary, old.ordinary))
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
