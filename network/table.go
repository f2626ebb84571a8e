package network

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
	"slices"
)

// addressTable cuts each address family into spans with one decision each, so
// that a lookup is one binary search whatever the lists hold.
type addressTable struct {
	decisions []Decision // in order of precedence

	// Span i runs from starts[i] up to starts[i+1], and has decisions[outcomes[i]].
	starts4   []uint32
	outcomes4 []int32
	starts6   []uint128
	outcomes6 []int32
}

// claim is a range that one entry wants to decide.
type claim struct {
	first, last uint128
	precedence  int32 // lower wins
	decision    int32
}

func newAddressTable(c *parsedConfig) addressTable {
	everything := []addressEntry{{prefix: netip.PrefixFrom(netip.IPv4Unspecified(), 0)}}
	denied, deniedReason := c.deny, ReasonDenyOut
	if c.internetOff {
		denied, deniedReason = everything, ReasonInternetOff
	}
	steps := []struct {
		entries []addressEntry
		Decision
	}{
		{c.blocked, Decision{Reason: ReasonBlocked}},
		{c.allow, Decision{Allowed: true, Reason: ReasonAllowOut}},
		{c.fullyOpenDNSServers(), Decision{Allowed: true, Reason: ReasonDNS}},
		{denied, Decision{Reason: deniedReason}},
		{everything, Decision{Allowed: true, Reason: ReasonDefault}},
	}

	count := len(c.blocked) + len(c.allow) + len(c.dns) + len(denied) + 1
	t := addressTable{decisions: make([]Decision, 0, count)}
	claims4, claims6 := make([]claim, 0, count), []claim(nil)
	for precedence, step := range steps {
		for _, entry := range step.entries {
			next := claim{precedence: int32(precedence), decision: int32(len(t.decisions))}
			step.Entry = entry.text
			t.decisions = append(t.decisions, step.Decision)
			prefixes := entry.prefixes()
			if step.Reason == ReasonBlocked {
				prefixes = prefixes[:1] // an operator's 0.0.0.0/0 is IPv4 alone
			}
			for _, prefix := range prefixes {
				next.first, next.last = toUint128(prefix.Addr()), toUint128(lastAddr(prefix))
				if prefix.Addr().Is4() {
					claims4 = append(claims4, next)
				} else {
					claims6 = append(claims6, next)
				}
			}
		}
	}

	var starts4 []uint128
	starts4, t.outcomes4 = flatten(claims4)
	t.starts6, t.outcomes6 = flatten(claims6)
	t.starts4 = make([]uint32, len(starts4))
	for i, start := range starts4 {
		t.starts4[i] = uint32(start.lo)
	}
	return t
}

// unlisted returns the decision on an address that no narrower entry lists.
func (t *addressTable) unlisted(allow []addressEntry) Decision {
	if i := slices.IndexFunc(allow, addressEntry.coversAll); i >= 0 {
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

// lookup searches without branching on the data, which a processor could not
// predict: the borrow of a subtraction selects the half. In BenchmarkDecide,
// slices.BinarySearch is slower by a sixth or more at 1,000 entries.
func (t *addressTable) lookup(addr netip.Addr) *Decision {
	addr = addr.Unmap()
	key, span := toUint128(addr), 0
	if addr.Is4() {
		for n := len(t.starts4); n > 1; n -= n / 2 {
			_, below := bits.Sub64(key.lo, uint64(t.starts4[span+n/2]), 0)
			span += n / 2 & int(below-1)
		}
		return &t.decisions[t.outcomes4[span]]
	}
	for n := len(t.starts6); n > 1; n -= n / 2 {
		start := t.starts6[span+n/2]
		_, below := bits.Sub64(key.lo, start.lo, 0)
		_, below = bits.Sub64(key.hi, start.hi, below)
		span += n / 2 & int(below-1)
	}
	return &t.decisions[t.outcomes6[span]]
}

// uint128 is an address as a number. An IPv4 address takes the low 32 bits.
type uint128 struct{ hi, lo uint64 }

func toUint128(addr netip.Addr) uint128 {
	if addr.Is4() {
		b := addr.As4()
		return uint128{lo: uint64(binary.BigEndian.Uint32(b[:]))}
	}
	b := addr.As16()
	return uint128{binary.BigEndian.Uint64(b[:8]), binary.BigEndian.Uint64(b[8:])}
}

func (u uint128) addr(is4 bool) netip.Addr {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:8], u.hi)
	binary.BigEndian.PutUint64(b[8:], u.lo)
	if is4 {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return netip.AddrFrom16(b)
}

func (u uint128) compare(v uint128) int {
	return cmp.Or(cmp.Compare(u.hi, v.hi), cmp.Compare(u.lo, v.lo))
}

func (u uint128) next() uint128 {
	lo, carry := bits.Add64(u.lo, 1, 0)
	return uint128{u.hi + carry, lo}
}

func lastAddr(p netip.Prefix) netip.Addr {
	u, hostBits := toUint128(p.Addr()), p.Addr().BitLen()-p.Bits()
	u.lo |= math.MaxUint64 >> max(0, 64-hostBits)
	u.hi |= math.MaxUint64 >> (128 - hostBits)
	return u.addr(p.Addr().Is4())
}
