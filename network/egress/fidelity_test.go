package egress_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/httpdiff"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestARuleChangesOnlyItsHeaders(t *testing.T) {
	alpn := map[bool][]string{false: {"http/1.1"}, true: {"h2"}}
	httpdiff.EachProtocol(t, func(t *testing.T, protocols httpdiff.Protocols) {
		_, x := newRulesWorld(t, func(o *egress.Options) {
			if protocols.ServerHTTP2 { // without a hook, HTTP/1.1 stays HTTP/1.1
				passThrough(o)
			}
		})
		x.put(with(only(svc), rule(svc, secret)))
		config := x.site.serverConfig()
		config.NextProtos = alpn[protocols.ServerHTTP2]
		httpdiff.Run(t, httpdiff.Options{
			Protocols: protocols, Host: svc, Seed: 1,
			Listener: tls.NewListener(x.listenAt(svcIP+":443"), config),
			Dial: func() (net.Conn, error) {
				return tls.Client(x.dial(svcIP+":443"), &tls.Config{ServerName: svc, RootCAs: x.ca.pool, NextProtos: alpn[protocols.ClientHTTP2]}), nil
			},
			Header: http.Header{"X-Forwarded-For": {"192.0.2.9"}, "Proxy-Authorization": {"Bearer mine"}},
			Want:   func(request, _ *httpdiff.Message) { request.Header.Set("X-Key", secret) },
		})
	})
}

func TestASpaceInATargetCannotSplitARequestLine(t *testing.T) {
	for protocol, want := range map[string]string{http1: "/a%20HTTP/1.1?b%20c", http2: "/a HTTP/1.1?b c"} {
		t.Run(protocol[5:], func(t *testing.T) {
			_, x := newRulesWorld(t)
			x.serveHTTPS(svcIP, protocol, x.site, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) })
			x.put(with(only(svc), rule(svc, secret)))
			got := x.guest(box, svcIP, http2, x.ca).get(svc, func(r *http.Request) { r.URL.Opaque, r.URL.RawQuery = "/a HTTP/1.1", "b c" })
			assert.Equal(t, ok(want), got)
		})
	}
}

func TestAnUndeclaredTrailerCannotReplaceARulesHeader(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http1, x.site, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_ = r.Trailer.Write(w)
	})
	x.put(with(only(svc), rule(svc, secret)))
	_, body := answerTo(t, x.dialTLS(svcIP), []byte("PUT / HTTP/1.1\r\nHost: "+svc+"\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Key: a\r\nX-Sum: 0\r\n\r\n"))
	require.Equal(t, "X-Sum: 0\r\n", body)
}
