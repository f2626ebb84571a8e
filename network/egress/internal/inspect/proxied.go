package inspect

import (
	"errors"
	"io"
	"net/http"
	"strings"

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
		c.refuseScheme(l.Route, "plain HTTP")
		return false
	}
	h := c.newPlainHTTP(l)
	defer h.releaseHeads()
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
		if errors.Is(err, errNoMemory) {
			h.conclude(outOfMemory(l.Route), nil)
			return false
		} else if err != nil && !errors.Is(err, head.ErrTooLarge) {
			h.conclude(nil, err)
			return false
		}
		text, same = next(text, err)
	}
	return h.leaveServer()
}

// ForwardHTTPS forwards a request for an https:// URL that came to the forward proxy with no
// CONNECT, as BusyBox wget and axios send it. The guest's connection ends with the response.
func (in *Inspector) ForwardHTTPS(conn *relay.Conn, l dial.Link, offers *network.Profile, text string) {
	c := &connection{Conn: conn, inspector: in, offers: offers}
	if l.Route.Intercepts && !l.Route.TerminatesTLS || l.Route.Basis == flow.DNSStream {
		c.refuseScheme(l.Route, "HTTPS")
		return
	}
	l.Route.Intercepts, l.Route.TerminatesTLS = true, true
	c.intercept(l, func(i *interception) {
		i.mayHalfClose = true // BusyBox wget does
		body, _ := c.TakeFirstBytes()
		c.Count(len(text)+len(body), 0)
		guest := i.newGuestSocket(append([]byte(strings.TrimSuffix(text, "\r\n")+"Connection: close\r\n\r\n"), body...))
		i.serve(guest, false, guest.closed)
	})
}

func (c *connection) refuseScheme(r flow.Route, scheme string) {
	refused := refusalOfForm(r, r.Host, http.StatusForbidden, "the sandbox's network policy does not allow "+scheme+" on this port; use CONNECT")
	c.reportRefusal(r, refused)
	SendLastResponse(c.Guest, refused.status, "", refused.message)
}

// leaveServer waits for the responses that are due, and closes the connection to
// the server. It reports whether the guest's connection can carry another response.
func (h *http1) leaveServer() bool {
	if h.awaitResponses() {
		_ = h.server.SetReadDeadline(flow.LongAgo())
		if <-h.responsesDone; !h.Delivered() {
			h.Release(h.server)
			h.FromGuest = h.requests.unread()
			return true
		}
	}
	// The guest sees the end of the server's stream, and sends its request again on a new connection.
	relay.CloseWrite(h.server)
	h.LimitIdle()
	_, _ = io.Copy(io.Discard, h.Guest)
	<-h.responsesDone
	return false
}
