package egress_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const memoryCap = 300 << 20

func init() { roles["capped gateway"] = runCappedGateway }

// toServer leads every name and address to one server on loopback.
type toServer string

func (toServer) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return addrs(svcIP), nil
}

func (address toServer) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", string(address))
}

// runCappedGateway takes the server's address, a CA with its key, and the networks of
// some sandboxes. It prints the address of each one's listener. It ends when it passes
// memoryCap, or when its input ends, and then prints its peak.
func runCappedGateway(args []string) error {
	debug.SetGCPercent(100)
	ca, err := tls.X509KeyPair([]byte(args[1]), []byte(args[1]))
	if err != nil {
		return err
	}
	roots, large := x509.NewCertPool(), network.NewSecret(strings.Repeat("k", 8<<10))
	roots.AddCert(ca.Leaf)
	gateway, err := egress.New(egress.Options{
		CA: &ca, UpstreamRoots: roots, Resolver: toServer(args[0]), Dialer: toServer(args[0]), Logger: slog.New(slog.DiscardHandler),
		Identify: func(_ context.Context, conn net.Conn) (string, netip.AddrPort, error) {
			return conn.LocalAddr().String(), netip.MustParseAddrPort(svcIP + ":443"), nil
		},
		ResolvePlaceholder: func(context.Context, string, network.Placeholder) (network.Secret, error) { return large, nil },
	})
	if err != nil {
		return err
	}
	for _, body := range args[2:] {
		var config network.Config
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err := errors.Join(err, json.Unmarshal([]byte(body), &config.Egress)); err != nil {
			return err
		}
		id := listener.Addr().String()
		policy, err := gateway.Profile().Compile(config)
		if err := errors.Join(err, gateway.Attach(id, nil), gateway.Apply(id, 1, policy)); err != nil {
			return err
		}
		go func() { _ = gateway.Serve(listener) }()
		fmt.Println(id)
	}
	input, ended := context.WithCancel(context.Background())
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); ended() }()
	// Not the resident size, most of which is the race detector's when that is on.
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	var peak uint64
	for ; input.Err() == nil && peak <= memoryCap; time.Sleep(5 * time.Millisecond) {
		metrics.Read(samples)
		peak = max(peak, samples[0].Value.Uint64()-samples[1].Value.Uint64())
	}
	fmt.Println(peak)
	return nil
}

// greedy is a sandbox that makes its gateway hold as much as it can.
type greedy struct {
	ctx     context.Context
	address string
	roots   *x509.CertPool
}

func (g greedy) transport(protocol string) *http.Transport {
	return &http.Transport{
		DialContext: toServer(g.address).DialContext, TLSClientConfig: &tls.Config{RootCAs: g.roots}, DisableCompression: true,
		ForceAttemptHTTP2: protocol == http2, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1},
	}
}

// stall sends requests on some HTTP/2 connections, and reads no body. It returns how many got each
// status.
func (g greedy) stall(connections, each int, path string, body func() io.Reader) map[int]int {
	statuses := make(chan int, connections*each)
	var sends []func()
	for range connections {
		transport := g.transport(http2)
		context.AfterFunc(g.ctx, transport.CloseIdleConnections)
		send := func() {
			r, _ := http.NewRequestWithContext(g.ctx, http.MethodPost, "https://"+svc+path, body())
			status := 0
			if response, err := transport.RoundTrip(r); err == nil {
				context.AfterFunc(g.ctx, func() { _ = response.Body.Close() })
				status = response.StatusCode
			}
			statuses <- status
		}
		send() // so that the others share its connection
		sends = append(sends, slices.Repeat([]func(){send}, each-1)...)
	}
	for _, send := range sends {
		go send()
	}
	counts := map[int]int{}
	for range connections * each {
		counts[<-statuses]++
	}
	return counts
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestNoSandboxCanExhaustTheMemoryOfAnInspectingGateway(t *testing.T) {
	var headers []string
	for i := range 20 {
		headers = append(headers, fmt.Sprintf(`"X-%d":%q`, i, strings.Repeat("${e2b.secrets.a}", 127)))
	}
	var bomb strings.Builder
	compressor := gzip.NewWriter(&bomb)
	_, _ = io.CopyN(compressor, zeros{}, 1<<20)
	require.NoError(t, compressor.Close())
	handler := func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/download":
			_, _ = io.CopyN(w, zeros{}, 8<<20)
		case "/bomb":
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = io.WriteString(w, strings.Repeat(bomb.String(), 64))
		case "/hold":
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}
	none := func() io.Reader { return nil }
	reachesItsBound := func(t *testing.T, statuses map[int]int) {
		assert.Positive(t, statuses[http.StatusOK], statuses)
		assert.Positive(t, statuses[http.StatusServiceUnavailable], statuses)
		t.Log(statuses)
	}
	for name, c := range map[string]struct {
		rules string
		load  func(*testing.T, greedy)
	}{
		"headers that expand to 20 MB": {`"rules":{"` + svc + `":[{"transform":{"headers":{` + strings.Join(headers, ",") + `}}}]}`, func(t *testing.T, g greedy) {
			assert.Equal(t, map[int]int{http.StatusBadGateway: 60}, g.stall(1, 60, "/hold", none))
		}},
		"downloads that are not read": {rule(svc, "v"), func(t *testing.T, g greedy) {
			reachesItsBound(t, g.stall(8, 100, "/download", none))
		}},
		"headers just under the limit": {rule(svc, strings.Repeat("${e2b.secrets.a}", 7)), func(t *testing.T, g greedy) {
			reachesItsBound(t, g.stall(8, 100, "/hold", none))
		}},
		"uploads that are not read": {rule(svc, "v"), func(t *testing.T, g greedy) {
			reachesItsBound(t, g.stall(8, 100, "/hold", func() io.Reader { return io.LimitReader(zeros{}, 1<<20) }))
		}},
		"compressed downloads that are not read": {rule(svc, "${e2b.secrets.a}"), func(t *testing.T, g greedy) {
			reachesItsBound(t, g.stall(8, 100, "/bomb", none))
		}},
		"heads that never end": {rule(svc, "v"), func(t *testing.T, g greedy) {
			text := "GET / HTTP/1.1\r\n" + strings.Repeat("X-Long: "+strings.Repeat("a", 990)+"\r\n", 250)
			var guests sync.WaitGroup
			for range 300 {
				guests.Go(func() {
					if conn, err := tls.Dial("tcp", g.address, &tls.Config{ServerName: svc, RootCAs: g.roots}); err == nil {
						context.AfterFunc(g.ctx, func() { _ = conn.Close() })
						_, _ = io.WriteString(conn, text)
					}
				})
			}
			guests.Wait()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			underMemoryCap(t, handler, with(only(svc), c.rules), c.load)
		})
	}
}

// underMemoryCap runs a load against a gateway in another process, while a neighbor sends requests.
func underMemoryCap(t *testing.T, handler http.HandlerFunc, body string, load func(*testing.T, greedy)) {
	id := newIdentity(t, svc)
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.EnableHTTP2, server.Config.ErrorLog = id.serverConfig(), true, log.New(io.Discard, "", 0)
	server.TLS.NextProtos = []string{"h2", "http/1.1"}
	server.StartTLS()
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(id.PrivateKey)
	require.NoError(t, err)
	ca := string(id.pem) + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))

	program, err := os.Executable()
	require.NoError(t, err)
	command := exec.CommandContext(t.Context(), program, server.Listener.Addr().String(), ca, body, with(only(svc), rule(svc, "${e2b.secrets.a}")))
	command.Env = append(os.Environ(), roleVariable+"=capped gateway")
	input, inputErr := command.StdinPipe()
	pipe, outputErr := command.StdoutPipe()
	require.NoError(t, errors.Join(inputErr, outputErr, command.Start()))
	defer func() { _, _ = input.Close(), command.Wait() }()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	output, tenant, neighbor := bufio.NewReader(pipe), greedy{ctx: ctx, roots: id.pool}, greedy{ctx: ctx, roots: id.pool}
	_, err = fmt.Fscan(output, &tenant.address, &neighbor.address)
	require.NoError(t, err)

	loaded := make(chan struct{})
	go func() { defer close(loaded); load(t, tenant) }()
	for after := 0; after < 10; time.Sleep(20 * time.Millisecond) { // buffers still fill once the load is in place
		transport := neighbor.transport([]string{http1, http2}[after%2])
		got, err := (&guest{t: t, transport: transport}).try(svc)
		transport.CloseIdleConnections()
		if !assert.NoError(t, err) || !assert.Equal(t, ok(""), got) {
			break
		}
		select {
		case <-loaded:
			after++
		default:
		}
	}
	_ = input.Close()
	var peak int
	_, err = fmt.Fscan(output, &peak)
	stop()
	<-loaded
	require.NoError(t, err)
	assert.Less(t, peak, memoryCap)
	t.Logf("peak: %d MB", peak>>20)
}
