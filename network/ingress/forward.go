package ingress

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"

	"github.com/e2bnet/e2bnet/internal/upload"
	"github.com/e2bnet/e2bnet/network"
)

// forward passes r on over a connection of its own. A pooled one could outlive
// its sandbox, and answer for the next sandbox that is given the same address.
func (h *handler) forward(w http.ResponseWriter, r *http.Request, t target, sb Sandbox) {
	conn, err := h.connect(r, t, sb)
	if err != nil {
		h.Logger.DebugContext(r.Context(), "ingress: connect", "sandbox", t.id, "port", t.port, "err", err)
		message := fmt.Sprintf("port %d of the sandbox is not open; start a server on it that listens on all addresses", t.port)
		if speaksTLS(sb, t.port) {
			message += " and, as the port is in httpsPorts, speaks TLS"
		}
		refuse(w, r, t, http.StatusBadGateway, message)
		return
	}
	defer conn.Close()

	var body upload.Watcher
	proxy := httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableKeepAlives:      true,
			DisableCompression:     true,
			MaxResponseHeaderBytes: http.DefaultMaxHeaderBytes,
		},
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL = t.url(r.URL)
			Rewrite(p.Out, sb.Ingress, t.port)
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
			h.Logger.DebugContext(r.Context(), "ingress: no HTTP answer", "sandbox", t.id, "port", t.port)
			allowEarlyAnswer(w, r, &body)
			refuse(w, r, t, http.StatusBadGateway,
				fmt.Sprintf("port %d of the sandbox gave no HTTP answer; if it speaks TLS, list it in httpsPorts", t.port))
		},
	}
	proxy.ServeHTTP(w, r)
}

func (h *handler) connect(r *http.Request, t target, sb Sandbox) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(r.Context(), h.DialTimeout)
	defer cancel()
	conn, err := sb.dial(ctx, t.port)
	if err != nil || !speaksTLS(sb, t.port) {
		return conn, err
	}
	secured := tls.Client(conn, &tls.Config{
		// Servers that check the name want the one that Host will have.
		ServerName: hostname(cmp.Or(sb.Ingress.MaskedHost(t.port), r.Host)),
		// A sandbox signs its own certificate. The address identifies it.
		InsecureSkipVerify: true,
	})
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}

func (sb Sandbox) dial(ctx context.Context, port uint16) (net.Conn, error) {
	if sb.Dial != nil {
		return sb.Dial(ctx, port)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(sb.Addr.Unmap(), port).String())
}

func speaksTLS(sb Sandbox, port uint16) bool {
	return port != network.AgentPort && slices.Contains(sb.Ingress.HTTPSPorts, int(port))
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
