package nftables

import (
	"maps"
	"math/bits"
	"net/netip"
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
// and their union is one range.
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
				for _, o := range union(blocks[block]) {
					elements = append(elements, element{
						key:  concat(o.First.AsSlice(), portBytes(o.Ports.First)),
						last: concat(o.Last.AsSlice(), portBytes(o.Ports.Last)),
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

// union takes openings of one family whose port ranges all share a port. It
// returns their union, as openings whose addresses do not overlap.
func union(openings []network.Opening) []network.Opening {
	// Merging equal ranges first keeps this fast: CIDR ranges nest at most 129 deep.
	byRange := map[network.Range]network.PortRange{}
	var starts []netip.Addr // of the spans between the ends of ranges
	var end netip.Addr
	for _, o := range openings {
		if ports, seen := byRange[o.Range]; seen {
			o.Ports = hull(ports, o.Ports)
		}
		byRange[o.Range] = o.Ports
		starts = append(starts, o.First)
		if next := o.Last.Next(); next.IsValid() {
			starts = append(starts, next)
		}
		if end.Less(o.Last) {
			end = o.Last
		}
	}
	slices.SortFunc(starts, netip.Addr.Compare)
	starts = slices.Compact(starts)

	spans := make([]network.Opening, len(starts))
	for r, ports := range byRange {
		i, _ := slices.BinarySearchFunc(starts, r.First, netip.Addr.Compare)
		for ; i < len(starts) && !r.Last.Less(starts[i]); i++ {
			span := &spans[i]
			if span.First.IsValid() {
				span.Ports = hull(span.Ports, ports)
				continue
			}
			span.First, span.Last, span.Ports = starts[i], end, ports
			if i+1 < len(starts) {
				span.Last = starts[i+1].Prev()
			}
		}
	}

	var merged []network.Opening
	for _, span := range spans {
		if n := len(merged) - 1; n >= 0 && merged[n].Ports == span.Ports && merged[n].Last.Next() == span.First && span.First.IsValid() {
			merged[n].Last = span.Last
		} else if span.First.IsValid() {
			merged = append(merged, span)
		}
	}
	return merged
}

func hull(a, b network.PortRange) network.PortRange {
	return network.PortRange{First: min(a.First, b.First), Last: max(a.Last, b.Last)}
}
