package egress

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/inspect"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// maxReroutes bounds how often policy updates can restart one connection's dial.
const maxReroutes = 3

// setupBytes is the memory of a connection that waits for a hello, a lookup or a dial.
// Most of it is the stacks of goroutines.
const setupBytes = 24 << 10

// alertGrace is how long a guest has to read a TLS alert and close. Some network
// stacks discard unread data when a reset arrives.
const alertGrace = 250 * time.Millisecond

// connection is one TCP connection of a guest. It is served in three steps:
//
//  1. The code that accepted the connection calls admit, and finds out the
//     destination. redirect.go and proxyserve.go do this.
//  2. establish plans a route, dials it, and reports the outcome.
//  3. forward passes the traffic.
//
// Only the accepting code tells the guest the outcome of step 2, because each
// protocol has its own way to do that.
type connection struct {
	*relay.Conn
	gateway *Gateway
	// offers is the Profile from which a refusal offers an entry, or nil.
	offers *network.Profile
}

// admit counts a connection against its sandbox's limit, and calls serve with it.
// If the sandbox is unknown or at its limit, admit calls refuse instead.
func (s *server) admit(sandboxID string, guest net.Conn, destination network.Destination, serve func(connection), refuse func(*flow.Denial)) {
	f, reason := s.Open(s.Node.Sandbox(sandboxID))
	if f == nil {
		d := flow.Denied(destination, reason)
		s.Node.TurnAway(sandboxID, d, func() { refuse(d) })
		return
	}
	c, err := relay.NewConn(f, guest, destination, &s.gateway.timing)
	defer c.Finish()
	if err == nil {
		serve(connection{Conn: c, gateway: s.gateway})
	}
}

// connect is [dial.Dialer.Connect].
func (c connection) connect(ctx context.Context, to network.Destination, isPlainHTTP bool) (dial.Link, error) {
	return c.gateway.dialer.Connect(ctx, c.Flow, to, isPlainHTTP)
}

// establish calls connect, again if an update changed the route in the meantime,
// and reports the outcome. No data has been forwarded when it returns.
func (c connection) establish(connect func() (dial.Link, error)) (l dial.Link, err error) {
	began := time.Now()
	if !c.Sandbox.Memory.TryTake(setupBytes) {
		err = flow.Denied(c.Destination, ReasonLimit)
		c.Report(flow.Outcome{Err: err})
		return l, err
	}
	defer c.Sandbox.Memory.Give(setupBytes)
	for range maxReroutes {
		l, err = connect()
		if d := flow.AsDenial(err); d == nil || d.Decision.Reason != ReasonRerouted {
			break
		}
	}
	if err == nil && l.Route.TerminatesTLS {
		err = c.gateway.inspector.CheckCA(c.Node.Logger)
	}
	// The DNS filter reports each query instead.
	if err != nil || l.Route.Basis != flow.DNSStream {
		c.Report(flow.Outcome{Route: l.Route, Err: err, Began: began})
	}
	return l, err
}

// forward passes the guest's traffic over an established link, until it ends.
func (c connection) forward(l dial.Link) {
	switch {
	case l.Route.Basis == flow.DNSStream:
		if err := c.gateway.filter.ServeStream(c.Conn, l.Route); err != nil {
			c.Abort(flow.AsDenial(err))
		}
	case l.Route.Intercepts:
		c.gateway.inspector.Serve(c.Conn, l, c.offers)
	default:
		c.HandOver(l.Conn, nil)
	}
}

// firstBytes returns a buffer that goes on from FromGuest.
func (c connection) firstBytes() head.Buffer {
	return head.Buffer{Source: c.Guest, Data: c.FromGuest, Reserve: c.Reserve}
}

// sendHTTPError sends the guest a last HTTP response, and waits briefly for it to close.
func (c connection) sendHTTPError(status int, message string) {
	inspect.SendLastResponse(c.Guest, status, "", message)
}

// sendAccessDenied responds to a TLS ClientHello with a fatal alert, so that the
// client can tell a denial from an outage. Then it resets the connection.
func (c connection) sendAccessDenied() {
	const alertRecord, fatal, accessDenied = 21, 2, 49
	_ = c.Guest.SetDeadline(time.Now().Add(alertGrace))
	if relay.Send(c.Guest, []byte{alertRecord, 3, 3, 0, 2, fatal, accessDenied}) == nil {
		_, _ = io.Copy(io.Discard, c.Guest)
	}
	c.Abort(nil)
}
