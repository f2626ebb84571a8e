package nftables_test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func offsetAddr(base string, offset int) netip.Addr {
	bytes := netip.MustParseAddr(base).AsSlice()
	bytes[len(bytes)-2], bytes[len(bytes)-1] = bytes[len(bytes)-2]+byte(offset>>8), byte(offset)
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

func TestThousandsOfOverlappingOpeningsAreEnforced(t *testing.T) {
	h := newHost(t, nftables.Options{Extensions: network.FeaturePorts})
	random := rand.New(rand.NewPCG(14, 3))
	openings, entries := make([]network.Opening, 3000), make([]string, 3000)
	for i := range openings {
		base, hostBits := []string{"203.0.113.0", "2001:db8:1::"}[random.IntN(2)], random.IntN(6)
		first, port := (32+random.IntN(192))>>hostBits<<hostBits, 1+random.IntN(60_000)
		o := network.Opening{
			Range:    network.Range{First: offsetAddr(base, first), Last: offsetAddr(base, first+1<<hostBits-1)},
			Protocol: []network.Protocol{network.ProtocolTCP, network.ProtocolUDP}[random.IntN(2)],
			Ports:    network.PortRange{First: uint16(port), Last: uint16(port + random.IntN(1<<random.IntN(13)))},
		}
		prefix := netip.PrefixFrom(o.First, o.First.BitLen()-hostBits)
		openings[i], entries[i] = o, net.JoinHostPort(prefix.String(), fmt.Sprintf("%d-%d", o.Ports.First, o.Ports.Last))
		if o.Protocol == network.ProtocolUDP {
			entries[i] += "/udp"
		}
	}
	guest := h.guest(0, allowOnly(entries...))
	requireSameAsText(t, h.RenderSandbox(guest.Name))

	// Every port leads to the echo server, whose replies come from the port that was asked.
	_, err := h.in.Run("nft", "add table inet echoes; add chain inet echoes ports { type nat hook prerouting priority dstnat; }; "+
		"add rule inet echoes ports meta l4proto { tcp, udp } redirect to :7")
	require.NoError(t, err)
	seen := map[bool]int{}
	for _, o := range openings[:100] {
		for _, addr := range []netip.Addr{o.First.Prev(), o.First, o.Last, o.Last.Next()} {
			for _, port := range []uint16{o.Ports.First - 1, o.Ports.First, o.Ports.Last, o.Ports.Last + 1} {
				want := slices.ContainsFunc(openings, func(other network.Opening) bool {
					return other.Protocol == o.Protocol && !addr.Less(other.First) && !other.Last.Less(addr) &&
						other.Ports.First <= port && port <= other.Ports.Last
				})
				to := netip.AddrPortFrom(addr, port)
				require.Equal(t, want, whoAnswers(t, guest, string(o.Protocol), to) == "K", "%s to %s", o.Protocol, to)
				seen[want]++
			}
		}
	}
	require.Greater(t, min(seen[true], seen[false]), 300)
}

func TestCrossingOpeningsDoNotMultiply(t *testing.T) {
	var openings []network.Opening
	all := network.Range{First: netip.MustParseAddr("2001:db8::"), Last: netip.MustParseAddr("2001:db8::ffff")}
	for i := range 5000 {
		addr, port := offsetAddr("2001:db8::", 2*i), uint16(2*i+1)
		openings = append(openings,
			network.Opening{Range: all, Ports: network.PortRange{First: port, Last: port}},
			network.Opening{Range: network.Range{First: addr, Last: addr}, Ports: network.PortRange{First: port, Last: 65535 - port}})
	}
	require.LessOrEqual(t, nftables.OpeningPrefixes(openings), 2*len(openings))
}

func TestAddressesInsideAWideRangeDoNotCutItUp(t *testing.T) {
	entries := []string{"[2001:db8::/32]:5-6"}
	for i := range 500 {
		entries = append(entries, fmt.Sprintf("[2001:db8:%x:5555:5555:5555:5555:5555]:4-7", i))
	}
	require.LessOrEqual(t, nftables.OpeningPrefixes(compile(t, allowOnly(entries...)).Openings()), 2*len(entries))
}

func TestWideRangesWithPortsLoadInSmallSteps(t *testing.T) {
	h := newHost(t, nftables.Options{Extensions: network.FeaturePorts})
	guest := h.guest(0, closed)
	var largest int
	h.Hook(nftables.Hooks{Commit: func(tx nftables.Transaction) bool {
		largest = max(largest, tx.Prefixes)
		return true
	}})
	h.update(guest, allowOnly("0.0.0.0/0:7", "0.0.0.0/0:443", "0.0.0.0/0:123/udp"))
	require.Less(t, largest, 256)
	require.True(t, h.reaches(guest, server4) && h.reaches(guest, other6))
	requireSameAsText(t, h.RenderSandbox(guest.Name))
}
