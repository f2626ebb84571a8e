package egress

import (
	"errors"
	"io"
	"net"
	"net/http"
)

// proxied is a connection to the forward proxy. It has any number of plain
// requests, for one server at a time, and may end with a CONNECT.
type proxied struct {
	*connection
	proxy *forwardProxy
}

func (c *proxied) serve(request proxyRequest) {
	for more := true; more; {
		if request.rejected != nil {
			request.rejected.send(c.guest)
			return
		}
		c.destination = request.destination
		l, err := c.establish(func() (link, error) { return c.connect(c.ctx, c.destination) })
		switch {
		case err != nil:
			c.refuse(err)
			return
		case request.isConnect:
			c.tunnel(l)
			return
		}
		request, more = c.forwardPlain(l, request)
	}
}

// refuse tells the guest why its destination was not reached.
func (c *proxied) refuse(err error) {
	var timeout net.Error
	switch d := asDenial(err); {
	case d != nil:
		refused := c.withEntry(refusalOf(d))
		c.sendHTTPError(refused.status, refused.message)
	case errors.As(err, &timeout) && timeout.Timeout():
		c.sendHTTPError(http.StatusGatewayTimeout, "the gateway timed out before it reached the server")
	default:
		c.sendHTTPError(http.StatusBadGateway, "the gateway could not reach the server")
	}
}

// forwardPlain forwards request, and the requests after it for the same server.
// It returns the first other request, or false if the connection has ended.
func (c *proxied) forwardPlain(l link, request proxyRequest) (next proxyRequest, more bool) {
	if l.route.terminatesTLS || l.route.basis == dnsStream {
		refused := refusalOfForm(l.route, l.route.Host, http.StatusForbidden, "the sandbox's network policy does not allow plain HTTP on this port; use CONNECT")
		c.report(refused.destination, refused.decision)
		c.sendHTTPError(refused.status, refused.message)
		return next, false
	}
	h := c.newPlainHTTP(l)
	h.sharesGuest = true
	for next = request; next.rejected == nil && !next.isConnect && next.destination == request.destination; {
		refused, err := h.forwardWithHead(next.head)
		if refused == nil && err == nil {
			next, err = c.readRequest(h.requests)
		}
		if refused != nil || err != nil {
			h.conclude(refused, err)
			return next, false
		}
	}
	return next, h.leaveServer()
}

// readRequest authenticates each request, so that a token that was replaced stops
// working on open connections too.
func (c *proxied) readRequest(from *httpStream) (proxyRequest, error) {
	var head string
	for trimLineEnd(head) == "" { // old clients send an empty line after a body
		var err error
		if head, err = from.readSection(); errors.Is(err, errHeadTooLarge) {
			return proxyRequest{rejected: &rejection{http.StatusRequestHeaderFieldsTooLarge, err.Error()}}, nil
		} else if err != nil {
			return proxyRequest{}, err
		}
	}
	request := c.proxy.screen(c.ctx, c.gateway, c.guest, head)
	if request.rejected == nil && request.sandboxID != c.sandbox.id {
		request.rejected = &rejection{http.StatusProxyAuthRequired, "this connection belongs to another sandbox; open a new one"}
	}
	return request, nil
}

// leaveServer waits for the responses that are due, and closes the connection to
// the server. It reports whether the guest's connection can carry another response.
func (h *plainHTTP) leaveServer() bool {
	if h.awaitResponses() {
		_ = h.link.conn.SetReadDeadline(longAgo())
		if <-h.responsesDone; !h.watchdog.delivered.Load() {
			h.release(h.link.conn)
			h.fromGuest = h.requests.unread()
			return true
		}
	}
	// The guest sees the end of the server's stream, and sends its request again on a new connection.
	closeWrite(h.link.conn)
	h.watchdog.limitIdle()
	_, _ = io.Copy(io.Discard, h.guest)
	<-h.responsesDone
	return false
}
