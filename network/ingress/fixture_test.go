package ingress_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// hangTimeout only ends a test that would otherwise hang.
const hangTimeout = time.Minute

var (
	tokenKey = network.NewSecret("MARKER-token-key-0123456789abcdef")
	private  = network.Ingress{AllowPublicTraffic: new(bool)}
)

func tokenOf(id string) string { return network.TrafficToken(tokenKey, id).Reveal() }

// proxy is the handler on a loopback server, in front of the sandboxes put in it.
type proxy struct {
	*httptest.Server
	t         *testing.T
	sandboxes sync.Map
	dials     atomic.Int32
	log       lockedBuffer
}

func newProxy(t *testing.T, changes ...func(*ingress.Options)) *proxy {
	g := newUnstartedProxy(t, changes...)
	g.Start()
	g.Client().Transport.(*http.Transport).DisableCompression = true
	return g
}

func newUnstartedProxy(t *testing.T, changes ...func(*ingress.Options)) *proxy {
	g := &proxy{t: t}
	options := ingress.Options{
		Domain: "example.com", TokenKey: tokenKey,
		Logger: slog.New(slog.NewTextHandler(&g.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		Find: func(_ context.Context, id string) (ingress.Sandbox, error) {
			if sb, ok := g.sandboxes.Load(id); ok {
				return sb.(ingress.Sandbox), nil
			}
			return ingress.Sandbox{}, ingress.ErrNotFound
		},
	}
	for _, change := range changes {
		change(&options)
	}
	handler, err := ingress.NewHandler(options)
	require.NoError(t, err)
	g.Server = httptest.NewUnstartedServer(handler)
	g.Config.ErrorLog = log.New(&g.log, "", 0)
	t.Cleanup(func() {
		g.Close()
		require.NotContains(t, g.log.String(), "panic")
	})
	return g
}

// put adds a sandbox, every port of which leads to server.
func (g *proxy) put(id string, settings network.Ingress, server *httptest.Server) {
	g.sandboxes.Store(id, ingress.Sandbox{Ingress: settings, Dial: func(ctx context.Context, _ uint16) (net.Conn, error) {
		g.dials.Add(1)
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}})
}

// request takes headers as alternating names and values.
func (g *proxy) request(method, host, path string, body io.Reader, headers ...string) *http.Request {
	ctx, cancel := context.WithTimeout(g.t.Context(), hangTimeout)
	g.t.Cleanup(cancel)
	r, err := http.NewRequestWithContext(ctx, method, g.URL+path, body)
	require.NoError(g.t, err)
	r.Host = host
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	return r
}

type response struct {
	status int
	header http.Header
	body   string
}

func (g *proxy) get(host, path string, headers ...string) response {
	g.t.Helper()
	return g.do(g.request(http.MethodGet, host, path, nil, headers...))
}

func (g *proxy) do(r *http.Request) response {
	g.t.Helper()
	got, err := g.Client().Do(r)
	require.NoError(g.t, err)
	return g.read(got)
}

func (g *proxy) read(got *http.Response) response {
	g.t.Helper()
	defer got.Body.Close()
	body, err := io.ReadAll(got.Body)
	require.NoError(g.t, err)
	return response{got.StatusCode, got.Header, string(body)}
}

// arrival is a request as a sandbox saw it.
type arrival struct {
	Sandbox, Method, Host, URI, Body, ServerName string
	Header                                       http.Header
}

func (a response) arrival(t *testing.T) arrival {
	t.Helper()
	require.Equal(t, http.StatusOK, a.status, a.body)
	var seen arrival
	require.NoError(t, json.Unmarshal([]byte(a.body), &seen))
	return seen
}

func (a response) requireRefusal(t *testing.T, status int, id, message string) {
	t.Helper()
	require.Equal(t, status, a.status, a.body)
	require.Equal(t, "application/json", a.header.Get("Content-Type"))
	var body map[string]any
	require.NoError(t, json.Unmarshal([]byte(a.body), &body))
	require.Contains(t, body["message"], message)
	want := map[string]any{"sandboxId": id, "code": float64(status), "message": body["message"]}
	if strings.Contains(body["message"].(string), "port is not open") {
		require.IsType(t, float64(0), body["port"])
		want["port"] = body["port"]
	}
	require.Equal(t, want, body)
}

func mirror(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen := arrival{Sandbox: name, Method: r.Method, Host: r.Host, URI: r.RequestURI, Body: string(body), Header: r.Header}
		if r.TLS != nil {
			seen.ServerName = r.TLS.ServerName
		}
		_ = json.NewEncoder(w).Encode(seen)
	}
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func serveTLS(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

// serveRaw responds to each request with these bytes, and closes the connection.
func serveRaw(t *testing.T, text string) *httptest.Server {
	return serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, text)
			_ = conn.Close()
		}
	})
}

func addressOf(server *httptest.Server) netip.AddrPort {
	return netip.MustParseAddrPort(server.Listener.Addr().String())
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
