package node_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/network/node"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(childVariable); dir != "" {
		runChild(dir)
	}
	netnstest.Main(m)
}

const (
	apiName, otherName = "api.example.org", "other.example.org"
	server, other      = "203.0.113.9", "203.0.113.10"
	dnsServer          = "198.51.100.53"
)

// machine is a Node on the small internet, which echoes on ports 7 and 22, and whose
// web servers respond with the header X-Key.
type machine struct {
	*node.Node
	t       testing.TB
	in      *internet.Internet
	zone    internet.Zone
	options node.Options
}

func optionsFor(stateDir string) node.Options {
	return node.Options{
		Firewall: nftables.Options{InterfacePrefix: "guest"},
		Gateway:  egress.Options{Resolver: resolverIn(netns.Host), Logger: slog.New(slog.DiscardHandler)},
		StateDir: stateDir,
	}
}

func resolverIn(ns netns.Namespace) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
		return ns.DialContext(ctx, protocol, dnsServer+":53")
	}}
}

// newMachine does not start the Node.
func newMachine(t testing.TB) *machine {
	t.Helper()
	m := &machine{t: t, in: netnstest.Internet(t), options: optionsFor(filepath.Join(t.TempDir(), "state"))}
	m.zone.Set(apiName, server)
	m.zone.Set(otherName, other)
	certificate, root, err := internet.Certificate(apiName, otherName)
	require.NoError(t, err)
	m.options.Gateway.UpstreamRoots = x509.NewCertPool()
	m.options.Gateway.UpstreamRoots.AppendCertsFromPEM(root)
	showKey := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "key=", r.Header.Get("X-Key")) })
	require.NoError(t, m.in.ServeHTTPS(":443", certificate, showKey))
	require.NoError(t, m.in.ServeHTTP(":80", showKey))
	require.NoError(t, m.in.ServeDNS(dnsServer+":53", &m.zone))
	require.NoError(t, m.in.ServeEcho(":7"))
	require.NoError(t, m.in.ServeEcho(":22"))
	return m
}

// start closes the Node, if there is one, and starts the next.
func (m *machine) start() *machine {
	m.t.Helper()
	if m.Node != nil {
		require.NoError(m.t, m.Close())
	}
	n, err := node.Start(m.t.Context(), m.options)
	require.NoError(m.t, err)
	m.t.Cleanup(func() { require.NoError(m.t, n.Close()) })
	m.Node = n
	return m
}

func allowOnly(entries ...string) network.Config {
	return network.Config{Egress: network.Egress{AllowOut: entries, DenyOut: []string{network.AllTraffic}, DNSServers: []string{dnsServer}}}
}

func withKey(c network.Config, value string) network.Config {
	c.Egress.Rules = map[string][]network.Rule{apiName: {{Transform: &network.Transform{
		Headers: map[string]network.Secret{"X-Key": network.NewSecret(value)},
	}}}}
	return c
}

func sandboxOn(link netns.Link, c network.Config) node.Sandbox {
	return node.Sandbox{ID: link.Name, Owner: "acme", Interface: link.Name, Addrs: link.PeerAddrs(), Generation: 1, Network: c}
}

// guest makes guest n and attaches it.
func (m *machine) guest(n int, c network.Config) netns.Link {
	m.t.Helper()
	link := netnstest.Guest(m.t, n)
	require.NoError(m.t, m.Attach(m.t.Context(), sandboxOn(link, c)))
	return link
}

func (m *machine) reaches(guest netns.Link, addr string) bool {
	m.t.Helper()
	return netnstest.Reaches(m.t, guest.Peer, net.JoinHostPort(addr, "7"))
}

// requireSilent is for an interface that is not attached, whose packets get no refusal.
func (m *machine) requireSilent(guest netns.Link) {
	m.t.Helper()
	arrived := netnstest.Count(m.t, m.in.Namespace, "udp dport 7")
	for _, addr := range []string{server, other} {
		_, err := netnstest.Dial(m.t, guest.Peer, "udp", addr+":7").Write([]byte("x"))
		require.NoError(m.t, err)
	}
	require.Zero(m.t, arrived())
}

// lookUp returns a name's first IPv4 address, as a guest sees it, or "".
func (m *machine) lookUp(guest netns.Link, name string) string {
	addrs, err := resolverIn(guest.Peer).LookupNetIP(m.t.Context(), "ip4", name+".")
	if err != nil {
		return ""
	}
	return addrs[0].Unmap().String()
}

// get returns the body of http://name/, from an address that no policy allows, or "".
func (m *machine) get(guest netns.Link, name string) string {
	client := http.Client{Timeout: netnstest.Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
			return guest.Peer.DialContext(ctx, protocol, "203.0.113.66:80")
		},
	}}
	response, err := client.Get("http://" + name)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

// curl fetches https://api.example.org, and trusts only ca.
func (m *machine) curl(guest netns.Link, ca []byte) string {
	m.t.Helper()
	file := filepath.Join(m.t.TempDir(), "ca.pem")
	require.NoError(m.t, os.WriteFile(file, ca, 0o600))
	output, _ := netnstest.Curl(m.t, guest.Peer, "--cacert", file, "--connect-to", "::"+server+":", "https://"+apiName)
	return output
}

func (m *machine) stateFile(path ...string) string {
	return filepath.Join(append([]string{m.options.StateDir}, path...)...)
}

// idleSandbox has no interface, and a small network of its own.
func idleSandbox(n int) node.Sandbox {
	name := fmt.Sprint("guestidle", n)
	return node.Sandbox{
		ID: name, Interface: name, Addrs: []netip.Addr{netip.AddrFrom4([4]byte{10, 99, byte(n >> 8), byte(n)})}, Generation: 1,
		Network: allowOnly(apiName, fmt.Sprintf("198.19.%d.%d", n>>8, n&255), fmt.Sprintf("2001:db8:%x::/48", n)),
	}
}

// serveEcho echoes TCP in a namespace, until the test ends.
func serveEcho(t testing.TB, ns netns.Namespace, address string) {
	t.Helper()
	listener, err := ns.Listen(address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
}
