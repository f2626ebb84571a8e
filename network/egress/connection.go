package egress

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

const (
	// helloGrace is how long a guest may be silent before its server gets a
	// chance to speak first.
	helloGrace = 50 * time.Millisecond
	// requestGrace is how long a guest that no name can help has to send the
	// request that gets a 403.
	requestGrace = 500 * time.Millisecond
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
	halfOver   atomic.Bool // one direction of the relay has ended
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
	if p.filters(c.destination.Addr) {
		return c.filterStream(p)
	}
	link, err := c.reach(p)
	if link.decision.Allowed {
		c.report(link.route.Destination, link.decision)
	}
	switch {
	case err != nil:
		return err
	case link.route.intercepts:
		c.intercept(link)
	default:
		c.relay(link.conn)
	}
	return nil
}

// reach connects, having waited for a name only where one can make a difference.
func (c *connection) reach(p *policy) (link, error) {
	port, patience := c.destination.Addr.Port(), c.gateway.options.HelloTimeout
	switch byAddress := p.decide(network.Destination{Addr: c.destination.Addr}); {
	case c.listened, port != httpPort && port != httpsPort:
	case byAddress.Allowed && port == httpsPort && p.hasRules:
		if !c.speaksWithin(helloGrace) {
			return c.awaitEitherSide(p)
		}
		c.readName(patience)
	case byAddress.Allowed:
	case p.hasNames && byAddress.Reason != network.ReasonBlocked:
		c.readName(patience)
	case port == httpPort:
		c.readName(min(requestGrace, patience))
	}
	return c.connect(c.ctx, c.policy(), c.destination)
}

func (c *connection) speaksWithin(d time.Duration) bool {
	c.allowSilence(d)
	first := firstBytes{source: c.guest}
	spoke := first.need(1)
	c.fromGuest = first.data
	return spoke
}

func (c *connection) readName(patience time.Duration) {
	c.allowSilence(patience)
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

// awaitEitherSide is for a silent guest at an allowed address on port 443. Only
// its hello can show whether a rule applies, but it may be waiting for the server
// to speak first. So the gateway dials the address while it listens, and stays
// with that connection unless a rule's name turns up.
func (c *connection) awaitEitherSide(p *policy) (link, error) {
	ctx, giveUp := context.WithCancel(c.ctx)
	defer giveUp()
	c.allowSilence(c.gateway.options.HelloTimeout)
	asked, early, err := c.destination, link{}, errPanicked
	dialled := c.server.start(func() { early, err = c.connect(ctx, p, asked) })
	var banner firstBytes
	listened := c.server.start(func() {
		if <-dialled; err != nil {
			return
		}
		if banner.source = early.conn; banner.need(1) {
			_ = c.guest.SetReadDeadline(longAgo())
		}
	})
	c.hear()
	hasRule := c.policy().hasRule(c.destination.Host)
	if hasRule {
		giveUp()
	}
	if <-dialled; err == nil {
		_ = early.conn.SetReadDeadline(longAgo())
	}
	<-listened
	_ = c.guest.SetReadDeadline(time.Time{})

	early.route.Host = c.destination.Host
	switch {
	case err == nil:
		if early.decision, err = c.take(early.route); err == nil {
			c.fromServer = banner.data
			return early, early.conn.SetReadDeadline(time.Time{})
		}
		c.release(early.conn)
	case !hasRule:
		return early, err
	}
	return c.connect(c.ctx, c.policy(), c.destination)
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
