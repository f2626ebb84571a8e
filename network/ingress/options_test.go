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
