package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// CheckCeiling returns a [*ValidationError] if c lists something that ceiling
// does not allow: an entry of allowOut, a DNS server or a proxy. Each problem
// has CodeAboveCeiling, and names one destination that shows why. What c allows
// only by default is no problem, since [Profile.Intersect] takes it away.
//
// For an update, previous is the config that c replaces, and otherwise the zero
// Config. What it already listed passes, so a lowered ceiling never stops an
// update that only removes access.
//
// A ceiling has lists and dnsServers, and no rules or proxy. If it is not valid,
// the error is not a ValidationError, because no tenant could fix it.
func (p Profile) CheckCeiling(c, ceiling, previous Config) error {
	own, limit, err := p.parseWithCeiling(c, ceiling)
	if err != nil {
		return err
	}
	previous.AllowInternetAccess = new(bool) // only its entries count
	var before *access
	if parsed, err := p.parse(previous, &report{}, toCompile); err == nil {
		before = newAccess(parsed)
	}
	var problems report
	own.reportAbove(limit, before, problems.addf)
	return problems.err()
}

func (p Profile) parseWithCeiling(c, ceiling Config) (own, limit *access, err error) {
	parsedCeiling, err := p.parse(ceiling, &report{}, toCompile)
	if err == nil && (len(parsedCeiling.rules) > 0 || parsedCeiling.proxy != nil) {
		err = errors.New("it has rules or an egressProxy, and a ceiling only limits destinations; remove them")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("network: the ceiling is not valid: %s", err.Error())
	}
	parsed, err := p.parse(c, &report{}, toCompile)
	if err != nil {
		return nil, nil, err
	}
	return newAccess(parsed), newAccess(parsedCeiling), nil
}

// reportAbove reports what a lists beyond both the ceiling and before, which may be nil.
func (a *access) reportAbove(ceiling, before *access, addf func(field string, code Code, format string, args ...any)) {
	const above = "%s is above this sandbox's ceiling, which denies %s; %s, or ask the platform's operator"
	overCeiling, overBefore := newSearch(a, ceiling), newSearch(a, before)
	for e, d := range overCeiling.exceeding(func(e entry) bool { _, isNew := overBefore.find(e); return isNew }) {
		addf(indexed("allowOut", e.index), CodeAboveCeiling, above, shown(e.text), ceiling.describe(d, e), "narrow or remove it")
	}
	for _, server := range a.dns {
		addr := server.prefix.Addr()
		isOwn := a.ownDNSServers && slices.Contains(a.policy.dnsServers, addr)
		if d, denied := ceiling.deniesDNSServer(addr); denied && isOwn && (before == nil || !slices.Contains(before.policy.dnsServers, addr)) {
			addf(indexed("dnsServers", server.index), CodeAboveCeiling, above, shown(server.text), ceiling.describe(d, server), "remove it")
		}
	}
	if a.proxy != nil && !ceiling.allowsProxy(a.proxy) && (before == nil || before.proxy == nil || before.proxy.Address != a.proxy.Address) {
		addf("egressProxy.address", CodeAboveCeiling, above, shown(a.proxy.Address), a.proxy.Address, "remove the proxy")
	}
}

// describe writes a destination that a denies and e allows, much as an entry would.
func (a *access) describe(d Destination, e entry) string {
	addr, port := d.Addr.Addr(), d.Addr.Port()
	switch {
	case d.Protocol == ProtocolDNS:
		return fmt.Sprintf("a query for %s to %s", d.Host, d.Addr)
	case d.Protocol == ProtocolICMP:
		return "ICMP to " + addr.String()
	case d.Protocol == ProtocolUDP:
		return d.Addr.String() + "/udp"
	case d.Method != "":
		tls := a.requestPorts[port]
		if e.request != nil {
			tls = e.request.tls
		}
		return fmt.Sprintf("%s %s%s at %s", d.Method, origin(tls, d.Host, port), d.Path, addr)
	case d.Host != "":
		return fmt.Sprintf("%s:%d at %s", d.Host, port, addr)
	}
	return d.Addr.String()
}

// access is what a config allows, in the forms that set operations need.
type access struct {
	*parsedConfig
	policy *Policy
	// denied and allowed are the addresses by the lists alone, blocked or not.
	denied, allowed rangeSet
	unblocked       rangeSet
}

func newAccess(c *parsedConfig) *access {
	a := &access{parsedConfig: c, policy: newPolicy(c), denied: newRangeSet(c.deny)}
	if c.internetOff {
		a.denied = newRangeSet([]entry{everyAddress})
	}
	a.allowed, a.unblocked = a.denied.complement().union(newRangeSet(c.allow)), a.policy.unblocked()
	return a
}

func (a *access) filteredServers() []netip.Addr {
	if a.policy.filterDNS {
		return a.policy.dnsServers
	}
	return nil
}

// anyName returns the ports on which a allows every address, and so every name,
// as entries for "*". A DNS filter would still deny the lookups, so it leaves none.
func (a *access) anyName() (entries []entry) {
	if len(a.filteredServers()) > 0 {
		return nil
	}
	if len(a.allowed.complement().intersect(a.unblocked)) == 0 {
		return []entry{{pattern: "*", ports: everyPort}}
	}
	for _, e := range a.ports {
		if e.coversAll() && !e.udp {
			entries = append(entries, entry{pattern: "*", ports: e.ports})
		}
	}
	return entries
}

// deniesDNSServer returns traffic that a denies and that opening the server would allow.
func (a *access) deniesDNSServer(server netip.Addr) (Destination, bool) {
	protocols := []Protocol{ProtocolUDP, ProtocolTCP}
	if !a.policy.filterDNS && !slices.Contains(a.profile.DefaultDNSServers, server) {
		protocols = append(protocols, ProtocolICMP) // E2B opens the whole address
	}
	for _, protocol := range protocols {
		if d := (Destination{Addr: netip.AddrPortFrom(server, dnsPort), Protocol: protocol}); !a.policy.Decide(d).Allowed {
			return d, true
		}
	}
	return Destination{}, false
}

// allowsProxy treats a proxy as a destination: it receives all that is sent through it.
func (a *access) allowsProxy(proxy *Proxy) bool {
	target, err := parsePortEntry(proxy.Address)
	if err != nil {
		return false
	}
	if target.pattern == "" {
		r := a.policy.Route(Destination{Addr: netip.AddrPortFrom(target.prefix.Addr(), target.ports.First)})
		return r.Allowed && !r.FilterDNS
	}
	return slices.ContainsFunc(slices.Concat(a.names, a.anyName()), func(e entry) bool {
		return e.request == nil && patternCovers(e.pattern, target.pattern) && e.hasPort(target.ports.First)
	})
}
