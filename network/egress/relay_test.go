package egress_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/egress"
)

// wrappingDialer returns connections that cannot be spliced, as a host's may.
type wrappingDialer struct{ egress.Dialer }

func (d wrappingDialer) DialContext(ctx context.Context, protocol, address string) (net.Conn, error) {
	conn, err := d.Dialer.DialContext(ctx, protocol, address)
	if err != nil {
		return nil, err
	}
	return struct{ *net.TCPConn }{conn.(*net.TCPConn)}, nil
}

func withEachKindOfConnection(t *testing.T, test func(*testing.T, *world)) {
	for name, change := range map[string]func(*egress.Options){
		"socket":  func(*egress.Options) {},
		"wrapped": func(o *egress.Options) { o.Dialer = wrappingDialer{o.Dialer} },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, change)
			w.put(open)
			test(t, w)
		})
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func sendAll(t *testing.T, from, to *net.TCPConn, data []byte) {
	t.Helper()
	go func() {
		_, _ = from.Write(data)
		_ = from.CloseWrite()
	}()
	got, err := io.ReadAll(to)
	require.NoError(t, err)
	require.True(t, bytes.Equal(data, got), "sent %d bytes, and got %d others", len(data), len(got))
}

func TestHalfClosesPassEitherWay(t *testing.T) {
	withEachKindOfConnection(t, func(t *testing.T, w *world) {
		for _, data := range [][]byte{nil, ping, noise(8 << 20)} {
			guest, server := w.pair(svcIP + ":7")
			sendAll(t, guest, server, data)
			sendAll(t, server, guest, data)

			guest, server = w.pair(svcIP + ":7")
			sendAll(t, server, guest, data)
			sendAll(t, guest, server, data)
		}
	})
}

func TestAResetPassesEitherWay(t *testing.T) {
	withEachKindOfConnection(t, func(t *testing.T, w *world) {
		for _, byGuest := range []bool{true, false} {
			from, to := w.pair(svcIP + ":7")
			if !byGuest {
				from, to = to, from
			}
			_, err := from.Write(ping)
			require.NoError(t, err)
			_, err = io.ReadFull(to, make([]byte, len(ping)))
			require.NoError(t, err)
			require.NoError(t, from.SetLinger(0))
			require.NoError(t, from.Close())
			requireReset(t, to)
		}
	})
}

func TestMoreStreamsThanPipesAllArriveWhole(t *testing.T) {
	w, data := newWorld(t), noise(1<<20)
	w.echoAt(svcIP + ":7")
	w.put(open)
	const streams = 24
	results := make(chan []byte, streams)
	for range streams {
		conn := w.dial(svcIP + ":7")
		go func() {
			_, _ = conn.Write(data)
			_ = conn.CloseWrite()
		}()
		go func() {
			got, _ := io.ReadAll(conn)
			results <- got
		}()
	}
	for range streams {
		assert.True(t, bytes.Equal(data, <-results))
	}
}

func TestADownloadStopsWhenTheGuestLeaves(t *testing.T) {
	withEachKindOfConnection(t, func(t *testing.T, w *world) {
		guest, server := w.pair(svcIP + ":7")
		require.NoError(t, guest.Close())
		var err error
		for chunk := noise(1 << 20); err == nil; {
			_, err = server.Write(chunk)
		}
		assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}

func TestIdleConnectionsHoldNoGoroutineAndStillWork(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux parks idle connections")
	}
	const count = 50
	w := newWorld(t)
	w.put(open)
	before := runtime.NumGoroutine()
	var guests, servers [count]*net.TCPConn
	for i := range count {
		guests[i], servers[i] = w.pair(otherIP + ":7")
	}
	awaitIdle := func() {
		eventually(t, func(c *assert.CollectT) { assert.Less(c, runtime.NumGoroutine()-before, count/5) })
	}
	for _, ends := range [][2][count]*net.TCPConn{{guests, servers}, {servers, guests}} {
		awaitIdle()
		for i := range count {
			_, err := ends[0][i].Write(ping)
			require.NoError(t, err)
			_, err = io.ReadFull(ends[1][i], make([]byte, len(ping)))
			require.NoError(t, err)
		}
	}
	awaitIdle()
	require.NoError(t, guests[0].CloseWrite())
	rest, err := io.ReadAll(servers[0])
	require.NoError(t, err)
	assert.Empty(t, rest)
	require.NoError(t, errors.Join(servers[1].SetLinger(0), servers[1].Close()))
	requireReset(t, guests[1])
	w.put(closed)
	requireReset(t, guests[2])
}

type panickingConn struct{ net.Conn }

func (panickingConn) Read([]byte) (int, error) { panic("read") }

func TestAConnectionThatPanicsFreesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newMemoryWorld(t, open, func(o *egress.Options) { o.MaxConnections = 1 })
		w.onDial(otherIP+":7", func(context.Context) (net.Conn, error) { return panickingConn{connectTo(echo)}, nil })
		w.serve(svcIP+":7", echo)
		require.Error(t, echoes(w.dial(otherIP+":7"), ping))
		synctest.Wait()
		assert.NoError(t, echoes(w.dial(svcIP+":7"), ping))
	})
}
