package ingress

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

// forward sends r to the sandbox and copies the response to w.
func (h *handler) forward(ctx context.Context, w http.ResponseWriter, r *http.Request, t target, sb Sandbox) {
	fail := func(body refusal) {
		if errors.Is(context.Cause(ctx), ErrNotFound) {
			body = t.refusal(http.StatusBadGateway, notFoundMessage)
		}
		h.refuse(w, r, body)
	}
	server, err := h.connect(ctx, r, t.port, sb)
	if err != nil {
		h.Logger.DebugContext(ctx, "ingress: connect", "sandbox", t.id, "port", t.port, "err", err)
		fail(closedPort(t, sb))
		return
	}
	defer server.conn.Close()

	proxy := httpproxy.Proxy{Context: ctx, Transport: server, Rewrite: func(out *http.Request) {
		// The transport already has its connection, so it ignores this host.
		out.URL.Scheme, out.URL.Host = server.scheme, "localhost"
		t.removePrefix(out.URL)
		h.trusted.filter(out.Header, r.RemoteAddr)
		originalHost := out.Header["X-Forwarded-Host"]
		Rewrite(out, sb.Ingress, t.port)
		if originalHost != nil { // a trusted proxy knows better which host the client used
			out.Header["X-Forwarded-Host"] = originalHost
		}
	}}
	if proxy.Forward(w, r) != nil {
		// The error is not logged: it quotes the sandbox's output, which may be a secret.
		h.Logger.DebugContext(ctx, "ingress: no HTTP response", "sandbox", t.id, "port", t.port)
		fail(t.refusal(http.StatusBadGateway,
			fmt.Sprintf("port %d of the sandbox sent no HTTP response; if it uses TLS, list it in httpsPorts", t.port)))
	}
}

// removePrefix removes /kruise/{id}/{port} from u, if that prefix named the target.
func (t target) removePrefix(u *url.URL) {
	if t.rest != "" {
		u.RawPath = t.rest
		u.Path, _ = url.PathUnescape(t.rest) // it is part of a valid path
	}
}
