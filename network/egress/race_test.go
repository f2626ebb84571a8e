package egress_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/egress"
)

const deadIPv6 = "2001:db8::dead"

func dropPackets(ctx context.Context) (net.Conn, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func noRoute(context.Context) (net.Conn, error) { return nil, syscall.ENETUNREACH }

// timeToEcho returns how long a new connection takes to get its first bytes back.
func (w *memoryWorld) timeToEcho(destination string, first []byte) time.Duration {
	w.t.Helper()
	began := time.Now()
	require.NoError(w.t, echoes(w.dial(destination), first))
	return time.Since(began)
}

func TestADeadAddressDelaysAConnectionOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newMemoryWorld(t, only(svc))
		w.zone.Set(svc, deadIPv6, svcIP)
		w.onDial("["+deadIPv6+"]:443", dropPackets)
		w.serve(svcIP+":443", echo)
		assert.Equal(t, 250*time.Millisecond, w.timeToEcho(otherIP+":443", hello(svc)))
		synctest.Wait()
		assert.Zero(t, w.dialing.Load(), "the slower attempt is canceled")
	})
}

func TestADeadAddressOfTheProxyDelaysAConnectionOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newMemoryWorld(t, with(open, proxy("proxy.test:1080", secret, "")))
		w.zone.Set("proxy.test", deadIPv6, proxyIP)
		w.onDial("["+deadIPv6+"]:1080", dropPackets)
		w.serve(proxyAddress, func(conn net.Conn) {
			greetSOCKS(conn)
			_, _ = conn.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
			echo(conn)
		})
		assert.Equal(t, 250*time.Millisecond, w.timeToEcho(svcIP+":7", ping))
	})
}

func TestASlowAddressCanStillWinTheRace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newMemoryWorld(t, only(svc))
		w.zone.Set(svc, svcIP, deadIPv6)
		w.onDial("["+deadIPv6+"]:443", dropPackets)
		w.onDial(svcIP+":443", func(ctx context.Context) (net.Conn, error) {
			time.Sleep(7 * time.Second)
			return connectTo(echo), ctx.Err()
		})
		assert.Equal(t, 7*time.Second, w.timeToEcho(svcIP+":443", hello(svc)))
	})
}

func TestAConnectionThatLosesTheRaceIsClosedUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newMemoryWorld(t, only(svc))
		w.zone.Set(svc, otherIP, svcIP)
		received := make(chan []byte, 1)
		w.onDial(otherIP+":443", func(context.Context) (net.Conn, error) {
			time.Sleep(time.Second)
			return connectTo(func(conn net.Conn) {
				data, _ := io.ReadAll(conn)
				received <- data
			}), nil
		})
		w.serve(svcIP+":443", echo)
		assert.Equal(t, 250*time.Millisecond, w.timeToEcho(svcIP+":443", hello(svc)))
		assert.Empty(t, receive(t, received))
	})
}

func TestAnUpdateJudgesTheAddressThatWonTheRace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newMemoryWorld(t, only(svc))
		w.zone.Set(svc, svcIP, otherIP)
		w.onDial(svcIP+":443", func(context.Context) (net.Conn, error) {
			time.Sleep(time.Second)
			return connectTo(echo), nil
		})
		w.onDial(otherIP+":443", dropPackets)
		guest := w.dial(svcIP + ":443")
		require.NoError(t, echoes(guest, hello(svc)))
		w.put(only(svcIP))
		require.NoError(t, echoes(guest, ping))
		w.put(only(otherIP))
		require.Error(t, echoes(guest, ping))
	})
}

func TestAttemptsInFlightAreBounded(t *testing.T) {
	for connections, limit := range map[int]int{1: 4, 200: 200 + 64} {
		synctest.Test(t, func(t *testing.T) {
			w := newMemoryWorld(t, only(svc))
			var results []string
			var peak atomic.Int64
			var mu sync.Mutex
			for i := range 6 {
				results = append(results, fmt.Sprint("198.51.100.", i))
				w.onDial(results[i]+":443", func(ctx context.Context) (net.Conn, error) {
					mu.Lock()
					peak.Store(max(peak.Load(), w.dialing.Load()))
					mu.Unlock()
					return dropPackets(ctx)
				})
			}
			w.zone.Set(svc, append(results, svcIP)...)
			w.serve(svcIP+":443", echo)
			var guests sync.WaitGroup
			for range connections {
				guest := w.dial(svcIP + ":443")
				guests.Go(func() { assert.NoError(t, echoes(guest, hello(svc))) })
			}
			guests.Wait()
			assert.EqualValues(t, limit, peak.Load())
		})
	}
}

// The gateway has accepted the connection, so the client will not try IPv4 itself.
func TestAnUnreachableIPv6AddressFallsBackToTheName(t *testing.T) {
	for name, c := range map[string]struct {
		dial       func(context.Context) (net.Conn, error)
		helloAfter time.Duration
	}{
		"no route":                    {noRoute, 0},
		"dropped packets":             {dropPackets, 0},
		"no route, late hello":        {noRoute, time.Second},
		"dropped packets, late hello": {dropPackets, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			ca := newIdentity(t)
			synctest.Test(t, func(t *testing.T) {
				w := newMemoryWorld(t, with(open, rule("api.test", secret)), func(o *egress.Options) { o.CA = &ca.Certificate })
				w.zone.Set(svc, "2001:db8::1", svcIP)
				w.onDial("["+deadIPv6+"]:443", c.dial)
				w.serve(svcIP+":443", echo)
				guest := w.dial("[" + deadIPv6 + "]:443")
				time.Sleep(c.helloAfter)
				began := time.Now()
				require.NoError(t, echoes(guest, hello(svc)))
				assert.LessOrEqual(t, time.Since(began), 500*time.Millisecond)
			})
		})
	}
}

func TestAProxyWithoutIPv6FallsBackToTheName(t *testing.T) {
	w := newWorld(t)
	targets := w.serveSOCKS(nil)
	w.echoAt(svcIP + ":443")
	w.put(with(open, viaProxy))
	assert.True(t, w.reaches("["+deadIPv6+"]:443", hello(svc)))
	assert.Equal(t, []string{"[" + deadIPv6 + "]:443", svcIP + ":443"}, slices.Compact(targets.all()))
	w.requireOnlyTheProxyDialed()
}

func TestTheFallbackToTheNameOpensNothingMore(t *testing.T) {
	w, _ := newRulesWorld(t)
	w.echoAt(svcIP + ":443")
	withRule := func(body string) { w.put(with(body, rule("api.test", secret))) }

	withRule(only(deadIPv6, svcIP))
	assert.False(t, w.reaches("["+deadIPv6+"]:443", hello(svc)))
	assert.Empty(t, w.lookups.all(), "the policy does not allow the name")

	withRule(`{"denyOut":["` + svcIP + `"]}`)
	assert.False(t, w.reaches("["+deadIPv6+"]:443", hello(svc)), "the name's address is denied")

	withRule(open)
	assert.False(t, w.reaches(otherIP+":443", hello(svc)), "the guest chose an IPv4 address that is not the name's")
	assert.NotContains(t, w.dials.all(), svcIP+":443")

	w.zone.Set(svc, otherIP, svcIP)
	assert.True(t, w.reaches(otherIP+":443", hello(svc)), "a client tries each of a name's addresses")
}

func TestAnUpdateEndsAPlainConnectionThatItWouldInspect(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":80")
	w.put(open)
	conn := w.stream("["+deadIPv6+"]:80", request(svc)) // falls back to the name, with no inspection
	w.put(only(svc))
	requireReset(t, conn)
	w.requireEvent(event(svcIP+":80", svc, false, egress.ReasonRerouted, ""))
}
