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
	// unlisted is left to other policies. It is in neither Allowed nor Denied.
	unlisted []network.Range
}

func families(policy *network.Policy) [2]family {
	return [2]family{
		{Ranges: policy.IPv4(), all: netip.MustParsePrefix("0.0.0.0/0"), last: netip.MustParseAddr("255.255.255.255")},
		{Ranges: policy.IPv6(), all: netip.MustParsePrefix("::/0"), last: netip.MustParseAddr("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")},
	}
}

// complement returns the addresses outside the ranges, which are sorted and merged.
func (f family) complement(ranges []network.Range) []network.Range {
	var gaps []network.Range
	next := f.all.Addr()
	for _, r := range ranges {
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

// union returns the ranges of a and b, sorted and merged.
func union(a, b []network.Range) (merged []network.Range) {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(a, b network.Range) int { return a.First.Compare(b.First) })
	for _, r := range all {
		last := len(merged) - 1
		if last < 0 || merged[last].Last.Less(r.First) && merged[last].Last.Next() != r.First {
			merged = append(merged, r)
		} else if merged[last].Last.Less(r.Last) {
			merged[last].Last = r.Last
		}
	}
	return merged
}

// translated are the IPv4-compatible, NAT64 and 6to4 ranges. Each denied IPv4 range is denied in each of them too.
var translated = []network.Range{
	{First: netip.MustParseAddr("::"), Last: netip.MustParseAddr("::ffff:ffff")},
	{First: netip.MustParseAddr("64:ff9b::"), Last: netip.MustParseAddr("64:ff9b::ffff:ffff")},
	{First: netip.MustParseAddr("2002::"), Last: netip.MustParseAddr("2002:ffff:ffff:ffff:ffff:ffff:ffff:ffff")},
}

// withoutTranslation denies the translated ranges whole. It is for a deny list that
// is too long to be written four times, and allows less than the policy does.
func (f family) withoutTranslation() family {
	if f.all.Addr().Is6() {
		f.Denied = union(f.Denied, translated)
		if f.unlisted != nil {
			f.unlisted = f.complement(union(f.complement(f.unlisted), translated))
		}
		f.Allowed = f.complement(union(f.Denied, f.unlisted))
	}
	return f
}

// wideBits is the longest prefix that counts as a wide range, such as 169.254.0.0/16.
const wideBits = 16

// withoutNarrowBlocks returns f as if its narrow blocked ranges were not blocked.
// Those next to an allowed range become allowed, so an earlier rule must reject
// them. Cutting one out of an allowed range would take up to 128 prefixes.
func (f family) withoutNarrowBlocks() family {
	borders := map[netip.Addr]bool{}
	for _, r := range f.Allowed {
		borders[r.First.Prev()], borders[r.Last.Next()] = true, true
	}
	var wide, absorbed []network.Range
	for _, r := range f.Blocked {
		if slices.ContainsFunc(r.Prefixes(), func(p netip.Prefix) bool { return p.Bits() <= wideBits }) {
			wide = append(wide, r)
		} else if borders[r.First] || borders[r.Last] {
			absorbed = append(absorbed, r)
		}
	}
	f.Allowed, f.Blocked = union(f.Allowed, absorbed), wide
	return f
}

// prefixes returns the ranges as CIDRs, and whether there are at most limit of them.
func prefixes(ranges []network.Range, limit int) (list []netip.Prefix, fits bool) {
	for _, r := range ranges {
		if list = append(list, slices.DeleteFunc(r.Prefixes(), isMapped)...); len(list) > limit {
			break
		}
	}
	return list, len(list) <= limit
}

// isMapped reports whether p is IPv4-mapped, and so must not be written. No packet has
// such an address, Kubernetes refuses the range, and a plugin in Go would read it as IPv4.
func isMapped(p netip.Prefix) bool { return p.Addr().Is4In6() }

// nesting holds two ways to write a family's verdicts.
type nesting struct {
	// flat is all that is allowed.
	flat []netip.Prefix
	// denied covers all that is denied, and allowed is the holes in that cover.
	allowed, denied []netip.Prefix
}

// nest finds the shortest cover. It is no longer than the policy's lists, except
// where blocked ranges cut their entries into pieces.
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
