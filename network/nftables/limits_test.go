package nftables_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
)

var noLimits = nftables.Options{MaxFlows: -1, MaxFlowsPerSecond: -1, MaxDNSQueriesPerSecond: -1, MaxBytesPerSecond: -1}

// startFlows sends one datagram to each of n ports.
func startFlows(t testing.TB, guest netns.Link, addr string, n int) {
	t.Helper()
	conn, err := guest.Peer.ListenPacket("udp", ":0")
	require.NoError(t, err)
	defer conn.Close()
	for port := range n {
		_, err := conn.WriteTo([]byte("x"), &net.UDPAddr{IP: net.ParseIP(addr), Port: 1000 + port})
		require.NoError(t, err)
	}
}

// trackedFlows counts the host's flows from or to a guest.
func trackedFlows(t testing.TB, guest netns.Link) (n int) {
	t.Helper()
	table, err := os.ReadFile("/proc/thread-self/net/nf_conntrack")
	require.NoError(t, err)
	addrs := guest.PeerAddrs()
	for line := range strings.Lines(string(table)) {
		if strings.Contains(line, "src="+addrs[0].String()+" ") || strings.Contains(line, "src="+addrs[1].StringExpanded()) {
			n++
		}
	}
	return n
}

func (h *host) limited(guest netns.Link) uint64 {
	h.t.Helper()
	counters, err := h.Counters(h.t.Context())
	require.NoError(h.t, err)
	return counters[guest.Name].Limited
}

// allowance is the most that a rate lets through since start, with its burst.
func allowance(perSecond int, start time.Time) int {
	return int(float64(perSecond) * (1 + time.Since(start).Seconds()))
}

func TestTrackedFlowsAreLimitedForEachSandbox(t *testing.T) {
	const limit = 100
	h := newHost(t, nftables.Options{MaxFlows: limit, Gateway: &stubGateway{}, GatewayPort: gatewayPort})
	answerWith(t, netns.Host, "G", fmt.Sprint(":", gatewayPort), ":0")
	flooder, neighbor := h.guest(0, "{"+withNames+"}"), h.guest(1, open)
	web := netip.MustParseAddrPort(other4 + ":80")
	require.Equal(t, "G", whoAnswers(t, flooder, "tcp", web))
	stream := h.stream(flooder, "tcp", server4)

	for range 25 {
		startFlows(t, flooder, server4, 1000)
		require.True(t, h.reaches(neighbor, server4))
	}
	require.InDelta(t, limit, trackedFlows(t, flooder), 5)
	require.False(t, h.reaches(flooder, server6))
	require.Equal(t, "-", whoAnswers(t, flooder, "tcp", web), "flows to the gateway count too")
	require.NoError(t, netnstest.Echo(stream))
	require.Greater(t, h.limited(flooder), uint64(24_000))
	require.Zero(t, h.limited(neighbor))

	require.NoError(t, h.Detach(t.Context(), flooder.Name))
	next := sandboxOn(flooder)
	next.Policy = compile(t, open)
	require.NoError(t, h.Attach(t.Context(), next))
	require.True(t, h.reaches(flooder, server4), "the slot's next user starts from nothing")
}

func TestZeroOptionsLimitEachSandbox(t *testing.T) {
	h := newHost(t, nftables.Options{})
	flooder, neighbor := h.guest(0, open), h.guest(1, open)
	startFlows(t, flooder, server4, 20_000)
	require.InDelta(t, 16_384, trackedFlows(t, flooder), 300)

	queries := netnstest.Dial(t, neighbor.Peer, "udp", server4+":53")
	arrived, start := netnstest.Count(t, h.in.Namespace, "udp dport 53"), time.Now()
	for range 20_000 {
		_, _ = queries.Write([]byte("x"))
	}
	require.LessOrEqual(t, arrived(), allowance(500, start))

	h.restart(noLimits, recordOf(t, flooder, open))
	before := h.limited(flooder)
	startFlows(t, flooder, other4, 20_000)
	require.Equal(t, before, h.limited(flooder))
}

func TestClosedConnectionsDoNotCountAsFlows(t *testing.T) {
	h := newHost(t, nftables.Options{MaxFlows: 100})
	guest := h.guest(0, open)
	for i := range 500 {
		require.True(t, h.reaches(guest, server4), i)
		time.Sleep(time.Millisecond) // the kernel looks for closed ones once a tick
	}
}

func TestNewFlowsAreLimitedForEachSandbox(t *testing.T) {
	const limit = 100
	h := newHost(t, nftables.Options{MaxFlowsPerSecond: limit})
	flooder, neighbor := h.guest(0, open), h.guest(1, open)
	stream, start := h.stream(flooder, "tcp", server4), time.Now()
	for range 10 {
		startFlows(t, flooder, server4, 1000)
		require.True(t, h.reaches(neighbor, server4))
		require.NoError(t, netnstest.Echo(stream))
	}
	flows := trackedFlows(t, flooder)
	require.GreaterOrEqual(t, flows, limit)
	require.LessOrEqual(t, flows, 1+allowance(limit, start))
	require.Zero(t, h.limited(neighbor))

	h.update(flooder, onlyServer)
	startFlows(t, flooder, server4, 1000)
	require.LessOrEqual(t, trackedFlows(t, flooder), 1+allowance(limit, start), "an update gives no new burst")
}

func TestNeighborLosesNoLookupDuringADNSFlood(t *testing.T) {
	const limit, lookups = 60, 50
	g := newGateway(t, egress.Options{})
	g.options.MaxDNSQueriesPerSecond = limit
	h := newHost(t, g.options)
	var zone internet.Zone
	zone.Set("a.example.org", server4)
	require.NoError(t, h.in.ServeDNS(dnsServer+":53", &zone))
	flooder, neighbor := h.guest(0, "{"+withNames+"}"), h.guest(1, "{"+withNames+"}")
	flood, conn := netnstest.Dial(t, flooder.Peer, "udp", dnsServer+":53"), netnstest.Dial(t, neighbor.Peer, "udp", dnsServer+":53")
	denied := []byte("\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01b\x07example\x03org\x00\x00\x01\x00\x01")

	start := time.Now()
	for range lookups {
		for range 1000 {
			_, _ = flood.Write(denied)
		}
		code, err := ask(t, conn, "a.example.org")
		require.NoError(t, err)
		require.Zero(t, code)
	}
	require.GreaterOrEqual(t, int(h.limited(flooder)), lookups*1000-allowance(limit, start))
	require.Zero(t, h.limited(neighbor))
	require.True(t, h.reaches(flooder, server4), "its other traffic goes on")
}

func TestBandwidthIsLimitedInEachDirection(t *testing.T) {
	const limit, burst, size, datagrams = 100_000, 256 << 10, 1000, 5000
	h := newHost(t, nftables.Options{MaxBytesPerSecond: limit, InboundSources: everySource})
	neighbor := h.guest(0, open)
	for n, path := range []string{"to the internet", "from the internet", "from the host"} {
		guest := h.guest(1+n, open)
		from, to, address := guest.Peer, h.in.Namespace, server4
		if n > 0 {
			from, to, address = []netns.Namespace{h.in.Namespace, netns.Host}[n-1], guest.Peer, guest.PeerAddrs()[0].String()
		}
		listenUDP(t, to, ":9")
		arrived, start := netnstest.Count(t, to, "udp dport 9"), time.Now()
		conn := netnstest.Dial(t, from, "udp", address+":9")
		for range datagrams {
			_, _ = conn.Write(make([]byte, size))
		}
		bytes := size * arrived()
		require.Greater(t, bytes, burst, path)
		require.LessOrEqual(t, bytes, burst+allowance(limit, start), path)
		require.True(t, h.reaches(neighbor, server4))
	}
	require.Zero(t, h.limited(neighbor))
}

func TestTCPCompletesUnderABandwidthLimit(t *testing.T) {
	const limit, total = 4 << 20, 6 << 20
	h := newHost(t, nftables.Options{MaxBytesPerSecond: limit})
	guest := h.guest(0, open)
	listener, err := guest.Peer.Listen(":9")
	require.NoError(t, err)
	defer listener.Close()
	start := time.Now()
	conn := netnstest.Dial(t, netns.Host, "tcp", guest.PeerAddrs()[0].String()+":9")
	go func() {
		_, _ = conn.Write(make([]byte, total))
		_ = conn.Close()
	}()
	inside, err := listener.Accept()
	require.NoError(t, err)
	defer inside.Close()
	require.NoError(t, inside.SetDeadline(time.Now().Add(netnstest.Patience)))
	n, err := io.Copy(io.Discard, inside)
	require.NoError(t, err)
	require.EqualValues(t, total, n)
	require.LessOrEqual(t, total, 256<<10+allowance(limit, start))
}
