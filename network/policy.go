package network

import (
	"net/netip"
	"slices"
	"sync"
)

// Policy is a Config's egress settings, compiled under a Profile. It is the only
// source of verdicts: enforcers call Decide or Route, or load its data. It is
// immutable and safe for concurrent use. A nil or zero Policy denies everything.
type Policy struct {
	addresses addressTable
	unlisted  Decision // for an address that no entry lists
	ports     portTable

	nameEntries []entry
	names       nameMap[entry]            // indexes nameEntries
	crowds      map[*requestPattern]crowd // by the pattern of the entry that stands for it in names
	namePorts   []PortRange

	dnsServers []netip.Addr
	dnsEntries []string              // dnsServers, as written
	resolvers  map[netip.Addr]string // the open Profile.DefaultDNSServers, each with its text
	filterDNS  bool
	captureDNS bool

	rules nameMap[headerRule]
	proxy *Proxy
	needs Features

	source *parsedConfig // only if some entry expires
	lazy   *lazyBuild
}

func newPolicy(c *parsedConfig) *Policy {
	p := new(Policy)
	p.build(c)
	return p
}

// newLazyPolicy is for an Admission, whose Policy most callers never read.
func newLazyPolicy(c *parsedConfig) *Policy { return &Policy{lazy: &lazyBuild{from: c}} }

type lazyBuild struct {
	sync.Once
	from *parsedConfig
}

func (p *Policy) build(c *parsedConfig) {
	p.addresses, p.proxy, p.needs = newAddressTable(c), c.proxy, c.needs()
	p.filterDNS, p.captureDNS = c.profile.has(FeatureDNSFilter), c.profile.CaptureDNS
	p.unlisted = p.addresses.unlisted(c.allow)
	p.ports, p.nameEntries = newPortTable(c.ports), c.names
	p.addNames(c)
	for i := range c.names {
		name := &c.names[i]
		if ports := name.namePorts(); !slices.Equal(ports, p.namePorts[max(len(p.namePorts)-len(ports), 0):]) {
			p.namePorts = append(p.namePorts, ports...)
		}
	}
	p.namePorts = mergePorts(p.namePorts)
	for i := range c.rules {
		p.rules.add(c.rules[i].pattern, &c.rules[i])
	}
	p.openDNS(c)
	if c.expires {
		p.source = c
	}
}

// missing comes before any other use of p, because it also builds a lazy Policy.
func (p *Policy) missing() bool {
	if p != nil && p.lazy != nil {
		p.buildOnce()
	}
	return p == nil || p.addresses.decisions == nil
}

func (p *Policy) buildOnce() { p.lazy.Do(func() { p.build(p.lazy.from) }) }

// Needs returns the features that an enforcer must have to enforce all of p. An
// enforcer that lacks one must refuse p.
func (p *Policy) Needs() Features {
	switch {
	case p.missing():
		return 0
	case p.filterDNS && len(p.dnsServers) > 0, p.captureDNS && len(p.resolvers) > 0:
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
	if found := p.names.first(host); found != nil {
		return found.text, true
	}
	return "", false
}

// Names returns the allowed names, "*.suffix" wildcards and "*", sorted and in
// the form of [NormalizeHost]. They hold on TCP ports 80 and 443, at every
// address that is not blocked. Entries with ports or requests are not among them.
func (p *Policy) Names() []string {
	return p.sortedNames(func(e entry) bool { return e.ports.isZero() })
}

// AllNames is like [Policy.Names], but includes the names of entries with ports or
// requests. The DNS filter allows lookups of all of them.
func (p *Policy) AllNames() []string { return p.sortedNames(func(entry) bool { return true }) }

func (p *Policy) sortedNames(want func(entry) bool) (names []string) {
	if p.missing() {
		return nil
	}
	for _, e := range p.nameEntries {
		if want(e) {
			names = append(names, e.pattern)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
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
