package inspect

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/finaldot"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

const (
	idleTimeout       = 90 * time.Second
	maxStreams        = 100
	maxHeaderBytes    = 256 << 10
	firstLinkFreshFor = 5 * time.Second
)

// interception is a connection on which the gateway terminates TLS. It has its
// own HTTP server and transport, so no upstream connection is shared between
// sandboxes, and all of them end with the guest's connection.
type interception struct {
	*connection
	target    flow.Route
	transport *http.Transport

	mu        sync.Mutex
	first     net.Conn // dialed for the decision, and not yet used
	firstAt   time.Time
	upstreams int
	inFlight  map[*flow.Snapshot]int // requests, by the policy that gave their headers
	closed    bool
	busy      sync.WaitGroup // requests and dials
}

func (c *connection) terminateTLS(first dial.Link) {
	i := &interception{connection: c, target: first.Route, first: first.Conn, firstAt: time.Now(), inFlight: map[*flow.Snapshot]int{}}
	i.transport = &http.Transport{
		DialTLSContext:         i.dialUpstreamTLS,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		IdleConnTimeout:        idleTimeout,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	c.OnUpdate(func(next *flow.Snapshot) {
		c.reviewUpgrade(next, i.target)
		i.reviewCredentials(next)
	})
	defer i.close()

	config := &tls.Config{GetCertificate: i.certificate, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true}
	hello, _ := c.TakeFirstBytes()
	c.Count(len(hello), 0)
	guest := &replayConn{Conn: c.Metered(), socket: c.Guest, unread: finaldot.Accept(config, hello), closed: make(chan struct{})}
	server := &http.Server{
		Handler:                      i,
		BaseContext:                  func(net.Listener) context.Context { return c.Ctx },
		ReadHeaderTimeout:            c.Node.HelloTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxHeaderBytes,
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     log.New(io.Discard, "", 0), // its messages may quote a secret that a server echoed
	}
	_ = server.Serve(&onceListener{conn: tls.Server(guest, config)})
	select {
	case <-guest.closed:
	case <-c.Server.Draining.Done():
		_ = server.Shutdown(c.Ctx)
		<-guest.closed
	}
}

// certificate prefers ECDSA, which is faster. Some TLS 1.2 clients accept only RSA.
func (i *interception) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	certificate, err := i.inspector.authority.Load().certificate(i.target.Host, ecdsaKey)
	if err == nil && hello.SupportsCertificate(certificate) != nil {
		certificate, err = i.inspector.authority.Load().certificate(i.target.Host, rsaKey)
	}
	if err != nil {
		i.Node.Logger.Error("egress: cannot issue a certificate", "name", i.target.Host, "err", err)
	}
	return certificate, err
}

// begin counts work that close must wait for. It returns false after close.
func (i *interception) begin() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !i.closed {
		i.busy.Add(1)
	}
	return !i.closed
}

func (i *interception) close() {
	i.mu.Lock()
	i.closed = true
	i.mu.Unlock()
	i.transport.CloseIdleConnections()
	i.Close()
	i.busy.Wait()
}

// needsHTTP1 is a context key that marks a WebSocket request.
type needsHTTP1 struct{}

func (i *interception) dialUpstreamTLS(request context.Context, _, _ string) (net.Conn, error) {
	if !i.begin() {
		return nil, net.ErrClosed
	}
	defer i.busy.Done()
	conn, err := i.dialUpstream()
	if err != nil {
		return nil, err
	}
	config := &tls.Config{ServerName: i.target.Host, RootCAs: i.inspector.UpstreamRoots}
	if request.Value(needsHTTP1{}) == nil {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	ctx, cancel := context.WithTimeout(i.Ctx, dial.Timeout)
	defer cancel()
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	if secured.ConnectionState().NegotiatedProtocol == "h2" {
		return secured, nil
	}
	return httpproxy.HTTP1Conn(secured), nil
}

// dialUpstream always takes the route that was decided for the connection.
func (i *interception) dialUpstream() (_ net.Conn, err error) {
	if !i.addUpstream() {
		return nil, flow.Denied(i.target.Destination, flow.ReasonLimit)
	}
	defer func() {
		if err != nil {
			i.removeUpstream()
		}
	}()
	err = flow.ErrPanicked
	defer i.Node.SurvivePanic()

	conn := i.takeFirst()
	if conn == nil {
		ctx, cancel := context.WithTimeout(i.Ctx, dial.Timeout)
		defer cancel()
		var dialErr error
		if conn, dialErr = i.inspector.Dialer.DialRoute(ctx, i.Flow, i.target); dialErr != nil {
			return nil, dialErr
		}
	}
	return &upstreamConn{Conn: conn, close: sync.OnceFunc(func() {
		i.Release(conn)
		i.removeUpstream()
	})}, nil
}

func (i *interception) takeFirst() net.Conn {
	i.mu.Lock()
	conn := i.first
	i.first = nil
	i.mu.Unlock()
	if conn != nil && time.Since(i.firstAt) > firstLinkFreshFor {
		i.Release(conn) // the server may have closed it while waiting for a ClientHello
		return nil
	}
	return conn
}

// addUpstream counts each upstream connection after the first against the
// sandbox's limit. Otherwise HTTP/2 streams to an HTTP/1.1 server would multiply it.
func (i *interception) addUpstream() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.upstreams > 0 && !i.Sandbox.Slots.Take() {
		return false
	}
	i.upstreams++
	return true
}

func (i *interception) removeUpstream() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.upstreams--; i.upstreams > 0 {
		i.Sandbox.Slots.Give()
	}
}

type upstreamConn struct {
	net.Conn
	close func()
}

func (c *upstreamConn) Close() error {
	c.close()
	return nil
}

// replayConn first returns the bytes that were read to find the hostname.
type replayConn struct {
	net.Conn
	socket net.Conn
	unread []byte
	once   sync.Once
	closed chan struct{}
}

func (c *replayConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// NetConn lets package httpproxy reset the connection.
func (c *replayConn) NetConn() net.Conn { return c.socket }

func (c *replayConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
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
