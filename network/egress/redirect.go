package egress

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

const (
	// helloGrace is how long a guest may be silent before its server gets a
	// chance to speak first.
	helloGrace = 50 * time.Millisecond
	// lastChanceGrace is how long the gateway waits for a hostname from a guest
	// whose connection it would otherwise reset at once.
	lastChanceGrace = 500 * time.Millisecond
)

// longAgo is a deadline that wakes a blocked read.
func longAgo() time.Time { return time.Unix(1, 0) }

// Serve handles the TCP connections that are redirected to l, including DNS over
// TCP, and closes l. It may be called for several listeners.
//
// After Shutdown, Serve returns nil once its connections have ended. If l fails,
// Serve resets them and returns the error.
func (g *Gateway) Serve(l net.Listener) error {
	return g.serve(l, func() { _ = l.Close() }, func(s *server) error { return s.accept(l, s.acceptRedirected) })
}

func (s *server) acceptRedirected(ctx context.Context, guest net.Conn, identified func()) {
	defer guest.Close()
	id, addr, err := s.gateway.identify(ctx, guest)
	if err != nil {
		s.gateway.options.Logger.Warn("egress: cannot identify a connection", "from", guest.RemoteAddr(), "err", err)
		return
	}
	destination := network.Destination{Addr: netip.AddrPortFrom(plain(addr.Addr()), addr.Port())}
	s.admit(id, guest, destination,
		func(c *connection) { identified(); serveRedirected(c) },
		func(*denial) { reset(guest); identified() })
}

func (g *Gateway) identify(ctx context.Context, guest net.Conn) (sandboxID string, destination netip.AddrPort, err error) {
	if g.options.Identify != nil {
		return g.options.Identify(ctx, guest)
	}
	if sb := g.sandboxAt(sourceOf(guest.RemoteAddr())); sb != nil {
		sandboxID = sb.id
	}
	destination, err = originalDestination(guest)
	return sandboxID, destination, err
}

func sourceOf(addr net.Addr) netip.Addr {
	if ip, ok := addr.(interface{ AddrPort() netip.AddrPort }); ok {
		return ip.AddrPort().Addr()
	}
	return netip.Addr{}
}

// redirected is a connection whose guest believes that it has reached the server.
// The address is known. The hostname, if any, is in the guest's first bytes.
type redirected struct {
	*connection
	hostnameRead bool // the guest has had its chance to send a hostname
	isHTTP       bool // the guest began a plain HTTP request
	isTLS        bool // the guest began a TLS handshake
}

func serveRedirected(conn *connection) {
	c := &redirected{connection: conn}
	if l, err := c.establish(c.identifyAndConnect); err != nil {
		c.refuse(err)
	} else {
		c.forward(l)
	}
}

// identifyAndConnect waits for a hostname only if one can change the outcome.
func (c *redirected) identifyAndConnect() (link, error) {
	p, addr, timeout := c.policy(), c.destination.Addr, c.gateway.options.HelloTimeout
	needsHost, allowed := p.NeedsHost(addr), p.Decide(network.Destination{Addr: addr}).Allowed
	switch {
	case c.hostnameRead:
	case !allowed && !sendsHostname(addr.Port()):
		c.findNameOnOtherPort(p)
	case needsHost && allowed && !c.guestSpeaksWithin(helloGrace):
		return c.connectWhileReading()
	case needsHost:
		c.readHostnameWithin(timeout)
	case !allowed && addr.Port() == httpPort:
		c.readHostnameWithin(min(lastChanceGrace, timeout)) // so that a request gets a 403
	case !allowed && c.sandbox.log != nil:
		c.readHostnameWithin(min(lastChanceGrace, timeout)) // so that the log has the name
	}
	if err := c.checkScheme(p); err != nil {
		return link{}, err
	}
	l, err := c.connect(c.ctx, c.destination)
	if err == nil || asDenial(err) != nil || c.hostnameRead || !addr.Addr().Is6() || !sendsHostname(addr.Port()) {
		return l, err
	}
	// The node or the proxy may lack IPv6. With a hostname, connect can try IPv4.
	if c.readHostnameWithin(min(lastChanceGrace, timeout)); c.destination.Host == "" {
		return l, err
	}
	return c.connect(c.ctx, c.destination)
}

// sendsHostname reports whether clients name the server in their first bytes on a port.
func sendsHostname(port uint16) bool { return port == httpPort || port == httpsPort }

func (c *redirected) setReadTimeout(d time.Duration) { _ = c.guest.SetReadDeadline(time.Now().Add(d)) }

func (c *redirected) guestSpeaksWithin(d time.Duration) bool {
	c.setReadTimeout(d)
	first := firstBytes{source: c.guest}
	spoke := first.need(1)
	c.fromGuest = first.data
	return spoke
}

func (c *redirected) readHostnameWithin(d time.Duration) {
	c.setReadTimeout(d)
	c.readHostname()
	_ = c.guest.SetReadDeadline(time.Time{})
}

// readHostname reads until the guest has sent a hostname, its bytes cannot hold
// one, or the read deadline passes.
func (c *redirected) readHostname() {
	first := firstBytes{source: c.guest, data: c.fromGuest}
	var name string
	port := c.destination.Addr.Port()
	if c.isTLS = port != httpPort && first.beginsTLS(); c.isTLS {
		name = first.serverName()
	} else if port != httpsPort {
		name, c.isHTTP = first.httpHost()
	}
	c.hostnameRead, c.fromGuest, c.destination.Host = true, first.data, network.NormalizeHost(name)
}

// connectWhileReading serves a silent guest at an allowed address. Its hostname
// could change the route, but the guest may be waiting for the server to speak
// first. So the gateway dials the address while it reads, and keeps that
// connection unless a hostname arrives that needs another.
func (c *redirected) connectWhileReading() (link, error) {
	ctx, cancelDial := context.WithCancel(c.ctx)
	defer cancelDial()
	c.setReadTimeout(c.gateway.options.HelloTimeout)
	byAddress, early, err := c.destination, link{}, errPanicked
	dialed := c.server.start(func() { early, err = c.connect(ctx, byAddress) })
	var banner firstBytes
	bannerRead := c.server.start(func() {
		if <-dialed; err != nil {
			return
		}
		if banner.source = early.conn; banner.need(1) {
			_ = c.guest.SetReadDeadline(longAgo())
		}
	})

	c.readHostname()
	hasName := c.destination.Host != ""
	switch p := c.policy(); {
	case p.Route(c.destination).Inspect:
		cancelDial()
	case hasName && p.mayLookUp(c.destination):
		// If the address is slow, start again, so that the name's other addresses can race it.
		defer time.AfterFunc(attemptDelay, cancelDial).Stop()
	}
	if <-dialed; err == nil {
		_ = early.conn.SetReadDeadline(longAgo())
	}
	<-bannerRead
	_ = c.guest.SetReadDeadline(time.Time{})

	early.route.Host = c.destination.Host
	switch {
	case err == nil:
		if early.decision, err = c.take(early.route); err == nil {
			c.fromServer = banner.data
			return early, early.conn.SetReadDeadline(time.Time{})
		}
		c.release(early.conn)
	case !hasName:
		return early, err
	}
	return c.connect(c.ctx, c.destination)
}

// refuse tells an HTTP or TLS client that it was denied, and resets any other.
func (c *redirected) refuse(err error) {
	switch d := asDenial(err); {
	case c.isHTTP && d != nil:
		c.sendHTTPError(http.StatusForbidden, d.Error())
	case c.isHTTP:
		c.sendHTTPError(http.StatusBadGateway, "the gateway could not reach the server")
	case c.isTLS && d != nil && d.decision.Reason != ReasonLimit:
		c.sendAccessDenied()
	default:
		c.abort(nil)
	}
}
