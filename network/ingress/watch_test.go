package ingress_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
)

// silentAfter returns a connection to a server that sends head and then nothing, not even a close.
func silentAfter(head string) net.Conn {
	near, far := net.Pipe()
	go func() {
		_, _ = http.ReadRequest(bufio.NewReader(far))
		_, _ = io.WriteString(far, head)
		_, _ = io.Copy(io.Discard, far)
	}()
	return near
}

// hijackable is the connection of a client that sends nothing more.
type hijackable struct{ *httptest.ResponseRecorder }

func (hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	near, far := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	return near, bufio.NewReadWriter(bufio.NewReader(near), bufio.NewWriter(near)), nil
}

func TestOpenRequestsEndSoonAfterTheirSandbox(t *testing.T) {
	heads := []string{
		"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n",
		"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
		"", // a long poll
	}
	type result struct {
		addr, salt string
		err        error
	}
	for name, end := range map[string]result{
		"killed":                     {err: ingress.ErrNotFound, addr: "192.0.2.1"},
		"moved":                      {addr: "192.0.2.2"},
		"replaced in the same place": {addr: "192.0.2.1", salt: "new"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var found atomic.Value
			var finds, dials, ended atomic.Int32
			found.Store(result{addr: "192.0.2.1"})
			dial := func(context.Context, uint16) (net.Conn, error) {
				return silentAfter(heads[int(dials.Add(1))%len(heads)]), nil
			}
			handler, err := ingress.NewHandler(ingress.Options{TokenKey: tokenKey, Find: func(context.Context, string) (ingress.Sandbox, error) {
				finds.Add(1)
				now := found.Load().(result)
				return ingress.Sandbox{Addr: netip.MustParseAddr(now.addr), Dial: dial, Ingress: network.Ingress{TokenSalt: now.salt}}, now.err
			}})
			require.NoError(t, err)

			const streams = 30
			var open sync.WaitGroup
			for range streams {
				open.Go(func() {
					r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://80-abc.example.com/", nil)
					r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
					handler.ServeHTTP(hijackable{httptest.NewRecorder()}, r)
					ended.Add(1)
				})
			}
			time.Sleep(time.Minute)
			assert.InDelta(t, streams+30, finds.Load(), 1, "the streams of a sandbox share one call every two seconds")
			found.Store(result{addr: "192.0.2.1", err: errors.New("the database is down")})
			time.Sleep(time.Minute + 1100*time.Millisecond)
			assert.Zero(t, ended.Load())

			found.Store(end)
			time.Sleep(3 * time.Second)
			require.EqualValues(t, streams, ended.Load(), name)
			open.Wait()
		})
	}
}
