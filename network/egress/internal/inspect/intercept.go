package inspect

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/finaldot"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/mask"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

const (
	idleTimeout       = 90 * time.Second
	firstLinkFreshFor = 5 * time.Second
)

// interception is a connection whose requests go to one server over TLS that the gateway
// verifies. No connection to that server is shared, and all end with the guest's.
type interception struct {
	*connection
	// oneRequest is for [Inspector.ForwardHTTPS]. Its guest may half-close, and still wait for the response.
	oneRequest bool

	// The connection's lock guards these too.
	first       net.Conn // dialed for the decision, and not yet used
	firstAt     time.Time
	upstreams   int
	masked      []string // the values in masks, newest first
	masks       *mask.Set
	masksSize   int
	masksMemory holding
}

// intercept calls serve with an interception, which it then closes.
func (c *connection) intercept(first net.Conn, serve func(*interception)) {
	if !c.awaitMemory(tlsServerBytes) {
		return
	}
	defer c.Sandbox.Memory.Give(tlsServerBytes)
	i := &interception{connection: c, first: first, firstAt: time.Now(), masksMemory: holding{memory: c.Sandbox.Memory}}
	defer i.close()
	serve(i)
}

// serverName returns what the server's certificate must have.
func (i *interception) serverName() string {
	if i.target.Host == "" {
		return i.target.Addr.Addr().String()
	}
	return i.target.Host
}

// hostHeader returns the normal form of a Host with the given port, or with none.
func (i *interception) hostHeader(port string) string {
	if port == "" && i.target.Host != "" {
		return i.target.Host
	}
	return strings.TrimSuffix(net.JoinHostPort(i.serverName(), port), ":")
}

func (i *interception) close() {
	i.Close()
	i.endGrants()
	i.masksMemory.end()
}

// awaitMemory takes bytes for a connection, or ends it.
func (c *connection) awaitMemory(bytes int) bool {
	ctx, cancel := context.WithTimeout(c.Ctx, memoryWait)
	defer cancel()
	err := c.Sandbox.Memory.Take(ctx, bytes)
	if err != nil {
		c.Abort(flow.Denied(c.target.Destination, flow.ReasonLimit))
	}
	return err == nil
}

func (i *interception) terminateTLS() {
	config := &tls.Config{GetCertificate: i.certificate, NextProtos: []string{"h2", "http/1.1", "http/1.0"}, SessionTicketsDisabled: true}
	socket := i.newGuestSocket()
	socket.unread = finaldot.Accept(config, socket.unread)
	guest := tls.Server(socket, config)
	_ = socket.SetDeadline(time.Now().Add(i.Node.HelloTimeout))
	if guest.Handshake() == nil {
		_ = socket.SetDeadline(time.Time{})
		i.serve(guest, guest.ConnectionState().NegotiatedProtocol == "h2", socket.closed)
	}
}

// serve passes the requests of a guest, which it reads in plain text. HTTP/1.1 takes the
// loop of plain HTTP, unless the operator's hook needs the types of net/http.
func (i *interception) serve(guest net.Conn, isHTTP2 bool, closed <-chan struct{}) {
	if isHTTP2 || i.inspector.hook != nil {
		i.serveWithHandler(guest, isHTTP2, closed)
	} else {
		i.serveHTTP1(guest)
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

// guestSocket counts the bytes that pass. It first returns those that were read to find the hostname.
type guestSocket struct {
	net.Conn
	moved  func(n int, toGuest bool)
	unread []byte
	once   sync.Once
	closed chan struct{}
}

func (i *interception) newGuestSocket() *guestSocket {
	unread, _ := i.TakeFirstBytes()
	i.CountSent(len(unread))
	return &guestSocket{Conn: i.Guest, moved: i.Moved, unread: unread, closed: make(chan struct{})}
}

func (c *guestSocket) Read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		return readFrom(&c.unread, p), nil
	}
	n, err := c.Conn.Read(p)
	c.moved(n, false)
	return n, err
}

func (c *guestSocket) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.moved(n, true)
	return n, err
}

// NetConn lets package httpproxy reset the connection.
func (c *guestSocket) NetConn() net.Conn { return c.Conn }

func (c *guestSocket) CloseWrite() error {
	relay.CloseWrite(c.Conn)
	return nil
}

func (c *guestSocket) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
