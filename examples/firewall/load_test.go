package main

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
)

func TestTwoHundredCreatesAtOnceSucceed(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	f := newFixture(t)
	require.NoError(t, f.in.ServeEcho(":7"))
	client, err := e2bclient.New(e2bclient.Options{APIURL: f.server.URL(), APIKey: f.server.AdminKey})
	require.NoError(t, err)
	ids, start := make([]string, 200), time.Now()
	var creates sync.WaitGroup
	for i := range ids {
		creates.Go(func() {
			if sb, err := client.Create(t.Context(), e2bclient.CreateOptions{Timeout: time.Hour}); assert.NoError(t, err) {
				ids[i] = sb.ID
			}
		})
	}
	creates.Wait()
	t.Logf("the creates took %v", time.Since(start))
	for _, id := range ids {
		require.NotEmpty(t, id)
		require.True(t, netnstest.Reaches(t, namespaceOf(id), "203.0.113.1:7"))
	}
}

// BenchmarkLookupsBesideAFlood reports how many of a sandbox's lookups get no
// response within a second, while another sandbox floods the filter.
func BenchmarkLookupsBesideAFlood(b *testing.B) {
	f := newFixture(b, withFilter(true), func(c *config) { c.gateway.OnDecision = countDecision })
	f.zone.Set("api.example.org", "203.0.113.1")
	require.NoError(b, f.in.ServeDNS(tenantDNS+":53", &f.zone))
	flooder, neighbor := f.create(namesWithDNS), f.create(namesWithDNS)
	var stop atomic.Bool
	var sent atomic.Int64
	var flood sync.WaitGroup
	for range 4 {
		conn, query := netnstest.Dial(b, flooder.Namespace, "udp", tenantDNS+":53"), packQuery(smuggledQuery)
		flood.Go(func() {
			for !stop.Load() {
				if _, err := conn.Write(query); err == nil {
					sent.Add(1)
				}
			}
		})
	}
	lookup := probe{guest: neighbor, Destination: network.Destination{Addr: netip.MustParseAddrPort(tenantDNS + ":53")}}
	query, lost := packQuery("api.example.org"), 0
	for b.Loop() {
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
	stop.Store(true)
	flood.Wait()
	b.ReportMetric(100*float64(lost)/float64(b.N), "%lost")
	b.ReportMetric(float64(sent.Load())/b.Elapsed().Seconds(), "flood/s")
}
