package inspect

import (
	"bytes"
	"io"
	"net/http"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// NextRequest is given the head of a later request to the forward proxy, or an error of
// package head. If the request is for the same server, it returns the head to send there.
type NextRequest func(text string, err error) (forServer string, same bool)

// ForwardPlain forwards a request that came to the forward proxy with no CONNECT, and those
// after it for the same server. conn.FromGuest begins with the head to send. It reports whether
// the guest's connection can carry the response to the request that next then kept.
func (in *Inspector) ForwardPlain(conn *relay.Conn, l dial.Link, offers *network.Profile, next NextRequest) (more bool) {
	c := in.newConnection(conn, l.Route, offers)
	if l.Route.TerminatesTLS || l.Route.Basis == flow.DNSStream {
		c.refuseScheme("plain HTTP")
		return false
	}
	h := c.newPlainHTTP(l)
	h.next = next
	return h.serve()
}

// ForwardHTTPS is ForwardPlain for one https:// URL, as BusyBox wget and axios send it. The
// guest's connection ends with the response.
func (in *Inspector) ForwardHTTPS(conn *relay.Conn, l dial.Link, offers *network.Profile) {
	c := in.newConnection(conn, l.Route, offers)
	if l.Route.Intercepts && !l.Route.TerminatesTLS || l.Route.Basis == flow.DNSStream {
		c.refuseScheme("HTTPS")
		return
	}
	c.target.Intercepts, c.target.TerminatesTLS = true, true
	const field = "\r\nConnection: close"
	c.FromGuest, c.Added = bytes.Replace(c.FromGuest, []byte("\r\n\r\n"), []byte(field+"\r\n\r\n"), 1), c.Added+len(field)
	c.intercept(l.Conn, func(i *interception) {
		i.oneRequest = true
		guest := i.newGuestSocket()
		i.serve(guest, false, guest.closed)
	})
}

func (c *connection) refuseScheme(scheme string) {
	refused := refusalOfForm(c.target, c.target.Host, http.StatusForbidden, "the sandbox's network policy does not allow "+scheme+" on this port; use CONNECT")
	c.reportRefusal(refused)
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
