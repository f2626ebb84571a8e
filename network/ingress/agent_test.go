package ingress_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
)

// controlTargets returns many spellings of each of the agent's control routes.
func controlTargets() (targets []string) {
	for _, name := range []string{"init", "upgrade", "freeze", "unfreeze", "fsfreeze", "fsthaw", "collapse"} {
		for _, spelling := range []string{"/N", "/N/", "//N", "/./N", "/../N", "/files/../N", "/files%2F..%2FN", "/%2e%2e/N/.", "/N?a=b", "/N;a", "/N#a", `/a\..\N`} {
			targets = append(targets, strings.Replace(spelling, "N", name, 1))
		}
		targets = append(targets, "/"+strings.ToUpper(name), fmt.Sprintf("/%%%x%s", name[0], name[1:]))
	}
	return targets
}

// sendRaw sends a request line and header lines exactly as they are written.
func (g *proxy) sendRaw(method, target, headers string) response {
	g.t.Helper()
	conn := g.dial()
	defer conn.Close()
	fmt.Fprintf(conn, "%s %s HTTP/1.1\r\n%s\r\n\r\n", method, target, headers)
	got, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: method})
	require.NoError(g.t, err)
	return g.read(got)
}

func TestAgentControlRoutesAreRefused(t *testing.T) {
	g := newProxy(t)
	agent := serve(t, mirror("agent"))
	g.put("private", private, agent)
	g.put("public", network.Ingress{}, agent)
	methods := []string{"POST", "GET", "PUT", "OPTIONS", "DELETE"}
	for _, id := range []string{"private", "public"} {
		named := "Host: localhost\r\nE2b-Sandbox-Port: 49983\r\nE2b-Sandbox-Id: " + id
		for prefix, headers := range map[string]string{
			"":                                     "Host: 49983-" + id + ".example.com",
			"http://049983-" + id + ".example.com": "Host: other.test",
			"http://localhost":                     named,
			"/kruise/" + id + "/49983":             named,
			"/kruise/" + id + "/049983":            "Host: example.com\r\nE2b-Traffic-Access-Token: " + tokenOf(id),
		} {
			for i, target := range controlTargets() {
				got := g.sendRaw(methods[i%len(methods)], prefix+target, headers)
				require.Equal(t, http.StatusNotFound, got.status, prefix+target)
				got.requireRefusal(t, http.StatusNotFound, id, "reserved")
			}
		}
	}
	require.Zero(t, g.dials.Load())

	for _, path := range []string{"/", "/health", "/files?path=/init", "/files/init", "/initial", "/process.Process/Start"} {
		require.Equal(t, path, g.get("49983-private.example.com", path, network.TrafficTokenHeader, tokenOf("private")).arrival(t).URI)
	}
	require.Equal(t, "/init", g.get("8080-public.example.com", "/init").arrival(t).URI)
}

func TestCheckTokenRefusesAgentControlRoutes(t *testing.T) {
	token := network.TrafficToken(tokenKey, "abc")
	targets := []string{"http:init", "http:%69nit"}
	for _, target := range controlTargets() {
		targets = append(targets, target, "/kruise/abc/49983"+target)
	}
	for _, target := range targets {
		r := httptest.NewRequest(http.MethodPost, target, nil)
		r.Header.Set(network.TrafficTokenHeader, token.Reveal())
		for _, settings := range []network.Ingress{{}, private} {
			require.ErrorContains(t, ingress.CheckToken(r, settings, network.AgentPort, token), "reserved", target)
			require.NoError(t, ingress.CheckToken(r, settings, 8080, token), target)
		}
	}
}

// After an upgrade to h2c, a client could send requests that the proxy never sees.
func TestAgentPortUpgradesOnlyToWebSocket(t *testing.T) {
	g := newProxy(t)
	g.put("abc", network.Ingress{}, serve(t, mirror("agent")))
	for protocol, want := range map[string]string{"h2c": "", "websocket, h2c": "", "WebSocket": "WebSocket"} {
		seen := g.get("49983-abc.example.com", "/health", "Connection", "Upgrade", "Upgrade", protocol).arrival(t)
		require.Equal(t, want, seen.Header.Get("Upgrade"))
	}
}

func TestAPrivateSandboxWithNoAgentTokenNeedsItsTrafficTokenOnTheAgentPort(t *testing.T) {
	g := newProxy(t)
	g.put("abc", private, serve(t, mirror("agent")))
	for _, headers := range [][]string{nil, {"X-Access-Token", "guess"}, {network.TrafficTokenHeader, tokenOf("other")}} {
		g.get("49983-abc.example.com", "/files?path=/etc/passwd", headers...).requireRefusal(t, http.StatusForbidden, "abc", "trafficAccessToken")
	}
	require.Zero(t, g.dials.Load())
	g.get("49983-abc.example.com", "/files", network.TrafficTokenHeader, tokenOf("abc")).arrival(t)
}
