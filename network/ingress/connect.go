package ingress

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/http2"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

// upstream is a connection to a sandbox, for one request. A pooled connection
// could outlive its sandbox, and serve the next sandbox with the same address.
type upstream struct {
	http.RoundTripper
	conn   net.Conn
	scheme string // the scheme that makes RoundTripper use conn correctly
}

// connect opens a connection in the HTTP version that suits both r and the server.
func (h *handler) connect(ctx context.Context, r *http.Request, port uint16, sb Sandbox) (upstream, error) {
	ctx, cancel := context.WithTimeout(ctx, h.DialTimeout)
	defer cancel()
	conn, err := sb.dial(ctx, port)
	switch {
	case err != nil:
		return upstream{}, err
	case sb.usesTLS(port):
		// A server that checks the name expects the one in the Host header.
		return startTLS(ctx, conn, hostname(cmp.Or(sb.Ingress.MaskedHost(port), r.Host)), r.ProtoMajor == 2)
	case r.ProtoMajor != 2 || !isGRPC(r):
		return startHTTP1(conn), nil
	}

	// Without TLS, the only way to learn whether a server speaks HTTP/2 is to try.
	// The ping finds out before any of the request is sent.
	if client, err := startHTTP2(ctx, conn); err == nil && client.Ping(ctx) == nil {
		return upstream{client, conn, "http"}, nil
	}
	_ = conn.Close()
	if ctx.Err() != nil {
		return upstream{}, ctx.Err()
	}
	if conn, err = sb.dial(ctx, port); err != nil {
		return upstream{}, err
	}
	return startHTTP1(conn), nil
}

// isGRPC is false for gRPC-Web, which works over HTTP/1.1.
func isGRPC(r *http.Request) bool {
	rest, ok := strings.CutPrefix(strings.ToLower(r.Header.Get("Content-Type")), "application/grpc")
	return ok && (rest == "" || rest[0] == '+' || rest[0] == ';')
}

func startTLS(ctx context.Context, conn net.Conn, serverName string, offerHTTP2 bool) (_ upstream, err error) {
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	// A sandbox signs its own certificate, so only its address identifies it.
	config := &tls.Config{ServerName: serverName, InsecureSkipVerify: true}
	if offerHTTP2 {
		config.NextProtos = []string{http2.NextProtoTLS, "http/1.1"}
	}
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		return upstream{}, err
	}
	if secured.ConnectionState().NegotiatedProtocol != http2.NextProtoTLS {
		return startHTTP1(secured), nil
	}
	client, err := startHTTP2(ctx, secured)
	return upstream{client, secured, "https"}, err
}

func startHTTP1(conn net.Conn) upstream {
	return upstream{conn: conn, scheme: "http", RoundTripper: &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return httpproxy.HTTP1Conn(conn), nil },
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: http.DefaultMaxHeaderBytes,
	}}
}

func startHTTP2(ctx context.Context, conn net.Conn) (*http2.ClientConn, error) {
	// NewClientConn writes to conn, and takes no context.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	transport := &http2.Transport{
		AllowHTTP:          true,
		DisableCompression: true,
		MaxHeaderListSize:  http.DefaultMaxHeaderBytes,
		// With a larger limit, "HTTP/1.1 400" would look like the start of a long frame.
		MaxReadFrameSize: 16 << 10,
	}
	return transport.NewClientConn(conn)
}

func (sb Sandbox) dial(ctx context.Context, port uint16) (net.Conn, error) {
	if sb.Dial != nil {
		return sb.Dial(ctx, port)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(sb.Addr.Unmap(), port).String())
}

func (sb Sandbox) usesTLS(port uint16) bool {
	return port != network.AgentPort && slices.Contains(sb.Ingress.HTTPSPorts, int(port))
}
