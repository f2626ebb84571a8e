package network

import "net/netip"

// Range is the addresses from First to Last, both included, of one family.
type Range struct{ First, Last netip.Addr }

// Ranges is what a Policy decides for one address family, on every port, when no
// name matches.
// Each list is sorted, and its ranges neither overlap nor touch.
type Ranges struct {
	// Allowed and Denied hold every address of the family exactly once.
	Allowed, Denied []Range
	// Blocked is the part of Denied that no name can open.
	Blocked []Range
}

// IPv4 returns the policy's IPv4 ranges. With IPv6, Openings and Names, they are
// the data that an enforcer needs to agree with Decide on E2B's entries.
func (p *Policy) IPv4() Ranges {
	if p.missing() {
		return allBlocked(netip.IPv4Unspecified())
	}
	t := &p.addresses
	return p.ranges(t.outcomes4, func(i int) netip.Addr { return uint128{lo: uint64(t.starts4[i])}.addr(true) })
}

// IPv6 returns the policy's IPv6 ranges. An IPv4-mapped address is not decided
// by these: unmap it, and look among the IPv4 ones.
func (p *Policy) IPv6() Ranges {
	if p.missing() {
		return allBlocked(netip.IPv6Unspecified())
	}
	t := &p.addresses
	return p.ranges(t.outcomes6, func(i int) netip.Addr { return t.starts6[i].addr(false) })
}

func allBlocked(zero netip.Addr) Ranges {
	all := rangeOf(netip.PrefixFrom(zero, 0))
	return Ranges{Denied: []Range{all}, Blocked: []Range{all}}
}

func (p *Policy) ranges(outcomes []int32, start func(span int) netip.Addr) Ranges {
	var ranges Ranges
	for i, outcome := range outcomes {
		span := Range{First: start(i), Last: lastAddr(netip.PrefixFrom(start(0), 0))}
		if i+1 < len(outcomes) {
			span.Last = start(i + 1).Prev()
		}
		decision := p.addresses.decisions[outcome]
		if decision.Allowed && (decision.Reason != ReasonDNS || !p.filterDNS) {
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
func (r Range) Prefixes() []netip.Prefix {
	if r.First.BitLen() != r.Last.BitLen() {
		return nil
	}
	var prefixes []netip.Prefix
	for first := r.First; first.IsValid() && first.Compare(r.Last) <= 0; {
		prefix := netip.PrefixFrom(first, first.BitLen())
		for prefix.Bits() > 0 {
			wider := netip.PrefixFrom(first, prefix.Bits()-1)
			if wider != wider.Masked() || r.Last.Less(lastAddr(wider)) {
				break
			}
			prefix = wider
		}
		prefixes = append(prefixes, prefix)
		first = lastAddr(prefix).Next()
	}
	return prefixes
}

func rangeOf(p netip.Prefix) Range { return Range{First: p.Addr(), Last: lastAddr(p)} }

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
