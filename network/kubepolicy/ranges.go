package kubepolicy

import (
	"net/netip"
	"slices"
	"sort"

	"github.com/e2bnet/e2bnet/network"
)

// family is what a policy decides for IPv4 or for IPv6.
type family struct {
	network.Ranges
	all  netip.Prefix
	last netip.Addr
}

func families(policy *network.Policy) [2]family {
	return [2]family{
		{policy.IPv4(), netip.MustParsePrefix("0.0.0.0/0"), netip.MustParseAddr("255.255.255.255")},
		{policy.IPv6(), netip.MustParsePrefix("::/0"), netip.MustParseAddr("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")},
	}
}

// unblocked returns the gaps between the blocked ranges.
func (f family) unblocked() []network.Range {
	var gaps []network.Range
	next := f.all.Addr()
	for _, r := range f.Blocked {
		if next != r.First {
			gaps = append(gaps, network.Range{First: next, Last: r.First.Prev()})
		}
		next = r.Last.Next()
	}
	if next.IsValid() {
		gaps = append(gaps, network.Range{First: next, Last: f.last})
	}
	return gaps
}

// prefixes returns the ranges as CIDRs, unless it takes more than limit.
func prefixes(ranges []network.Range, limit int) (list []netip.Prefix, fits bool) {
	for _, r := range ranges {
		if list = append(list, slices.DeleteFunc(r.Prefixes(), isMapped)...); len(list) > limit {
			break
		}
	}
	return list, len(list) <= limit
}

// isMapped finds the IPv6 ranges that must not be written. No packet has such an
// address, Kubernetes refuses them, and a plugin in Go would read them as IPv4.
func isMapped(p netip.Prefix) bool { return p.Addr().Is4In6() }

// nesting holds two ways to write a family's verdicts.
type nesting struct {
	// flat is all that is allowed.
	flat []netip.Prefix
	// denied covers all that is denied, and allowed is the holes in that cover.
	allowed, denied []netip.Prefix
}

// nest finds the shortest cover. It is never longer than the lists that the
// policy came from, but for the pieces that blocked ranges cut them into.
func nest(f family) nesting {
	var n nesting
	n.visit(f.all, f.last, f.Allowed)
	return n
}

// visit adds the verdicts for p, which ends at last and overlaps these allowed ranges.
func (n *nesting) visit(p netip.Prefix, last netip.Addr, allowed []network.Range) {
	switch {
	case isMapped(p):
		return
	case len(allowed) == 0:
		n.denied = append(n.denied, p)
		return
	case allowed[0].First.Compare(p.Addr()) <= 0 && last.Compare(allowed[0].Last) <= 0:
		n.flat = append(n.flat, p)
		return
	}
	flat, holes, denied := len(n.flat), len(n.allowed), len(n.denied)

	middle := upperHalf(p)
	below := sort.Search(len(allowed), func(i int) bool { return !allowed[i].First.Less(middle) })
	above := sort.Search(len(allowed), func(i int) bool { return !allowed[i].Last.Less(middle) })
	n.visit(netip.PrefixFrom(p.Addr(), p.Bits()+1), middle.Prev(), allowed[:below])
	n.visit(netip.PrefixFrom(middle, p.Bits()+1), last, allowed[above:])

	if inside := n.flat[flat:]; 1+len(inside) < len(n.allowed[holes:])+len(n.denied[denied:]) {
		n.allowed = append(n.allowed[:holes], inside...)
		n.denied = append(n.denied[:denied], p)
	}
}

// upperHalf returns the first address of the second half of p.
func upperHalf(p netip.Prefix) netip.Addr {
	bytes := p.Addr().AsSlice()
	bytes[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}
