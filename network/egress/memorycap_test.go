package egress_test

import (
	"bufio"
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
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const memoryCap = 300 << 20

func init() { roles["capped gateway"] = runCappedGateway }

// toServer leads every name and address to one server on loopback, except these two.
type toServer string

const (
	crowdedName     = "crowded.test" // has thousands of addresses, none of which responds
	loopbackStandIn = otherIP        // leads to the same port of loopback
)

func (toServer) LookupNetIP(_ context.Context, _, name string) ([]netip.Addr, error) {
	if name != crowdedName {
		return addrs(svcIP), nil
	}
	found := addrs("2001:db8::1")
	for i := range 2300 { // as many as one response can hold
		found = append(found, found[i].Next())
	}
	return found, nil
}

func (server toServer) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	switch host, port, _ := net.SplitHostPort(address); {
	case strings.HasPrefix(host, "2001:db8:"):
		<-ctx.Done()
		return nil, ctx.Err()
	case host == loopbackStandIn:
		server = toServer("127.0.0.1:" + port)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", string(server))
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
	// accomplices are the addresses of more sandboxes with the same network.
	accomplices []string
}

// underMemoryCap runs a load against a gateway in another process, while a neighbor sends requests.
func underMemoryCap(t *testing.T, handler http.HandlerFunc, body string, load func(*testing.T, greedy), accomplices int) {
	// Each greedy sandbox opens up to 1,000 connections, and the node must have room for them all.
	if needed := (accomplices + 1) * 1000; egress.NodeConnectionLimit() < needed {
		testenv.Missing(t, fmt.Sprintf("the limit on file descriptors is below %d", needed*10/3+1))
	}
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
	command.Args = append(command.Args, slices.Repeat([]string{body}, accomplices)...)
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

	tenant.accomplices = make([]string, accomplices)
	for i := range accomplices {
		_, err = fmt.Fscan(output, &tenant.accomplices[i])
		require.NoError(t, err)
	}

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

// hold sends first on some connections of each greedy sandbox, and leaves them open.
func (g greedy) hold(t *testing.T, each int, first []byte) {
	var sandboxes sync.WaitGroup
	for _, address := range append(g.accomplices, g.address) {
		sandboxes.Go(func() {
			for range each {
				conn, err := net.Dial("tcp", address)
				if errors.Is(err, syscall.ECONNRESET) { // the gateway has refused it already
					continue
				}
				if !assert.NoError(t, err) {
					return
				}
				context.AfterFunc(g.ctx, func() { _ = conn.Close() })
				_, _ = conn.Write(first) // fails if the gateway has refused it
			}
		})
	}
	sandboxes.Wait()
}

func TestNoSandboxCanExhaustTheMemoryOfTheGateway(t *testing.T) {
	respond := func(http.ResponseWriter, *http.Request) {}
	t.Run("large hellos that never end, from five sandboxes", func(t *testing.T) {
		large := records(helloMessage(padding(63_000)), 1<<14)
		underMemoryCap(t, respond, only(svc), func(t *testing.T, g greedy) { g.hold(t, 990, large[:len(large)-1]) }, 4)
	})
	t.Run("a name with thousands of silent addresses", func(t *testing.T) {
		underMemoryCap(t, respond, only(crowdedName), func(t *testing.T, g greedy) { g.hold(t, 1000, hello(crowdedName)) }, 3)
	})
	t.Run("a tenant's proxy with an endless handshake", func(t *testing.T) {
		// A ServerHello for TLS 1.2, and most of a Certificate message of 250 KB.
		serverHello := slices.Concat([]byte{2, 0}, vector([]byte{3, 3}, make([]byte, 33), []byte{0xc0, 0x2f, 0}))
		flood := records(slices.Concat(serverHello, []byte{11, 0x03, 0xd0, 0x90}, make([]byte, 249_000)), 1<<14)
		for i := 0; i < len(flood); i += 5 + 1<<14 {
			flood[i+1], flood[i+2] = 3, 3
		}
		listener := listen(t)
		var accepted atomic.Int64
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go func() {
					defer conn.Close()
					_, _ = conn.Write(flood)
					accepted.Add(1)
					_, _ = io.Copy(io.Discard, conn)
				}()
			}
		}()
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		underMemoryCap(t, respond, with(only(svc), proxy(loopbackStandIn+":"+port, secret, `,"tls":{"enabled":true,"serverName":"proxy.test"}`)), func(t *testing.T, g greedy) {
			g.hold(t, 1000, hello(svc))
			assert.EventuallyWithT(t, func(c *assert.CollectT) { assert.GreaterOrEqual(c, accepted.Load(), int64(1000)) }, patience, 10*time.Millisecond)
		}, 1)
	})
}
