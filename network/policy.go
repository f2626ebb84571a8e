package network

import (
	"fmt"
	"net/netip"
	"slices"
)

// Policy is a Config's egress settings, compiled under a Profile. It is the only
// source of verdicts: enforcers call Decide or Route, or load its data. It is
// immutable and safe for concurrent use. A nil or zero Policy denies everything.
type Policy struct {
	addresses addressTable
	unlisted  Decision        // for an address that no entry lists
	names     nameMap[string] // to the entry as written
	namePorts []PortRange

	dnsServers []netip.Addr
	resolvers  map[netip.Addr]string // the open Profile.DefaultDNSServers, each with its text
	filterDNS  bool

	rules nameMap[headerRule]
	proxy *Proxy
	needs Features
}

func newPolicy(c *parsedConfig) *Policy {
	p := &Policy{addresses: newAddressTable(c), proxy: c.proxy, filterDNS: c.profile.has(FeatureDNSFilter), needs: c.needs()}
	p.unlisted = p.addresses.unlisted(c.allow)
	for _, name := range c.names {
		p.names.add(name.pattern, name.text)
	}
	if len(c.names) > 0 {
		p.namePorts = []PortRange{onePort(httpPort), onePort(httpsPort)}
	}
	for _, rule := range c.rules {
		p.rules.add(rule.pattern, rule)
	}
	p.openDNS(c)
	return p
}

func (p *Policy) missing() bool { return p == nil || p.addresses.decisions == nil }

// Needs returns the features that an enforcer must have to enforce all of p. An
// enforcer that lacks one must refuse p.
func (p *Policy) Needs() Features {
	switch {
	case p.missing():
		return 0
	case p.filterDNS && len(p.dnsServers) > 0:
		return p.needs | FeatureDNSFilter
	}
	return p.needs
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

// Proxy returns a copy of the proxy that all allowed TCP must use, or nil. The
// address is in normal form. TLS is nil unless it is enabled, and then it has a
// ServerName.
func (p *Policy) Proxy() *Proxy {
	if p.missing() {
		return nil
	}
	return p.proxy.clone()
}

// HasRules reports whether a rule sets headers for any name.
func (p *Policy) HasRules() bool { return p.Needs()&FeatureRules != 0 }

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
// Placeholders go to resolve; if resolve fails or is nil, fail the request.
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
