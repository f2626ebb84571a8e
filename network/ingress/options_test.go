package ingress_test

import (
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
)

func TestAgentTokenKeepsStrangersFromWakingASandbox(t *testing.T) {
	g := newProxy(t)
	g.put("abc", private, serve(t, mirror("abc")))
	stored, _ := g.sandboxes.Load("abc")
	sb := stored.(ingress.Sandbox)
	sb.AgentToken = network.NewSecret("agent-token")
	g.sandboxes.Store("abc", sb)

	for _, headers := range [][]string{nil, {"X-Access-Token", ""}, {"X-Access-Token", "agent"}, {"X-Access-Token", "agent-token", "X-Access-Token", "guess"}} {
		g.get("49983-abc.example.com", "/health", headers...).requireRefusal(t, http.StatusForbidden, "abc", "X-Access-Token")
	}
	g.get("80-abc.example.com", "/", "X-Access-Token", "agent-token").requireRefusal(t, http.StatusForbidden, "abc", "is private")
	require.Zero(t, g.dials.Load())

	seen := g.get("49983-abc.example.com", "/health", "X-Access-Token", "agent-token").arrival(t)
	require.Equal(t, "agent-token", seen.Header.Get("X-Access-Token"))
	g.get("80-abc.example.com", "/", network.TrafficTokenHeader, tokenOf("abc")).arrival(t)
}

func TestForwardingHeadersPassOnlyFromTrustedProxies(t *testing.T) {
	sent := []string{"Forwarded", "for=a", "X-Forwarded-For", "a", "X-Forwarded-For", "b", "X-Forwarded-Host", "app.test", "X-Forwarded-Proto", "https"}
	kept := http.Header{"Forwarded": {"for=a"}, "X-Forwarded-For": {"a", "b"}, "X-Forwarded-Host": {"app.test"}, "X-Forwarded-Proto": {"https"}}
	for prefix, trusted := range map[string]bool{"127.0.0.0/8": true, "::ffff:127.0.0.1/128": true, "192.0.2.0/24": false} {
		g := newProxy(t, func(o *ingress.Options) { o.TrustedProxies = []netip.Prefix{netip.MustParsePrefix(prefix)} })
		server := serve(t, mirror("abc"))
		g.put("abc", network.Ingress{}, server)
		seen := g.get("80-abc.example.com", "/", sent...).arrival(t)
		for name, want := range kept {
			if !trusted {
				want = nil
			}
			require.Equal(t, want, seen.Header[name], prefix)
		}

		g.put("abc", network.Ingress{MaskRequestHost: "localhost"}, server)
		want := map[bool]string{true: "app.test", false: "80-abc.example.com"}[trusted]
		require.Equal(t, []string{want}, g.get("80-abc.example.com", "/", sent...).arrival(t).Header["X-Forwarded-Host"])
		require.Equal(t, "80-abc.example.com", g.get("80-abc.example.com", "/").arrival(t).Header.Get("X-Forwarded-Host"))
	}
}

func TestCORS(t *testing.T) {
	const origin, allowOrigin = "https://app.test", "Access-Control-Allow-Origin"
	preflight := func(g *proxy, host, from string) response {
		return g.do(g.request(http.MethodOptions, host, "/", nil,
			"Origin", from, "Access-Control-Request-Method", "PUT", "Access-Control-Request-Headers", network.TrafficTokenHeader))
	}
	start := func(origins ...string) *proxy {
		g := newProxy(t, func(o *ingress.Options) { o.CORSOrigins = origins })
		app := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(allowOrigin, "https://own.test") })
		g.put("private", private, app)
		g.put("public", network.Ingress{}, app)
		g.put("broken", network.Ingress{}, serveRaw(t, ""))
		return g
	}
	off, all, listed := start(), start("*"), start(origin)

	for host, status := range map[string]int{"example.com": 400, "80-private.example.com": 403, "80-gone.example.com": 502, "80-broken.example.com": 502} {
		for g, want := range map[*proxy]string{all: "*", listed: origin} {
			got := preflight(g, host, origin)
			require.Equal(t, http.StatusNoContent, got.status, host)
			require.Equal(t, want, got.header.Get(allowOrigin))
			require.Equal(t, network.TrafficTokenHeader, got.header.Get("Access-Control-Allow-Headers"))

			got = g.get(host, "/", "Origin", origin)
			require.Equal(t, status, got.status)
			require.Equal(t, want, got.header.Get(allowOrigin))
			require.Contains(t, got.header.Get("Access-Control-Expose-Headers"), "Retry-After")
		}
		for _, got := range []response{preflight(off, host, origin), preflight(listed, host, "https://other.test")} {
			require.Equal(t, status, got.status)
			require.NotContains(t, got.header, allowOrigin)
		}
	}

	dials := all.dials.Load()
	preflight(all, "80-private.example.com", origin)
	require.Equal(t, dials, all.dials.Load(), "a preflight must not reach a private sandbox")
	for _, got := range []response{
		preflight(all, "80-public.example.com", origin),
		all.get("80-private.example.com", "/", "Origin", origin, network.TrafficTokenHeader, tokenOf("private")),
	} {
		require.Equal(t, []string{"https://own.test"}, got.header[allowOrigin], "a sandbox's response keeps its own policy")
	}
}
