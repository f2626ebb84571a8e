package network

import (
	"errors"
	"slices"

	"github.com/e2bnet/e2bnet/internal/parsecount"
)

// parsedConfig is a valid Config, parsed. Validation and compilation both work
// from it, so whatever validates also compiles.
type parsedConfig struct {
	profile          Profile
	blocked          *blocklist
	allow, deny, dns []entry
	ports            []entry // those of allowOut that have ports
	names            []entry
	requestPorts     map[uint16]bool // true for HTTPS
	expires          bool            // some entry does
	hasPresets       bool
	internetOff      bool
	ownDNSServers    bool // the config lists them
	rules            []headerRule
	proxy            *Proxy
}

func (c *parsedConfig) deniesAll() bool {
	return c.internetOff || slices.ContainsFunc(c.deny, entry.coversAll)
}

// deniedEntries returns what the config denies, with the IPv6 forms of its IPv4 ranges.
func (c *parsedConfig) deniedEntries() []entry {
	switch {
	case c.internetOff:
		return everything
	case c.deniesAll():
		return c.deny
	}
	return appendEmbedded(slices.Clip(c.deny), c.deny)
}

// needs leaves out the settings that have no effect, such as a rule with no headers.
func (c *parsedConfig) needs() (needs Features) {
	need := func(feature Features, used bool) {
		if used {
			needs |= feature
		}
	}
	need(FeatureDNSServers, c.ownDNSServers && len(c.names) > 0)
	need(FeatureProxy, c.proxy != nil)
	for _, entries := range [][]entry{c.allow, c.deny, c.ports, c.names} {
		for i := range entries {
			needs |= entries[i].needs()
		}
	}
	for _, rule := range c.rules {
		need(FeatureRequests, rule.request != nil)
		for _, header := range rule.headers {
			needs |= FeatureRules
			need(FeatureWildcards, isWildcard(rule.pattern))
			need(FeaturePlaceholders, header.value.hasPlaceholder())
		}
	}
	return needs
}

// parser builds one parsedConfig, and reports its problems.
type parser struct {
	*report
	parsedConfig
	reading

	restricted    entry            // the first entry that needs all else denied
	seenPresets   map[string]entry // of the valid ones, the entry that lasts longest, at the index of the first
	ruledRequests []entry          // the request entries on the port where rules apply
	hasRules      bool
	widePorts     int // see maxWidePortEntries
}

// reading says what a config is parsed for. The zero value reads a stored one, to compile it.
type reading struct {
	problemsOnly bool              // the caller does not want the lists' entries
	durations    bool              // it is a body that is yet to be admitted, so an entry may say how long it lasts
	mayBeClosed  bool              // it is an update, and what it replaces may have the deny-all
	newRules     map[string][]Rule // those that a request carries
}

func (p Profile) parse(c Config, problems *report, how reading) (*parsedConfig, error) {
	parsecount.Total.Add(1)
	blocked, err := p.blocklist()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(p.checkDefaultDNSServers(), p.checkPresets()); err != nil {
		return nil, err
	}
	in := &parser{report: problems, reading: how, hasRules: len(c.Egress.Rules) > 0, parsedConfig: parsedConfig{profile: p, blocked: blocked, internetOff: c.internetOff()}}
	in.readList("allowOut", c.Egress.AllowOut, allowList)
	in.readList("denyOut", c.Egress.DenyOut, denyList)
	in.requireDenyAll(c)
	in.readDNSServers(c.Egress.DNSServers)
	in.readRules(c.Egress.Rules)
	in.readProxy(c.Egress.Proxy)
	in.checkIngress(c.Ingress)
	if err := problems.err(); err != nil {
		return nil, err
	}
	return &in.parsedConfig, nil
}

// supports reports a problem if the profile lacks the feature that a field needs.
func (in *parser) supports(feature Features, field string) bool {
	if !in.profile.has(feature) {
		in.addf(field, CodeUnsupported, "this platform does not enforce it; leave it out")
	}
	return in.profile.has(feature)
}

// within reports a problem if a field has more than limit of its units.
func (in *parser) within(field string, count, limit int, units string) bool {
	if count > limit {
		in.addf(field, CodeLimit, "has %d %s; give at most %d", count, units, limit)
	}
	return count <= limit
}
