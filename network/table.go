package network

import (
	"cmp"
	"iter"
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

// addressTable holds the decision on each address.
type addressTable struct {
	spans                // to an index of decisions
	decisions []Decision // in order of precedence
}

// claim is a range that one entry wants to decide.
type claim struct {
	first, last uint128
	precedence  int32 // lower wins
	decision    int32
}

type claims struct{ v4, v6 []claim }

func (c *claims) add(prefix netip.Prefix, precedence, decision int32) {
	next := claim{toUint128(prefix.Addr()), toUint128(lastAddr(prefix)), precedence, decision}
	if prefix.Addr().Is4() {
		c.v4 = append(c.v4, next)
	} else {
		c.v6 = append(c.v6, next)
	}
}

func (c *claims) flatten() (s spans) {
	var starts4 []uint128
	starts4, s.outcomes4 = flatten(c.v4)
	s.starts6, s.outcomes6 = flatten(c.v6)
	s.starts4 = make([]uint32, len(starts4))
	for i, start := range starts4 {
		s.starts4[i] = uint32(start.lo)
	}
	return s
}

// everything is the list that stands for a step with no entries of its own.
var everything = []entry{{prefix: everyAddress.prefix}}

func newAddressTable(c *parsedConfig) addressTable {
	denied, deniedReason := c.deniedEntries(), ReasonDenyOut
	if c.internetOff {
		deniedReason = ReasonInternetOff
	}
	steps := []struct {
		entries []entry
		Decision
	}{
		{c.blocked, Decision{Reason: ReasonBlocked}},
		{c.allow, Decision{Allowed: true, Reason: ReasonAllowOut}},
		{denied, Decision{Reason: deniedReason}},
		{everything, Decision{Allowed: true, Reason: ReasonDefault}},
	}

	count := len(c.blocked) + len(c.allow) + len(denied) + 1
	decisions := make([]Decision, 0, count)
	all := claims{v4: make([]claim, 0, count), v6: make([]claim, 0, len(c.blocked))}
	for precedence, step := range steps {
		for _, entry := range step.entries {
			prefixes := entry.prefixes()
			if step.Reason == ReasonBlocked {
				prefixes = prefixes[:1] // an operator's 0.0.0.0/0 is IPv4 alone
			}
			for _, prefix := range prefixes {
				all.add(prefix, int32(precedence), int32(len(decisions)))
			}
			step.Entry = entry.text
			decisions = append(decisions, step.Decision)
		}
	}
	return addressTable{all.flatten(), decisions}
}

func (t *addressTable) lookup(addr netip.Addr) *Decision { return &t.decisions[t.find(addr)] }

// all yields the spans of a family in order, given its first address.
func (t *addressTable) all(family netip.Addr) iter.Seq2[Range, *Decision] {
	return func(yield func(Range, *Decision) bool) {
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
				span.Last = lastAddr(netip.PrefixFrom(family, 0))
			}
			if !yield(span, &t.decisions[outcomes[i]]) {
				return
			}
		}
	}
}

// where returns the addresses of both families for whose decision want is true.
func (t *addressTable) where(want func(*Decision) bool) (set rangeSet) {
	for _, family := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		for span, decision := range t.all(family) {
			if want(decision) {
				set = appendMerged(set, span)
			}
		}
	}
	return set
}

// unlisted returns the decision on an address that no narrower entry lists.
func (t *addressTable) unlisted(allow []entry) Decision {
	if i := slices.IndexFunc(allow, entry.coversAll); i >= 0 {
		return allowedBy(allow[i].text)
	}
	denied := Decision{Reason: ReasonBlocked}
	for _, outcomes := range [][]int32{t.outcomes6, t.outcomes4} {
		for _, outcome := range outcomes {
			switch decision := t.decisions[outcome]; decision.Reason {
			case ReasonDefault:
				return decision
			case ReasonDenyOut, ReasonInternetOff:
				denied = decision
			}
		}
	}
	return denied
}

// flatten turns claims, one of which covers the whole family, into spans. Two
// CIDR ranges are either nested or apart, so a stack holds all that are open.
func flatten(claims []claim) (starts []uint128, outcomes []int32) {
	slices.SortFunc(claims, func(a, b claim) int {
		if a.first != b.first {
			return a.first.compare(b.first)
		}
		// Outer before inner; of equal ranges the first written comes last, and wins.
		return cmp.Or(b.last.compare(a.last), cmp.Compare(b.decision, a.decision))
	})
	begin := func(start uint128, decision int32) {
		if n := len(starts); n > 0 && starts[n-1] == start {
			starts, outcomes = starts[:n-1], outcomes[:n-1]
		}
		if n := len(outcomes); n == 0 || outcomes[n-1] != decision {
			starts, outcomes = append(starts, start), append(outcomes, decision)
		}
	}
	var open []claim
	closeBefore := func(addr uint128) {
		for n := len(open); n > 1 && open[n-1].last.compare(addr) < 0; n-- {
			begin(open[n-1].last.next(), open[n-2].decision)
			open = open[:n-1]
		}
	}
	for _, c := range claims {
		closeBefore(c.first)
		if n := len(open); n > 0 && open[n-1].precedence < c.precedence {
			continue
		}
		begin(c.first, c.decision)
		open = append(open, c)
	}
	closeBefore(open[0].last)
	return starts, outcomes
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
