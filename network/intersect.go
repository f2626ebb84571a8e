package network

import (
	"cmp"
	"net/netip"
	"slices"
)

// Intersect returns a config that allows only what both c and ceiling allow. It
// keeps the other settings of c, and has no presets, so any enforcer with this
// Profile can compile it. A zero ceiling allows everything.
//
// Where no config can say exactly that, as for a name on one side and some
// addresses on the other, the result allows less, and the warnings say so. They
// also hold the problems of [Profile.CheckCeiling], whose errors Intersect shares.
func (p Profile) Intersect(c, ceiling Config) (both Config, warnings []Problem, err error) {
	x, err := p.intersectionOf(c, ceiling)
	if err != nil {
		return Config{}, nil, err
	}
	if both = c.Clone(); !x.own.hasPresets && len(x.limit.denied) == 0 {
		return both, nil, nil
	}
	if both, _ = x.enforce(both); !x.proxyAllowed {
		both.Egress.Proxy = nil
	}
	return both, x.Problems, nil
}

func (p Profile) intersectionOf(c, ceiling Config) (*intersection, error) {
	limit, err := p.parseCeiling(ceiling)
	if err != nil {
		return nil, err
	}
	parsed, err := p.parse(c, &report{}, reading{})
	if err != nil {
		return nil, err
	}
	return p.newIntersection(change{parsed: parsed}, limit), nil
}

// newIntersection takes a nil limit for none.
func (p Profile) newIntersection(c change, limit *access) *intersection {
	if limit == nil {
		limit = newAccess(&parsedConfig{profile: p, blocked: c.parsed.blocked}, nil)
	}
	x := &intersection{own: newAccess(c.parsed, c.policy), limit: limit, seen: map[string]bool{}, schemes: map[uint16]bool{}}
	proxy := x.own.proxy
	x.proxyAllowed = proxy == nil || c.keptProxy != nil && c.keptProxy.Address == c.config.Egress.Proxy.Address || limit.allowsProxy(proxy)
	x.findExcess()
	return x
}

// enforce returns c, which is the config of x.own, with the lists that both sides allow.
func (x *intersection) enforce(c Config) (Config, *Policy) {
	x.reportExcess(&x.report, func(excess) bool { return false })
	if x.proxyAllowed { // without its proxy, a sandbox's traffic would go direct
		x.write(&c.Egress)
		if policy := x.check(c); policy != nil {
			return c, policy
		}
	}
	c.Egress.AllowOut, c.Egress.DenyOut, c.Egress.DNSServers = nil, []string{AllTraffic}, nil
	own := x.own
	return c, newPolicy(&parsedConfig{
		profile: own.profile, blocked: own.blocked, deny: []entry{everyAddress}, internetOff: own.internetOff, rules: own.rules, proxy: own.proxy,
	})
}

// intersection builds the lists that two configs have in common.
type intersection struct {
	report
	own, limit   *access
	above        []excess
	proxyAllowed bool

	allowOut  []string
	seen      map[string]bool
	schemes   map[uint16]bool // see parser.checkScheme
	attempts  int             // see maxAttempts
	truncated bool
}

// maxAttempts bounds the work on lists in which many pairs give the same entry.
const maxAttempts = 1 << 18

// check compiles the result, or returns nil if the platform does not accept it. It also
// warns of entries that are under the ceiling, and that the result still does not fully allow.
func (x *intersection) check(both Config) (policy *Policy) {
	var problems report
	parsed, err := x.own.profile.parse(both, &problems, reading{})
	if err == nil {
		policy, err = x.own.profile.compile(parsed, &problems)
	}
	if err != nil {
		x.addf("allowOut", CodeNarrowed, "has no form under this sandbox's ceiling that the platform accepts, so all traffic is denied: %s", problems.Problems[0])
		return nil
	}
	if len(x.Problems) > 0 {
		return policy
	}
	result, last := newAccess(parsed, policy), -1
	for e, d := range newSearch(x.own, result).exceeding() {
		if e.index != last { // a preset is reported once
			x.addf(indexed("allowOut", e.index), CodeNarrowed, "%s has no exact form under this sandbox's ceiling, so %s is denied; use the ceiling's own entries",
				shown(e.text), result.describe(d, e))
		}
		last = e.index
	}
	return policy
}

func (x *intersection) write(e *Egress) {
	x.addNames()
	servers := x.dnsServers(e)
	// A server that one side filters must not become open to every query.
	var unfiltered []Range
	for _, server := range slices.Concat(x.own.filteredServers(), x.limit.filteredServers()) {
		if !slices.Contains(servers, server) {
			unfiltered = append(unfiltered, Range{server, server})
		}
	}
	usable := mergeRanges(unfiltered).complement()
	x.addPorts(usable)

	both, denied := x.own.allowed.intersect(x.limit.allowed).intersect(usable), x.own.denied.union(x.limit.denied)
	e.DenyOut = []string{AllTraffic}
	if texts := x.denyOut(); len(denied.complement()) > 0 && len(texts) <= x.own.profile.maxEntries() {
		e.DenyOut = texts
	} else {
		denied = newRangeSet(everything)
	}
	if x.own.proxy == nil {
		x.addRanges(both.intersect(denied), entry{})
	} else {
		x.addProxied(e, both, denied)
	}
	e.AllowOut = x.allowOut
	if x.truncated {
		x.addf("allowOut", CodeNarrowed, "needs too many entries under this sandbox's ceiling, so only %d are in force; list fewer", len(x.allowOut))
	}
}

// addProxied adds the addresses that both sides allow, for a sandbox with a proxy. An
// entry would open UDP and ICMP, so what the sandbox allows only by default must not become one.
func (x *intersection) addProxied(e *Egress, both, denied rangeSet) {
	listed := both.intersect(newRangeSet(x.own.allow))
	switch byDefault := both.intersect(listed.complement()).intersect(denied); {
	case len(byDefault) == 0:
	case len(x.allowOut) == 0 && x.own.profile.has(FeatureIPv6): // no name needs a deny-all
		if x.addRanges(both.complement(), entry{}); !x.truncated {
			e.DenyOut = x.allowOut
		}
		x.allowOut, x.seen = nil, map[string]bool{}
	case x.own.profile.has(FeaturePorts):
		x.addRanges(byDefault, entry{ports: everyPort})
	default:
		x.addf("allowOut", CodeNarrowed, "lists none of the addresses in this sandbox's ceiling, and with an egressProxy they are allowed only if listed; add those that you need")
	}
	x.addRanges(listed, entry{})
}

func (x *intersection) denyOut() (texts []string) {
	for _, e := range slices.Concat(x.own.deny, x.limit.deny) {
		texts = append(texts, e.canonical())
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// add leaves out an entry that the platform does not accept.
func (x *intersection) add(e entry) {
	if x.attempts++; x.attempts > maxAttempts+x.own.profile.maxEntries() {
		x.truncated = true
	}
	if x.truncated || !x.own.profile.has(e.needs()) {
		return
	}
	if e.request != nil {
		if tls, seen := x.schemes[e.ports.First]; seen && tls != e.request.tls {
			return
		}
		x.schemes[e.ports.First] = e.request.tls
	}
	if text := e.canonical(); !x.seen[text] {
		if x.truncated = len(x.allowOut) == x.own.profile.maxEntries(); !x.truncated {
			x.seen[text], x.allowOut = true, append(x.allowOut, text)
		}
	}
}

// addRanges adds a set of addresses, with the ports of e.
func (x *intersection) addRanges(set rangeSet, e entry) {
	if set.covers(everyAddress) {
		e.prefix = everyAddress.prefix
		x.add(e)
		return
	}
	for i := 0; i < len(set) && !x.truncated; i++ {
		prefixes := set[i].Prefixes()
		if prefixes[0] == everyAddress.prefix { // as an entry, it would mean IPv6 too
			prefixes = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/1"), netip.MustParsePrefix("128.0.0.0/1")}
		}
		for _, e.prefix = range prefixes {
			if !e.prefix.Addr().Is4In6() { // as an entry, it would mean IPv4
				x.add(e)
			}
		}
	}
}

func (x *intersection) addPorts(usable rangeSet) {
	add := func(e entry, within rangeSet) {
		if x.truncated {
			return
		}
		if within = within.intersect(newRangeSet([]entry{e})); e.ports.contains(dnsPort) {
			within = within.intersect(usable)
		}
		x.addRanges(within, e)
	}
	listed := newRangeSet(x.own.allow)
	for _, e := range x.limit.ports {
		if e.udp && x.own.proxy != nil {
			add(e, listed)
		} else {
			add(e, x.own.allowed)
		}
	}
	for _, e := range x.own.ports {
		add(e, x.limit.allowed)
		for _, other := range x.limit.ports {
			ports, overlap := e.ports.intersect(other.ports)
			if overlap && e.udp == other.udp && !x.truncated && (e.coversAll() || other.coversAll() || e.prefix.Overlaps(other.prefix)) {
				add(entry{prefix: e.prefix, ports: ports, udp: e.udp}, newRangeSet([]entry{other}))
			}
		}
	}
}

func (x *intersection) addNames() {
	limits, anyName := slices.Concat(x.limit.names, x.limit.anyName()), x.own.anyName()
	for _, e := range x.own.names {
		for _, other := range limits {
			x.addName(e, other)
		}
	}
	for _, e := range anyName {
		for _, other := range x.limit.names {
			x.addName(e, other)
		}
	}
	if x.own.policy.unlisted.Allowed && anyName == nil && len(x.own.names) == 0 && len(x.limit.names) > 0 {
		x.addf("denyOut", CodeNarrowed, "denies addresses that the names in this sandbox's ceiling could resolve to, so those names are denied too; "+
			"deny %q, and list the names that you need in allowOut", AllTraffic)
	}
}

func (x *intersection) addName(a, b entry) {
	pattern, ok := intersectPatterns(a.pattern, b.pattern)
	if !ok || x.truncated {
		return
	}
	both := entry{pattern: pattern, request: cmp.Or(a.request, b.request)}
	if a.request != nil && b.request != nil {
		if both.request, ok = a.request.intersect(b.request); !ok {
			return
		}
	}
	var shared []PortRange
	for _, ports := range a.namePorts() {
		for _, other := range b.namePorts() {
			if ports, overlap := ports.intersect(other); overlap {
				shared = append(shared, ports)
			}
		}
	}
	if slices.Equal(shared, webPorts) {
		shared = []PortRange{{}}
	}
	for _, both.ports = range shared {
		x.add(both)
	}
}

// dnsServers sets the servers that both sides allow, and returns those that the
// names added so far open.
func (x *intersection) dnsServers(e *Egress) (servers []netip.Addr) {
	if e.DNSServers = nil; len(x.allowOut) == 0 {
		return nil
	}
	var texts []string
	for _, server := range slices.Concat(x.own.policy.dnsServers, x.limit.policy.dnsServers) {
		_, deniedByOwn := x.own.deniesDNSServer(server)
		_, deniedByLimit := x.limit.deniesDNSServer(server)
		if !deniedByOwn && !deniedByLimit && !slices.Contains(servers, server) && len(servers) < maxDNSServers {
			servers, texts = append(servers, server), append(texts, server.String())
		}
	}
	if len(servers) == 0 && len(x.own.policy.dnsServers) > 0 {
		x.addf("dnsServers", CodeNarrowed, "has no server that this sandbox's ceiling allows, so no name will resolve; the ceiling's servers are %v",
			x.limit.policy.dnsServers)
	}
	switch profile := x.own.profile; {
	case slices.Equal(texts, profile.defaultDNSServers()):
	case profile.has(FeatureDNSServers):
		e.DNSServers = append([]string{}, texts...)
	default: // any name would open the default servers
		x.allowOut, servers = nil, nil
	}
	return servers
}
