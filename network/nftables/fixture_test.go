package nftables_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

const (
	gatewayPort, dnsPort = 15001, 15053

	open   = `{}`
	closed = `{"allow_internet_access":false}`

	server4, server6 = "203.0.113.9", "2001:db8:1::9"
	other4, other6   = "203.0.113.10", "2001:db8:1::10"
)

// host is a Firewall on the small internet, which echoes on port 7.
type host struct {
	*nftables.Firewall
	t          testing.TB
	in         *internet.Internet
	generation int64
}

func newHost(t testing.TB, options nftables.Options) *host {
	t.Helper()
	h := &host{t: t, in: netnstest.Internet(t)}
	require.NoError(t, h.in.ServeEcho(":7"))
	// So that every refused datagram gets its answer.
	require.NoError(t, netns.Host.Sysctl("ipv4/icmp_ratemask", "0"))
	require.NoError(t, netns.Host.Sysctl("ipv6/icmp/ratemask", "\n"))
	h.restart(options)
	return h
}

// restart replaces the Firewall, and leaves the old one open.
func (h *host) restart(options nftables.Options, running ...nftables.Sandbox) {
	h.t.Helper()
	if !options.AttachedOnly {
		options.InterfacePrefix = "guest"
	}
	var err error
	h.Firewall, err = nftables.New(options)
	require.NoError(h.t, err)
	firewall := h.Firewall
	h.t.Cleanup(func() { require.NoError(h.t, firewall.Close()) })
	require.NoError(h.t, h.Install(h.t.Context(), running...))
}

func sandboxOn(link netns.Link) nftables.Sandbox {
	return nftables.Sandbox{ID: link.Name, Interface: link.Name, Addrs: link.PeerAddrs()}
}

// guest makes guest n and attaches it, with the policy in a PUT body.
func (h *host) guest(n int, body string) netns.Link {
	h.t.Helper()
	link := netnstest.Guest(h.t, n)
	sb := sandboxOn(link)
	sb.Policy = compile(h.t, body)
	require.NoError(h.t, h.Attach(h.t.Context(), sb))
	return link
}

func (h *host) update(guest netns.Link, body string) {
	h.t.Helper()
	h.generation++
	require.NoError(h.t, h.Apply(h.t.Context(), guest.Name, h.generation, compile(h.t, body)))
}

func compile(t testing.TB, body string) *network.Policy {
	t.Helper()
	profile := network.E2B()
	profile.Features |= extensions | network.FeatureExpiry
	return policytest.Compile(t, profile, body)
}

const extensions = network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets

// allowOnly returns a PUT body.
func allowOnly(entries ...string) string {
	return `{"allowOut":["` + strings.Join(entries, `","`) + `"],"denyOut":["0.0.0.0/0"],"dnsServers":["` + dnsServer + `"]}`
}

func echoAt(addr string) string { return net.JoinHostPort(addr, "7") }

func (h *host) reaches(guest netns.Link, addr string) bool {
	h.t.Helper()
	return netnstest.Reaches(h.t, guest.Peer, echoAt(addr))
}

// stream returns a connection to the echo server that has carried data.
func (h *host) stream(guest netns.Link, protocol, addr string) net.Conn {
	h.t.Helper()
	conn := netnstest.Dial(h.t, guest.Peer, protocol, echoAt(addr))
	require.NoError(h.t, netnstest.Echo(conn))
	return conn
}

// send sends one datagram, with no wait for an answer.
func send(t testing.TB, from netns.Namespace, address string) {
	t.Helper()
	conn := netnstest.Dial(t, from, "udp", address)
	defer conn.Close()
	_, err := conn.Write([]byte("x"))
	require.NoError(t, err)
}

// requireRefused fails unless err is a prompt refusal.
func requireRefused(t testing.TB, err error) {
	t.Helper()
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func nft(t testing.TB, command string) string {
	t.Helper()
	output, err := netns.Host.Run("nft", command)
	require.NoError(t, err)
	return output
}

// gateway is a real one, which resolves names in its zone and notes its decisions.
type gateway struct {
	*egress.Gateway
	zone    internet.Zone
	options nftables.Options
	stop    func()

	mu     sync.Mutex
	events []egress.Event
}

func newGateway(t testing.TB, options egress.Options) *gateway {
	t.Helper()
	netnstest.Require(t)
	g := &gateway{}
	options.Resolver = g
	options.OnDecision = func(e egress.Event) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.events = append(g.events, e)
	}
	var err error
	g.Gateway, err = egress.New(options)
	require.NoError(t, err)
	g.options = nftables.Options{Gateway: g.Gateway, GatewayPort: gatewayPort, KeepOpenFlows: options.KeepOpenFlows}

	var servers sync.WaitGroup
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: gatewayPort})
	require.NoError(t, err)
	servers.Go(func() { assert.NoError(t, g.Serve(listener)) })
	if !options.UnfilteredDNS {
		g.options.DNSPort = dnsPort
		queries, err := net.ListenUDP("udp", &net.UDPAddr{Port: dnsPort})
		require.NoError(t, err)
		servers.Go(func() { assert.NoError(t, g.ServeDNS(queries)) })
	}
	g.stop = func() {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		_ = g.Shutdown(now)
		servers.Wait()
	}
	t.Cleanup(g.stop)
	return g
}

func (g *gateway) LookupNetIP(_ context.Context, _, name string) ([]netip.Addr, error) {
	if addrs := g.zone.Lookup(strings.TrimSuffix(name, ".")); len(addrs) > 0 {
		return addrs, nil
	}
	return nil, errors.New("no such name")
}

func (g *gateway) decisions() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.events)
}
