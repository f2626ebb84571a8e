package network

import (
	"net/netip"
	"slices"
	"strings"
)

// parsedConfig is a valid Config, parsed. Validation and compilation both work
// from it, so whatever validates also compiles.
type parsedConfig struct {
	profile                   Profile
	blocked, allow, deny, dns []addressEntry
	names                     []nameEntry
	internetOff               bool
	ownDNSServers             bool // the config lists them
	rules                     []headerRule
	proxy                     *Proxy
}

// needs leaves out the settings that have no effect, such as a rule with no headers.
func (c *parsedConfig) needs() (needs Features) {
	need := func(feature Features, used bool) {
		if used {
			needs |= feature
		}
	}
	isIPv6 := func(entry addressEntry) bool { return entry.prefix.Addr().Is6() }
	need(FeatureIPv6, slices.ContainsFunc(c.allow, isIPv6) || slices.ContainsFunc(c.deny, isIPv6))
	need(FeatureDNSServers, c.ownDNSServers && len(c.names) > 0)
	need(FeatureProxy, c.proxy != nil)
	for _, name := range c.names {
		needs |= FeatureNames
		need(FeatureWildcards, isWildcard(name.pattern))
	}
	for _, rule := range c.rules {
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
	purpose purpose
}

// purpose says whether the caller wants the lists' entries, or only their problems.
type purpose bool

const toValidate, toCompile purpose = false, true

func (p Profile) parse(c Config, problems *report, purpose purpose) (*parsedConfig, error) {
	blocked, err := p.blocked()
	if err != nil {
		return nil, err
	}
	if err := p.checkDefaultDNSServers(); err != nil {
		return nil, err
	}
	in := &parser{report: problems, purpose: purpose, parsedConfig: parsedConfig{profile: p, blocked: blocked, internetOff: c.internetOff()}}
	in.allow, in.names = in.readList("allowOut", c.Egress.AllowOut, allowList)
	in.deny, _ = in.readList("denyOut", c.Egress.DenyOut, denyList)
	in.requireDenyAll(c.Egress.DenyOut)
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

func (in *parser) readList(field string, texts []string, list listKind) (addresses []addressEntry, names []nameEntry) {
	if !in.within(field, len(texts), in.profile.maxEntries(), "entries") {
		return nil, nil
	}
	if in.purpose == toCompile {
		addresses = make([]addressEntry, 0, len(texts))
	}
	for i, text := range texts {
		switch e, refused := in.profile.readEntry(text, list); {
		case refused.code != "":
			in.refuseEntry(indexed(field, i), text, list, refused)
		case e.prefix.IsValid():
			if in.purpose == toCompile {
				addresses = append(addresses, addressEntry{prefix: e.prefix, text: text, index: i})
			}
		case in.purpose == toCompile, names == nil: // validation needs only the first
			names = append(names, nameEntry{pattern: e.pattern, text: text, index: i})
		}
	}
	return addresses, names
}

func (in *parser) refuseEntry(field, text string, list listKind, refused refusal) {
	why := refused.cause.Error()
	if _, err := parseEntry(text); err != nil && !in.full() { // advice is costly
		why = in.profile.advise(text, list, refused.cause)
	}
	in.addf(field, refused.code, "%s %s", shown(text), why)
}

func (in *parser) requireDenyAll(denyOut []string) {
	isAll := func(entry string) bool { return strings.TrimSpace(entry) == AllTraffic }
	if len(in.names) == 0 || in.internetOff || slices.ContainsFunc(denyOut, isAll) {
		return
	}
	if in.profile.NamesImplyDenyAll {
		in.deny = append(in.deny, addressEntry{prefix: netip.PrefixFrom(netip.IPv4Unspecified(), 0), text: AllTraffic, index: len(denyOut)})
		return
	}
	first := in.names[0]
	in.addf(indexed("allowOut", first.index), CodeNeedsDenyAll,
		"%s is a name, which needs all else denied; add %q to denyOut, or set allow_internet_access to false",
		shown(first.text), AllTraffic)
}
