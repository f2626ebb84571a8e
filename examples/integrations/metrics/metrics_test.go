package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/integrations/metrics"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func scrape(registry *prometheus.Registry) string {
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

func TestTheAPIsMetricsHaveDurationsAndNoTenantText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		m := metrics.New(registry)
		runtime := &sandboxtest.Runtime{Before: func(_ context.Context, call sandboxtest.Call, _ sandbox.Sandbox) error {
			if call != sandboxtest.CallApplyNetwork {
				return nil
			}
			time.Sleep(2 * time.Second)
			return errors.New("the node of the tenant is down")
		}}
		sandboxes, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: runtime, OnEvent: m.OnEvent, OnAudit: m.OnAudit})
		require.NoError(t, err)
		api, err := e2bhttp.NewHandler(e2bhttp.Options{
			Sandboxes: sandboxes, TokenKey: network.NewSecret(apikey.NewToken()), Logger: slog.New(slog.DiscardHandler), OnResponse: m.OnResponse,
			Authenticate: func(*http.Request) (e2bhttp.Caller, error) { return e2bhttp.Caller{Owner: "tenant"}, nil },
		})
		require.NoError(t, err)
		sb, err := sandboxes.Create(t.Context(), sandbox.Spec{Owner: "tenant", TemplateID: "tenant", Timeout: time.Hour})
		require.NoError(t, err)

		send := func(method, path string) {
			api.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, path, strings.NewReader("{}")))
		}
		send(http.MethodPut, "/sandboxes/"+sb.ID+"/network")
		for i := range 20 {
			send(http.MethodGet, fmt.Sprint("/sandboxes/tenant", i))
			send(fmt.Sprint("tenant", i), fmt.Sprint("/tenant", i))
		}

		text := scrape(registry)
		assert.Subset(t, strings.Split(text, "\n"), []string{
			`e2bnet_api_request_seconds_sum{route="PUT /sandboxes/{sandboxID}/network",status="500"} 2`,
			`e2bnet_api_request_seconds_count{route="GET /sandboxes/{sandboxID}",status="404"} 20`,
			`e2bnet_api_request_seconds_count{route="none",status="404"} 20`,
			`e2bnet_sandbox_operation_seconds_sum{action="network",cause="request",failed="true"} 2`,
			`e2bnet_sandbox_event_seconds_sum{kind="apply_failed"} 2`,
		})
		assert.NotContains(t, text, "tenant")
		assert.NotContains(t, text, sb.ID)
	})
}

// closedNetwork resolves every name, and refuses every connection without dialing.
type closedNetwork struct{}

func (closedNetwork) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("203.0.113.7")}, nil
}

func (closedNetwork) DialContext(context.Context, string, string) (net.Conn, error) {
	return nil, syscall.ECONNREFUSED
}

func TestTheGatewaysMetricsHaveNoTenantText(t *testing.T) {
	registry := prometheus.NewRegistry()
	gateway, err := egress.New(egress.Options{
		OnDecision: metrics.New(registry).OnDecision, Resolver: closedNetwork{}, Dialer: closedNetwork{},
		Identify: func(context.Context, net.Conn) (string, netip.AddrPort, error) {
			return "tenant", netip.MustParseAddrPort("203.0.113.7:80"), nil
		},
	})
	require.NoError(t, err)
	policy, err := gateway.Profile().Compile(network.Config{Egress: network.Egress{AllowOut: []string{"tenant0.example.com"}, DenyOut: []string{network.AllTraffic}}})
	require.NoError(t, err)
	require.NoError(t, errors.Join(gateway.Attach("tenant", []netip.Addr{netip.MustParseAddr("192.0.2.2")}), gateway.Apply("tenant", 1, policy)))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	served := make(chan error)
	go func() { served <- gateway.Serve(listener) }()

	for i := range 5 {
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		fmt.Fprintf(conn, "GET /tenant HTTP/1.1\r\nHost: tenant%d.example.com\r\nConnection: close\r\n\r\n", i)
		_, _ = io.Copy(io.Discard, conn) // a reset is as good as a response
		conn.Close()
	}
	require.NoError(t, errors.Join(gateway.Shutdown(t.Context()), <-served))

	text := scrape(registry)
	assert.Subset(t, strings.Split(text, "\n"), []string{
		`e2bnet_egress_decisions_total{outcome="denied",protocol="tcp",reason="denyOut"} 4`,
		`e2bnet_egress_decisions_total{outcome="failed",protocol="tcp",reason="refused"} 1`,
		`e2bnet_egress_connect_seconds_count{outcome="failed",protocol="tcp"} 1`,
	})
	assert.NotContains(t, text, "tenant")
	assert.NotContains(t, text, "203.0.113")
}
