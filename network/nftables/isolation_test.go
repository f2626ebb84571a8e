package nftables_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// serveEcho echoes TCP on port 7 of a namespace, until the test ends.
func serveEcho(t *testing.T, ns netns.Namespace) {
	t.Helper()
	listener, err := ns.Listen(":7")
	require.NoError(t, err)
	var server sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); server.Wait() })
	server.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			t.Cleanup(func() { _ = conn.Close() })
			go func() { _, _ = io.Copy(conn, conn) }()
		}
	})
}

func listenUDP(t *testing.T, ns netns.Namespace, address string) *net.UDPConn {
	t.Helper()
	conn, err := ns.ListenPacket("udp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(netnstest.Patience)))
	return conn.(*net.UDPConn)
}

func sendTo(t *testing.T, conn *net.UDPConn, to, text string) {
	t.Helper()
	_, err := conn.WriteToUDPAddrPort([]byte(text), netip.MustParseAddrPort(to))
	require.NoError(t, err)
}

func receive(t *testing.T, conn *net.UDPConn) (text, from string) {
	t.Helper()
	buffer := make([]byte, 100)
	n, source, err := conn.ReadFromUDPAddrPort(buffer)
	require.NoError(t, err)
	return string(buffer[:n]), netip.AddrPortFrom(source.Addr().Unmap(), source.Port()).String()
}

func TestSandboxCannotSendFromAnothersAddress(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest, neighbor := h.guest(0, open), h.guest(1, open)
	for _, iface := range []string{"all", guest.Name} {
		require.NoError(t, netns.Host.Sysctl("ipv4/conf/"+iface+"/rp_filter", "0"))
	}
	for i, server := range []string{server4, server6} {
		own, foreign := guest.PeerAddrs()[i], neighbor.PeerAddrs()[i]
		h.stream(guest, "tcp", server)
		forge := fmt.Sprintf("address add %s dev lo", foreign)
		if foreign.Is6() {
			forge += " nodad" // or it is tentative for a moment, and cannot be bound
		}
		require.NoError(t, guest.Peer.IP(forge))
		collector := listenUDP(t, h.in.Namespace, net.JoinHostPort(server, "9"))
		for _, source := range []netip.Addr{foreign, own} {
			sendTo(t, listenUDP(t, guest.Peer, netip.AddrPortFrom(source, 0).String()), collector.LocalAddr().String(), source.String())
		}
		first, _ := receive(t, collector)
		require.Equal(t, own.String(), first)
	}
	counters, err := h.Counters(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 2, counters[guest.Name].Denied)
	require.Zero(t, counters[neighbor.Name])
}

func TestSandboxReachesNeitherNeighborNorHost(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest, neighbor := h.guest(0, `{"allowOut":["0.0.0.0/0"],"denyOut":[]}`), h.guest(1, open)
	serveEcho(t, neighbor.Peer)
	serveEcho(t, netns.Host)
	for _, addrs := range [][]netip.Addr{neighbor.PeerAddrs(), guest.HostAddrs(), neighbor.HostAddrs(), h.in.Uplink.HostAddrs()} {
		for _, addr := range addrs {
			require.True(t, netnstest.Reaches(t, netns.Host, echoAt(addr.String())), addr)
			require.False(t, h.reaches(guest, addr.String()), addr)
		}
	}
	arrived := netnstest.Count(t, neighbor.Peer, "udp dport 7")
	for _, addr := range neighbor.PeerAddrs() {
		send(t, guest.Peer, echoAt(addr.String()))
	}
	require.Zero(t, arrived())
}

var everySource = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

func TestOnlyTheHostAndListedSourcesConnectToASandbox(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest, listed := h.guest(0, open), netnstest.Guest(t, 1)
	serveEcho(t, guest.Peer)
	arrived := netnstest.Count(t, guest.Peer, "th dport 7")
	nft(t, "add table ip own; add chain ip own publish { type nat hook prerouting priority dstnat; }; "+
		"add rule ip own publish tcp dport 7000 dnat to "+echoAt(guest.PeerAddrs()[0].String()))
	requireStrangerIsRefused := func() {
		before := arrived()
		for _, addr := range guest.PeerAddrs() {
			require.False(t, netnstest.Reaches(t, h.in.Namespace, echoAt(addr.String())), addr)
			send(t, h.in.Namespace, echoAt(addr.String()))
		}
		require.False(t, netnstest.Reaches(t, h.in.Namespace, h.in.Uplink.HostAddrs()[0].String()+":7000"))
		require.Equal(t, before, arrived())
	}
	requireStrangerIsRefused()

	h.restart(nftables.Options{AttachedOnly: true, InboundSources: listed.Subnets}, recordOf(t, guest, open))
	requireStrangerIsRefused()
	for _, addr := range guest.PeerAddrs() {
		require.True(t, netnstest.Reaches(t, listed.Peer, echoAt(addr.String())), addr)
		require.True(t, netnstest.Reaches(t, netns.Host, echoAt(addr.String())), addr)
	}
	require.True(t, netnstest.Reaches(t, listed.Peer, listed.HostAddrs()[0].String()+":7000"))
}

func TestConnectionFromASourceThatIsNoLongerListedEnds(t *testing.T) {
	h := newHost(t, nftables.Options{})
	for n, policy := range []string{open, closed} {
		h.restart(nftables.Options{InboundSources: everySource})
		guest := h.guest(n, policy)
		listener, err := guest.Peer.Listen(":7")
		require.NoError(t, err)
		defer listener.Close()
		var senders []net.Conn
		for _, addr := range guest.PeerAddrs() {
			for _, guestSends := range []bool{false, policy == closed} { // an open guest may send to any address
				sender := netnstest.Dial(t, h.in.Namespace, "tcp", echoAt(addr.String()))
				inside, err := listener.Accept()
				require.NoError(t, err)
				defer inside.Close()
				if guestSends {
					sender = inside
				}
				senders = append(senders, sender)
			}
		}

		h.restart(nftables.Options{}, recordOf(t, guest, policy))
		const hasData = "tcp flags & psh == psh"
		arrivedInside, arrivedOutside := netnstest.Count(t, guest.Peer, hasData), netnstest.Count(t, h.in.Namespace, hasData)
		for _, conn := range senders {
			_, _ = conn.Write([]byte("x")) // the restart may have reset it already
			netnstest.RequireEnded(t, conn)
		}
		require.Zero(t, arrivedInside()+arrivedOutside())
	}
}

func TestRepliesToIngressFlowFromAClosedSandbox(t *testing.T) {
	h := newHost(t, nftables.Options{InboundSources: everySource})
	guest := h.guest(0, open)
	serveEcho(t, guest.Peer)
	var conns []net.Conn
	for _, from := range []netns.Namespace{netns.Host, h.in.Namespace} {
		for _, addr := range guest.PeerAddrs() {
			conns = append(conns, netnstest.Dial(t, from, "tcp", echoAt(addr.String())))
		}
	}
	h.update(guest, closed)
	for _, conn := range conns {
		require.NoError(t, netnstest.Echo(conn))
	}
	for _, from := range []netns.Namespace{netns.Host, h.in.Namespace} {
		for _, addr := range guest.PeerAddrs() {
			require.True(t, netnstest.Reaches(t, from, echoAt(addr.String())))
		}
	}
}

func TestDatagramFromOutsideOpensOnlyAPublishedPort(t *testing.T) {
	h := newHost(t, nftables.Options{InboundSources: everySource})
	guest := h.guest(0, closed)
	inside := echoAt(guest.PeerAddrs()[0].String())
	nft(t, "add table ip own; add chain ip own publish { type nat hook prerouting priority dstnat; }; "+
		"add rule ip own publish udp dport 7000 dnat to "+inside)
	server := listenUDP(t, guest.Peer, ":7")
	stranger, client := listenUDP(t, h.in.Namespace, server4+":9"), listenUDP(t, h.in.Namespace, other4+":9")
	arrived := netnstest.Count(t, h.in.Namespace, netnstest.To(server4))

	sendTo(t, stranger, inside, "direct")
	sendTo(t, client, h.in.Uplink.HostAddrs()[0].String()+":7000", "published")
	text, from := receive(t, server)
	require.Equal(t, "published", text)

	sendTo(t, server, server4+":9", "reply")
	sendTo(t, server, from, "reply")
	text, _ = receive(t, client)
	require.Equal(t, "reply", text)
	require.Zero(t, arrived())
}

// Path MTU discovery depends on such errors.
func TestErrorFromARouterOnTheWayGetsIn(t *testing.T) {
	h := newHost(t, nftables.Options{})
	const beyond = "192.0.2.240"
	guest := h.guest(0, `{"allowOut":["`+beyond+`"],"denyOut":["0.0.0.0/0"]}`)
	require.NoError(t, h.in.Forward())
	require.NoError(t, h.in.IP("route add unreachable "+beyond))
	require.NoError(t, netns.Host.IP(fmt.Sprintf("route add %s via %s", beyond, h.in.Uplink.PeerAddrs()[0])))
	arrived := netnstest.Count(t, h.in.Namespace, netnstest.To(beyond))
	require.False(t, h.reaches(guest, beyond))
	require.Positive(t, arrived())
}

func TestMasqueradeHidesOnlySandboxes(t *testing.T) {
	h := newHost(t, nftables.Options{Masquerade: true, InboundSources: everySource})
	guest := h.guest(0, open)
	for i, server := range []string{server4, server6} {
		collector := listenUDP(t, h.in.Namespace, net.JoinHostPort(server, "9"))
		send(t, guest.Peer, collector.LocalAddr().String())
		_, from := receive(t, collector)
		require.Equal(t, h.in.Uplink.HostAddrs()[i], netip.MustParseAddrPort(from).Addr())

		inside := listenUDP(t, guest.Peer, netip.AddrPortFrom(guest.PeerAddrs()[i], 9).String())
		sendTo(t, collector, inside.LocalAddr().String(), "in")
		_, from = receive(t, inside)
		require.Equal(t, collector.LocalAddr().String(), from)
	}
}
