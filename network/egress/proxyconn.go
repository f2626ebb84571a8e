package egress

import (
	"errors"
	"net"
	"net/http"

	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/inspect"
)

// proxied is a connection to the forward proxy. It has any number of plain
// requests, for one server at a time, and may end with a CONNECT.
type proxied struct {
	connection
	proxy  *forwardProxy
	hasECH bool // the tunnel's hello has the extension Encrypted Client Hello
}

// serve begins with request, and puts each later one in its place.
func (c *proxied) serve(request *proxyRequest) {
	for more := true; more; {
		if request.rejected != nil {
			request.rejected.send(c.Guest)
			return
		}
		// The head goes back into the stream, so that nothing keeps it once it has been sent.
		c.Destination, c.FromGuest, request.Head = request.Destination, append([]byte(request.Head), c.FromGuest...), ""
		c.Added = request.added
		if extra := len(c.FromGuest) - head.FirstReadBytes; extra > 0 && !c.Reserve(extra) {
			return
		}
		l, err := c.establish(func() (dial.Link, error) { return c.connect(c.Ctx, c.Destination, request.isPlainHTTP()) })
		switch {
		case err != nil:
			c.refuse(err)
			return
		case request.IsConnect:
			c.tunnel(l)
			return
		case request.IsHTTPS:
			c.gateway.inspector.ForwardHTTPS(c.Conn, l, c.offers)
			return
		}
		more = c.gateway.inspector.ForwardPlain(c.Conn, l, c.offers, func(text string, err error) (string, bool) {
			next := c.screenNext(text, err)
			if next.isPlainHTTP() && next.Destination == c.Destination {
				c.Added += next.added
				return next.Head, true
			}
			*request = next
			return "", false
		})
	}
}

// refuse tells the guest why its destination was not reached.
func (c *proxied) refuse(err error) {
	var timeout net.Error
	switch d := flow.AsDenial(err); {
	case d != nil:
		inspect.SendDenial(c.Guest, d, c.offers)
	case errors.As(err, &timeout) && timeout.Timeout():
		c.sendHTTPError(http.StatusGatewayTimeout, "the gateway timed out before it reached the server")
	default:
		c.sendHTTPError(http.StatusBadGateway, "the gateway could not reach the server")
	}
}

// screenNext authenticates each request, so that a token that was replaced stops
// working on open connections too.
func (c *proxied) screenNext(text string, readErr error) proxyRequest {
	request := c.proxy.screen(c.Ctx, c.Guest, text, readErr)
	if request.rejected == nil && request.sandboxID != c.Sandbox.ID {
		request.rejected = &rejection{http.StatusProxyAuthRequired, "this connection belongs to another sandbox; open a new one"}
	}
	return request
}
