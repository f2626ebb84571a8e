//go:build unix

package pgstores

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/internal/testkit/bench"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// loopback gives every name one address, and sends every connection to one local server.
type loopback struct{ net.Addr }

func (loopback) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("203.0.113.7")}, nil
}

func (l loopback) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", l.String())
}

type countingStore struct {
	secret.Store
	gets atomic.Int64
}

func (s *countingStore) Get(ctx context.Context, team, idOrName string) (secret.Record, error) {
	s.gets.Add(1)
	return s.Store.Get(ctx, team, idOrName)
}

// BenchmarkPlaceholder compares HTTPS requests through the gateway under two rules:
// one with a literal value, and one with a secret in PostgreSQL. The ratio is of
// total times, because a median would hide the requests that read the database.
func BenchmarkPlaceholder(b *testing.B) {
	const value, clients, requests = "0123456789abcdef0123456789abcdef01234567", 8, 25
	store := &countingStore{Store: newSecretStore(b, newDB(b))}
	secrets := newSecrets(store)
	_, err := secrets.Create(b.Context(), "red", secret.Spec{
		Name: "token", Value: network.NewSecret(value), Metadata: map[string]string{secret.HostsKey: "example.com"},
	})
	require.NoError(b, err)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+value {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	b.Cleanup(server.Close)

	var totals [2]time.Duration
	var contenders []func()
	for i, header := range []string{"Bearer " + value, "Bearer ${e2b.secrets.token}"} {
		client := clientBehindRule(b, server, secrets, header)
		contenders = append(contenders, func() {
			start := time.Now()
			require.NoError(b, errors.Join(suite.Together(clients, func(int) error { return getTimes(client, requests) })...))
			totals[i] += time.Since(start)
		})
	}
	bench.Interleave(b, contenders...)
	sent := float64(b.N * clients * requests)
	b.ReportMetric(sent/totals[0].Seconds(), "literal-req/s")
	b.ReportMetric(sent/totals[1].Seconds(), "placeholder-req/s")
	b.ReportMetric(totals[0].Seconds()/totals[1].Seconds(), "placeholder/literal")
	b.ReportMetric(float64(store.gets.Load())/b.Elapsed().Seconds(), "reads/s")
}

func getTimes(client *http.Client, n int) error {
	for range n {
		response, err := client.Get("https://example.com/")
		if err != nil {
			return err
		}
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			return fmt.Errorf("got %s", response.Status)
		}
	}
	return nil
}

// clientBehindRule returns the client of a sandbox whose rule sets Authorization to header.
func clientBehindRule(b *testing.B, server *httptest.Server, secrets *secret.Service, header string) *http.Client {
	ca, roots := newAuthority(b), x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	roots.AddCert(server.Certificate())
	upstream := loopback{server.Listener.Addr()}
	gateway, err := egress.New(egress.Options{
		CA: ca, UpstreamRoots: roots, Resolver: upstream, Dialer: upstream,
		Identify: func(context.Context, net.Conn) (string, netip.AddrPort, error) {
			return "sandbox", netip.MustParseAddrPort("203.0.113.7:443"), nil
		},
		ResolvePlaceholder: func(ctx context.Context, _ string, p network.Placeholder) (network.Secret, error) {
			return secrets.Resolve(ctx, "red", network.RequestHost(ctx), p)
		},
	})
	require.NoError(b, err)
	policy, err := gateway.Profile().Compile(network.Config{Egress: network.Egress{Rules: map[string][]network.Rule{
		"example.com": {{Transform: &network.Transform{Headers: map[string]network.Secret{"Authorization": network.NewSecret(header)}}}},
	}}})
	require.NoError(b, err)
	require.NoError(b, gateway.Attach("sandbox", []netip.Addr{netip.MustParseAddr("192.0.2.2")}))
	require.NoError(b, gateway.Apply("sandbox", 1, policy))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	served := make(chan error)
	go func() { served <- gateway.Serve(listener) }()
	b.Cleanup(func() {
		gateway.Detach("sandbox")
		require.NoError(b, errors.Join(gateway.Shutdown(context.Background()), <-served))
	})
	return &http.Client{Transport: &http.Transport{
		DialContext: loopback{listener.Addr()}.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 64,
	}}
}

func newAuthority(b *testing.B) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(b, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "benchmark"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(b, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(b, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}
