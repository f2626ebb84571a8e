package network

import (
	"net/netip"
)

// Route is the whole verdict on some traffic: whether it may pass and, if so,
// how an enforcer must handle it.
type Route struct {
	Decision
	// Resolve says to ignore the guest's address, look up the Host, and give each
	// result to Decide before dialing it. If it is false, do not look up the
	// Host: the lookup itself would send the guest's data out.
	Resolve bool
	// ByName says that an entry for the Host allows the traffic, wherever the Host
	// resolves to, except for blocked addresses.
	ByName bool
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
	var byName *entry
	hasAddress, port := d.Addr.IsValid(), d.Addr.Port()
	if hasAddress || p.missing() {
		r.Decision, byName = p.decide(&d)
	} else {
		r.Decision, byName = p.decideNameAlone(&d)
	}
	if !r.Allowed {
		return r
	}
	r.FilterDNS = p.isFiltered(&d)
	r.Proxy = p.proxy != nil && d.Protocol.isTCP() && !p.isResolver(&d) && !p.isCapturedForResolver(&d)
	if r.FilterDNS || !d.Protocol.isTCP() {
		return r
	}
	hasRule := port == httpsPort && p.hasRuleFor(d.Host)
	byRequest := byName != nil && byName.request != nil
	r.ByName = byName != nil
	r.Resolve = r.ByName || !hasAddress || hasRule && p.unlisted.Allowed
	r.Inspect = hasRule || byRequest || byName != nil && port == httpPort
	r.TLS = hasRule || byRequest && byName.request.tls
	return r
}

func (p *Policy) decideNameAlone(d *Destination) (Decision, *entry) {
	var buffer [maxNameBytes]byte
	if len(normalizeHost(&buffer, d.Host)) == 0 {
		return Decision{Reason: ReasonInvalid}, nil
	}
	if d.Protocol == ProtocolDNS && p.captureDNS {
		return p.decideCaptured(d), nil
	}
	if d.Protocol == ProtocolDNS && len(p.dnsServers) > 0 {
		d.Addr = netip.AddrPortFrom(p.dnsServers[0], dnsPort)
		return p.decide(d)
	}
	unlisted := p.unlisted
	if p.goesAroundProxy(&unlisted, d) && d.Protocol != ProtocolDNS {
		return Decision{Reason: ReasonProxy}, nil
	}
	if entry, ok := p.ports.matchEveryAddress(d); ok && !unlisted.Allowed {
		unlisted = allowedBy(entry)
	}
	if name := p.matchName(d); name != nil && (name.request == nil || !unlisted.Allowed) {
		return allowedBy(name.text), name
	}
	return unlisted, nil
}

// isCapturedForResolver reports whether d will go to the operator's resolver, whatever its address.
func (p *Policy) isCapturedForResolver(d *Destination) bool {
	return p.captureDNS && d.isDNSPort() && (len(p.dnsServers) == 0 || p.resolvers[p.dnsServers[0]] != "")
}
