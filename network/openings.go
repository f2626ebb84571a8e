package network

import (
	"slices"
	"time"
)

// Opening is a range of addresses that is allowed on some ports only.
type Opening struct {
	Range
	// Protocol is ProtocolTCP or ProtocolUDP. In the results of [Policy.Expiring],
	// it is empty for every protocol and port.
	Protocol Protocol
	Ports    PortRange
	// Direct marks the operator's resolver, which is never reached through the
	// tenant's proxy, and may be in a blocked range or on the host itself.
	Direct bool
	// Until is when it ends, for the results of [Policy.Expiring].
	Until time.Time
}

// Openings returns what the policy allows beyond [Ranges.Allowed]. They take
// precedence over the denied and blocked ranges, and may overlap each other.
func (p *Policy) Openings() []Opening {
	if p.missing() {
		return nil
	}
	return slices.Concat(p.dnsOpenings(), p.portOpenings(), p.proxyOpenings())
}

func (p *Policy) dnsOpenings() (openings []Opening) {
	for _, resolver := range p.openResolvers() {
		openings = appendDNSOpenings(openings, Opening{Range: Range{resolver, resolver}, Direct: true})
	}
	for _, server := range p.dnsServers {
		if p.resolvers[server] == "" && !p.addresses.lookup(server).Allowed {
			openings = appendDNSOpenings(openings, Opening{Range: Range{server, server}})
		}
	}
	return openings
}

// appendDNSOpenings appends o on port 53, over TCP and UDP.
func appendDNSOpenings(openings []Opening, o Opening) []Opening {
	o.Ports = onePort(dnsPort)
	for _, o.Protocol = range []Protocol{ProtocolTCP, ProtocolUDP} {
		openings = append(openings, o)
	}
	return openings
}

func (p *Policy) portOpenings() (openings []Opening) {
	if p.ports.nodes == nil {
		return nil
	}
	unblocked := p.unblocked()
	for _, node := range p.ports.nodes[1:] {
		for _, protocol := range []Protocol{ProtocolTCP, ProtocolUDP} {
			for _, ports := range node.open(protocol) {
				for _, addresses := range unblocked.within(rangeOf(node.prefix)) {
					openings = append(openings, Opening{Range: addresses, Protocol: protocol, Ports: ports})
				}
			}
		}
	}
	return openings
}

// proxyOpenings returns what a policy with a proxy allows by default: TCP, and DNS.
func (p *Policy) proxyOpenings() (openings []Opening) {
	if p.proxy == nil {
		return nil
	}
	for _, r := range p.addresses.where(func(d *Decision) bool { return d.Reason == ReasonDefault }) {
		openings = append(openings, Opening{Range: r, Protocol: ProtocolTCP, Ports: anyPort}, Opening{Range: r, Protocol: ProtocolUDP, Ports: onePort(dnsPort)})
	}
	return openings
}

func (p *Policy) unblocked() rangeSet {
	return p.addresses.where(func(d *Decision) bool { return d.Reason != ReasonBlocked })
}

// NamePorts returns the TCP ports on which a name can allow an address that is
// denied but not blocked. The ranges are sorted and do not overlap.
func (p *Policy) NamePorts() []PortRange {
	if p.missing() {
		return nil
	}
	return slices.Clone(p.namePorts)
}

// NamesWithPorts returns the names and wildcards of entries such as
// "db.example.com:5432", each with its TCP ports. [Policy.Names] leaves them out.
func (p *Policy) NamesWithPorts() map[string][]PortRange {
	names := map[string][]PortRange{}
	if p.missing() {
		return names
	}
	for _, entry := range p.nameEntries {
		if !entry.ports.isZero() && entry.request == nil {
			names[entry.pattern] = append(names[entry.pattern], entry.ports)
		}
	}
	for name, ports := range names {
		names[name] = mergePorts(ports)
	}
	return names
}
