package network

import (
	"net/netip"
	"slices"
)

// rangeSet is sorted, merged ranges of both families. It is no netipx.IPSet, which cannot be
// searched, and whose union and complement make an update under a ceiling three times slower.
type rangeSet []Range

func newRangeSet(entries []entry) rangeSet {
	ranges := make([]Range, 0, len(entries))
	for i := range entries {
		for _, prefix := range entries[i].prefixes() {
			ranges = append(ranges, rangeOf(prefix))
		}
	}
	return mergeRanges(ranges)
}

// mergeRanges sorts ranges in place.
func mergeRanges(ranges []Range) rangeSet {
	set := ranges[:0]
	slices.SortFunc(ranges, func(a, b Range) int { return a.First.Compare(b.First) })
	for _, r := range ranges {
		set = appendMerged(set, r)
	}
	return set
}

// search returns the index of the first range that does not end before addr.
func (s rangeSet) search(addr netip.Addr) int {
	i, _ := slices.BinarySearchFunc(s, addr, func(r Range, addr netip.Addr) int { return r.Last.Compare(addr) })
	return i
}

// within returns the parts of s that lie in r.
func (s rangeSet) within(r Range) rangeSet { return s.intersect(rangeSet{r}) }

// clip returns the parts of s that lie in an entry's range.
func (s rangeSet) clip(e *entry) rangeSet {
	if e.coversAll() {
		return s
	}
	return s.within(rangeOf(e.prefix))
}

func (s rangeSet) containsRange(r Range) bool {
	i := s.search(r.First)
	return i < len(s) && !r.First.Less(s[i].First) && !s[i].Last.Less(r.Last)
}

func (s rangeSet) containsSet(other rangeSet) bool {
	return !slices.ContainsFunc(other, func(r Range) bool { return !s.containsRange(r) })
}

func (s rangeSet) covers(e *entry) bool {
	return !slices.ContainsFunc(e.prefixes(), func(prefix netip.Prefix) bool { return !s.containsRange(rangeOf(prefix)) })
}

func (s rangeSet) union(other rangeSet) rangeSet {
	all := make(rangeSet, 0, len(s)+len(other))
	for len(s)+len(other) > 0 {
		if len(s) == 0 || len(other) > 0 && other[0].First.Less(s[0].First) {
			s, other = other, s
		}
		all, s = appendMerged(all, s[0]), s[1:]
	}
	return all
}

func (s rangeSet) intersect(other rangeSet) (both rangeSet) {
	for _, r := range other {
		for i := s.search(r.First); i < len(s) && !r.Last.Less(s[i].First); i++ {
			part := s[i]
			if part.First.Less(r.First) {
				part.First = r.First
			}
			if r.Last.Less(part.Last) {
				part.Last = r.Last
			}
			both = append(both, part)
		}
	}
	return both
}

func (s rangeSet) complement() rangeSet {
	gaps := make(rangeSet, 0, len(s)+2)
	for _, prefix := range everyAddress.prefixes() {
		family := rangeOf(prefix)
		next := family.First
		for ; len(s) > 0 && s[0].First.Is4() == family.First.Is4(); s = s[1:] {
			if next != s[0].First {
				gaps = append(gaps, Range{next, s[0].First.Prev()})
			}
			next = s[0].Last.Next()
		}
		if next.IsValid() {
			gaps = append(gaps, Range{next, family.Last})
		}
	}
	return gaps
}
