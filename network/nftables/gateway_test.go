package nftables_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
)

const (
	dnsServer = "198.51.100.53"
	withNames = `"allowOut":["a.example.org","203.0.113.9","2001:db8:1::9"],"denyOut":["0.0.0.0/0"],"dnsServers":["198.51.100.53"]`
	withRules = `"rules":{"a.example.org":[{"transform":{"headers":{"X-Key":"hunter2"}}}]}`
	withProxy = `"egressProxy":{"address":"198.51.100.10:1080","username":"me","password":"hunter2"}`
)

// stubGateway accepts every policy, unless its hook fails.
type stubGateway struct {
	filtersDNS  bool
	lacks, adds network.Features
	onApply     func() error
	onDetach    func()
}

func (*stubGateway) Attach(string, []netip.Addr) error { return nil }

func (g *stubGateway) Profile() network.Profile {
	profile := network.Profile{Features: network.E2B().Features&^g.lacks | g.adds}
	if g.filtersDNS {
		profile.Features |= network.FeatureDNSFilter
	}
	return profile
}

func (g *stubGateway) Detach(string) {
	if g.onDetach != nil {
		g.onDetach()
	}
}

func (g *stubGateway) Apply(string, int64, *network.Policy) error {
	if g.onApply == nil {
		return nil
	}
	return g.onApply()
}

func TestOnlyWhatMustBeIsRedirected(t *testing.T) {
	h := newHost(t, nftables.Options{Gateway: &stubGateway{filtersDNS: true}, GatewayPort: gatewayPort, DNSPort: dnsPort})
	guest := h.guest(0, closed)
	for _, port := range []string{":53", ":80", ":443"} {
		require.NoError(t, h.in.ServeEcho(port))
	}
	listener, err := netns.Host.Listen(fmt.Sprint(":", gatewayPort))
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write([]byte("G"))
			defer conn.Close()
		}
	}()
	// The ways to ports 7, 53, 80 and 443: Gateway, Kernel, or "-" for refused.
	ways := func(addr string) (ways string) {
		for _, port := range []string{"7", "53", "80", "443"} {
			way := []byte("-")
			if conn, err := guest.Peer.DialContext(t.Context(), "tcp", net.JoinHostPort(addr, port)); err == nil {
				_, _ = conn.Write([]byte("K"))
				_, _ = conn.Read(way)
				_ = conn.Close()
			}
			ways += string(way)
		}
		return ways
	}

	const blocked4, blocked6 = "203.0.113.200", "2001:db8:b::1"
	profile := network.E2B()
	profile.Block = []netip.Prefix{netip.MustParsePrefix(blocked4 + "/32"), netip.MustParsePrefix(blocked6 + "/128")}
	addresses := `"allowOut":["203.0.113.9","2001:db8:1::9"],"denyOut":["0.0.0.0/0"]`
	for i, c := range []struct{ body, allowed, denied, resolver string }{
		{addresses, "KKKK", "----", "----"},
		{addresses + "," + withRules, "KKKG", "----", "----"},
		{addresses + "," + withProxy, "GGGG", "----", "----"},
		{withNames, "KKKK", "--GG", "-GGG"},
		{withNames + "," + withRules, "KKKG", "--GG", "-GGG"},
		{withNames + "," + withProxy, "GGGG", "--GG", "-GGG"},
		{strings.Replace(withNames, `"a.`, `"198.51.100.0/24","a.`, 1), "KKKK", "--GG", "KGKK"},
		{withProxy, "GGGG", "GGGG", "GGGG"},
	} {
		require.NoError(t, h.Apply(t.Context(), guest.Name, int64(i), policytest.Compile(t, profile, "{"+c.body+"}")))
		for addr, want := range map[string]string{
			server4: c.allowed, server6: c.allowed, other4: c.denied, other6: c.denied, dnsServer: c.resolver,
			blocked4: "----", blocked6: "----", guest.HostAddrs()[0].String(): "----", guest.HostAddrs()[1].String(): "----",
		} {
			require.Equal(t, want, ways(addr), "to %s under %s", addr, c.body)
		}
	}
}

func TestOnlyRedirectedTrafficReachesTheGateway(t *testing.T) {
	g := newGateway(t, egress.Options{})
	h := newHost(t, g.options)
	guest := h.guest(0, "{"+withNames+"}")
	for _, from := range []netns.Namespace{guest.Peer, h.in.Namespace} {
		for _, addr := range h.in.Uplink.HostAddrs() {
			_, err := from.DialContext(t.Context(), "tcp", netip.AddrPortFrom(addr, gatewayPort).String())
			requireRefused(t, err)
			_, err = ask(t, netnstest.Dial(t, from, "udp", netip.AddrPortFrom(addr, dnsPort).String()), "a.example.org")
			requireRefused(t, err)
		}
	}
	require.Zero(t, g.decisions())
}

func ask(t *testing.T, conn net.Conn, name string) (dnsmessage.RCode, error) {
	t.Helper()
	message := dnsmessage.Message{Questions: []dnsmessage.Question{
		{Name: dnsmessage.MustNewName(name + "."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET},
	}}
	query, err := message.Pack()
	require.NoError(t, err)
	_, err = conn.Write(query)
	require.NoError(t, err)
	answer := make([]byte, 512)
	n, err := conn.Read(answer)
	if err == nil {
		err = message.Unpack(answer[:n])
	}
	return message.RCode, err
}

func TestDNSFilterFollowsUpdatesOnAnOpenSocket(t *testing.T) {
	g := newGateway(t, egress.Options{})
	h := newHost(t, g.options)
	var zone internet.Zone
	zone.Set("a.example.org", server4)
	zone.Set("b.example.org", server4)
	require.NoError(t, h.in.ServeDNS(dnsServer+":53", &zone))
	guest := h.guest(0, open)
	conn := netnstest.Dial(t, guest.Peer, "udp", dnsServer+":53")
	answers := func(name string) bool {
		code, err := ask(t, conn, name)
		require.NoError(t, err)
		return code == dnsmessage.RCodeSuccess
	}
	require.True(t, answers("b.example.org"))

	h.update(guest, "{"+withNames+"}")
	require.True(t, answers("a.example.org"))
	require.False(t, answers("b.example.org"))
	requireRefused(t, netnstest.Echo(netnstest.Dial(t, guest.Peer, "udp", echoAt(dnsServer))))

	h.update(guest, open)
	require.True(t, answers("b.example.org"))
	require.Equal(t, []string{"b.example.org", "a.example.org", "b.example.org"}, zone.Asked())
}

func TestAddingAProxyEndsDirectTraffic(t *testing.T) {
	h := newHost(t, nftables.Options{Gateway: &stubGateway{}, GatewayPort: gatewayPort})
	guest := h.guest(0, open)
	stream, datagrams := h.stream(guest, "tcp", server4), h.stream(guest, "udp", server4)
	h.update(guest, "{"+withProxy+"}")
	arrived := netnstest.Count(t, h.in.Namespace, "meta l4proto { tcp, udp }")
	netnstest.RequireEnded(t, stream)
	require.False(t, h.reaches(guest, server4), "nothing serves the gateway's port")
	requireRefused(t, netnstest.Echo(datagrams))
	require.Zero(t, arrived())
}

// callByName sends a TLS hello to an echo server, at an address that is denied.
func callByName(t *testing.T, guest netns.Link, name string) (net.Conn, bool) {
	t.Helper()
	conn, err := guest.Peer.DialContext(t.Context(), "tcp", other4+":443")
	if err != nil {
		return nil, false
	}
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(netnstest.Patience)))
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	request := make([]byte, 16<<10)
	n, err := server.Read(request)
	require.NoError(t, err)
	request = request[:n]
	_, _ = conn.Write(request)
	answer := make([]byte, len(request))
	_, _ = io.ReadFull(conn, answer)
	return conn, slices.Equal(request, answer)
}

func namedGateway(t *testing.T) *gateway {
	g := newGateway(t, egress.Options{})
	g.zone.Set("a.example.org", server4)
	g.zone.Set("b.example.org", server6)
	return g
}

func TestGatewayFollowsUpdatesAndDetach(t *testing.T) {
	h := newHost(t, namedGateway(t).options)
	require.NoError(t, h.in.ServeEcho(":443"))
	guest := h.guest(0, `{"allowOut":["*.example.org"],"denyOut":["0.0.0.0/0"]}`)
	kept, first := callByName(t, guest, "a.example.org")
	dropped, second := callByName(t, guest, "b.example.org")
	require.True(t, first && second)

	h.update(guest, "{"+strings.Replace(withNames, `,"2001:db8:1::9"`, "", 1)+"}")
	netnstest.RequireEnded(t, dropped)
	require.NoError(t, netnstest.Echo(kept))
	require.NoError(t, h.Detach(t.Context(), guest.Name))
	netnstest.RequireEnded(t, kept)
}

func TestNothingOpensWhileTheProcessIsDown(t *testing.T) {
	g := namedGateway(t)
	h := newHost(t, g.options)
	require.NoError(t, h.in.ServeEcho(":443"))
	guest := h.guest(0, "{"+withNames+"}")
	arrived := netnstest.Count(t, h.in.Namespace, netnstest.To(other4))

	g.stop()
	_, passed := callByName(t, guest, "a.example.org")
	require.False(t, passed || h.reaches(guest, other4))
	require.True(t, h.reaches(guest, server4), "the kernel's share goes on")

	g = namedGateway(t)
	require.NoError(t, h.in.ServeDNS(dnsServer+":53", &g.zone))
	_, passed = callByName(t, guest, "a.example.org")
	require.False(t, passed, "the new gateway knows no sandbox yet")

	record := sandboxOn(guest)
	record.Policy = compile(t, "{"+withNames+"}")
	h.restart(g.options, record)
	_, passed = callByName(t, guest, "a.example.org")
	require.True(t, passed)
	require.Zero(t, arrived())
}

func TestHeaderRuleIsReplayedAfterARestart(t *testing.T) {
	// One certificate serves as the gateway's CA and as the server's own.
	certificate, root, err := internet.Certificate("a.example.org")
	require.NoError(t, err)
	options := egress.Options{CA: &certificate, UpstreamRoots: x509.NewCertPool()}
	options.UpstreamRoots.AppendCertsFromPEM(root)
	g := newGateway(t, options)
	h := newHost(t, g.options)
	require.NoError(t, h.in.ServeHTTPS(":443", certificate, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Key"))
	})))
	const body = "{" + withNames + "," + withRules + "}"
	guest := h.guest(0, body)

	g.stop()
	g = newGateway(t, options)
	g.zone.Set("a.example.org", server4)
	require.NoError(t, h.in.ServeDNS(dnsServer+":53", &g.zone))
	record := sandboxOn(guest)
	record.Policy = compile(t, body)
	h.restart(g.options, record)
	seen, err := netnstest.Curl(t, guest.Peer, "--insecure", "--connect-to", "::"+other4+":", "https://a.example.org")
	require.NoError(t, err)
	require.Equal(t, "hunter2", seen)
}

func TestFailedApplyLeavesTheOldPolicyAndNoLitter(t *testing.T) {
	g := &stubGateway{}
	h := newHost(t, nftables.Options{Gateway: g, GatewayPort: gatewayPort})
	guest := h.guest(0, onlyServer)
	sets := strings.Count(nft(t, "list sets"), "set ")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	refusal := errors.New("refused")
	g.onApply = func() error { return refusal }
	require.ErrorIs(t, h.Apply(ctx, guest.Name, 3, compile(t, open)), refusal)
	g.onApply = func() error { cancel(); return nil }
	require.ErrorIs(t, h.Apply(ctx, guest.Name, 3, compile(t, open)), context.Canceled)
	g.onApply = func() error { panic("in the host's gateway") }
	require.Panics(t, func() { _ = h.Apply(t.Context(), guest.Name, 3, compile(t, open)) })
	require.True(t, h.reaches(guest, server4))
	require.False(t, h.reaches(guest, other4))

	g.onApply = nil
	require.NoError(t, h.Apply(t.Context(), guest.Name, 2, compile(t, onlyOther)))
	require.True(t, h.reaches(guest, other4))
	require.Equal(t, sets, strings.Count(nft(t, "list sets"), "set "))
}
