package network

import (
	"net/netip"

	"go4.org/netipx"
)

// Range is the addresses from First to Last, both included, of one family.
type Range struct{ First, Last netip.Addr }

// Ranges is what a Policy decides for one address family, for every protocol and port,
// when no name matches. Each list is sorted, and its ranges neither overlap nor touch.
type Ranges struct {
	// Allowed and Denied hold every address of the family exactly once.
	Allowed, Denied []Range
	// Blocked is the part of Denied that no name can open.
	Blocked []Range
}

// IPv4 returns the policy's IPv4 ranges. With IPv6, Openings and Names, they are
// the data that an enforcer needs to agree with Decide on E2B's entries.
func (p *Policy) IPv4() Ranges { return p.ranges(netip.IPv4Unspecified()) }

// IPv6 returns the policy's IPv6 ranges. An IPv4-mapped address is not decided
// by these: unmap it, and look among the IPv4 ones.
func (p *Policy) IPv6() Ranges { return p.ranges(netip.IPv6Unspecified()) }

// ranges takes the first address of a family.
func (p *Policy) ranges(family netip.Addr) (ranges Ranges) {
	if p.missing() {
		all := rangeOf(netip.PrefixFrom(family, 0))
		return Ranges{Denied: []Range{all}, Blocked: []Range{all}}
	}
	for span, i := range p.addresses.all(family) {
		decision := &p.addresses.decisions[i]
		if decision.Allowed && (p.proxy == nil || decision.Reason != ReasonDefault) { // see proxyOpenings
			ranges.Allowed = appendMerged(ranges.Allowed, span)
		} else {
			ranges.Denied = appendMerged(ranges.Denied, span)
		}
		if decision.Reason == ReasonBlocked {
			ranges.Blocked = appendMerged(ranges.Blocked, span)
		}
	}
	return ranges
}

// Prefixes returns the fewest CIDR ranges that make up r, in order.
func (r Range) Prefixes() []netip.Prefix { return netipx.IPRangeFrom(r.First, r.Last).Prefixes() }

func rangeOf(p netip.Prefix) Range { return Range{First: p.Addr(), Last: netipx.PrefixLastIP(p)} }

// appendMerged appends r, which starts no earlier than any of sorted.
func appendMerged(sorted []Range, r Range) []Range {
	if len(sorted) == 0 {
		return append(sorted, r)
	}
	last := &sorted[len(sorted)-1]
	if last.Last.Less(r.First) && last.Last.Next() != r.First {
		return append(sorted, r)
	}
	if last.Last.Less(r.Last) {
		last.Last = r.Last
	}
	return sorted
}
