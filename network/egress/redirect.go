package egress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/dnsfilter"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

const (
	// helloGrace is how long a guest may be silent before its server gets a
	// chance to speak first.
	helloGrace = 50 * time.Millisecond
	// lastChanceGrace is how long the gateway waits for a hostname from a guest
	// whose connection it would otherwise reset at once.
	lastChanceGrace = 500 * time.Millisecond
)

// Serve handles the TCP connections that are redirected to l, including DNS over
// TCP, and closes l. It may be called for several listeners.
//
// After Shutdown, Serve returns nil once its connections have ended. If l fails,
// Serve resets them and returns the error.
func (g *Gateway) Serve(l net.Listener) error {
	relay.LimitUnsent(l)
	return g.serve(l, func() { _ = l.Close() }, func(s *server) error { return s.accept(l, "", g.options.Identify != nil, s.acceptRedirected) })
}

func (s *server) acceptRedirected(ctx context.Context, guest net.Conn, identified func()) {
	admitted := false // the flow then closes guest
	defer func() {
		if !admitted {
			_ = guest.Close()
		}
	}()
	id, addr, err := s.gateway.identify(ctx, guest)
	if err != nil {
		s.Node.Logger.Warn("egress: cannot identify a connection", "from", guest.RemoteAddr(), "err", err)
		return
	}
	destination := network.Destination{Addr: netip.AddrPortFrom(flow.Plain(addr.Addr()), addr.Port())}
	s.admit(id, guest, destination,
		func(c connection) { admitted = true; identified(); serveRedirected(c) },
		func(*flow.Denial) { flow.Reset(guest); identified() })
}

func (g *Gateway) identify(ctx context.Context, guest net.Conn) (sandboxID string, destination netip.AddrPort, err error) {
	if g.options.Identify != nil {
		return g.options.Identify(ctx, guest)
	}
	if sb := g.node.SandboxAt(sourceOf(guest.RemoteAddr())); sb != nil {
		sandboxID = sb.ID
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
	connection
	hostnameRead bool   // the guest has had its chance to send a hostname
	isHTTP       bool   // the guest began a plain HTTP request
	isTLS        bool   // the guest began a TLS handshake
	logName      string // see nameForLog
	hasECH       bool   // its hello has the extension Encrypted Client Hello
}

func serveRedirected(conn connection) {
	c := &redirected{connection: conn}
	if l, err := c.establish(c.connectAndName); err != nil {
		c.refuse(err)
	} else {
		c.forward(l)
	}
}

// connectAndName gives the report the name of a connection whose route needs none.
func (c *redirected) connectAndName() (dial.Link, error) {
	l, err := c.identifyAndConnect()
	l.Route.Host = cmp.Or(l.Route.Host, c.logName)
	return l, err
}

// identifyAndConnect waits for a hostname only if one can change the outcome.
func (c *redirected) identifyAndConnect() (dial.Link, error) {
	p, addr, timeout := c.Policy(), c.Destination.Addr, c.Node.HelloTimeout
	byAddress := p.Plan(network.Destination{Addr: addr})
	nameMatters, allowed := p.NameMatters(byAddress), byAddress.Decision.Allowed
	switch stoodFor := dnsfilter.StoodFor(c.Sandbox, addr.Addr()); {
	case c.hostnameRead:
	case stoodFor != "":
		c.replaceStandIn(p, stoodFor)
	case !allowed && !flow.SendsHostname(addr.Port()):
		c.findNameOnOtherPort(p, nameMatters)
	case nameMatters && allowed && !c.guestSpeaksWithin(helloGrace):
		return c.connectWhileReading()
	case nameMatters:
		c.readHostnameWithin(timeout)
	case !allowed && addr.Port() == flow.HTTPPort:
		c.readHostnameWithin(min(lastChanceGrace, timeout)) // so that a request gets a 403
	case !allowed && c.Sandbox.Log != nil:
		c.readHostnameWithin(min(lastChanceGrace, timeout)) // so that the log has the name
	case allowed && c.Sandbox.Log != nil && flow.SendsHostname(addr.Port()):
		c.nameForLog()
	}
	if err := cmp.Or(c.checkScheme(p), c.checkHiddenName(p)); err != nil {
		return dial.Link{}, err
	}
	l, err := c.connect(c.Ctx, c.Destination, c.isHTTP)
	if err == nil || flow.AsDenial(err) != nil || c.hostnameRead || !addr.Addr().Is6() || !flow.SendsHostname(addr.Port()) {
		return l, err
	}
	// The node or the proxy may lack IPv6. With a hostname, connect can try IPv4.
	if c.readHostnameWithin(min(lastChanceGrace, timeout)); c.Destination.Host == "" {
		return l, err
	}
	return c.connect(c.Ctx, c.Destination, c.isHTTP)
}

func (c *redirected) setReadTimeout(d time.Duration) { _ = c.Guest.SetReadDeadline(time.Now().Add(d)) }

func (c *redirected) guestSpeaksWithin(d time.Duration) bool {
	c.setReadTimeout(d)
	first := c.firstBytes()
	spoke := first.Need(1)
	c.FromGuest = first.Data
	return spoke
}

func (c *redirected) readHostnameWithin(d time.Duration) {
	c.setReadTimeout(d)
	c.readHostname()
	_ = c.Guest.SetReadDeadline(time.Time{})
}

// readHostname reads until the guest has sent a hostname, its bytes cannot hold
// one, or the read deadline passes.
func (c *redirected) readHostname() {
	first, port := c.firstBytes(), c.Destination.Addr.Port()
	c.Destination.Host = ""
	if c.isTLS = port != flow.HTTPPort && first.BeginsTLS(); c.isTLS {
		hello, _ := first.Hello()
		c.Destination.Host, c.hasECH = network.NormalizeHost(hello.Name), hello.ECH
	} else if port != flow.HTTPSPort {
		text, _, err := first.RequestHead()
		request, _ := head.ParseRequest(text) // a malformed request is refused when it is inspected
		c.Destination.Host, c.isHTTP = request.Host, !errors.Is(err, head.ErrNotHTTP) && bytes.Contains(first.Data, []byte(" HTTP/1."))
	}
	c.hostnameRead, c.FromGuest = true, first.Data
}

// connectWhileReading serves a silent guest at an allowed address. Its hostname
// could change the route, but the guest may be waiting for the server to speak
// first. So the gateway dials the address while it reads, and keeps that
// connection unless a hostname arrives that needs another.
func (c *redirected) connectWhileReading() (dial.Link, error) {
	ctx, cancelDial := context.WithCancel(c.Ctx)
	defer cancelDial()
	c.setReadTimeout(c.Node.HelloTimeout)
	byAddress, early, err := c.Destination, dial.Link{}, flow.ErrPanicked
	dialed := c.Server.Start(func() { early, err = c.connect(ctx, byAddress, false) })
	var banner head.Buffer
	bannerRead := c.Server.Start(func() {
		if <-dialed; err != nil {
			return
		}
		if banner.Source = early.Conn; banner.Need(1) {
			_ = c.Guest.SetReadDeadline(flow.LongAgo())
		}
	})

	c.readHostname()
	hasName := c.Destination.Host != ""
	switch p := c.Policy(); {
	case p.Plan(c.Destination).Intercepts:
		cancelDial()
	case hasName && p.MayLookUp(c.Destination):
		// If the address is slow, start again, so that the name's other addresses can race it.
		defer time.AfterFunc(dial.AttemptDelay, cancelDial).Stop()
	}
	if <-dialed; err == nil {
		_ = early.Conn.SetReadDeadline(flow.LongAgo())
	}
	<-bannerRead
	_ = c.Guest.SetReadDeadline(time.Time{})

	early.Route.Host = c.Destination.Host
	switch hidden := c.checkHiddenName(c.Policy()); {
	case hidden != nil:
		return dial.Link{}, hidden
	case err == nil:
		if early.Route, err = c.Take(c.Ctx, early.Route); err == nil {
			c.FromServer = banner.Data
			return early, early.Conn.SetReadDeadline(time.Time{})
		}
		c.Release(early.Conn)
	case !hasName:
		return early, err
	}
	return c.connect(c.Ctx, c.Destination, c.isHTTP)
}

// refuse tells an HTTP or TLS client that it was denied, and resets any other.
func (c *redirected) refuse(err error) {
	switch d := flow.AsDenial(err); {
	case c.isHTTP && d != nil:
		c.sendHTTPError(http.StatusForbidden, d.Error())
	case c.isHTTP:
		c.sendHTTPError(http.StatusBadGateway, "the gateway could not reach the server")
	case c.isTLS && d != nil && d.Decision.Reason != ReasonLimit:
		c.sendAccessDenied()
	default:
		c.Abort(nil)
	}
}
