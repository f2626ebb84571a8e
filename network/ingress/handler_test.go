package ingress_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
)

func TestEachWayOfNamingReachesThePortAndNeedsTheToken(t *testing.T) {
	g := newProxy(t)
	address := addressOf(serve(t, mirror("abc")))
	g.sandboxes.Store("ns--abc", ingress.Sandbox{Ingress: private, Addr: address.Addr()})
	port := fmt.Sprint(address.Port())

	for name, way := range map[string]struct {
		host, prefix string
		headers      []string
	}{
		"host":    {host: port + "-ns--abc.example.com"},
		"headers": {host: "sandbox.example.com", headers: []string{"E2b-Sandbox-Id", "ns--abc", "E2b-Sandbox-Port", port}},
		"path":    {host: "example.com", prefix: "/kruise/ns--abc/" + port},
	} {
		t.Run(name, func(t *testing.T) {
			g.get(way.host, way.prefix+"/", way.headers...).requireRefusal(t, http.StatusForbidden, "ns--abc", "is private")
			headers := append([]string{"e2b-traffic-access-token", tokenOf("ns--abc")}, way.headers...)
			for _, uri := range []string{"/", "/a%2Fb/%C3%BC%20?x=1;y=%zz", "//a/../b/./", "/a?"} {
				seen := g.do(g.request(http.MethodPatch, way.host, way.prefix+uri, strings.NewReader("data"), headers...)).arrival(t)
				require.Equal(t, arrival{Sandbox: "abc", Method: "PATCH", Host: way.host, URI: uri, Body: "data", Header: seen.Header}, seen)
			}
		})
	}
}

func TestDomainAsTyped(t *testing.T) {
	for _, domain := range []string{"", "xn--bcher-kva.example", "Bücher.Example.", "bücher.example:8443"} {
		g := newProxy(t, func(o *ingress.Options) { o.Domain = domain })
		g.put("abc", network.Ingress{}, serve(t, mirror("abc")))
		require.Equal(t, "abc", g.get("80-abc.xn--bcher-kva.example:8443", "/").arrival(t).Sandbox, domain)
	}
}

func TestPrivateSandboxIsNotDialedWithoutItsToken(t *testing.T) {
	g := newProxy(t)
	g.put("abc", private, serve(t, mirror("abc")))
	token := tokenOf("abc")
	for message, attempts := range map[string][][]string{
		"is private": {nil, {network.TrafficTokenHeader, ""}, {"Authorization", "Bearer " + token}, {"E2b-Sandbox-Port", "49983"}},
		"is wrong": {
			{network.TrafficTokenHeader, tokenOf("other")},
			{network.TrafficTokenHeader, token[:len(token)-1]},
			{network.TrafficTokenHeader, token + "0"},
			{network.TrafficTokenHeader, network.TrafficToken(network.NewSecret("another key"), "abc").Reveal()},
			{network.TrafficTokenHeader, token, network.TrafficTokenHeader, "guess"},
		},
	} {
		for _, headers := range attempts {
			g.get("80-abc.example.com", "/", headers...).requireRefusal(t, http.StatusForbidden, "abc", message)
		}
	}
	require.Zero(t, g.dials.Load())
}

func TestEmptyTokenMatchesNothing(t *testing.T) {
	for _, sent := range [][]string{nil, {""}, {"x"}} {
		r := &http.Request{Header: http.Header{network.TrafficTokenHeader: sent}}
		require.Error(t, ingress.CheckToken(r, private, 80, network.Secret{}))
	}
}

func TestTokenNeverReachesASandbox(t *testing.T) {
	g := newProxy(t)
	g.put("closed", private, serve(t, mirror("closed")))
	g.put("open", network.Ingress{}, serve(t, mirror("open")))
	for _, label := range []string{"80-closed", "49983-closed", "80-open"} {
		got := g.get(label+".example.com", "/", network.TrafficTokenHeader, tokenOf("closed"), "X-Access-Token", "the agent's")
		require.Equal(t, "the agent's", got.arrival(t).Header.Get("X-Access-Token"))
		require.NotContains(t, got.body, tokenOf("closed"))
	}
}

func TestMask(t *testing.T) {
	g := newProxy(t)
	server := serve(t, mirror("abc"))
	const host = "3000-abc.example.com"
	for mask, want := range map[string]string{
		"localhost":                "localhost",
		"localhost:${PORT}":        "localhost:3000",
		"app-${PORT}.test:${PORT}": "app-3000.test:3000",
	} {
		g.put("abc", network.Ingress{MaskRequestHost: mask}, server)
		seen := g.get(host, "/", "X-Forwarded-Host", "forged.test", "Connection", "X-Forwarded-Host").arrival(t)
		require.Equal(t, want, seen.Host)
		require.Equal(t, []string{host}, seen.Header["X-Forwarded-Host"])
	}
}

func TestAgentPortSkipsMaskAndTLS(t *testing.T) {
	g := newProxy(t)
	settings := network.Ingress{AllowPublicTraffic: new(bool), MaskRequestHost: "localhost", HTTPSPorts: []int{network.AgentPort}}
	g.put("abc", settings, serve(t, mirror("abc")))
	seen := g.get("49983-abc.example.com", "/", network.TrafficTokenHeader, tokenOf("abc")).arrival(t)
	require.Equal(t, "49983-abc.example.com", seen.Host)
	require.NotContains(t, seen.Header, "X-Forwarded-Host")
}

func TestUnreachableTargets(t *testing.T) {
	g := newProxy(t)
	g.get("example.com", "/").requireRefusal(t, http.StatusBadRequest, "", "names no sandbox")
	g.get("80-abc.example.com", "/").requireRefusal(t, http.StatusBadGateway, "abc", "was not found")

	g.sandboxes.Store("abc", ingress.Sandbox{Dial: func(context.Context, uint16) (net.Conn, error) {
		return nil, errors.New("node-7 refused the connection")
	}})
	got := g.get("80-abc.example.com", "/")
	got.requireRefusal(t, http.StatusBadGateway, "abc", "port is not open")
	require.Contains(t, got.body, `"port":80,`)
	require.NotContains(t, got.body, "node-7")
	require.Contains(t, g.log.String(), "node-7")

	for _, text := range []string{"", "SSH-2.0-OpenSSH\r\n", "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 2<<20) + "\r\n\r\n"} {
		g.put("abc", network.Ingress{}, serveRaw(t, text))
		g.get("80-abc.example.com", "/").requireRefusal(t, http.StatusBadGateway, "abc", "sent no HTTP response")
	}
}

func TestHostFaultsAreLoggedAndHidden(t *testing.T) {
	g := newProxy(t, func(o *ingress.Options) {
		o.Find = func(context.Context, string) (ingress.Sandbox, error) {
			return ingress.Sandbox{}, errors.New("db-3 is down")
		}
	})
	got := g.get("80-abc.example.com", "/")
	got.requireRefusal(t, http.StatusServiceUnavailable, "abc", "try again")
	require.NotContains(t, got.body, "db-3")
	require.Contains(t, g.log.String(), "db-3 is down")
}

func TestSandboxWithNoAddressIsNotTheProxysOwnMachine(t *testing.T) {
	g := newProxy(t)
	host := fmt.Sprintf("%d-abc.example.com", addressOf(serve(t, mirror("the machine of the proxy"))).Port())
	for _, addr := range []netip.Addr{{}, netip.IPv4Unspecified(), netip.IPv6Unspecified(), netip.MustParseAddr("::ffff:0.0.0.0")} {
		g.sandboxes.Store("abc", ingress.Sandbox{Addr: addr})
		g.get(host, "/").requireRefusal(t, http.StatusServiceUnavailable, "abc", "try again")
	}
	require.Contains(t, g.log.String(), "set Addr or Dial")
}

func TestBrowsersGetAPage(t *testing.T) {
	got := newProxy(t).get("localhost", "/", "Accept", "text/html,*/*;q=0.8", "E2b-Sandbox-Id", "<b>", "E2b-Sandbox-Port", "80")
	require.Equal(t, http.StatusBadRequest, got.status)
	require.Equal(t, "text/html; charset=utf-8", got.header.Get("Content-Type"))
	require.Contains(t, got.body, "&lt;b&gt;")
	require.NotContains(t, got.body, "<b>")
}

func TestDialTimeout(t *testing.T) {
	for name, dial := range map[string]func(context.Context, uint16) (net.Conn, error){
		"no connection": func(ctx context.Context, _ uint16) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		},
		"no handshake": func(context.Context, uint16) (net.Conn, error) {
			conn, _ := net.Pipe()
			return conn, nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			handler, err := ingress.NewHandler(ingress.Options{TokenKey: tokenKey, Find: func(context.Context, string) (ingress.Sandbox, error) {
				return ingress.Sandbox{Ingress: network.Ingress{HTTPSPorts: []int{443}}, Dial: dial}, nil
			}})
			require.NoError(t, err)
			w, start := httptest.NewRecorder(), time.Now()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "http://443-abc.example.com/", nil))
			require.Equal(t, http.StatusBadGateway, w.Code, name)
			require.Equal(t, 30*time.Second, time.Since(start), name)
		})
	}
}

func TestSecretsReachNoLogOrRefusal(t *testing.T) {
	var options ingress.Options
	g := newProxy(t, func(o *ingress.Options) { options = *o })
	g.put("babble", private, serveRaw(t, "MARKER-in-the-response\r\n\r\n"))
	g.put("tls", network.Ingress{HTTPSPorts: []int{80}}, serve(t, mirror("tls")))
	g.sandboxes.Store("nowhere", ingress.Sandbox{})

	text := fmt.Sprintf("%v %+v %#v %#v", options, options, options, g.Config.Handler)
	for _, label := range []string{"80-babble", "80-tls", "80-nowhere", "80-unknown", "www"} {
		for _, token := range []string{tokenOf("babble"), "MARKER-wrong-token"} {
			got := g.get(label+".example.com", "/MARKER-path?key=MARKER-query", network.TrafficTokenHeader, token, "Authorization", "MARKER-header")
			require.GreaterOrEqual(t, got.status, http.StatusBadRequest)
			text += fmt.Sprint(got)
		}
	}
	require.Contains(t, g.log.String(), "sandbox=babble")
	text += g.log.String()
	require.NotContains(t, text, "MARKER")
	require.NotContains(t, text, tokenOf("babble"))
}

func TestBadOptions(t *testing.T) {
	find := func(context.Context, string) (ingress.Sandbox, error) { return ingress.Sandbox{}, ingress.ErrNotFound }
	for want, options := range map[string]ingress.Options{
		"Options.Find is nil":                      {TokenKey: tokenKey},
		"Options.TokenKey is empty":                {Find: find},
		`Options.Domain is "https://example.com"`:  {Find: find, TokenKey: tokenKey, Domain: "https://example.com"},
		`Options.Domain is "*.example.com"`:        {Find: find, TokenKey: tokenKey, Domain: "*.example.com"},
		"Options.TrustedProxies[0] is not a valid": {Find: find, TokenKey: tokenKey, TrustedProxies: []netip.Prefix{{}}},
		`Options.CORSOrigins: "app.test" is not`:   {Find: find, TokenKey: tokenKey, CORSOrigins: []string{"app.test"}},
		"Options.DialTimeout is -1s":               {Find: find, TokenKey: tokenKey, DialTimeout: -time.Second},
	} {
		_, err := ingress.NewHandler(options)
		require.ErrorContains(t, err, want)
	}
}
