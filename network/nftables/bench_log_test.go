package nftables_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// BenchmarkLog compares rates through the kernel with the connection log on and
// off. The log's limit is so high that every flow becomes an event. Each round
// measures both, in an order that alternates, and ratios are medians.
func BenchmarkLog(b *testing.B) {
	const connections = 500
	for _, load := range []struct {
		name, unit string
		amount     float64
		run        func(*host, netns.Link)
	}{
		{"connections", "connections/s", connections, func(h *host, guest netns.Link) {
			require.NoError(h.t, guest.Peer.Do(func() error {
				for range connections {
					conn, err := net.Dial("tcp", echoAt(server4))
					require.NoError(h.t, err)
					require.NoError(h.t, netnstest.Echo(conn))
					require.NoError(h.t, conn.(*net.TCPConn).SetLinger(0))
					require.NoError(h.t, conn.Close())
				}
				return nil
			}))
		}},
		{"bulk", "MB/s", bulkBytes / 1e6, func(h *host, guest netns.Link) {
			conn := netnstest.Dial(h.t, guest.Peer, "tcp", server4+":9")
			defer conn.Close()
			sendBulk(h.t, conn)
		}},
		{"roundtrips", "trips/s", exchanges, func(h *host, guest netns.Link) {
			conn := h.stream(guest, "tcp", server4)
			defer conn.Close()
			exchange(h.t, conn)
		}},
	} {
		b.Run(load.name, func(b *testing.B) {
			h := newHost(b, nftables.Options{})
			h.serveBulk()
			guest, recorder := netnstest.Guest(b, 0), new(connlog.Recorder)
			sb := sandboxOn(guest)
			sb.Policy = compile(b, typical)
			var rates, ratios []float64
			for round := 0; b.Loop(); round++ {
				var took [2]float64
				for i := range took {
					on, stop := (round+i)%2, func() {}
					require.NoError(b, h.Close())
					h.restart(nftables.Options{Masquerade: true, ConnectionLog: []*connlog.Recorder{nil, recorder}[on], MaxLogEventsPerSecond: 1e6}, sb)
					if on == 1 {
						stop = h.runLog()
					}
					load.run(h, guest) // to warm up, while the kernel frees the last rules
					took[on] = seconds(func() { load.run(h, guest) })
					stop()
				}
				rates, ratios = append(rates, load.amount/took[1]), append(ratios, took[0]/took[1])
			}
			require.NoError(b, h.Close())
			log, err := recorder.ReadLog(b.Context(), sb.ID)
			require.NoError(b, err)
			require.Len(b, log.Entries, 1)
			require.Zero(b, log.Dropped)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(rates), load.unit)
			b.ReportMetric(median(ratios), "on/off")
		})
	}
}
