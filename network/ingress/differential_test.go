package ingress_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/httpdiff"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
)

func TestProxyChangesOnlyWhatIsDocumented(t *testing.T) {
	const host = "80-abc.example.com"
	certificates := serveTLS(t, nil).TLS.Certificates
	for name, c := range map[string]struct {
		httpdiff.Protocols
		useTLS bool
	}{
		"1.1 to 1.1":          {},
		"1.1 to 1.1 with TLS": {useTLS: true},
		"2 to 1.1":            {Protocols: httpdiff.Protocols{ClientHTTP2: true}},
		"2 to 1.1 with TLS":   {httpdiff.Protocols{ClientHTTP2: true}, true},
		"2 to h2c":            {Protocols: httpdiff.Protocols{ClientHTTP2: true, ServerHTTP2: true}},
		"2 to h2":             {httpdiff.Protocols{ClientHTTP2: true, ServerHTTP2: true}, true},
	} {
		t.Run(name, func(t *testing.T) {
			g := newUnstartedProxy(t)
			g.Config.DisableGeneralOptionsHandler = true
			g.Config.Protocols = new(http.Protocols)
			g.Config.Protocols.SetHTTP1(true)
			g.Config.Protocols.SetUnencryptedHTTP2(true)
			g.Start()

			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			settings := network.Ingress{AllowPublicTraffic: new(bool), MaskRequestHost: "localhost:${PORT}"}
			if c.useTLS {
				settings.HTTPSPorts = []int{80}
				protocol := map[bool]string{false: "http/1.1", true: "h2"}[c.ServerHTTP2]
				listener = tls.NewListener(listener, &tls.Config{Certificates: certificates, NextProtos: []string{protocol}})
			}
			g.sandboxes.Store("abc", ingress.Sandbox{Ingress: settings, Dial: func(ctx context.Context, _ uint16) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
			}})

			header := http.Header{"X-Forwarded-For": {"forged"}}
			header.Set(network.TrafficTokenHeader, tokenOf("abc"))
			if c.ClientHTTP2 && !c.useTLS { // the content type selects the protocol
				header.Set("Content-Type", map[bool]string{false: "text/plain", true: "application/grpc"}[c.ServerHTTP2])
			}
			httpdiff.Run(t, httpdiff.Options{
				Protocols: c.Protocols, Listener: listener, Host: host, Header: header, Seed: 1,
				Dial: func() (net.Conn, error) { return net.Dial("tcp", g.Listener.Addr().String()) },
				Want: func(request, _ *httpdiff.Message) {
					request.Host = "localhost:80"
					request.Header.Set("X-Forwarded-Host", host)
					request.Header.Del("X-Forwarded-For")
					request.Header.Del(network.TrafficTokenHeader)
				},
			})
		})
	}
}

func TestTargetsArriveByteForByte(t *testing.T) {
	g := newProxy(t)
	g.put("abc", network.Ingress{}, serve(t, func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Target", r.RequestURI) }))
	for _, target := range strings.Fields("/o/logs%2Fa|b //a%2Fb|c // /é?é /a?? /%7e%7E~ /a#b /a\\b\"c /{x}^`<> /\xff /a/../b /kruise/abc/80/%2f|") {
		for prefix, headers := range map[string]string{
			"":                          "Host: 80-abc.example.com",
			"http://80-abc.example.com": "Host: 80-abc.example.com",
			"/kruise/abc/80":            "Host: example.com",
			"/kruise/abc/080":           "Host: localhost\r\nE2b-Sandbox-Id: abc\r\nE2b-Sandbox-Port: 80",
		} {
			require.Equal(t, target, g.sendRaw(http.MethodGet, prefix+target, headers).header.Get("Target"), prefix)
		}
	}
}
