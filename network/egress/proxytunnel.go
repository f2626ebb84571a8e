package egress

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// tunnel accepts a CONNECT, and passes its traffic. A server that many sites share
// chooses the site by the name in the TLS hello, so that name is judged too.
func (c *proxied) tunnel(l link) {
	if _, err := io.WriteString(c.guest, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		c.abort(nil)
		return
	}
	switch {
	case l.route.terminatesTLS:
	case l.route.intercepts && c.guestBeginsTLS():
		d := denied(l.route.Destination, ReasonRequest)
		c.report(d.destination, d.decision)
		c.refuseHello(d)
		return
	case l.route.intercepts, l.route.basis == dnsStream: // each request or query is judged
		c.forward(l)
		return
	case !c.guestSpeaksFirst(l.conn):
		c.relayAfter(func() { c.judgeLateHello(l) }, l.conn)
		return
	}
	if name, differs := c.readHello(); differs {
		var err error
		if l, err = c.follow(l, name); err != nil {
			c.refuseHello(err)
			return
		}
	}
	c.forward(l)
}

// refuseHello ends a tunnel, when it is too late for an HTTP response.
func (c *proxied) refuseHello(err error) {
	if asDenial(err) != nil {
		c.sendAccessDenied()
	} else {
		c.abort(nil)
	}
}

// guestBeginsTLS spares a TLS client the wait for an HTTP request that it will never send.
func (c *proxied) guestBeginsTLS() bool {
	if len(c.fromGuest) == 0 {
		c.fromGuest = c.readSome(c.guest)
	}
	return len(c.fromGuest) > 0 && c.fromGuest[0] == handshakeRecord
}

// guestSpeaksFirst waits until either side sends something, or closes.
func (c *proxied) guestSpeaksFirst(server net.Conn) bool {
	if len(c.fromGuest) > 0 {
		return true
	}
	defer c.guest.SetReadDeadline(time.Time{}) //nolint:errcheck // fails only once closed
	// Nearly every guest on this port sends a hello at once, which saves a goroutine.
	if c.destination.Addr.Port() == httpsPort {
		_ = c.guest.SetReadDeadline(time.Now().Add(helloGrace))
		if c.fromGuest = c.readSome(c.guest); len(c.fromGuest) > 0 {
			return true
		}
		_ = c.guest.SetReadDeadline(time.Time{})
	}
	bannerRead := c.server.start(func() {
		c.fromServer = c.readSome(server)
		_ = c.guest.SetReadDeadline(longAgo())
	})
	c.fromGuest = c.readSome(c.guest)
	_ = server.SetReadDeadline(longAgo())
	<-bannerRead
	_ = server.SetReadDeadline(time.Time{})
	return len(c.fromGuest) > 0
}

// readSome reads once. It passes a reset on, since the next read would not see it.
func (c *proxied) readSome(from net.Conn) []byte {
	buffer := make([]byte, firstReadBytes)
	n, err := from.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.abort(nil)
	}
	return buffer[:n]
}

// readHello reports whether the guest's first bytes may name another host than
// the CONNECT did. The name is empty if a server could read the bytes as TLS and
// the gateway cannot tell which name it would find.
func (c *proxied) readHello() (name string, differs bool) {
	const firstRecordType, lastRecordType, majorVersion = 20, 24, 3
	_ = c.guest.SetReadDeadline(time.Now().Add(c.gateway.options.HelloTimeout))
	first := firstBytes{source: c.guest, data: c.fromGuest}
	defer func() {
		c.fromGuest = first.data
		_ = c.guest.SetReadDeadline(time.Time{})
	}()
	switch {
	case !first.need(1):
		return "", false // the gateway terminates TLS on this tunnel, so nothing passes unread
	case c.destination.Addr.Port() == httpsPort && firstRecordType <= first.data[0] && first.data[0] <= lastRecordType:
		// Some servers skip other records that come before the hello.
	case first.data[0] != handshakeRecord, first.need(2) && first.data[1] != majorVersion:
		return "", false
	}
	sent, ok := first.helloName()
	if ok && sent == "" {
		return "", false
	}
	name = network.NormalizeHost(sent)
	return name, name != c.destination.Host
}

// follow decides again, as for a redirected connection to l's address whose hello
// has the given name. It keeps l's connection if the address is what is allowed.
func (c *proxied) follow(l link, name string) (link, error) {
	c.destination = network.Destination{Addr: l.route.Addr, Host: name}
	return c.establish(func() (link, error) {
		if conn := l.conn; conn != nil {
			l.conn = nil
			if r, _ := c.policy().plan(c.destination); r.basis == guestAddress && r.proxy.equal(l.route.proxy) {
				if decision, err := c.take(r); err == nil {
					return link{conn: conn, route: r, decision: decision}, nil
				}
			}
			c.release(conn)
			c.fromServer = nil
		}
		return c.connect(c.ctx, c.destination)
	})
}

// judgeLateHello forwards the guest's first bytes after the server has spoken.
// It is too late to change the route, so a hello can only end the connection.
func (c *proxied) judgeLateHello(l link) {
	if c.fromGuest = c.readSome(c.guest); len(c.fromGuest) == 0 {
		return
	}
	if name, differs := c.readHello(); differs {
		asked := network.Destination{Addr: l.route.Addr, Host: name}
		switch verdict := c.policy().Route(asked); {
		case !verdict.Allowed:
			c.abort(&denial{destination: asked, decision: verdict.Decision})
		case verdict.Inspect:
			c.abort(denied(asked, ReasonRerouted))
		}
	}
	_ = send(l.conn, c.fromGuest) // the relay finds a connection that has failed
	c.fromGuest = nil
}
