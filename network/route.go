package network

import (
	"net/netip"
	"slices"
)

// Route is the whole verdict on some traffic: whether it may pass and, if so,
// how an enforcer must handle it.
type Route struct {
	Decision
	// Resolve says to ignore the guest's address, look up the Host, and give each
	// result to Decide before dialing it. If it is false, do not look up the
	// Host: the lookup itself would send the guest's data out.
	Resolve bool
	// Inspect says to parse HTTP and to get a Route for each request.
	Inspect bool
	// TLS says to terminate TLS before inspecting.
	TLS bool
	// FilterDNS says to give the traffic to the DNS filter, which gets a Route
	// for each query, with ProtocolDNS.
	FilterDNS bool
	// Proxy says to connect through [Policy.Proxy].
	Proxy bool
}

// Route takes a destination as the guest gave it. d.Addr may have a port and no
// address, as a CONNECT request has. The verdict is then the one for an address
// that no entry lists, and the addresses of d.Host may still be denied.
func (p *Policy) Route(d Destination) Route {
	var r Route
	hasAddress := d.Addr.IsValid()
	if hasAddress || p.missing() {
		r.Decision = p.Decide(d)
	} else {
		r.Decision = p.decideNameAlone(d)
	}
	if !r.Allowed {
		return r
	}
	r.FilterDNS = p.isFiltered(d)
	r.Proxy = p.proxy != nil && d.Protocol.isTCP() && !p.isResolver(d)
	if r.FilterDNS || !d.Protocol.isTCP() {
		return r
	}
	_, byName := p.matchName(d)
	r.TLS = d.Addr.Port() == httpsPort && len(p.ruleFor(d.Host).headers) > 0
	r.Inspect = r.TLS || byName && d.Addr.Port() == httpPort
	r.Resolve = byName || !hasAddress || r.TLS && p.unlisted.Allowed
	return r
}

func (p *Policy) decideNameAlone(d Destination) Decision {
	var buffer [maxNameBytes]byte
	if len(normalizeHost(&buffer, d.Host)) == 0 {
		return Decision{Reason: ReasonInvalid}
	}
	if d.Protocol == ProtocolDNS && len(p.dnsServers) > 0 {
		d.Addr = netip.AddrPortFrom(p.dnsServers[0], dnsPort)
		return p.Decide(d)
	}
	if entry, ok := p.matchName(d); ok && d.Protocol != ProtocolDNS {
		return allowedBy(entry)
	}
	return p.unlisted
}

// NeedsHost reports whether a hostname can change the Route of a TCP connection
// to addr. If not, an enforcer need not wait for the guest to send one.
func (p *Policy) NeedsHost(addr netip.AddrPort) bool {
	switch r := p.Route(Destination{Addr: addr}); {
	case r.Allowed:
		return addr.Port() == httpsPort && p.HasRules()
	case r.Reason == ReasonBlocked || p.missing():
		return false
	}
	return slices.ContainsFunc(p.namePorts, func(ports PortRange) bool { return ports.contains(addr.Port()) })
}
