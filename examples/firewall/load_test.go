package main

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
)

// createAtOnce returns the IDs of n new sandboxes.
func (f *fixture) createAtOnce(n int) []string {
	client, err := e2bclient.New(e2bclient.Options{APIURL: f.server.URL(), APIKey: f.server.AdminKey})
	require.NoError(f.t, err)
	ids, failures := make([]string, n), make([]error, n)
	var creates sync.WaitGroup
	for i := range n {
		creates.Go(func() {
			sb, err := client.Create(f.t.Context(), e2bclient.CreateOptions{Timeout: time.Hour})
			if failures[i] = err; err == nil {
				ids[i] = sb.ID
			}
		})
	}
	creates.Wait()
	require.NoError(f.t, errors.Join(failures...))
	return ids
}

func TestSandboxesCreatedAtOnceEachGetAWorkingLink(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.in.ServeEcho(":7"))
	for _, id := range f.createAtOnce(16) {
		require.True(t, netnstest.Reaches(t, namespaceOf(id), "203.0.113.1:7"))
	}
}

// flood calls send from several goroutines until the test ends. It returns after
// the first calls, so that the flood is running.
func flood(t testing.TB, first int64, send func(n int64)) {
	const most = 10_000_000
	var sent atomic.Int64
	var senders sync.WaitGroup
	running := make(chan struct{})
	for range 4 {
		senders.Go(func() {
			for n := sent.Add(1); n <= most && t.Context().Err() == nil; n = sent.Add(1) {
				if send(n); n == first {
					close(running)
				}
			}
		})
	}
	t.Cleanup(senders.Wait)
	<-running
}

func TestNeighborLosesNothingWhileAGuestFloods(t *testing.T) {
	const server, named = "203.0.113.9", "203.0.113.1"
	policy := `{"allowOut":["api.example.org","` + server + `"],"denyOut":["0.0.0.0/0"],"dnsServers":["` + tenantDNS + `"]}`
	for name, start := range map[string]func(*testing.T, guest){
		"DNS": func(t *testing.T, g guest) {
			conn, query := netnstest.Dial(t, g.Namespace, "udp", tenantDNS+":53"), packQuery(smuggledQuery)
			flood(t, 10_000, func(int64) { _, _ = conn.Write(query) })
		},
		"flows": func(t *testing.T, g guest) {
			conn, err := g.ListenPacket("udp", ":0")
			require.NoError(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			flood(t, 25_000, func(n int64) {
				_, _ = conn.WriteTo([]byte("x"), &net.UDPAddr{IP: net.ParseIP(server), Port: 1000 + int(n%60_000)})
			})
		},
		"connections": func(t *testing.T, g guest) {
			var held [1500]atomic.Pointer[net.Conn] // more than the gateway allows one sandbox
			swap := func(n int64, conn *net.Conn) {
				if old := held[n%int64(len(held))].Swap(conn); old != nil {
					_ = (*old).Close()
				}
			}
			t.Cleanup(func() {
				for n := range held {
					swap(int64(n), nil)
				}
			})
			flood(t, int64(len(held)), func(n int64) {
				if conn, err := g.DialContext(t.Context(), "tcp", named+":443"); err == nil {
					swap(n, &conn)
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, withFilter(true), func(c *config) { c.node.Gateway.OnDecision = countDecision })
			f.zone.Set("api.example.org", named)
			f.serveWeb(nil)
			require.NoError(t, f.in.ServeEcho(":7"))
			require.NoError(t, f.in.ServeDNS(tenantDNS+":53", &f.zone))
			flooder, neighbor := f.create(policy), f.create(policy)
			exchange := func(protocol, address string, request []byte) string {
				conn := netnstest.Dial(t, neighbor.Namespace, protocol, address)
				defer conn.Close()
				require.NoError(t, conn.SetDeadline(time.Now().Add(netnstest.Patience)))
				_, err := conn.Write(request)
				require.NoError(t, err)
				response := make([]byte, 512)
				n, err := conn.Read(response)
				require.NoError(t, err, "%s to %s", protocol, address)
				return string(response[:n])
			}
			start(t, flooder)
			for range 50 {
				require.Contains(t, exchange("udp", tenantDNS+":53", packQuery("api.example.org")), string(netip.MustParseAddr(named).AsSlice()))
				require.Contains(t, exchange("tcp", named+":80", []byte("GET / HTTP/1.1\r\nHost: api.example.org\r\n\r\n")), "200 OK")
				require.Equal(t, "x", exchange("tcp", server+":7", []byte("x")))
			}
		})
	}
}

func BenchmarkTwoHundredCreatesAtOnce(b *testing.B) {
	f := newFixture(b)
	for b.Loop() {
		f.createAtOnce(200)
	}
}

// BenchmarkLookupsBesideAFlood reports how many of a sandbox's lookups get no
// response within a second, while another sandbox floods the filter.
func BenchmarkLookupsBesideAFlood(b *testing.B) {
	f := newFixture(b, withFilter(true), func(c *config) { c.node.Gateway.OnDecision = countDecision })
	f.zone.Set("api.example.org", "203.0.113.1")
	require.NoError(b, f.in.ServeDNS(tenantDNS+":53", &f.zone))
	flooder, neighbor := f.create(namesWithDNS), f.create(namesWithDNS)
	flooded, denied := netnstest.Dial(b, flooder.Namespace, "udp", tenantDNS+":53"), packQuery(smuggledQuery)
	var sent atomic.Int64
	flood(b, 1, func(n int64) {
		_, _ = flooded.Write(denied)
		sent.Store(n)
	})
	lookup := probe{guest: neighbor, Destination: network.Destination{Addr: netip.MustParseAddrPort(tenantDNS + ":53")}}
	query, lost := packQuery("api.example.org"), 0
	pace := time.Tick(4 * time.Millisecond) // half of the neighbor's own limit on queries
	for b.Loop() {
		<-pace
		conn, err := lookup.dial("udp")
		require.NoError(b, err)
		require.NoError(b, conn.SetDeadline(time.Now().Add(time.Second)))
		_, err = conn.Write(query)
		require.NoError(b, err)
		if _, err := conn.Read(make([]byte, 512)); err != nil {
			lost++
		}
		require.NoError(b, conn.Close())
	}
	b.ReportMetric(100*float64(lost)/float64(b.N), "%lost")
	b.ReportMetric(float64(sent.Load())/b.Elapsed().Seconds(), "flood/s")
}
