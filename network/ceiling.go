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
// the error is [ErrInvalidCeiling].
func (p Profile) CheckCeiling(c, ceiling, previous Config) error {
	x, err := p.intersectionOf(c, ceiling)
	if err != nil {
		return err
	}
	return x.refuseNew(previous)
}

// ErrInvalidCeiling is wrapped by the error for a ceiling that is not valid, or whose
// allowOut limits nothing. It is no ValidationError, because no tenant could fix it.
var ErrInvalidCeiling = errors.New("network: the ceiling is not valid")

// parseCeiling returns nil for no ceiling.
func (p Profile) parseCeiling(ceiling Config) (*access, error) {
	if ceiling.Egress.isZero() && !ceiling.internetOff() {
		return nil, nil
	}
	parsed, err := p.parse(ceiling, &report{}, reading{})
	if err != nil {
		return nil, fmt.Errorf("%w: %s", ErrInvalidCeiling, err.Error())
	}
	limit := newAccess(parsed, nil)
	isIdle := func(e entry) bool { return len(limit.denied.intersect(newRangeSet([]entry{e}))) == 0 }
	switch {
	case len(parsed.rules) > 0 || parsed.proxy != nil:
		return nil, fmt.Errorf("%w: it has rules or an egressProxy, and a ceiling only limits destinations; remove them", ErrInvalidCeiling)
	case len(limit.denied) == 0 && (ceiling.Egress.AllowOut != nil || ceiling.Egress.DNSServers != nil),
		!parsed.deniesAll() && len(parsed.allow) > 0 && (slices.ContainsFunc(parsed.allow, isIdle) || newRangeSet(parsed.allow).coversEach(parsed.deny)):
		return nil, fmt.Errorf("%w: allowOut limits nothing, because what it leaves out is not denied; add %q to denyOut", ErrInvalidCeiling, AllTraffic)
	}
	return limit, nil
}

// excess is one thing that a config lists and its ceiling denies.
type excess struct {
	field, text, fix string
	entry            entry
	denied           Destination
	// isIn reports whether the limit of another search allows it.
	isIn func(other *search) bool
}

// findExcess lists what x.own has above x.limit.
func (x *intersection) findExcess() {
	own, limit := x.own, x.limit
	for e, d := range newSearch(own, limit).exceeding() {
		x.above = append(x.above, excess{indexed("allowOut", e.index), e.text, "narrow or remove it", e, d, func(other *search) bool {
			_, exceeds := other.find(e)
			return !exceeds
		}})
	}
	for _, server := range own.dns {
		addr := server.prefix.Addr()
		if d, denied := limit.deniesDNSServer(addr); denied && own.ownDNSServers && slices.Contains(own.policy.dnsServers, addr) {
			x.above = append(x.above, excess{indexed("dnsServers", server.index), server.text, "remove it", server, d, func(other *search) bool {
				return slices.Contains(other.limit.policy.dnsServers, addr)
			}})
		}
	}
	if !x.proxyAllowed {
		x.above = append(x.above, excess{field: "egressProxy.address", text: own.proxy.Address, fix: "remove the proxy", isIn: func(other *search) bool {
			return other.limit.proxy != nil && other.limit.proxy.Address == own.proxy.Address
		}})
	}
}

// reportExcess reports each field of x.above once, unless passes is true for it.
func (x *intersection) reportExcess(problems *report, passes func(excess) bool) {
	var last string
	for _, e := range x.above {
		if e.field == last || passes(e) {
			continue
		}
		denied := e.text
		if last = e.field; e.denied.Addr.IsValid() && !problems.full() {
			denied = x.limit.describe(e.denied, e.entry)
		}
		problems.addf(e.field, CodeAboveCeiling, "%s is above this sandbox's ceiling, which denies %s; %s, or ask the platform's operator", shown(e.text), denied, e.fix)
	}
}

// refuseNew refuses what is above the ceiling, unless previous listed it too.
func (x *intersection) refuseNew(previous Config) error {
	if len(x.above) == 0 {
		return nil
	}
	previous.AllowInternetAccess = new(bool) // only its entries count
	var before *search
	if parsed, err := x.own.profile.parse(previous, &report{}, reading{}); err == nil {
		before = newSearch(x.own, newAccess(parsed, nil))
	}
	var problems report
	x.reportExcess(&problems, func(e excess) bool { return before != nil && e.isIn(before) })
	return problems.err()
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

// newAccess takes the policy of c, or nil if it has not been compiled.
func newAccess(c *parsedConfig, policy *Policy) *access {
	if policy == nil {
		policy = newPolicy(c)
	}
	a := &access{parsedConfig: c, policy: policy, denied: newRangeSet(c.deniedEntries())}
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
	for _, protocol := range []Protocol{ProtocolUDP, ProtocolTCP} {
		if d := (Destination{Addr: netip.AddrPortFrom(server, dnsPort), Protocol: protocol}); !a.policy.decideAddress(&d).Allowed {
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
