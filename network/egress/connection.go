package egress

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

const (
	// helloGrace is how long a guest may be silent before its server gets a
	// chance to speak first.
	helloGrace = 50 * time.Millisecond
	// maxReroutes bounds how often updates can restart one connection's dialling.
	maxReroutes = 3
)

// longAgo is a deadline that wakes a blocked read.
func longAgo() time.Time { return time.Unix(1, 0) }

// connection is a flow that is a guest's TCP connection.
type connection struct {
	*flow
	guest       net.Conn
	destination network.Destination // as the guest gave it

	listened   bool   // the guest has had its chance to give a name
	isHTTP     bool   // it began a plain HTTP request
	fromGuest  []byte // read, and not yet passed on
	fromServer []byte
}

func (c *connection) serve() {
	var err error
	for range maxReroutes {
		err = c.carry(c.policy())
		if d := asDenial(err); d == nil || d.decision.Reason != ReasonRerouted {
			break
		}
	}
	if err != nil {
		c.refuse(err)
	}
}

// carry serves the connection to its end, or fails before any of it has passed.
func (c *connection) carry(p *policy) error {
	addr := c.destination.Addr
	if p.filters(addr) {
		return c.filterStream(p)
	}
	byAddress := p.decide(network.Destination{Addr: addr})
	switch {
	case c.listened:
	case byAddress.Allowed && addr.Port() == httpsPort && p.hasRules:
		if carried, err := c.awaitEitherSide(p); carried || err != nil {
			return err
		}
		p = c.policy()
	case !byAddress.Allowed && c.worthHearing(p, byAddress):
		c.readName()
		p = c.policy()
	}

	link, err := c.connect(p, c.destination)
	if err != nil {
		return err
	}
	if link.route.intercepts {
		c.intercept(link)
	} else {
		c.relay(link.conn)
	}
	return nil
}

// worthHearing reports whether to read from a guest whose address is denied: a
// name may open it, and plain HTTP is owed an answer.
func (c *connection) worthHearing(p *policy, byAddress network.Decision) bool {
	port := c.destination.Addr.Port()
	return port == httpPort || port == httpsPort && p.hasNames && byAddress.Reason != network.ReasonBlocked
}

func (c *connection) readName() {
	c.allowSilence(c.gateway.options.HelloTimeout)
	c.hear()
	_ = c.guest.SetReadDeadline(time.Time{})
}

func (c *connection) allowSilence(d time.Duration) { _ = c.guest.SetReadDeadline(time.Now().Add(d)) }

// hear reads until the guest has given a name, cannot give one, or is out of time.
func (c *connection) hear() {
	first := firstBytes{source: c.guest, data: c.fromGuest}
	var name string
	if c.destination.Addr.Port() == httpPort {
		name, c.isHTTP = first.httpHost()
	} else {
		name = first.serverName()
	}
	c.listened, c.fromGuest, c.destination.Host = true, first.data, network.NormalizeHost(name)
}

// awaitEitherSide is for an allowed address on port 443, where only a hello can
// show whether a rule applies. If the guest is silent it dials the address, as
// the server may speak first, and stays with it unless a rule's name turns up.
func (c *connection) awaitEitherSide(p *policy) (carried bool, err error) {
	first := firstBytes{source: c.guest}
	c.allowSilence(helloGrace)
	if first.need(1) {
		c.fromGuest = first.data
		c.readName()
		return false, nil
	}
	link, err := c.connect(p, c.destination)
	if err != nil {
		// The guest's address does not matter to a rule's name.
		if c.readName(); c.policy().HasRule(c.destination.Host) {
			return false, nil
		}
		return false, err
	}

	c.allowSilence(c.gateway.options.HelloTimeout)
	heard := make(chan struct{})
	c.server.spawn(func() {
		defer close(heard)
		banner := firstBytes{source: link.conn}
		if banner.need(1) {
			c.fromServer = banner.data
			_ = c.guest.SetReadDeadline(longAgo())
		}
	})
	c.hear()
	_ = link.conn.SetReadDeadline(longAgo())
	<-heard
	_ = link.conn.SetReadDeadline(time.Time{})
	_ = c.guest.SetReadDeadline(time.Time{})

	link.route.Host = c.destination.Host
	if _, stale := c.take(link.route); stale == nil {
		c.relay(link.conn)
		return true, nil
	}
	c.release(link.conn)
	c.fromServer = nil
	return false, nil
}

func (c *connection) refuse(err error) {
	c.fail(c.destination, err)
	if !c.isHTTP {
		c.abort(nil)
		return
	}
	status, message := http.StatusBadGateway, "the gateway could not reach the server"
	if d := asDenial(err); d != nil {
		status, message = http.StatusForbidden, d.Error()
	}
	_ = c.guest.SetDeadline(time.Now().Add(time.Second))
	_, _ = fmt.Fprintf(c.guest, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n",
		status, http.StatusText(status), len(message)+1, message)
	// Closing with a body unread would reset the connection and lose the answer.
	closeWrite(c.guest)
	_, _ = io.Copy(io.Discard, c.guest)
}
