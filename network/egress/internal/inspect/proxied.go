package inspect

import (
	"errors"
	"io"
	"net/http"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// NextRequest is given the head of a later request to the forward proxy, or an error of
// package head. If the request is for the same server, it returns the head to send there.
type NextRequest func(text string, err error) (forServer string, same bool)

// ForwardPlain forwards a request that came to the forward proxy with no CONNECT, and those
// after it for the same server. It reports whether the guest's connection can carry the
// response to the request that next then refused.
func (in *Inspector) ForwardPlain(conn *relay.Conn, l dial.Link, offers *network.Profile, text string, next NextRequest) (more bool) {
	c := &connection{Conn: conn, inspector: in, offers: offers}
	if l.Route.TerminatesTLS || l.Route.Basis == flow.DNSStream {
		refused := refusalOfForm(l.Route, l.Route.Host, http.StatusForbidden, "the sandbox's network policy does not allow plain HTTP on this port; use CONNECT")
		c.Report(flow.Outcome{Err: &refused.Denial})
		SendLastResponse(c.Guest, refused.status, "", refused.message)
		return false
	}
	h := c.newPlainHTTP(l)
	h.sharesGuest = true
	for same := true; same; {
		refused, err := h.forwardWithHead(text)
		if refused != nil || err != nil {
			h.conclude(refused, err)
			return false
		}
		for text = ""; err == nil && head.TrimLineEnd(text) == ""; { // old clients send an empty line after a body
			text, err = h.requests.readSection()
		}
		if err != nil && !errors.Is(err, head.ErrTooLarge) {
			h.conclude(nil, err)
			return false
		}
		text, same = next(text, err)
	}
	return h.leaveServer()
}

// leaveServer waits for the responses that are due, and closes the connection to
// the server. It reports whether the guest's connection can carry another response.
func (h *plainHTTP) leaveServer() bool {
	if h.awaitResponses() {
		_ = h.link.Conn.SetReadDeadline(flow.LongAgo())
		if <-h.responsesDone; !h.Delivered() {
			h.Release(h.link.Conn)
			h.FromGuest = h.requests.unread()
			return true
		}
	}
	// The guest sees the end of the server's stream, and sends its request again on a new connection.
	relay.CloseWrite(h.link.Conn)
	h.LimitIdle()
	_, _ = io.Copy(io.Discard, h.Guest)
	<-h.responsesDone
	return false
}
