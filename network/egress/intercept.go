package egress

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	idleTimeout       = 90 * time.Second
	maxStreams        = 100
	maxHeaderBytes    = 256 << 10
	firstLinkFreshFor = 5 * time.Second
)

// interception is a connection on which the gateway ends TLS. It has an HTTP
// server and a transport to itself, so that no upstream connection ever carries
// two sandboxes' requests, and all of them end with it.
type interception struct {
	*connection
	way       route
	transport *http.Transport
	quiet     *log.Logger // net/http's messages may quote a server's echo of a secret

	mu        sync.Mutex
	first     net.Conn // dialled for the decision, and not yet used
	firstAt   time.Time
	upstreams int
	closed    bool
	busy      sync.WaitGroup // requests and dials
}

func (c *connection) intercept(first link) {
	g := c.gateway
	certificate, err := g.authority.certificate(first.route.Host)
	if err != nil {
		g.options.Logger.Error("egress: cannot issue a certificate", "name", first.route.Host, "err", err)
		return
	}
	i := &interception{connection: c, way: first.route, first: first.conn, firstAt: time.Now(), quiet: log.New(io.Discard, "", 0)}
	i.transport = &http.Transport{
		DialContext:            i.dialUpstream,
		TLSClientConfig:        &tls.Config{RootCAs: g.options.UpstreamRoots},
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		IdleConnTimeout:        idleTimeout,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	defer i.close()

	guest := &replayConn{Conn: c.guest, unread: c.fromGuest, closed: make(chan struct{})}
	c.fromGuest = nil
	server := &http.Server{
		Handler:                      i,
		BaseContext:                  func(net.Listener) context.Context { return c.ctx },
		ReadHeaderTimeout:            g.options.HelloTimeout,
		IdleTimeout:                  idleTimeout,
		MaxHeaderBytes:               maxHeaderBytes,
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     i.quiet,
	}
	_ = server.Serve(&onceListener{conn: tls.Server(guest, &tls.Config{
		Certificates:           []tls.Certificate{*certificate},
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true,
	})})
	select {
	case <-guest.closed:
	case <-c.server.draining.Done():
		_ = server.Shutdown(c.ctx)
		<-guest.closed
	}
}

// begin counts work that close must wait for, unless it has been called.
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
	i.end(closeGently, nil)
	i.busy.Wait()
}

// dialUpstream always goes the way that was decided for the connection.
func (i *interception) dialUpstream(context.Context, string, string) (_ net.Conn, err error) {
	if !i.begin() {
		return nil, net.ErrClosed
	}
	defer i.busy.Done()
	if !i.addUpstream() {
		return nil, denied(i.way.Destination, ReasonLimit)
	}
	defer func() {
		if err != nil {
			i.removeUpstream()
		}
	}()
	err = errPanicked
	defer i.gateway.survivePanic()

	conn := i.takeFirst()
	if conn == nil {
		ctx, cancel := context.WithTimeout(i.ctx, dialTimeout)
		defer cancel()
		var dialErr error
		if conn, dialErr = i.dialRoute(ctx, i.way); dialErr != nil {
			return nil, dialErr
		}
	}
	return &upstreamConn{Conn: conn, close: sync.OnceFunc(func() {
		i.release(conn)
		i.removeUpstream()
	})}, nil
}

func (i *interception) takeFirst() net.Conn {
	i.mu.Lock()
	conn := i.first
	i.first = nil
	i.mu.Unlock()
	if conn != nil && time.Since(i.firstAt) > firstLinkFreshFor {
		i.release(conn) // the server may have tired of waiting for a hello
		return nil
	}
	return conn
}

// addUpstream counts each upstream connection but one against the sandbox's
// limit, or HTTP/2 streams to an HTTP/1.1 server would multiply it.
func (i *interception) addUpstream() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.upstreams > 0 && !i.sandbox.slots.take() {
		return false
	}
	i.upstreams++
	return true
}

func (i *interception) removeUpstream() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.upstreams--; i.upstreams > 0 {
		i.sandbox.slots.give()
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

// replayConn reads again what was read to find the name.
type replayConn struct {
	net.Conn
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

func (c *replayConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// onceListener gives an http.Server one connection, which it goes on serving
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
