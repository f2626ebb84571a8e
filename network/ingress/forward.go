package ingress

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/e2bnet/e2bnet/internal/upload"
)

// forward sends r to the sandbox and copies the response to w.
func (h *handler) forward(w http.ResponseWriter, r *http.Request, t target, sb Sandbox) {
	server, err := h.connect(r, t.port, sb)
	if err != nil {
		h.Logger.DebugContext(r.Context(), "ingress: connect", "sandbox", t.id, "port", t.port, "err", err)
		h.refuse(w, r, closedPort(t, sb))
		return
	}
	defer server.conn.Close()

	var body upload.Watcher
	proxy := httputil.ReverseProxy{
		Transport: server,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL = t.url(r.URL)
			Rewrite(p.Out, sb.Ingress, t.port)
			if h.trusted.sent(r) {
				for _, name := range forwardingHeaders {
					if values := r.Header[name]; len(values) > 0 {
						p.Out.Header[name] = values
					}
				}
			}
			body.Watch(p.Out)
		},
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode != http.StatusSwitchingProtocols {
				allowEarlyAnswer(w, r, &body)
				keepUntyped(w, response)
			}
			return nil
		},
		FlushInterval: -1,
		// The errors quote what the sandbox sent, which may be a tenant's secret.
		ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {
			h.Logger.DebugContext(r.Context(), "ingress: no HTTP response", "sandbox", t.id, "port", t.port)
			allowEarlyAnswer(w, r, &body)
			h.refuse(w, r, t.refusal(http.StatusBadGateway,
				fmt.Sprintf("port %d of the sandbox sent no HTTP response; if it uses TLS, list it in httpsPorts", t.port)))
		},
	}
	proxy.ServeHTTP(w, r)
}

// url returns the URL to pass on, with the path and query as the client wrote
// them. Its scheme and host only satisfy the transport, which has its connection.
func (t target) url(in *url.URL) *url.URL {
	out := &url.URL{Scheme: "http", Host: "localhost", Path: in.Path, RawPath: in.RawPath, RawQuery: in.RawQuery, ForceQuery: in.ForceQuery}
	if t.rest != "" {
		out.RawPath = t.rest
		out.Path, _ = url.PathUnescape(t.rest) // it is a part of EscapedPath
	}
	return out
}

// keepUntyped stops net/http from guessing a type that the sandbox did not give.
func keepUntyped(w http.ResponseWriter, response *http.Response) {
	if _, typed := response.Header["Content-Type"]; !typed {
		w.Header()["Content-Type"] = nil
	}
}

// allowEarlyAnswer lets an answer start during the upload. Over HTTP/1, net/http
// would otherwise wait for the rest of the body, and discard it.
func allowEarlyAnswer(w http.ResponseWriter, r *http.Request, body *upload.Watcher) {
	if r.ProtoMajor == 1 && body.Unfinished() {
		_ = http.NewResponseController(w).EnableFullDuplex()
		// Part of the body may stay unread, so no request can follow it.
		w.Header().Set("Connection", "close")
	}
}
