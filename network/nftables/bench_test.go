package nftables_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/nftables"
)

const (
	typical        = `{"allowOut":["203.0.113.9","198.51.100.0/24","2001:db8:1::/48"],"denyOut":["0.0.0.0/0"]}`
	anotherTypical = `{"allowOut":["203.0.113.9","198.51.100.0/25","2001:db8:1::/64"],"denyOut":["0.0.0.0/0"]}`
)

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func seconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

// BenchmarkForwarding compares address-only traffic with two hosts that filter
// nothing. One only routes: it has no table, and so no connection tracking. The
// other masquerades, as a host with private sandbox addresses must, and is set
// beside a Firewall that masquerades too. Each round measures all four, in an
// order that rotates, and ratios are medians.
func BenchmarkForwarding(b *testing.B) {
	const bulkBytes, exchanges = 128 << 20, 3000
	for _, load := range []struct {
		name, unit string
		amount     float64
		port       string
		run        func(*testing.B, net.Conn)
	}{
		{"bulk", "MB/s", bulkBytes / 1e6, "9", func(b *testing.B, conn net.Conn) {
			for sent, block := 0, make([]byte, 256<<10); sent < bulkBytes; sent += len(block) {
				_, err := conn.Write(block)
				require.NoError(b, err)
			}
			_, err := conn.Read(make([]byte, 1))
			require.NoError(b, err)
		}},
		{"roundtrips", "trips/s", exchanges, "7", func(b *testing.B, conn net.Conn) {
			for range exchanges {
				require.NoError(b, netnstest.Echo(conn))
			}
		}},
	} {
		b.Run(load.name, func(b *testing.B) {
			h := newHost(b, nftables.Options{})
			guest := h.guest(0, typical)
			sb := sandboxOn(guest)
			sb.Policy = compile(b, typical)
			require.NoError(b, h.in.ServeTCP(":9", func(conn net.Conn) {
				for buffer := make([]byte, 256<<10); ; {
					if n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(conn, bulkBytes), buffer); n < bulkBytes {
						return
					}
					_, _ = conn.Write([]byte{0})
				}
			}))
			const routed, routedFiltered, masqueraded, masqueradedFiltered = 0, 1, 2, 3
			var rates, toRouted, toMasqueraded, masqueradedToRouted []float64
			for round := 0; b.Loop(); round++ {
				var took [4]float64
				for i := range took {
					kind := (round + i) % len(took)
					nft(b, "flush ruleset")
					switch kind {
					case routedFiltered, masqueradedFiltered:
						h.restart(nftables.Options{Masquerade: kind == masqueradedFiltered}, sb)
					case masqueraded:
						nft(b, "add table inet own; add chain inet own out { type nat hook postrouting priority srcnat; }; "+
							`add rule inet own out iifname "guest*" masquerade`)
					}
					require.Equal(b, kind == routed || kind == masqueraded, h.reaches(guest, other4))
					conn := netnstest.Dial(b, guest.Peer, "tcp", net.JoinHostPort(server4, load.port))
					load.run(b, conn) // to warm up, while the kernel frees the last rules
					took[kind] = seconds(func() { load.run(b, conn) })
					require.NoError(b, conn.Close())
				}
				rates = append(rates, load.amount/took[routedFiltered])
				toRouted = append(toRouted, took[routed]/took[routedFiltered])
				toMasqueraded = append(toMasqueraded, took[masqueraded]/took[masqueradedFiltered])
				masqueradedToRouted = append(masqueradedToRouted, took[routed]/took[masqueraded])
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(rates), load.unit)
			b.ReportMetric(median(toRouted), "filtered/routed")
			b.ReportMetric(median(toMasqueraded), "filtered/masqueraded")
			b.ReportMetric(median(masqueradedToRouted), "masqueraded/routed")
		})
	}
}

// BenchmarkUpdate times one update with 1 and with 200 sandboxes attached. Each
// has a namespace to itself, since nft reads the names in every table.
func BenchmarkUpdate(b *testing.B) {
	policies := []string{typical, anotherTypical}
	crowds := []*crowd{newCrowd(b, 1), newCrowd(b, 200)}
	var alone, among, ratios []float64
	for generation := int64(1); b.Loop(); generation++ {
		policy := compile(b, policies[generation%2])
		var took [2]float64
		for i := range crowds {
			which := (int(generation) + i) % 2
			c := crowds[which]
			require.NoError(b, c.host.Do(func() (err error) {
				took[which] = seconds(func() { err = c.Apply(b.Context(), "guest0", generation, policy) })
				return err
			}))
		}
		alone, among, ratios = append(alone, took[0]), append(among, took[1]), append(ratios, took[1]/took[0])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*median(alone), "ms/update-of-1")
	b.ReportMetric(1000*median(among), "ms/update-of-200")
	b.ReportMetric(median(ratios), "x-time-of-1")
}

type crowd struct {
	*nftables.Firewall
	host netns.Namespace
}

func newCrowd(b *testing.B, size int) *crowd {
	netnstest.Require(b)
	host, err := netns.Add(fmt.Sprint("crowd", size))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, host.Delete()) })
	firewall, err := nftables.New(nftables.Options{InterfacePrefix: "guest"})
	require.NoError(b, err)
	sandboxes := make([]nftables.Sandbox, size)
	for i := range sandboxes {
		name := fmt.Sprint("guest", i)
		sandboxes[i] = nftables.Sandbox{ID: name, Interface: name, Policy: compile(b, typical), Addrs: []netip.Addr{
			netip.MustParseAddr(fmt.Sprint("192.0.2.", i+1)), netip.MustParseAddr(fmt.Sprint("2001:db8:f000::", i+1)),
		}}
	}
	require.NoError(b, host.Do(func() error { return firewall.Install(b.Context(), sandboxes...) }))
	return &crowd{firewall, host}
}
