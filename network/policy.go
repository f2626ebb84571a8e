package network

import (
	"fmt"
	"net/netip"
	"slices"
)

// Policy is the meaning of a Config's egress settings under a Profile. It is
// immutable and safe for concurrent use. A nil or zero Policy denies everything.
type Policy struct {
	addresses addressTable
	names     nameMap[string] // to the entry as written
	dns       []netip.Addr
	rules     nameMap[headerRule]
	proxy     *Proxy
}

// Destination is where a sandbox sends traffic.
type Destination struct {
	// Addr is the address and port. With a Host that the policy allows, it
	// must be an address that the enforcer resolved, never the guest's choice.
	Addr netip.AddrPort
	// Host is the HTTP Host on TCP port 80 or the TLS server name on TCP port
	// 443. Other ports ignore it. Leave it empty for UDP and ICMP.
	Host string
}

// Decision is a verdict with its cause.
type Decision struct {
	Allowed bool   `json:"allowed"`
	Reason  Reason `json:"reason"`
	// Entry is the list entry that decided, as it was written, if one did. Of
	// several that match, it is the most specific, and then the first.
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
	ReasonDNS         Reason = "dns"         // allowed: a DNS server, open because a name is allowed
	ReasonInternetOff Reason = "internetOff" // denied: allow_internet_access is false
	ReasonDenyOut     Reason = "denyOut"     // denied: by address
	ReasonDefault     Reason = "default"     // allowed: nothing matched
)

const httpPort, httpsPort = 80, 443

func newPolicy(m *meaning) *Policy {
	p := &Policy{addresses: newAddressTable(m), proxy: m.proxy}
	for _, name := range m.names {
		p.names.add(name.pattern, name.text)
	}
	for _, rule := range m.rules {
		p.rules.add(rule.pattern, rule)
	}
	for _, server := range m.dns {
		addr := server.prefix.Addr()
		if p.addresses.lookup(addr).Allowed && !slices.Contains(p.dns, addr) {
			p.dns = append(p.dns, addr)
		}
	}
	return p
}

func (p *Policy) missing() bool { return p == nil || p.addresses.decisions == nil }

// Decide says whether a sandbox may reach d. It does not allocate, unless
// d.Host is outside ASCII. An IPv4-mapped address counts as IPv4.
func (p *Policy) Decide(d Destination) Decision {
	if p.missing() {
		return Decision{Reason: ReasonNoPolicy}
	}
	if !d.Addr.IsValid() {
		return Decision{Reason: ReasonInvalid}
	}
	byAddress := p.addresses.lookup(d.Addr.Addr())
	// Blocked comes before names, or a tenant could point a name of its own at
	// the platform's network.
	if port := d.Addr.Port(); (port == httpPort || port == httpsPort) && byAddress.Reason != ReasonBlocked {
		if entry, ok := p.names.match(d.Host); ok {
			return Decision{Allowed: true, Reason: ReasonAllowOut, Entry: entry}
		}
	}
	return *byAddress
}

// MatchName returns the entry of allowOut that covers a name, as it was
// written. It tells an enforcer which names to resolve; only Decide says
// whether the result may be reached.
func (p *Policy) MatchName(host string) (entry string, ok bool) {
	if p.missing() {
		return "", false
	}
	return p.names.match(host)
}

// Names returns the allowed names, "*.suffix" wildcards and "*", sorted and in
// the form of [NormalizeHost]. They hold on TCP ports 80 and 443, at every
// address that is not blocked.
func (p *Policy) Names() []string {
	if p.missing() {
		return nil
	}
	var names []string
	for name := range p.names.exact {
		names = append(names, name)
	}
	for suffix := range p.names.suffixes {
		if suffix != "" {
			suffix = "." + suffix
		}
		names = append(names, "*"+suffix)
	}
	slices.Sort(names)
	return names
}

// DNSServers returns the DNS servers that are open: none, unless a name is
// allowed. They are among the allowed ranges too.
func (p *Policy) DNSServers() []netip.Addr {
	if p.missing() {
		return nil
	}
	return slices.Clone(p.dns)
}

// Proxy returns a copy of the proxy that must carry all allowed TCP, or nil.
// Its address is in normal form, and its TLS is nil unless enabled and then
// has a ServerName.
func (p *Policy) Proxy() *Proxy {
	if p.missing() {
		return nil
	}
	return p.proxy.clone()
}

// HasRules reports whether a rule sets headers for any name.
func (p *Policy) HasRules() bool {
	if p.missing() {
		return false
	}
	for _, patterns := range []map[string]headerRule{p.rules.exact, p.rules.suffixes} {
		for _, rule := range patterns {
			if len(rule.headers) > 0 {
				return true
			}
		}
	}
	return false
}

// MatchRule returns the name or wildcard, in the form of [Policy.Names], whose
// rule sets headers for host.
func (p *Policy) MatchRule(host string) (pattern string, ok bool) {
	if rule := p.ruleFor(host); len(rule.headers) > 0 {
		return rule.pattern, true
	}
	return "", false
}

// Headers returns the headers to set on an HTTPS request to host, by canonical
// name. An exact name beats the longest wildcard, and rules do not merge.
// Placeholders go to resolve; if it fails or is nil, so must the request.
func (p *Policy) Headers(host string, resolve func(Placeholder) (Secret, error)) (map[string]Secret, error) {
	rule := p.ruleFor(host).headers
	headers := make(map[string]Secret, len(rule))
	for _, h := range rule {
		value, err := h.value.expand(resolve)
		if err != nil {
			return nil, fmt.Errorf("header %s: %w", h.name, err)
		}
		headers[h.name] = value
	}
	return headers, nil
}

func (p *Policy) ruleFor(host string) (rule headerRule) {
	if !p.missing() {
		rule, _ = p.rules.match(host)
	}
	return rule
}
