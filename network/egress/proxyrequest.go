package egress

import (
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/inspect"
)

// proxyRequest is one request to the forward proxy.
type proxyRequest struct {
	head.Proxied
	added     int // the length of Head, less that of what the guest sent
	sandboxID string
	rejected  *rejection // if set, the other fields are not
}

func (r proxyRequest) isPlainHTTP() bool { return r.rejected == nil && !r.IsConnect && !r.IsHTTPS }

// rejection is the response to a request that no policy gets to see. Its message
// never quotes the request, which may hold a credential.
type rejection struct {
	status  int
	message string
}

func (r *rejection) send(guest net.Conn) {
	var headers string
	if r.status == http.StatusProxyAuthRequired {
		headers = "Proxy-Authenticate: Basic realm=\"sandbox\"\r\n"
	}
	inspect.SendLastResponse(guest, r.status, headers, r.message)
}

// screen parses and authenticates a request. It takes its head, or the error from reading that.
func (p *forwardProxy) screen(ctx context.Context, guest net.Conn, text string, err error) (r proxyRequest) {
	var request head.Request
	if err == nil {
		request, err = head.ParseRequest(text)
	}
	if err == nil {
		if r.Proxied, err = request.ForProxy(); !r.IsConnect {
			r.added = len(r.Head) - len(text)
		}
	}
	switch {
	case errors.Is(err, head.ErrNotHTTP):
		r.rejected = &rejection{http.StatusBadRequest, "this is a plain HTTP proxy, and the request is not HTTP/1.0 or HTTP/1.1; start the proxy's URL with http://"}
	case errors.Is(err, head.ErrTooLarge):
		r.rejected = &rejection{http.StatusRequestHeaderFieldsTooLarge, err.Error()}
	case errors.Is(err, head.ErrUnfinished):
		r.rejected = &rejection{http.StatusRequestTimeout, err.Error()}
	case err != nil:
		r.rejected = &rejection{http.StatusBadRequest, err.Error()}
	default:
		if r.sandboxID = p.authenticate(ctx, guest, request.Header["Proxy-Authorization"]); r.sandboxID == "" {
			r.rejected = &rejection{http.StatusProxyAuthRequired, "the proxy does not know which sandbox is calling; check the user name and password in the proxy's URL"}
		}
	}
	return r
}
