package main

import (
	"errors"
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

func BenchmarkTwoHundredCreatesAtOnce(b *testing.B) {
	f := newFixture(b)
	for b.Loop() {
		f.createAtOnce(200)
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
