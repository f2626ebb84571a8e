package nftables

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

// openingSets returns sets that together hold the same addresses and ports as the
// openings of one protocol, whose port is tcpPort or udpPort.
//
// The kernel refuses overlapping elements, and cutting n openings into pieces
// that do not overlap can give n² pieces. So the openings are split among up to
// 17 sets for each family, which hold at most 2n elements in all.
//
// An opening's level is the highest bit in which its first and last ports
// differ. Two port ranges of one level are either in different blocks of
// 2^level ports, and cannot overlap, or both contain the middle of one block,
// and one adds at most two ranges to the other.
func openingSets(openings []network.Opening, port field) []set {
	const levels = 17
	var sets []set
	for _, f := range families {
		var byLevel [levels]map[uint16][]network.Opening // and then by block
		for _, o := range openings {
			if familyOf(o.First) != f || portField(o.Protocol) != port {
				continue
			}
			level := bits.Len16(o.Ports.First ^ o.Ports.Last)
			if byLevel[level] == nil {
				byLevel[level] = map[uint16][]network.Opening{}
			}
			block := o.Ports.First >> level
			byLevel[level][block] = append(byLevel[level][block], o)
		}
		for _, blocks := range byLevel {
			if blocks == nil {
				continue
			}
			var elements []element
			for _, block := range slices.Sorted(maps.Keys(blocks)) {
				for _, o := range withoutOverlap(blocks[block]) {
					elements = append(elements, element{
						key:  concat(o.First.AsSlice(), portBytes(o.Ports.First)),
						last: concat(o.Last.AsSlice(), portBytes(o.Ports.Last)),
						// The kernel stores each field's range as prefixes.
						extraCost: len(o.Prefixes()) - 1 + bits.Len16(o.Ports.Last-o.Ports.First),
					})
				}
			}
			sets = append(sets, newIntervalSet("open"+f.version, []field{f.destination, port}, elements))
		}
	}
	return sets
}

// portField returns "" for a protocol that has no ports.
func portField(p network.Protocol) field {
	switch p {
	case network.ProtocolTCP, "":
		return tcpPort
	case network.ProtocolUDP:
		return udpPort
	default:
		return ""
	}
}

// withoutOverlap takes openings of one family whose port ranges all share a port.
// Their address ranges come from CIDR ranges, so any two are nested or disjoint.
// It removes from each opening the ports that an enclosing one has. It never cuts
// a range of addresses, since each piece could cost the kernel 250 prefixes.
func withoutOverlap(openings []network.Opening) (pieces []network.Opening) {
	slices.SortStableFunc(openings, func(a, b network.Opening) int {
		return cmp.Or(a.First.Compare(b.First), b.Last.Compare(a.Last))
	})
	var enclosing []network.Opening // outermost first, each with the ports of those before it
	for _, o := range openings {
		for len(enclosing) > 0 && enclosing[len(enclosing)-1].Last.Less(o.First) {
			enclosing = enclosing[:len(enclosing)-1]
		}
		add := func(first, last uint16) {
			piece := o
			piece.Ports = network.PortRange{First: first, Last: last}
			pieces = append(pieces, piece)
		}
		if len(enclosing) == 0 {
			add(o.Ports.First, o.Ports.Last)
		} else {
			open := enclosing[len(enclosing)-1].Ports
			if o.Ports.First < open.First {
				add(o.Ports.First, open.First-1)
			}
			if open.Last < o.Ports.Last {
				add(open.Last+1, o.Ports.Last)
			}
			o.Ports = hull(o.Ports, open)
		}
		enclosing = append(enclosing, o)
	}
	return pieces
}

func hull(a, b network.PortRange) network.PortRange {
	return network.PortRange{First: min(a.First, b.First), Last: max(a.Last, b.Last)}
}
