package egress

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// tunnel accepts a CONNECT, and passes its traffic. A server that many sites share
// chooses the site by the name in the TLS hello, so that name is judged too.
func (c *proxied) tunnel(l dial.Link) {
	if _, err := io.WriteString(c.Guest, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		c.Abort(nil)
		return
	}
	switch {
	case l.Route.TerminatesTLS:
	case l.Route.Intercepts && c.guestBeginsTLS():
		d := flow.Denied(l.Route.Destination, ReasonRequest)
		c.Report(flow.Outcome{Err: d})
		c.refuseHello(d)
		return
	case l.Route.Intercepts, l.Route.Basis == flow.DNSStream: // each request or query is judged
		c.forward(l)
		return
	case !c.guestSpeaksFirst(l.Conn):
		c.HandOver(l.Conn, func() { c.judgeLateHello(l) })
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
	if flow.AsDenial(err) != nil {
		c.sendAccessDenied()
	} else {
		c.Abort(nil)
	}
}

// guestBeginsTLS spares a TLS client the wait for an HTTP request that it will never send.
func (c *proxied) guestBeginsTLS() bool {
	if len(c.FromGuest) == 0 {
		c.FromGuest = c.readSome(c.Guest)
	}
	return len(c.FromGuest) > 0 && c.FromGuest[0] == head.HandshakeRecord
}

// guestSpeaksFirst waits until either side sends something, or closes.
func (c *proxied) guestSpeaksFirst(server net.Conn) bool {
	if len(c.FromGuest) > 0 {
		return true
	}
	defer c.Guest.SetReadDeadline(time.Time{}) //nolint:errcheck // fails only once closed
	// Nearly every guest on this port sends a hello at once, which saves a goroutine.
	if c.Destination.Addr.Port() == flow.HTTPSPort {
		_ = c.Guest.SetReadDeadline(time.Now().Add(helloGrace))
		if c.FromGuest = c.readSome(c.Guest); len(c.FromGuest) > 0 {
			return true
		}
		_ = c.Guest.SetReadDeadline(time.Time{})
	}
	bannerRead := c.Server.Start(func() {
		c.FromServer = c.readSome(server)
		_ = c.Guest.SetReadDeadline(flow.LongAgo())
	})
	c.FromGuest = c.readSome(c.Guest)
	_ = server.SetReadDeadline(flow.LongAgo())
	<-bannerRead
	_ = server.SetReadDeadline(time.Time{})
	return len(c.FromGuest) > 0
}

// readSome reads once. It passes a reset on, since the next read would not see it.
func (c *proxied) readSome(from net.Conn) []byte {
	buffer := make([]byte, head.FirstReadBytes)
	n, err := from.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.Abort(nil)
	}
	return buffer[:n]
}

// readHello reports whether the guest's first bytes may name another host than
// the CONNECT did. The name is empty if a server could read the bytes as TLS and
// the gateway cannot tell which name it would find.
func (c *proxied) readHello() (name string, differs bool) {
	const firstRecordType, lastRecordType, majorVersion = 20, 24, 3
	_ = c.Guest.SetReadDeadline(time.Now().Add(c.Node.HelloTimeout))
	first := c.firstBytes()
	defer func() {
		c.FromGuest = first.Data
		_ = c.Guest.SetReadDeadline(time.Time{})
	}()
	switch {
	case !first.Need(1):
		return "", false // the gateway terminates TLS on this tunnel, so nothing passes unread
	case c.Destination.Addr.Port() == flow.HTTPSPort && firstRecordType <= first.Data[0] && first.Data[0] <= lastRecordType:
		// Some servers skip other records that come before the hello.
	case first.Data[0] != head.HandshakeRecord, first.Need(2) && first.Data[1] != majorVersion:
		return "", false
	}
	hello, ok := first.Hello()
	if c.hasECH = hello.ECH; ok && hello.Name == "" {
		return "", false
	}
	name = network.NormalizeHost(hello.Name)
	return name, name != c.Destination.Host
}

// follow decides again, as for a redirected connection to l's address whose hello
// has the given name. It keeps l's connection if the address is what is allowed.
func (c *proxied) follow(l dial.Link, name string) (dial.Link, error) {
	asked := c.Destination
	c.Destination = network.Destination{Addr: l.Route.Addr, Host: name}
	return c.establish(func() (dial.Link, error) {
		// The name is then an outer one. It must not skip a rule, or be offered as the name to allow.
		if c.hasECH && asked.Host != "" && (l.Route.Intercepts || !c.Policy().Plan(c.Destination).Decision.Allowed) {
			return dial.Link{}, flow.Denied(asked, ReasonHiddenName)
		}
		if conn := l.Conn; conn != nil {
			l.Conn = nil
			if r := c.Policy().Plan(c.Destination); r.Basis == flow.GuestAddress && r.Proxy.Equal(l.Route.Proxy) {
				if r, err := c.Take(c.Ctx, r); err == nil {
					return dial.Link{Conn: conn, Route: r}, nil
				}
			}
			c.Release(conn)
			c.FromServer = nil
		}
		return c.connect(c.Ctx, c.Destination, false)
	})
}

// judgeLateHello forwards the guest's first bytes after the server has spoken.
// It is too late to change the route, so a hello can only end the connection.
func (c *proxied) judgeLateHello(l dial.Link) {
	if c.FromGuest = c.readSome(c.Guest); len(c.FromGuest) == 0 {
		return
	}
	if name, differs := c.readHello(); differs {
		asked := network.Destination{Addr: l.Route.Addr, Host: name}
		switch verdict := c.Policy().Plan(asked); {
		case !verdict.Decision.Allowed:
			c.Abort(&flow.Denial{Destination: asked, Decision: verdict.Decision})
		case verdict.Intercepts:
			c.Abort(flow.Denied(asked, ReasonRerouted))
		}
	}
	hello, _ := c.TakeFirstBytes()
	c.Count(len(hello), 0)
	_ = relay.Send(l.Conn, hello) // the relay finds a connection that has failed
}
