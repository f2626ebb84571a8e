package nftables_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
)

const typical = `{"allowOut":["203.0.113.9","198.51.100.0/24","2001:db8:1::/48"],"denyOut":["0.0.0.0/0"]}`

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func seconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

const bulkBytes, exchanges = 64 << 20, 3000

// serveBulk responds with one byte to each bulkBytes that arrive on port 9.
func (h *host) serveBulk() {
	require.NoError(h.t, h.in.ServeTCP(":9", func(conn net.Conn) {
		for buffer := make([]byte, 256<<10); ; {
			if n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(conn, bulkBytes), buffer); n < bulkBytes {
				return
			}
			_, _ = conn.Write([]byte{0})
		}
	}))
}

func sendBulk(t testing.TB, conn net.Conn) {
	for sent, block := 0, make([]byte, 256<<10); sent < bulkBytes; sent += len(block) {
		_, err := conn.Write(block)
		require.NoError(t, err)
	}
	_, err := conn.Read(make([]byte, 1))
	require.NoError(t, err)
}

func exchange(t testing.TB, conn net.Conn) {
	for range exchanges {
		require.NoError(t, netnstest.Echo(conn))
	}
}

// BenchmarkForwarding compares address-only traffic through two hosts that
// masquerade: one that filters nothing, and a Firewall with every limit on. Each
// round measures both, in an order that alternates, and ratios are medians.
func BenchmarkForwarding(b *testing.B) {
	netnstest.Require(b)
	for _, load := range []struct {
		name, unit string
		amount     float64
		port       string
		run        func(testing.TB, net.Conn)
	}{
		{"bulk", "MB/s", bulkBytes / 1e6, "9", sendBulk},
		{"roundtrips", "trips/s", exchanges, "7", exchange},
	} {
		b.Run(load.name, func(b *testing.B) {
			h := newHost(b, nftables.Options{Masquerade: true, Unowned: true})
			guest := h.guest(0, typical)
			h.serveBulk()
			const unfiltered, current = 0, 1
			var rates, toUnfiltered []float64
			for round := 0; b.Loop(); round++ {
				var took [2]float64
				for i := range took {
					kind := (round + i) % len(took)
					nft(b, "flush ruleset")
					switch kind {
					case unfiltered:
						nft(b, "add table inet own; add chain inet own out { type nat hook postrouting priority srcnat; }; "+
							`add rule inet own out iifname "guest*" masquerade`)
					case current:
						h.requireRepair(true)
					}
					require.Equal(b, kind == unfiltered, h.reaches(guest, other4))
					conn := netnstest.Dial(b, guest.Peer, "tcp", net.JoinHostPort(server4, load.port))
					load.run(b, conn) // to warm up, while the kernel frees the last rules
					took[kind] = seconds(func() { load.run(b, conn) })
					require.NoError(b, conn.Close())
				}
				rates = append(rates, load.amount/took[current])
				toUnfiltered = append(toUnfiltered, took[unfiltered]/took[current])
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(rates), load.unit)
			b.ReportMetric(median(toUnfiltered), "filtered/masqueraded")
		})
	}
}

// typicalFor returns a small policy that differs, in both families, for each n.
func typicalFor(n int) string {
	return fmt.Sprintf(`{"allowOut":["203.0.113.9","%s","2001:db8:%x::/48"],"denyOut":["0.0.0.0/0"]}`, offsetAddr("198.19.0.0", n), n)
}

// longerFor is like typicalFor, but has so many IPv4 ranges that they need a set.
func longerFor(n int) string {
	return strings.Replace(typicalFor(n), "[", `["203.0.113.201","203.0.113.203","203.0.113.205","203.0.113.207",`, 1)
}

// A node is a Firewall in a namespace of its own. Sandbox 0 is the one to update.
type node struct {
	*nftables.Firewall
	netns.Namespace
}

func newNode(b *testing.B, name string, others int, bodyFor func(int) string) node {
	ns, err := netns.Add(name)
	require.NoError(b, err)
	firewall, err := nftables.New(nftables.Options{InterfacePrefix: "guest", Masquerade: true, Extensions: network.FeaturePorts})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, errors.Join(firewall.Close(), ns.Delete())) })
	var running []nftables.Sandbox
	for n := 1; n <= others; n++ {
		sb := idleSandbox(n)
		sb.Policy = compile(b, bodyFor(n))
		running = append(running, sb)
	}
	require.NoError(b, ns.Do(func() error { return firewall.Install(b.Context(), running...) }))
	require.NoError(b, firewall.Attach(b.Context(), idleSandbox(0)))
	return node{firewall, ns}
}

// flood updates sandbox 1 from several goroutines, as fast as it can, during work.
func (n node) flood(b *testing.B, policies [2]*network.Policy, generation *atomic.Int64, work func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var updates sync.WaitGroup
	for range 8 {
		updates.Go(func() {
			for ctx.Err() == nil {
				next := generation.Add(1)
				_ = n.Apply(ctx, idleSandbox(1).ID, next, policies[next%2])
			}
		})
	}
	time.Sleep(10 * time.Millisecond)
	work()
	cancel()
	updates.Wait()
}

// BenchmarkUpdate times an update that replaces a sandbox's addresses of both
// families, on nodes with different loads.
// Each round measures all of them, and ratios are of medians. The figures
// with "sets" are for policies that each need a set of their own.
func BenchmarkUpdate(b *testing.B) {
	const perRound = 20
	netnstest.Require(b)
	bodies := [2]string{typicalFor(2000), typicalFor(2001)}
	small := [2]*network.Policy{compile(b, bodies[0]), compile(b, bodies[1])}
	longer := [2]*network.Policy{compile(b, longerFor(2000)), compile(b, longerFor(2001))}
	neighbors := [2]*network.Policy{compile(b, typicalFor(3000)), compile(b, typicalFor(3001))}
	large := [2]*network.Policy{compile(b, largest(1)), compile(b, largest(2))}
	ports := [2]*network.Policy{compile(b, allowOnly("0.0.0.0/0:443")), compile(b, allowOnly("0.0.0.0/0:80"))}

	quiet, flooded := newNode(b, "quiet", 0, nil), newNode(b, "flooded", 1, typicalFor)
	distinct, alike := newNode(b, "distinct", 999, typicalFor), newNode(b, "alike", 999, func(int) string { return typical })
	heavy, withSets := newNode(b, "heavy", 40, largest), newNode(b, "sets", 999, longerFor)

	samples := map[string][]float64{}
	var generation atomic.Int64
	measureWith := func(name string, n node, policies [2]*network.Policy) {
		for i := range perRound {
			samples[name] = append(samples[name], seconds(func() {
				require.NoError(b, n.Apply(b.Context(), idleSandbox(0).ID, generation.Add(1), policies[i%2]))
			}))
		}
	}
	measure := func(name string, n node) { measureWith(name, n, small) }
	for b.Loop() {
		measure("quiet", quiet)
		measure("1000-distinct", distinct)
		measure("1000-alike", alike)
		measureWith("quiet-sets", quiet, longer)
		measureWith("1000-sets", withSets, longer)
		measure("40-large", heavy)
		samples["large"] = append(samples["large"], seconds(func() {
			require.NoError(b, quiet.Apply(b.Context(), idleSandbox(0).ID, generation.Add(1), large[1]))
		}))
		flooded.flood(b, neighbors, &generation, func() { measure("small-flood", flooded) })
		flooded.flood(b, large, &generation, func() { measure("large-flood", flooded) })
		flooded.flood(b, ports, &generation, func() { measure("ports-flood", flooded) })
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*median(samples["quiet"]), "ms/update")
	for name, times := range samples {
		base := "quiet"
		if name == "1000-sets" {
			base = "quiet-sets"
		}
		if name != base {
			b.ReportMetric(median(times)/median(samples[base]), name+"/"+base)
		}
	}
}

// BenchmarkFlowSearch times the calls that must look for a sandbox's flows, on
// a node whose other sandbox has many.
func BenchmarkFlowSearch(b *testing.B) {
	for _, flows := range []int{0, 50_000} {
		b.Run(fmt.Sprint(flows, "-flows"), func(b *testing.B) {
			h := newHost(b, noLimits)
			guest, neighbor := h.guest(0, open), h.guest(1, open)
			h.stream(guest, "tcp", server4)
			startFlows(b, neighbor, other4, flows)
			var updates, attaches []float64
			for n := 0; b.Loop(); n++ {
				updates = append(updates, seconds(func() { h.update(guest, typicalFor(n%2)) }))
				attaches = append(attaches, seconds(func() { require.NoError(b, h.Attach(b.Context(), idleSandbox(0))) }))
				require.NoError(b, h.Detach(b.Context(), idleSandbox(0).ID))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*median(updates), "ms/narrowing-update")
			b.ReportMetric(1000*median(attaches), "ms/attach")
		})
	}
}

// BenchmarkNewConnection compares the time to connect for a sandbox that has no
// connections and for one that holds 8,000, under the default limits.
func BenchmarkNewConnection(b *testing.B) {
	h := newHost(b, nftables.Options{})
	idle, busy := h.guest(0, open), h.guest(1, open)
	for range 8000 {
		netnstest.Dial(b, busy.Peer, "tcp", echoAt(server4))
	}
	var took [2][]float64
	for b.Loop() {
		for i, guest := range []netns.Link{idle, busy} {
			time.Sleep(5 * time.Millisecond) // the kernel walks a list at most once a tick
			require.NoError(b, guest.Peer.Do(func() (err error) {
				var conn net.Conn
				took[i] = append(took[i], seconds(func() { conn, err = net.Dial("tcp", echoAt(other4)) }))
				if err == nil {
					err = conn.Close()
				}
				return err
			}))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*median(took[0]), "ms/first")
	b.ReportMetric(median(took[1])/median(took[0]), "beside-8000/first")
}

// BenchmarkRepair times a Repair of an unowned table with 200 sandboxes.
func BenchmarkRepair(b *testing.B) {
	h := newHost(b, nftables.Options{Unowned: true})
	for n := range 200 {
		sb := idleSandbox(n)
		sb.Policy = compile(b, typicalFor(n))
		require.NoError(b, h.Attach(b.Context(), sb))
	}
	var intact, flushed []float64
	for b.Loop() {
		intact = append(intact, seconds(func() { h.requireRepair(false) }))
		nft(b, "flush ruleset")
		flushed = append(flushed, seconds(func() { h.requireRepair(true) }))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*median(intact), "ms/intact")
	b.ReportMetric(1000*median(flushed), "ms/flushed")
}
