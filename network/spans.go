package network

import (
	"cmp"
	"iter"
	"math"
	"math/bits"
	"net/netip"
	"slices"
)

// spans cuts each address family into spans with one value each, so that a
// lookup is one binary search whatever the lists hold.
type spans struct {
	// Span i runs from starts[i] up to starts[i+1], and has the value outcomes[i].
	starts4   []uint32
	outcomes4 []int32
	starts6   []uint128
	outcomes6 []int32
}

// cuts is the spans of one family, while they are built.
type cuts struct {
	starts   []uint128
	outcomes []int32
}

// unclaimed is the value of an address that no claim covers.
const unclaimed = -1

func newSpans(v4, v6 cuts) spans {
	s := spans{make([]uint32, len(v4.starts)), v4.outcomes, v6.starts, v6.outcomes}
	for i, start := range v4.starts {
		s.starts4[i] = uint32(start.lo)
	}
	return s
}

// begin starts a span, at or after the start of the last one.
func (c *cuts) begin(start uint128, outcome int32) {
	if n := len(c.starts); n > 0 && c.starts[n-1] == start {
		c.starts, c.outcomes = c.starts[:n-1], c.outcomes[:n-1]
	}
	if n := len(c.outcomes); n == 0 || c.outcomes[n-1] != outcome {
		c.starts, c.outcomes = append(c.starts, start), append(c.outcomes, outcome)
	}
}

// over returns c, with the values of below where c has none.
func (c cuts) over(below cuts) cuts {
	size := len(c.starts) + len(below.starts)
	both := cuts{make([]uint128, 0, size), make([]int32, 0, size)}
	var upper, lower int32
	for i, j := 0, 0; i+j < size; {
		var start uint128
		if j == len(below.starts) || i < len(c.starts) && c.starts[i].compare(below.starts[j]) <= 0 {
			start, upper = c.starts[i], c.outcomes[i]
			i++
		} else {
			start, lower = below.starts[j], below.outcomes[j]
			j++
		}
		if upper == unclaimed {
			both.begin(start, lower)
		} else {
			both.begin(start, upper)
		}
	}
	return both
}

// claim is a range that one entry wants to decide.
type claim struct {
	first, last uint128
	precedence  int32 // lower wins
	outcome     int32
}

type claims struct{ v4, v6 []claim }

// newClaims has room for some IPv4 claims. Each address starts out unclaimed.
func newClaims(room int) claims {
	c := claims{make([]claim, 0, room+2), make([]claim, 0, 3)}
	c.addEntry(&everyAddress, math.MaxInt32, unclaimed)
	return c
}

func (c *claims) add(prefix netip.Prefix, precedence, outcome int32) {
	next := claim{toUint128(prefix.Addr()), toUint128(rangeOf(prefix).Last), precedence, outcome}
	if prefix.Addr().Is4() {
		c.v4 = append(c.v4, next)
	} else {
		c.v6 = append(c.v6, next)
	}
}

func (c *claims) addEntry(e *entry, precedence, outcome int32) {
	for _, prefix := range e.prefixes() {
		c.add(prefix, precedence, outcome)
	}
}

func (c *claims) spans() spans { return newSpans(flatten(c.v4), flatten(c.v6)) }

// flatten turns claims, one of which covers the whole family, into spans. Two
// CIDR ranges are either nested or apart, so a stack holds all that are open.
func flatten(claims []claim) cuts {
	slices.SortFunc(claims, func(a, b claim) int {
		if a.first != b.first {
			return a.first.compare(b.first)
		}
		// Outer before inner; of equal ranges the first written comes last, and wins.
		return cmp.Or(b.last.compare(a.last), cmp.Compare(b.outcome, a.outcome))
	})
	flat := cuts{make([]uint128, 0, 2*len(claims)), make([]int32, 0, 2*len(claims))}
	open := make([]claim, 0, 8)
	closeBefore := func(addr uint128) {
		for n := len(open); n > 1 && open[n-1].last.compare(addr) < 0; n-- {
			flat.begin(open[n-1].last.next(), open[n-2].outcome)
			open = open[:n-1]
		}
	}
	for _, c := range claims {
		closeBefore(c.first)
		if n := len(open); n > 0 && open[n-1].precedence < c.precedence {
			continue
		}
		flat.begin(c.first, c.outcome)
		open = append(open, c)
	}
	closeBefore(open[0].last)
	return flat
}

// families has the first address of each family.
var families = []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}

// all yields the spans of a family in order, each with its value.
func (t *spans) all(family netip.Addr) iter.Seq2[Range, int32] {
	return func(yield func(Range, int32) bool) {
		outcomes, start := t.outcomes6, func(i int) netip.Addr { return t.starts6[i].addr(false) }
		if family.Is4() {
			outcomes, start = t.outcomes4, func(i int) netip.Addr { return uint128{lo: uint64(t.starts4[i])}.addr(true) }
		}
		for i, first := 0, family; i < len(outcomes); i++ {
			span := Range{First: first}
			if i+1 < len(outcomes) {
				first = start(i + 1)
				span.Last = first.Prev()
			} else {
				span.Last = rangeOf(netip.PrefixFrom(family, 0)).Last
			}
			if !yield(span, outcomes[i]) {
				return
			}
		}
	}
}

// find searches without branching on the data, which a processor could not
// predict: the borrow of a subtraction selects the half. In BenchmarkDecide,
// slices.BinarySearch is slower by a sixth or more at 1,000 entries.
func (t *spans) find(addr netip.Addr) int32 {
	addr = addr.Unmap()
	key, span := toUint128(addr), 0
	if addr.Is4() {
		for n := len(t.starts4); n > 1; n -= n / 2 {
			_, below := bits.Sub64(key.lo, uint64(t.starts4[span+n/2]), 0)
			span += n / 2 & int(below-1)
		}
		return t.outcomes4[span]
	}
	for n := len(t.starts6); n > 1; n -= n / 2 {
		start := t.starts6[span+n/2]
		_, below := bits.Sub64(key.lo, start.lo, 0)
		_, below = bits.Sub64(key.hi, start.hi, below)
		span += n / 2 & int(below-1)
	}
	return t.outcomes6[span]
}
