package egress

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// maxReroutes bounds how often policy updates can restart one connection's dial.
const maxReroutes = 3

// alertGrace is how long a guest has to read a TLS alert and close. Some network
// stacks discard unread data when a reset arrives.
const alertGrace = 250 * time.Millisecond

// connection is a flow for one TCP connection of a guest. It is served in three steps:
//
//  1. The code that accepted the connection calls admit, and finds out the
//     destination. redirect.go and proxyserve.go do this.
//  2. establish, with flow.connect, decides and dials.
//  3. forward passes the traffic.
//
// Only the accepting code tells the guest the outcome of step 2, because each
// protocol has its own way to do that.
type connection struct {
	*flow
	// destination is what the guest asked for. It may have a name and no address.
	destination network.Destination
	// offers is the Profile from which a refusal offers an entry, or nil. See withEntry.
	offers *network.Profile

	// These bytes were read before the decision, and are still to be forwarded.
	fromGuest, fromServer []byte

	halfClosed atomic.Bool // one direction of the relay has ended
	watchdog   watchdog
}

// admit counts a connection against its sandbox's limit, and calls serve with it.
// If the sandbox is unknown or at its limit, admit calls refuse instead.
func (s *server) admit(sandboxID string, guest net.Conn, destination network.Destination, serve func(*connection), refuse func(*denial)) {
	sb := s.gateway.sandboxByID(sandboxID)
	f, reason := s.open(sb)
	if f == nil {
		d := denied(destination, reason)
		if sb != nil {
			sb.log.Record(d.destination, d.decision)
		}
		refuse(d)
		s.gateway.reportUncounted(sandboxID, d)
		return
	}
	defer f.finish()
	if f.guest = guest; f.hold(guest) != nil {
		return
	}
	c := &connection{flow: f, destination: destination}
	c.startWatchdog()
	defer c.watchdog.stop()
	serve(c)
}

// establish calls connect, again if an update changed the route in the meantime,
// and reports the outcome. No data has been forwarded when it returns.
func (c *connection) establish(connect func() (link, error)) (l link, err error) {
	began := time.Now()
	for range maxReroutes {
		l, err = connect()
		if d := asDenial(err); d == nil || d.decision.Reason != ReasonRerouted {
			break
		}
	}
	// The DNS filter reports each query instead.
	if err != nil || l.route.basis != dnsStream {
		c.reportOutcome(l, err, began)
	}
	return l, err
}

// forward passes the guest's traffic over an established link, until it ends.
func (c *connection) forward(l link) {
	switch {
	case l.route.basis == dnsStream:
		if err := c.filterStream(c.policy()); err != nil {
			c.abort(nil)
			c.reportOutcome(link{}, err, time.Time{})
		}
	case l.route.intercepts:
		c.intercept(l)
	default:
		c.relay(l.conn)
	}
}

// sendHTTPError sends the guest a last HTTP response, and waits briefly for it to close.
func (c *connection) sendHTTPError(status int, message string) {
	sendLastResponse(c.guest, status, "", message)
}

// sendLastResponse takes extra header lines, each with its CRLF.
func sendLastResponse(guest net.Conn, status int, headers, message string) {
	_ = guest.SetDeadline(time.Now().Add(time.Second))
	_, _ = fmt.Fprintf(guest, "HTTP/1.1 %d %s\r\n%sContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n",
		status, http.StatusText(status), headers, len(message)+1, message)
	// Closing with a request body unread would reset the connection and lose the response.
	closeWrite(guest)
	_, _ = io.Copy(io.Discard, guest)
}

// sendAccessDenied responds to a TLS ClientHello with a fatal alert, so that the
// client can tell a denial from an outage. Then it resets the connection.
func (c *connection) sendAccessDenied() {
	const alertRecord, fatal, accessDenied = 21, 2, 49
	_ = c.guest.SetDeadline(time.Now().Add(alertGrace))
	if send(c.guest, []byte{alertRecord, 3, 3, 0, 2, fatal, accessDenied}) == nil {
		_, _ = io.Copy(io.Discard, c.guest)
	}
	c.abort(nil)
}
