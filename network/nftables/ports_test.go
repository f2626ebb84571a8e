package nftables_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func TestPortsOfAddressesStayInTheKernelAndThoseOfNamesDoNot(t *testing.T) {
	h := newHostWithStubGateway(t, true)
	guest := h.guest(0, closed)
	for _, port := range []string{":8", ":80", ":443"} {
		require.NoError(t, h.in.ServeEcho(port))
	}
	// Who responds on TCP ports 7, 8, 80 and 443, and then on UDP ports 7 and 8.
	ways := func(addr string) (ways string) {
		for i, port := range []uint16{7, 8, 80, 443, 7, 8} {
			ways += whoAnswers(t, guest, []string{"tcp", "udp"}[i/4], netip.AddrPortFrom(netip.MustParseAddr(addr), port))
		}
		return ways
	}
	onServer := func(ports string, more ...string) string {
		return allowOnly(append(more, server4+":"+ports, "["+server6+"]:"+ports)...)
	}
	for _, c := range []struct{ body, server, other string }{
		{onServer("7"), "K-----", "------"},
		{onServer("8-80"), "-KK---", "------"},
		{onServer("8/udp"), "-----K", "------"},
		{onServer("7", "a.example.org:7-8"), "KG----", "GG----"},
		{onServer("7", "a.example.org:443"), "K--G--", "---G--"},
		{onServer("80", "GET http://a.example.org/*"), "--K---", "--G---"},
		{onServer("7", "GET https://a.example.org:8/*"), "KG----", "-G----"},
		{onServer("7", "@pypi"), "K-GG--", "--GG--"},
		{"{" + withProxy + "," + onServer("7", "203.0.113.9:8/udp", "[2001:db8:1::9]:8/udp")[1:], "G----K", "------"},
		{"{" + withRules + "," + onServer("80-443")[1:], "--KG--", "------"},
		{allowOnly("0.0.0.0/0:7", "[::/0]:7", "*:8"), "KG----", "KG----"},
	} {
		h.update(guest, c.body)
		for addr, want := range map[string]string{
			server4: c.server, server6: c.server, other4: c.other, other6: c.other,
			guest.HostAddrs()[0].String(): "------", guest.HostAddrs()[1].String(): "------",
		} {
			require.Equal(t, want, ways(addr), "to %s under %s", addr, c.body)
		}
	}
}

func TestManyPortsOfNamesAreRedirected(t *testing.T) {
	h := newHostWithStubGateway(t, false)
	entries := []string{server4 + ":7", "a.example.org:65000-65535"}
	for first := 5; first < 3000; first += 10 {
		entries = append(entries, fmt.Sprintf("n%d.example.org:%[1]d-%d", first, first+4))
	}
	guest := h.guest(0, allowOnly(entries...))
	requireSameAsText(t, h.RenderSandbox(guest.Name))
	for port, want := range map[uint16]string{4: "-", 5: "G", 7: "K", 9: "G", 10: "-", 2999: "G", 3000: "-", 65535: "G"} {
		require.Equal(t, want, whoAnswers(t, guest, "tcp", netip.AddrPortFrom(netip.MustParseAddr(server4), port)), port)
	}
}

func TestUpdateThatRemovesAPortEndsItsFlowsAndNoOthers(t *testing.T) {
	h := newHost(t, nftables.Options{Extensions: network.FeaturePorts, Masquerade: true})
	require.NoError(t, h.in.ServeEcho(":8"))
	onPorts := func(ports string) string {
		return allowOnly(strings.Fields(strings.ReplaceAll("203.0.113.9:P 203.0.113.9:P/udp [2001:db8:1::9]:P [2001:db8:1::9]:P/udp", "P", ports))...)
	}
	for n, before := range []string{onPorts("7-8"), open} {
		guest := h.guest(n, before)
		ended, datagrams := []net.Conn{h.stream(guest, "tcp", server4), h.stream(guest, "tcp", server6)},
			[]net.Conn{h.stream(guest, "udp", server4), h.stream(guest, "udp", server6)}
		var kept []net.Conn
		for _, protocol := range []string{"tcp", "udp"} {
			for _, addr := range []string{server4, server6} {
				conn := netnstest.Dial(t, guest.Peer, protocol, net.JoinHostPort(addr, "8"))
				require.NoError(t, netnstest.Echo(conn))
				kept = append(kept, conn)
			}
		}

		h.update(guest, onPorts("8"))
		arrived := netnstest.Count(t, h.in.Namespace, "udp dport 7")
		for i := range ended {
			_, err := ended[i].Read(make([]byte, 1))
			require.ErrorIs(t, err, syscall.ECONNRESET)
			requireRefused(t, netnstest.Echo(datagrams[i]))
		}
		require.Zero(t, arrived())
		for _, conn := range kept {
			require.NoError(t, netnstest.Echo(conn))
		}
	}
}

func TestNameOnAnotherPortPassesTheRealGatewayUntilAnUpdateRemovesIt(t *testing.T) {
	g := newGateway(t, egress.Options{Extensions: network.FeaturePorts | network.FeatureNamePorts})
	h := newHost(t, g.options)
	require.Equal(t, g.Profile().Features, h.Profile().Features)
	g.zone.Set("db.example.org", server4)
	require.NoError(t, h.in.ServeDNS(dnsServer+":53", &g.zone))
	guest := h.guest(0, allowOnly("db.example.org:7"))
	require.False(t, h.reaches(guest, server4), "it has not looked the name up")
	_, err := ask(t, netnstest.Dial(t, guest.Peer, "udp", dnsServer+":53"), "db.example.org")
	require.NoError(t, err)
	conn := h.stream(guest, "tcp", server4)
	require.False(t, h.reaches(guest, other4))

	h.update(guest, allowOnly("db.example.org:8"))
	netnstest.RequireEnded(t, conn)
	require.False(t, h.reaches(guest, server4))
}
