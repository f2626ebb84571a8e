package network

import (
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
	if both, _, _ = x.enforce(both); !x.proxyAllowed {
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
	x := &intersection{own: newAccess(c.parsed, c.policy), limit: limit, seen: map[string]bool{}, schemes: map[uint16]bool{}, work: p.budget()}
	proxy := x.own.proxy
	x.proxyAllowed = proxy == nil || c.keptProxy != nil && c.keptProxy.Address == c.config.Egress.Proxy.Address || limit.allowsProxy(proxy)
	x.findExcess()
	return x
}

// enforce returns c, which is the config of x.own, with the lists that both sides allow.
func (x *intersection) enforce(c Config) (Config, *parsedConfig, *Policy) {
	x.reportExcess(&x.report, nil)
	if x.proxyAllowed { // without its proxy, a sandbox's traffic would go direct
		x.write(&c.Egress)
		if parsed, policy := x.check(c); policy != nil {
			return c, parsed, policy
		}
	}
	c.Egress.AllowOut, c.Egress.DenyOut, c.Egress.DNSServers = nil, []string{AllTraffic}, nil
	own := x.own
	closed := &parsedConfig{profile: own.profile, blocked: own.blocked, deny: []entry{everyAddress}, internetOff: own.internetOff, rules: own.rules, proxy: own.proxy}
	return c, closed, newLazyPolicy(closed)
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
	namesEnd  int64           // the latest entry.end of the names in allowOut
	work      budget
	truncated bool
}

// check compiles the result, or returns nil if the platform does not accept it. It also
// warns of entries that are under the ceiling, and that the result still does not fully allow.
func (x *intersection) check(both Config) (_ *parsedConfig, policy *Policy) {
	var problems report
	parsed, err := x.own.profile.parse(both, &problems, reading{})
	if err == nil {
		policy, err = x.own.profile.compile(parsed, &problems)
	}
	if err != nil {
		x.addf("allowOut", CodeNarrowed, "has no form under this sandbox's ceiling that the platform accepts, so all traffic is denied: %s", problems.Problems[0])
		return nil, nil
	}
	if len(x.Problems) > 0 {
		return parsed, policy
	}
	// Most entries are in the result as they are, and then there is nothing to search for.
	isKept := func(e *entry) bool { return x.seen[e.canonical()] }
	if !slices.ContainsFunc([][]entry{x.own.allow, x.own.ports, x.own.names}, func(list []entry) bool {
		return slices.ContainsFunc(list, func(e entry) bool { return !isKept(&e) })
	}) {
		return parsed, policy
	}
	s, last := newSearch(x.own, newAccess(parsed, policy)), -1
	for e, d := range s.exceeding(isKept) {
		if e.index != last { // a preset is reported once
			x.addf(indexed("allowOut", e.index), CodeNarrowed, "%s has no exact form under this sandbox's ceiling, so %s is denied; use the ceiling's own entries",
				shown(e.text), s.limit.describe(d, e))
		}
		if last = e.index; x.full() {
			break
		}
	}
	if s.work <= 0 {
		x.addf("allowOut", CodeNarrowed, "is too complex to compare with this sandbox's ceiling, so some entries may allow less than they say; list fewer")
	}
	return parsed, policy
}

func (x *intersection) write(e *Egress) {
	x.addNames()
	servers := x.dnsServers(e)
	// A server that one side filters must not be open to every query, now or when the last name expires.
	var unfiltered []Range
	for _, side := range []*access{x.own, x.limit} {
		filtersLonger := slices.ContainsFunc(side.names, func(e entry) bool { return e.end() > x.namesEnd })
		for _, server := range side.filteredServers() {
			if filtersLonger || !slices.Contains(servers, server) {
				unfiltered = append(unfiltered, Range{server, server})
			}
		}
	}
	usable := mergeRanges(unfiltered).complement()
	lasting := x.own.lasting()
	x.addPorts(lasting, usable)

	both, denied := lasting.intersect(x.limit.allowed).intersect(usable), x.own.denied.union(x.limit.denied)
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
	if x.truncated || x.work <= 0 {
		x.addf("allowOut", CodeNarrowed, "needs too many entries under this sandbox's ceiling, so only %d are in force; list fewer", len(x.allowOut))
	}
}

// addProxied adds the addresses that both sides allow, for a sandbox with a proxy. An
// entry would open UDP and ICMP, so what the sandbox allows only by default must not become one.
func (x *intersection) addProxied(e *Egress, both, denied rangeSet) {
	listed := both.intersect(newRangeSet(x.own.withoutExpiring(x.own.allow)))
	switch byDefault := both.intersect(listed.complement()).intersect(denied); {
	case len(byDefault) == 0:
	case x.own.profile.has(FeaturePorts):
		x.addRanges(byDefault, entry{ports: everyPort})
	case len(x.allowOut) == 0 && x.own.profile.has(FeatureIPv6):
		// No name needs a deny-all, so denyOut can list all the other addresses. A name with no
		// address is then left to the proxy, which the ceiling allows and which can reach anything.
		if x.addRanges(both.complement(), entry{}); !x.truncated {
			e.DenyOut = x.allowOut
		}
		x.allowOut, x.seen = nil, map[string]bool{}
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
	if !x.work.spend(2) {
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
	text := e.canonical()
	if x.work.spend(len(text) / 8); !x.seen[text] {
		if x.truncated = len(x.allowOut) == x.own.profile.maxEntries(); !x.truncated {
			x.seen[text], x.allowOut = true, append(x.allowOut, text)
		}
	}
	if e.pattern != "" && !x.truncated {
		x.namesEnd = max(x.namesEnd, e.end())
	}
}

// addRanges adds a set of addresses, with the ports of e.
func (x *intersection) addRanges(set rangeSet, e entry) {
	if set.covers(&everyAddress) {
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

// addPorts adds the entries with ports, and the addresses that expire.
func (x *intersection) addPorts(lasting, usable rangeSet) {
	add := func(e entry, set rangeSet) {
		if x.work.spend(len(set) / 4); e.ports.isZero() || e.ports.contains(dnsPort) {
			set = set.intersect(usable)
		}
		x.addRanges(set, e)
	}
	udp := lasting
	if x.own.proxy != nil {
		udp = newRangeSet(x.own.withoutExpiring(x.own.allow))
	}
	for i := 0; i < len(x.limit.ports) && !x.truncated; i++ {
		if e := &x.limit.ports[i]; e.udp {
			add(entry{ports: e.ports, udp: true}, udp.clip(e))
		} else {
			add(entry{ports: e.ports}, lasting.clip(e))
		}
	}
	for _, list := range [][]entry{x.own.ports, x.own.allow} {
		for i := 0; i < len(list) && !x.truncated; i++ {
			if e := &list[i]; !e.isPlainRange() {
				add(*e, x.limit.allowed.clip(e))
				for _, part := range x.limit.portOverlap(e, &x.work) {
					add(entry{ports: part.ports, udp: part.udp, until: e.until}, part.addresses)
				}
			}
		}
	}
}

func (x *intersection) addNames() {
	anyName := x.own.anyName()
	add := func(entries []entry, limit *access) {
		for i := 0; i < len(entries) && !x.truncated; i++ {
			for _, part := range limit.nameOverlap(&entries[i], &x.work) {
				x.add(part)
			}
		}
	}
	add(x.own.names, x.limit)
	if len(anyName) > 0 { // where both sides allow every address, the addresses say so
		add(anyName, &access{index: newNameIndex(x.limit.names)})
	}
	if x.own.policy.unlisted.Allowed && anyName == nil && len(x.own.names) == 0 && len(x.limit.names) > 0 {
		x.addf("denyOut", CodeNarrowed, "denies addresses that the names in this sandbox's ceiling could resolve to, so those names are denied too; "+
			"deny %q, and list the names that you need in allowOut", AllTraffic)
	}
}

// dnsServers sets the servers that both sides allow, and returns those that the
// names added so far open.
func (x *intersection) dnsServers(e *Egress) (servers []netip.Addr) {
	if e.DNSServers = nil; len(x.allowOut) == 0 {
		return nil
	}
	own := x.own.policy.At(untilTime(x.namesEnd - 1)) // a server stays open until the last name expires
	var texts []string
	for _, server := range slices.Concat(x.own.policy.dnsServers, x.limit.policy.dnsServers) {
		_, deniedByOwn := own.deniesDNSServer(server)
		_, deniedByLimit := x.limit.policy.deniesDNSServer(server)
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
