package inspect

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

const (
	maxStreams = 100
	// maxHTTP2HeaderBytes is lower than maxHeaderBytes, because these can be counted only once they are whole.
	maxHTTP2HeaderBytes = 64 << 10
	maxFrameBytes       = 16 << 10
	// maxUnpaid bounds a sandbox's requests that are waiting to be told that it has no memory left.
	maxUnpaid = 128
)

// handler serves an interception with net/http.
type handler struct {
	*interception
	narrow, wide *transport
	heads        *headCounter // nil for HTTP/2

	closing sync.Mutex
	closed  bool
	busy    sync.WaitGroup // requests and dials
}

// handlerCounts is what the handlers of one sandbox share.
type handlerCounts struct{ wide, unpaid atomic.Int32 }

func takeOne(count *atomic.Int32, limit int32) bool {
	if count.Add(1) > limit {
		count.Add(-1)
		return false
	}
	return true
}

func (i *interception) serveWithHandler(guest net.Conn, isHTTP2 bool, closed <-chan struct{}) {
	h := &handler{interception: i}
	h.narrow, h.wide = h.newTransport(narrowWindow), h.newTransport(wideWindow)
	server := &http.Server{
		Handler:                      h,
		BaseContext:                  func(net.Listener) context.Context { return i.Ctx },
		ReadHeaderTimeout:            i.Node.HelloTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxHTTP2HeaderBytes,
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrameBytes, MaxReceiveBufferPerConnection: uploadWindow},
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     log.New(io.Discard, "", 0), // its messages may quote a secret that a server echoed
	}
	if isHTTP2 {
		const bytes = uploadWindow + 2*maxHTTP2HeaderBytes
		if !i.awaitMemory(bytes) {
			return
		}
		defer i.Sandbox.Memory.Give(bytes)
	} else {
		h.heads = &headCounter{Conn: guest, held: holding{memory: i.Sandbox.Memory, free: freeHeadBytes}}
		defer h.heads.held.end()
		guest, server.MaxHeaderBytes = h.heads, maxHeaderBytes
	}
	defer h.close()

	_ = server.Serve(&onceListener{conn: guest})
	select {
	case <-closed:
	case <-i.Server.Draining.Done():
		_ = server.Shutdown(i.Ctx)
		<-closed
	}
}

// begin counts work that close must wait for. It returns false after close.
func (h *handler) begin() bool {
	h.closing.Lock()
	defer h.closing.Unlock()
	if !h.closed {
		h.busy.Add(1)
	}
	return !h.closed
}

func (h *handler) close() {
	h.closing.Lock()
	h.closed = true
	h.closing.Unlock()
	h.narrow.CloseIdleConnections()
	h.wide.CloseIdleConnections()
	h.Close()
	h.busy.Wait()
}

// ServeHTTP forwards one request, with the headers of the current policy.
func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !h.begin() {
		panic(http.ErrAbortHandler)
	}
	defer h.busy.Done()
	if h.heads != nil {
		h.heads.inRequest.Store(true)
		defer h.heads.endRequest()
	}
	if h.oneRequest { // net/http would cancel the request
		defer context.AfterFunc(r.Context(), h.guestHalfClosed)()
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		defer context.AfterFunc(h.Ctx, cancel)()
		r = r.WithContext(ctx)
	}
	g, counts := h.newGrant(), flow.State[handlerCounts](h.Sandbox)
	if !g.take(waitingBytes + fieldsCost(len(r.RequestURI), 1) + headerCost(r.Header)) {
		if !takeOne(&counts.unpaid, maxUnpaid) {
			panic(http.ErrAbortHandler)
		}
		defer h.afterResponse(w, func() { counts.unpaid.Add(-1) })
		h.refuse(w, r, h.outOfMemory())
		return
	}
	defer h.afterResponse(w, g.end)
	if !g.await(r.Context(), sendingBytes+narrowWindow) {
		h.refuse(w, r, h.outOfMemory())
		return
	}

	request := describe(r)
	defer h.unpin(g)
	if refused := h.admitWithRule(r.Context(), g, request); refused != nil {
		h.refuse(w, r, refused)
		return
	}
	transport := h.narrow
	if takeOne(&counts.wide, maxWideWindows) {
		defer counts.wide.Add(-1)
		if g.take(wideWindow) {
			transport = h.wide
		}
	}
	h.forward(w, r, request, g, transport)
}

// afterResponse calls release once the response has been sent. An HTTP/2 stream keeps
// its goroutine and headers after its handler returns, for as long as the guest reads nothing.
func (h *handler) afterResponse(w http.ResponseWriter, release func()) {
	stream, ok := w.(interface{ CloseNotify() <-chan bool })
	if !ok || h.heads != nil {
		release()
		return
	}
	closed := stream.CloseNotify()
	h.Background(func() {
		<-closed
		release()
	})
}

// describe returns the parts of r that are judged.
func describe(r *http.Request) *head.Request {
	request := &head.Request{Method: r.Method, Path: httpproxy.RawPath(r.URL), Header: r.Header}
	if r.URL.Opaque == "" {
		request.Host = network.NormalizeHost(r.Host)
	}
	if strings.Contains(r.Host, ":") {
		_, request.Port, _ = net.SplitHostPort(r.Host)
	}
	return request
}

func (h *handler) forward(w http.ResponseWriter, r *http.Request, request *head.Request, g *grant, transport http.RoundTripper) {
	c := &call{interception: h.interception, grant: g, host: h.hostHeader(request.Port), needsHTTP1: isWebSocket(r.Header)}
	c.arriving.memory, c.arriving.free = h.Sandbox.Memory, freeHeadBytes
	defer c.arriving.end()
	proxy := httpproxy.Proxy{
		Context:       context.WithValue(r.Context(), callKey{}, c),
		Transport:     transport,
		KeepProxyAuth: true,
		Rewrite: func(out *http.Request) {
			out.URL.Scheme, out.URL.Host, out.Host = "https", h.server(), c.host
			if !isWebSocket(out.Header) {
				delete(out.Header, "Upgrade")
				delete(out.Header, "Connection")
			}
			for name, value := range g.headers {
				out.Header[name] = []string{value.Reveal()}
			}
		},
		DropTrailer:   g.sets,
		Around:        c.run,
		ModifyInterim: c.maskInterim,
		CountHead:     c.arriving.takeHead,
	}
	switch err := proxy.Forward(w, r); {
	case err == nil:
	case errors.Is(err, errHook):
		h.refuse(w, r, h.hookFailure())
	default:
		h.refuse(w, r, h.upstreamFailure(err))
	}
}

// sets reports whether the rule has a header, by its canonical name.
func (g *grant) sets(name string) bool {
	_, ok := g.headers[name]
	return ok
}

func (h *handler) refuse(w http.ResponseWriter, r *http.Request, refused *refusal) {
	if r.Context().Err() != nil { // the guest canceled this request, and may have others
		w.WriteHeader(refused.status)
		return
	}
	defer h.Node.SurvivePanic()
	if !refused.justThisRequest {
		w.Header().Set("Connection", "close") // a new connection gets a new lookup and decision
	}
	h.reportRefusal(refused)
	http.Error(w, refused.message, refused.status)
}

// headCounter counts the HTTP/1 heads that net/http is reading against the sandbox's memory.
type headCounter struct {
	net.Conn
	held      holding
	inRequest atomic.Bool
}

func (c *headCounter) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.inRequest.Load() && c.held.takeHead(p[:n]) != nil {
		return 0, errNoMemory
	}
	return n, err
}

func (c *headCounter) endRequest() {
	c.held.reset()
	c.inRequest.Store(false)
}

// NetConn lets package httpproxy reset the connection.
func (c *headCounter) NetConn() net.Conn { return c.Conn }

func (c *headCounter) CloseWrite() error {
	relay.CloseWrite(c.Conn)
	return nil
}

// onceListener gives an http.Server one connection, which it keeps serving
// after Serve has returned.
type onceListener struct {
	conn     net.Conn
	accepted bool
}

func (l *onceListener) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *onceListener) Close() error   { return nil }
func (l *onceListener) Addr() net.Addr { return l.conn.LocalAddr() }
