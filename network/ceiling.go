package network

import (
	"errors"
	"fmt"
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
// A ceiling has lists and dnsServers, and no rules, proxy or private ingress. If it is not valid,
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
	if ceiling.Egress.isZero() && !ceiling.internetOff() && !ceiling.Ingress.Private() {
		return nil, nil
	}
	parsed, err := p.parse(ceiling, &report{}, reading{})
	if err != nil {
		return nil, fmt.Errorf("%w: %s", ErrInvalidCeiling, err.Error())
	}
	limit := newAccess(parsed, nil)
	isIdle := func(e entry) bool { return len(limit.denied.clip(&e)) == 0 }
	switch {
	case len(parsed.rules) > 0 || parsed.proxy != nil:
		return nil, fmt.Errorf("%w: it has rules or an egressProxy, and a ceiling only limits destinations; remove them", ErrInvalidCeiling)
	case ceiling.Ingress.Private():
		return nil, fmt.Errorf("%w: it sets allowPublicTraffic to false, and a ceiling limits only outbound traffic; remove that", ErrInvalidCeiling)
	case parsed.expires:
		return nil, fmt.Errorf("%w: it has an entry that expires, and a ceiling cannot; remove the expiry", ErrInvalidCeiling)
	case len(limit.denied) == 0 && (ceiling.Egress.AllowOut != nil || ceiling.Egress.DNSServers != nil),
		!parsed.deniesAll() && len(parsed.allow) > 0 && (slices.ContainsFunc(parsed.allow, isIdle) || newRangeSet(parsed.allow).containsSet(newRangeSet(parsed.deny))):
		return nil, fmt.Errorf("%w: allowOut limits nothing, because what it leaves out is not denied; add %q to denyOut", ErrInvalidCeiling, AllTraffic)
	}
	return limit, nil
}

// excess is one thing that a config lists and its ceiling denies.
type excess struct {
	list   string // allowOut or dnsServers; empty for the proxy
	entry  *entry
	denied Destination
}

// findExcess lists what x.own has above x.limit.
func (x *intersection) findExcess() {
	own, limit := x.own, x.limit
	if len(own.allow)+len(own.ports)+len(own.names) > 0 {
		for e, d := range newSearch(own, limit).exceeding(nil) {
			x.above = append(x.above, excess{"allowOut", e, d})
		}
	}
	for i, server := range own.dns {
		if d, denied := limit.policy.deniesDNSServer(server.prefix.Addr()); denied && own.ownDNSServers && slices.Contains(own.policy.dnsServers, d.Addr.Addr()) {
			x.above = append(x.above, excess{"dnsServers", &own.dns[i], d})
		}
	}
	if !x.proxyAllowed {
		x.above = append(x.above, excess{entry: &entry{text: own.proxy.Address}})
	}
}

// reportExcess reports what is in x.above, unless the limit of before, if that is set, lists it too.
func (x *intersection) reportExcess(problems *report, before *search) {
	const above = "%s is above this sandbox's ceiling, which denies %s; %s, or ask the platform's operator"
	var last excess
	for _, e := range x.above {
		switch {
		case last.entry != nil && e.list == last.list && e.entry.index == last.entry.index: // of the same preset
			continue
		case before != nil && e.isWithin(before):
			continue
		case problems.full():
			problems.Omitted++
		case e.list == "":
			problems.addf("egressProxy.address", CodeAboveCeiling, above, shown(e.entry.text), e.entry.text, "remove the proxy")
		default:
			problems.addf(indexed(e.list, e.entry.index), CodeAboveCeiling, above, shown(e.entry.text), x.limit.describe(e.denied, e.entry), "narrow or remove it")
		}
		last = e
	}
}

func (e excess) isWithin(s *search) bool {
	switch e.list {
	case "":
		return s.limit.proxy != nil && s.limit.proxy.Address == e.entry.text
	case "dnsServers":
		return slices.Contains(s.limit.policy.dnsServers, e.denied.Addr.Addr())
	}
	_, exceeds := s.find(e.entry)
	return !exceeds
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
	x.reportExcess(&problems, before)
	return problems.err()
}

// Permits returns a function that reports whether an entry of allowOut is valid and under
// the ceiling. It parses the ceiling once, so use it in place of many calls of
// [Profile.CheckCeiling]. The function is not safe for concurrent use.
func (p Profile) Permits(ceiling Config) (func(entry string) bool, error) {
	limit, err := p.parseCeiling(ceiling)
	if err != nil {
		return nil, err
	}
	var s *search
	if limit != nil {
		s = newSearch(limit, limit)
	}
	return func(text string) bool {
		parsed, err := p.parse(Config{Egress: Egress{AllowOut: []string{text}, DenyOut: []string{AllTraffic}}}, &report{}, reading{})
		if err != nil || s == nil {
			return err == nil
		}
		s.own = newAccess(parsed, nil)
		for range s.exceeding(nil) {
			return false
		}
		return s.work > 0
	}, nil
}
