package network

import (
	"net/netip"
	"slices"
	"strings"
)

const (
	maxDNSServers    = 10
	defaultDNSServer = "8.8.8.8"
)

// meaning is a valid Config, parsed. Validation and compilation both work from
// it, which is why whatever validates also compiles.
type meaning struct {
	blocked, allow, deny, dns []addressEntry
	names                     []nameEntry
	internetOff               bool
	rules                     []headerRule
	proxy                     *Proxy
}

// interpreter builds the meaning of one Config.
type interpreter struct {
	*report
	meaning
	profile Profile
	purpose purpose
}

// purpose says whether the lists' entries are wanted, or only their problems.
type purpose bool

const toValidate, toCompile purpose = false, true

func (p Profile) interpret(c Config, problems *report, purpose purpose) (*meaning, error) {
	blocked, err := p.blocked()
	if err != nil {
		return nil, err
	}
	in := &interpreter{report: problems, profile: p, purpose: purpose, meaning: meaning{blocked: blocked, internetOff: c.internetOff()}}
	in.allow, in.names = in.readList("allowOut", c.Egress.AllowOut, true)
	in.deny, _ = in.readList("denyOut", c.Egress.DenyOut, false)
	in.requireDenyAll(c.Egress.DenyOut)
	in.readDNSServers(c.Egress.DNSServers)
	in.readRules(c.Egress.Rules)
	in.readProxy(c.Egress.Proxy)
	in.checkIngress(c.Ingress)
	if err := problems.err(); err != nil {
		return nil, err
	}
	return &in.meaning, nil
}

// supports reports a problem if the profile lacks the feature that a field needs.
func (in *interpreter) supports(feature Features, field string) bool {
	if !in.profile.has(feature) {
		in.addf(field, CodeUnsupported, "this platform does not enforce it; leave it out")
	}
	return in.profile.has(feature)
}

// within reports a problem if a field has more than limit of its units.
func (in *interpreter) within(field string, count, limit int, units string) bool {
	if count > limit {
		in.addf(field, CodeLimit, "has %d %s; give at most %d", count, units, limit)
	}
	return count <= limit
}

func (in *interpreter) readList(field string, list []string, takesNames bool) (addresses []addressEntry, names []nameEntry) {
	if !in.within(field, len(list), in.profile.maxEntries(), "entries") {
		return nil, nil
	}
	if in.purpose == toCompile {
		addresses = make([]addressEntry, 0, len(list))
	}
	for i, text := range list {
		refuse := func(code Code, why string) { in.addf(indexed(field, i), code, "%s %s", shown(text), why) }
		prefix, pattern, err := parseEntry(text)
		switch {
		case err != nil:
			refuse(CodeInvalid, err.Error())
		case prefix.Addr().Is6() && !in.profile.has(FeatureIPv6):
			refuse(CodeUnsupported, "is IPv6, which this platform does not filter by address; remove it")
		case prefix.IsValid():
			if in.purpose == toCompile {
				addresses = append(addresses, addressEntry{prefix: prefix, text: text, index: i})
			}
		case !takesNames:
			refuse(CodeNameInDeny, `is a name, and only addresses can be denied; deny "0.0.0.0/0" and list what you need in allowOut`)
		case !in.profile.has(FeatureNames):
			refuse(CodeUnsupported, "is a name, and this platform enforces only addresses; list its addresses or ranges")
		case isWildcard(pattern) && !in.profile.has(FeatureWildcards):
			refuse(CodeUnsupported, noWildcards)
		case in.purpose == toCompile, names == nil: // validation needs the first
			names = append(names, nameEntry{pattern: pattern, text: text, index: i})
		}
	}
	return addresses, names
}

const noWildcards = "is a wildcard, and this platform matches only exact names; list each name"

func (in *interpreter) requireDenyAll(denyOut []string) {
	isAll := func(entry string) bool { return strings.TrimSpace(entry) == AllTraffic }
	if len(in.names) == 0 || in.internetOff || slices.ContainsFunc(denyOut, isAll) {
		return
	}
	first := in.names[0]
	in.addf(indexed("allowOut", first.index), CodeNeedsDenyAll,
		"%s is a name, which needs all else denied; add %q to denyOut, or set allow_internet_access to false",
		shown(first.text), AllTraffic)
}

func (in *interpreter) readDNSServers(servers []string) {
	const field = "dnsServers"
	if servers == nil {
		servers = []string{defaultDNSServer}
	} else if !in.supports(FeatureDNSServers, field) || !in.within(field, len(servers), maxDNSServers, "entries") {
		return
	}
	for i, text := range servers {
		addr, err := netip.ParseAddr(strings.TrimSpace(text))
		if addr = addr.Unmap(); err != nil || !addr.Is4() || addr.IsUnspecified() {
			in.addf(indexed(field, i), CodeInvalid, "%s is not a server's IPv4 address; write one such as %q, with no port", shown(text), defaultDNSServer)
		} else if len(in.names) > 0 {
			in.dns = append(in.dns, addressEntry{prefix: netip.PrefixFrom(addr, addr.BitLen()), text: text, index: i})
		}
	}
}
