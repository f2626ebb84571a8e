package network

import (
	"net/netip"
	"slices"
)

// Destination is where a sandbox sends traffic.
type Destination struct {
	// Addr is the address and port. When Host is a name that the policy allows,
	// give Decide an address that the enforcer resolved, never the guest's choice.
	Addr netip.AddrPort
	// Host is the HTTP Host on TCP port 80, the TLS server name on TCP port 443,
	// or the name in a DNS query. Other protocols ignore it.
	Host string
	// Protocol is TCP if it is empty.
	Protocol Protocol
}

// Protocol is a kind of traffic.
type Protocol string

// The protocols. Any other is decided by address alone, as ICMP is.
const (
	ProtocolTCP  Protocol = "tcp"
	ProtocolUDP  Protocol = "udp"
	ProtocolICMP Protocol = "icmp"
	ProtocolDNS  Protocol = "dns" // a query for Host, sent to the server at Addr
)

func (p Protocol) isTCP() bool    { return p == "" || p == ProtocolTCP }
func (p Protocol) hasPorts() bool { return p.isTCP() || p == ProtocolUDP || p == ProtocolDNS }

// Decision is a verdict with its cause.
type Decision struct {
	Allowed bool   `json:"allowed"`
	Reason  Reason `json:"reason"`
	// Entry is the list entry that decided, as it was written, if one did. When
	// several match, it is the most specific, and then the first.
	Entry string `json:"entry,omitzero"`
}

// Reason says which step decided. Later versions may add more.
type Reason string

// The reasons, in order of precedence.
const (
	ReasonNoPolicy    Reason = "noPolicy"    // denied: the Policy is nil
	ReasonInvalid     Reason = "invalid"     // denied: the destination has no address
	ReasonBlocked     Reason = "blocked"     // denied: in an always-denied range
	ReasonAllowOut    Reason = "allowOut"    // allowed: by name, or else by address
	ReasonDNS         Reason = "dns"         // allowed: a DNS server that the policy opens
	ReasonDNSFilter   Reason = "dnsFilter"   // denied: a query for another name, or other traffic to a DNS server
	ReasonInternetOff Reason = "internetOff" // denied: allow_internet_access is false
	ReasonDenyOut     Reason = "denyOut"     // denied: by address
	ReasonDefault     Reason = "default"     // allowed: nothing matched
)

const dnsPort, httpPort, httpsPort = 53, 80, 443

// Decide says whether a sandbox may reach d. It does not allocate, unless
// d.Host is outside ASCII. An IPv4-mapped address counts as IPv4.
func (p *Policy) Decide(d Destination) Decision {
	if p.missing() {
		return Decision{Reason: ReasonNoPolicy}
	}
	if !d.Addr.IsValid() {
		return Decision{Reason: ReasonInvalid}
	}
	if d.Protocol == ProtocolDNS && p.isFiltered(d) {
		return p.decideQuery(d.Host)
	}
	byAddress := p.decideAddress(d)
	// Before names, or a tenant could point a name of its own at the platform's network.
	if byAddress.Reason == ReasonBlocked {
		return byAddress
	}
	if entry, ok := p.matchName(d); ok {
		return allowedBy(entry)
	}
	return byAddress
}

func allowedBy(entry string) Decision {
	return Decision{Allowed: true, Reason: ReasonAllowOut, Entry: entry}
}

// decideAddress ignores d.Host.
func (p *Policy) decideAddress(d Destination) Decision {
	if p.isResolver(d) {
		return Decision{Allowed: true, Reason: ReasonDNS, Entry: p.resolvers[d.Addr.Addr().Unmap()]}
	}
	decision := p.addresses.lookup(d.Addr.Addr())
	if decision.Reason == ReasonDNS && p.filterDNS && !d.isDNSPort() {
		return Decision{Reason: ReasonDNSFilter}
	}
	return *decision
}

func (p *Policy) decideQuery(name string) Decision {
	if entry, ok := p.names.match(name); ok {
		return allowedBy(entry)
	}
	return Decision{Reason: ReasonDNSFilter}
}

// matchName returns the entry that allows d.Host on d's port.
func (p *Policy) matchName(d Destination) (entry string, ok bool) {
	if port := d.Addr.Port(); !d.Protocol.isTCP() || port != httpPort && port != httpsPort {
		return "", false
	}
	return p.names.match(d.Host)
}

func (d Destination) isDNSPort() bool { return d.Addr.Port() == dnsPort && d.Protocol.hasPorts() }

// isResolver reports whether d is port 53 of an open Profile.DefaultDNSServers.
func (p *Policy) isResolver(d Destination) bool {
	return d.isDNSPort() && p.resolvers[d.Addr.Addr().Unmap()] != ""
}

func (p *Policy) isFiltered(d Destination) bool {
	return p.filterDNS && d.isDNSPort() && slices.Contains(p.dnsServers, d.Addr.Addr().Unmap())
}
