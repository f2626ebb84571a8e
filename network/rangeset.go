package network

import (
	"net/netip"
	"slices"
)

// rangeSet is sorted, merged ranges of both families.
type rangeSet []Range

func newRangeSet(entries []entry) rangeSet {
	ranges := make([]Range, 0, len(entries))
	for _, entry := range entries {
		for _, prefix := range entry.prefixes() {
			ranges = append(ranges, rangeOf(prefix))
		}
	}
	return mergeRanges(ranges)
}

// mergeRanges sorts ranges in place.
func mergeRanges(ranges []Range) (set rangeSet) {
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
func (s rangeSet) within(r Range) (parts rangeSet) {
	for i := s.search(r.First); i < len(s) && !r.Last.Less(s[i].First); i++ {
		part := s[i]
		if part.First.Less(r.First) {
			part.First = r.First
		}
		if r.Last.Less(part.Last) {
			part.Last = r.Last
		}
		parts = append(parts, part)
	}
	return parts
}

func (s rangeSet) covers(e entry) bool {
	for _, prefix := range e.prefixes() {
		want := rangeOf(prefix)
		if i := s.search(want.First); i == len(s) || want.First.Less(s[i].First) || s[i].Last.Less(want.Last) {
			return false
		}
	}
	return true
}

func (s rangeSet) coversEach(entries []entry) bool {
	return !slices.ContainsFunc(entries, func(e entry) bool { return !s.covers(e) })
}

func (s rangeSet) union(other rangeSet) rangeSet { return mergeRanges(slices.Concat(s, other)) }

func (s rangeSet) intersect(other rangeSet) (both rangeSet) {
	for _, r := range other {
		both = append(both, s.within(r)...)
	}
	return both
}

func (s rangeSet) complement() (gaps rangeSet) {
	for _, prefix := range everyAddress.prefixes() {
		family := rangeOf(prefix)
		next := family.First
		for _, r := range s.within(family) {
			if next != r.First {
				gaps = append(gaps, Range{next, r.First.Prev()})
			}
			next = r.Last.Next()
		}
		if next.IsValid() {
			gaps = append(gaps, Range{next, family.Last})
		}
	}
	return gaps
}
