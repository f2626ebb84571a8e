package network

import (
	"maps"
	"net/netip"
	"slices"
)

// PortRange is the ports from First to Last, both included.
type PortRange struct{ First, Last uint16 }

func onePort(port uint16) PortRange { return PortRange{port, port} }

func (r PortRange) contains(port uint16) bool { return r.First <= port && port <= r.Last }

// Opening is a range of addresses that is allowed on some ports only.
type Opening struct {
	Range
	// Protocol is ProtocolTCP or ProtocolUDP.
	Protocol Protocol
	Ports    PortRange
	// Direct marks the operator's resolver, which is never reached through the
	// tenant's proxy, and may be in a blocked range or on the host itself.
	Direct bool
}

// Openings returns what the policy allows beyond [Ranges.Allowed]. They take
// precedence over the denied and blocked ranges, and may overlap each other.
func (p *Policy) Openings() []Opening {
	if p.missing() {
		return nil
	}
	var openings []Opening
	openDNS := func(server netip.Addr, direct bool) {
		for _, protocol := range []Protocol{ProtocolTCP, ProtocolUDP} {
			openings = append(openings, Opening{Range: Range{server, server}, Protocol: protocol, Ports: onePort(dnsPort), Direct: direct})
		}
	}
	for _, resolver := range slices.SortedFunc(maps.Keys(p.resolvers), netip.Addr.Compare) {
		openDNS(resolver, true)
	}
	for _, server := range p.dnsServers {
		if p.filterDNS && p.resolvers[server] == "" && p.addresses.lookup(server).Reason == ReasonDNS {
			openDNS(server, false)
		}
	}
	return openings
}

// NamePorts returns the TCP ports on which a name can allow an address that is
// denied but not blocked. The ranges are sorted and do not overlap.
func (p *Policy) NamePorts() []PortRange {
	if p.missing() {
		return nil
	}
	return slices.Clone(p.namePorts)
}
