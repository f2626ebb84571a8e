package egress_test

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/egress"
)

const echoAddress, neighbor = svcIP + ":7", "neighbor"

func nodeLimit(n int) func(*egress.Options) {
	return func(o *egress.Options) { o.MaxNodeConnections = n }
}

// fill opens connections for a sandbox until one is refused.
func (w *world) fill(id string) (conns []net.Conn) {
	for {
		conn, err := w.connect(id, echoAddress)
		if err != nil || echoes(conn, ping) != nil {
			return conns
		}
		conns = append(conns, conn)
	}
}

// survivors returns the connections that still work.
func survivors(conns []net.Conn) []net.Conn {
	return slices.DeleteFunc(slices.Clone(conns), func(conn net.Conn) bool { return echoes(conn, ping) != nil })
}

func newFullNode(t *testing.T, limit int) (*world, []net.Conn) {
	w := newWorld(t, nodeLimit(limit))
	w.echoAt(echoAddress, svcIP+":443")
	w.put(open)
	conns := w.fill(box)
	require.Len(t, conns, limit, "one sandbox may use an idle node")
	return w, conns
}

func TestAFullNodeIsSharedEqually(t *testing.T) {
	w, first := newFullNode(t, 12)
	w.requireEvent(event(echoAddress, "", false, egress.ReasonLimit, ""))

	w.putFor("second", open)
	second := w.fill("second")
	assert.Len(t, second, 6)
	requireReset(t, first[11])
	assert.Equal(t, first[:6], survivors(first), "the newest connections are ended")

	w.putFor("third", open)
	assert.Len(t, w.fill("third"), 4)
	assert.Equal(t, first[:4], survivors(first))
	assert.Equal(t, second[:4], survivors(second))
	assert.Empty(t, w.fill(box))

	w.Detach("second")
	w.Detach("third")
	regained := 0
	eventually(t, func(c *assert.CollectT) {
		regained += len(w.fill(box))
		assert.Equal(c, 8, regained)
	})
}

func TestANeighborLosesNoConnectionDuringAFlood(t *testing.T) {
	w, _ := newFullNode(t, 32)
	w.putFor(neighbor, only(svc))
	var stop atomic.Bool
	var flood sync.WaitGroup
	defer flood.Wait()
	defer stop.Store(true)
	for range 4 {
		flood.Go(func() {
			for i := 0; i < 500 && !stop.Load(); i++ {
				if conn, err := w.connect(box, echoAddress); err == nil && echoes(conn, ping) != nil {
					_ = conn.Close()
				}
			}
		})
	}
	var kept []net.Conn
	for i := range 100 {
		conn := w.dialAs(neighbor, svcIP+":443")
		require.NoError(t, echoes(conn, hello(svc)), "connection %d", i)
		if i%20 == 0 {
			kept = append(kept, conn)
			continue
		}
		require.NoError(t, conn.CloseWrite())
		_, err := conn.Read(make([]byte, 1))
		require.ErrorContains(t, err, "EOF")
	}
	assert.Equal(t, kept, survivors(kept))
}

func TestTheDNSFilterWorksOnAFullNode(t *testing.T) {
	w := newWorld(t, nodeLimit(16))
	w.echoAt(echoAddress)
	w.serveDNS(dnsAddress, &dnsServer{})
	w.put(withDNS(only(svc)))
	w.putFor(neighbor, open)
	for _, protocol := range []string{"udp", "tcp"} {
		w.fill(neighbor)
		assert.Len(t, ask(t, w.dialDNS(protocol), query(svc)).Answers, 1, protocol)
	}
}

func TestEveryKindOfConnectionGivesItsPlaceBack(t *testing.T) {
	const limit = 8
	w := newWorld(t, nodeLimit(limit))
	w.echoAt(echoAddress, svcIP+":443")
	w.zone.Set(svc, otherIP, "2001:db8::1", svcIP) // only the last one accepts
	w.zone.Set("dead.example.org", otherIP)
	w.put(only("*.example.org", svcIP))
	for range limit {
		w.reaches(otherIP+":443", hello(svc))
		w.reaches(otherIP+":443", hello("dead.example.org"))
		w.reaches(otherIP+":443", hello("unknown.example.org"))
		w.reaches(otherIP+":443", hello("denied.test"))
		w.reaches(echoAddress, noise(64<<10))
	}
	held := 0
	eventually(t, func(c *assert.CollectT) {
		held += len(w.fill(box))
		assert.Equal(c, limit, held)
	})
}

func TestConnectionsThatAreNeverIdentifiedDoNotBlockTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waiting atomic.Int64
		w := newMemoryWorld(t, open, nodeLimit(16), func(o *egress.Options) {
			o.Identify = func(ctx context.Context, conn net.Conn) (string, netip.AddrPort, error) {
				destination := conn.(*memoryConn).destination
				if destination.String() == echoAddress {
					return box, destination, nil
				}
				waiting.Add(1)
				defer waiting.Add(-1)
				<-ctx.Done()
				return "", destination, ctx.Err()
			}
		})
		w.serve(echoAddress, echo)
		for range 50 {
			w.dial(otherIP + ":7")
		}
		time.Sleep(time.Second)
		assert.EqualValues(t, 16/4, waiting.Load())
		assert.NoError(t, echoes(w.dial(echoAddress), ping))
	})
}

func TestTheNodeOptionsAreChecked(t *testing.T) {
	_, err := egress.New(egress.Options{MaxNodeConnections: -2})
	assert.ErrorContains(t, err, "Options.MaxNodeConnections is -2")
	_, err = egress.New(egress.Options{MaxNodeConnections: -1})
	assert.NoError(t, err)
}
