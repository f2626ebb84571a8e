package egress_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// Here each proxy terminates TLS, sets a header, and sends the request on over TLS
// that it verifies. The client and the server do as little as they can, so that they
// hide little of a proxy's cost.

const (
	benchKey     = "Bearer 0123456789abcdef"
	benchRequest = "GET /v1/models HTTP/1.1\r\nHost: " + benchName + "\r\nUser-Agent: bench\r\nAccept: */*\r\n"
	benchBody    = 1 << 10
)

// haproxyRulesConfig takes the file with the certificate and its key, twice.
const haproxyRulesConfig = `
global
	maxconn 4096
defaults
	mode http
	timeout connect 30s
	timeout client 5m
	timeout server 5m
frontend guests
	bind :` + haproxyPort + ` ssl crt %s
	http-request deny unless { req.hdr(host) -i ` + benchName + ` }
	http-request set-header X-Key "` + benchKey + `"
	default_backend allowed
backend allowed
	server only ` + benchServer + `:443 ssl verify required ca-file %s sni str(` + benchName + `)
`

func init() { roles["rules gateway"] = runRulesGateway }

func runRulesGateway(args []string) error {
	ca, err := tls.LoadX509KeyPair(args[1], args[1])
	if err != nil {
		return err
	}
	options := egress.Options{CA: &ca, UpstreamRoots: x509.NewCertPool(), Logger: slog.New(slog.DiscardHandler)}
	options.UpstreamRoots.AddCert(ca.Leaf)
	token := network.NewSecret(strings.TrimPrefix(benchKey, "Bearer "))
	options.ResolvePlaceholder = func(context.Context, string, network.Placeholder) (network.Secret, error) { return token, nil }
	return serveBenchGateway(args[0], options, with(only(benchName), rule(benchName, args[2])))
}

// readHead returns the lines up to an empty one.
func readHead(r *bufio.Reader, head []byte) ([]byte, error) {
	for head = head[:0]; !bytes.HasSuffix(head, []byte("\r\n\r\n")); {
		line, err := r.ReadSlice('\n')
		if err != nil {
			return nil, err
		}
		head = append(head, line...)
	}
	return head, nil
}

// serveKeyedRequests closes the connection at a request without the key.
func serveKeyedRequests(conn net.Conn) {
	response := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", benchBody, strings.Repeat("x", benchBody))
	r := bufio.NewReader(conn)
	for head, err := readHead(r, nil); err == nil && bytes.Contains(head, []byte(benchKey)); head, err = readHead(r, head) {
		_, _ = conn.Write(response)
	}
}

// sendRequests sends count requests on one new connection, one after the other.
func sendRequests(p path, roots *x509.CertPool, count int) error {
	conn, err := tls.Dial("tcp", p.address, &tls.Config{ServerName: benchName, RootCAs: roots, CurvePreferences: benchCurves})
	if err != nil {
		return err
	}
	defer conn.Close()
	request := []byte(benchRequest + "\r\n")
	if p.pid == 0 {
		request = []byte(benchRequest + "X-Key: " + benchKey + "\r\n\r\n")
	}
	r, head, body := bufio.NewReader(conn), []byte(nil), make([]byte, benchBody)
	for range count {
		if _, err := conn.Write(request); err != nil {
			return err
		}
		if head, err = readHead(r, head); err != nil || !bytes.HasPrefix(head, []byte("HTTP/1.1 200 ")) {
			return fmt.Errorf("%s: got %q: %w", p.name, head, err)
		}
		if _, err := io.ReadFull(r, body); err != nil {
			return err
		}
	}
	return nil
}

// benchCurves gives both proxies the same key exchange. Go would add a post-quantum one.
var benchCurves = []tls.CurveID{tls.X25519}

func BenchmarkHeaderRule(b *testing.B) { benchmarkRule(b, benchKey) }

// The gateway also masks each response here. HAProxy does the same work as in BenchmarkHeaderRule.
func BenchmarkMaskedRule(b *testing.B) { benchmarkRule(b, "Bearer ${e2b.secrets.key}") }

func benchmarkRule(b *testing.B, value string) {
	for _, load := range []struct{ clients, connections, requests int }{{1, 1, 3200}, {16, 1, 400}, {16, 10, 1}} {
		b.Run(fmt.Sprintf("clients=%d/requestsPerConnection=%d", load.clients, load.requests), func(b *testing.B) {
			id := newIdentity(b, benchName)
			key, err := x509.MarshalPKCS8PrivateKey(id.PrivateKey)
			require.NoError(b, err)
			file := filepath.Join(b.TempDir(), "identity.pem")
			require.NoError(b, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), id.pem...), 0o600))
			config := id.serverConfig()
			config.CurvePreferences = benchCurves

			x := newBenchNetwork(b, func(_ *bench, conn net.Conn) { serveKeyedRequests(tls.Server(conn, config)) })
			x.startProxies(fmt.Sprintf(haproxyRulesConfig, file, file), "rules gateway", file, value)
			x.awaitPaths(func(p path) error { return sendRequests(p, id.pool, 1) })
			x.compare(float64(load.clients*load.connections*load.requests), "req", func(p path) error {
				return x.inGuest(load.clients, func() (err error) {
					for i := 0; i < load.connections && err == nil; i++ {
						err = sendRequests(p, id.pool, load.requests)
					}
					return err
				})
			})
		})
	}
}
