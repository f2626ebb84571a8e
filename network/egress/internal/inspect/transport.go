package inspect

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

// transport sends a handler's requests. They wait until the first has a connection, which
// they can share if the server speaks HTTP/2. Otherwise each of a burst would dial.
type transport struct {
	*http.Transport
	used      atomic.Bool
	connected chan struct{} // closed when the first request has a connection, or has failed
}

func (h *handler) newTransport(window int) *transport {
	return &transport{connected: make(chan struct{}), Transport: &http.Transport{
		DialTLSContext:         h.dialForTransport,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		IdleConnTimeout:        idleTimeout,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: maxHTTP2HeaderBytes,
		HTTP2:                  &http.HTTP2Config{MaxReadFrameSize: maxFrameBytes, MaxReceiveBufferPerStream: window},
	}}
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if t.used.Swap(true) {
		select {
		case <-t.connected:
		case <-r.Context().Done(): // the Transport reports it
		}
		return t.Transport.RoundTrip(r)
	}
	release := sync.OnceFunc(func() { close(t.connected) })
	defer release()
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { release() }}
	return t.Transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
}

func (h *handler) dialForTransport(request context.Context, _, _ string) (net.Conn, error) {
	if !h.begin() {
		return nil, net.ErrClosed
	}
	defer h.busy.Done()
	protocols := []string{"h2", "http/1.1"}
	if c := callOf(request); c != nil && c.needsHTTP1 {
		protocols = nil
	}
	conn, err := h.dialTLS(protocols...)
	if err != nil || httpproxy.IsHTTP2(conn) {
		return conn, err
	}
	return httpproxy.HTTP1Conn(conn), nil
}
