package network

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// Destination is where a sandbox sends traffic.
type Destination struct {
	// Addr is the address and port. When Host is a name that the policy allows,
	// give Decide an address that the enforcer resolved, never the guest's choice.
	Addr netip.AddrPort
	// Host is the HTTP Host on TCP port 80, the TLS server name on TCP port 443,
	// the name in a DNS query or, on another TCP port, the name that the guest
	// looked up. Other protocols ignore it.
	Host string
	// Protocol is TCP if it is empty.
	Protocol Protocol
	// Method and Path, if set, describe one HTTP request, with the path escaped as
	// the guest sent it. Without them, a request entry allows the connection
	// itself, and [Route.Inspect] says that each request must be decided too.
	Method, Path string
}

// Protocol is a kind of traffic.
type Protocol string

// The protocols. Any other is decided by address alone, as ICMP is.
const (
	ProtocolTCP  Protocol = "tcp"
	ProtocolUDP  Protocol = "udp"
	ProtocolICMP Protocol = "icmp"
	ProtocolDNS  Protocol = "dns" // a query for Host, sent to the server at Addr; for port entries it is UDP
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
	ReasonDNS         Reason = "dns"         // allowed: port 53 of a DNS server that the policy opens
	ReasonDNSFilter   Reason = "dnsFilter"   // denied: a query for a name that is not allowed
	ReasonInternetOff Reason = "internetOff" // denied: allow_internet_access is false
	ReasonDenyOut     Reason = "denyOut"     // denied: by address
	ReasonProxy       Reason = "egressProxy" // denied: not TCP, so it would go around the proxy
	ReasonDefault     Reason = "default"     // allowed: nothing matched

	// ReasonCeiling denies what a config allows and the operator's ceiling does
	// not. A Policy never gives it: see [Profile.Intersect].
	ReasonCeiling Reason = "ceiling"
)

const dnsPort, httpPort, httpsPort = 53, 80, 443

// Decide says whether a sandbox may reach d. It does not allocate, unless
// d.Host is outside ASCII or has dozens of request entries, or a segment of d.Path
// is very long. An IPv4-mapped address counts as IPv4.
func (p *Policy) Decide(d Destination) Decision {
	decision, _ := p.decide(&d)
	return decision
}

// decide also returns the entry of the name that allows the connection, if one does.
func (p *Policy) decide(d *Destination) (Decision, *entry) {
	if p.missing() {
		return Decision{Reason: ReasonNoPolicy}, nil
	}
	if !d.Addr.IsValid() {
		return Decision{Reason: ReasonInvalid}, nil
	}
	if p.captureDNS && d.isDNSPort() {
		return p.decideCaptured(d), nil
	}
	if d.Protocol == ProtocolDNS && p.isFiltered(d) {
		return p.decideQuery(d.Host), nil
	}
	byAddress := p.decideAddress(d)
	// Before names, or a tenant could point a name of its own at the platform's network.
	if byAddress.Reason == ReasonBlocked {
		return byAddress, nil
	}
	if name := p.matchName(d); name != nil && (name.request == nil || !byAddress.Allowed) {
		return allowedBy(name.text), name
	}
	return byAddress, nil
}

func allowedBy(entry string) Decision {
	return Decision{Allowed: true, Reason: ReasonAllowOut, Entry: entry}
}

// decideAddress ignores d.Host.
func (p *Policy) decideAddress(d *Destination) Decision {
	if p.isResolver(d) {
		return Decision{Allowed: true, Reason: ReasonDNS, Entry: p.resolvers[d.Addr.Addr().Unmap()]}
	}
	decision := p.addresses.lookup(d.Addr.Addr())
	switch {
	case p.goesAroundProxy(decision, d):
		return Decision{Reason: ReasonProxy}
	case decision.Allowed || decision.Reason == ReasonBlocked:
		return *decision
	case d.isDNSPort():
		if i := slices.Index(p.dnsServers, d.Addr.Addr().Unmap()); i >= 0 {
			return Decision{Allowed: true, Reason: ReasonDNS, Entry: p.dnsEntries[i]}
		}
	}
	if entry, ok := p.ports.match(d); ok {
		return allowedBy(entry)
	}
	return *decision
}

// goesAroundProxy reports whether d would leave directly, though the tenant has a proxy
// and no entry names d. SOCKS5 carries only TCP here. DNS passes, or no name would resolve.
func (p *Policy) goesAroundProxy(byAddress *Decision, d *Destination) bool {
	return p.proxy != nil && byAddress.Reason == ReasonDefault && !d.Protocol.isTCP() && !d.isDNSPort()
}

var filteredOut = Decision{Reason: ReasonDNSFilter}

func (p *Policy) decideQuery(name string) Decision {
	if entry := p.names.first(name); entry != nil {
		return allowedBy(entry.text)
	}
	return filteredOut
}

// matchName returns the entry that allows d.Host on d's port, or nil. It prefers
// an entry that allows every request, since then none needs inspecting.
func (p *Policy) matchName(d *Destination) *entry {
	port, isRequest := d.Addr.Port(), d.Method != "" || d.Path != ""
	isWeb := port == httpPort || port == httpsPort
	if !d.Protocol.isTCP() || !isWeb && p.needs&(FeatureNamePorts|FeatureRequests) == 0 {
		return nil
	}
	var byRequest *entry
	var path requestPath
	path.text, _, _ = strings.Cut(d.Path, "?")
	whole := p.names.find(d.Host, func(e *entry) bool {
		switch {
		case e.ports.isZero():
			return isWeb
		case e.request == nil || !e.ports.contains(port):
			return e.ports.contains(port)
		case byRequest == nil && isRequest:
			byRequest = p.matchRequest(e, d.Method, &path)
		case byRequest == nil:
			byRequest = e
		}
		return false
	})
	return cmp.Or(whole, byRequest)
}

func (d *Destination) isDNSPort() bool { return d.Addr.Port() == dnsPort && d.Protocol.hasPorts() }

// isResolver reports whether d is port 53 of an open Profile.DefaultDNSServers.
func (p *Policy) isResolver(d *Destination) bool {
	return d.isDNSPort() && p.resolvers[d.Addr.Addr().Unmap()] != ""
}

func (p *Policy) isFiltered(d *Destination) bool {
	return p.filterDNS && d.isDNSPort() && (p.captureDNS || slices.Contains(p.dnsServers, d.Addr.Addr().Unmap()))
}
