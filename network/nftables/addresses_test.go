package nftables_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func TestTrafficAgreesWithDecideOnRandomPolicies(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, closed)
	arrived, allowed := netnstest.Count(t, h.in.Namespace, "udp dport 7"), 0

	random := rand.New(rand.NewPCG(6, 50))
	seen := map[string]int{}
	for generation := range int64(50) {
		policy, description, edges := randomPolicy(t, random)
		h.SetCrowded(generation%2 == 1)
		require.NoError(t, h.Apply(t.Context(), guest.Name, generation, policy))
		for _, addr := range edges {
			to := netip.AddrPortFrom(addr, 7)
			want := policy.Decide(network.Destination{Addr: to})
			require.Equal(t, want.Allowed, netnstest.Reaches(t, guest.Peer, to.String()), "TCP to %s under %s", to, description)
			conn := netnstest.Dial(t, guest.Peer, "udp", to.String())
			err := netnstest.Echo(conn)
			require.Equal(t, want.Allowed, err == nil, "UDP to %s under %s: %v", to, description, err)
			require.NoError(t, conn.Close())
			seen[fmt.Sprint(want.Reason, addr.BitLen())]++
			if want.Allowed {
				allowed++
			}
		}
	}
	require.Equal(t, allowed, arrived(), "no denied datagram arrived")
	t.Log(seen)
	for _, reason := range []network.Reason{
		network.ReasonBlocked, network.ReasonAllowOut, network.ReasonInternetOff, network.ReasonDenyOut, network.ReasonDefault,
	} {
		assert.GreaterOrEqual(t, min(seen[fmt.Sprint(reason, 32)], seen[fmt.Sprint(reason, 128)]), 10, reason)
	}
}

// randomPolicy also returns the addresses on both sides of each entry's ends.
func randomPolicy(t *testing.T, random *rand.Rand) (policy *network.Policy, description string, edges []netip.Addr) {
	entry := func() netip.Prefix {
		bytes := netip.MustParseAddr([]string{server4, server6}[random.IntN(2)]).AsSlice()
		bytes[len(bytes)-1] = byte(random.IntN(256))
		addr, _ := netip.AddrFromSlice(bytes)
		hostBits := random.IntN(9)
		prefix := netip.PrefixFrom(addr, addr.BitLen()-hostBits)
		bytes[len(bytes)-1] |= byte(1<<hostBits - 1)
		first := prefix.Masked().Addr()
		last, _ := netip.AddrFromSlice(bytes)
		for _, edge := range []netip.Addr{first.Prev(), first, last, last.Next()} {
			for _, served := range internet.Ranges() {
				if served.Contains(edge) {
					edges = append(edges, edge)
				}
			}
		}
		return prefix
	}
	var update network.Update
	for range random.IntN(5) {
		update.AllowOut = append(update.AllowOut, entry().String())
	}
	for range 1 + random.IntN(4) {
		update.DenyOut = append(update.DenyOut, entry().String())
	}
	switch random.IntN(5) {
	case 0:
		update.DenyOut = append(update.DenyOut, network.AllTraffic)
	case 1:
		update.AllowInternetAccess = new(bool)
	}
	profile := network.Profile{Features: network.FeatureIPv6}
	if random.IntN(3) == 0 {
		profile.Block = []netip.Prefix{entry().Masked()}
	}
	body, err := json.Marshal(update)
	require.NoError(t, err)
	return policytest.Compile(t, profile, string(body)), fmt.Sprint(string(body), " blocking ", profile.Block), edges
}

func TestDeniedDestinationGetsNoPacketDuringUpdates(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	h := newHost(t, nftables.Options{})
	// Opposite in form, so that any mixture of the two would be open.
	policies := []string{
		`{"denyOut":["203.0.113.9","2001:db8:1::9"]}`,
		`{"allowOut":["203.0.113.10","2001:db8:1::10"],"denyOut":["0.0.0.0/0"]}`,
	}
	guest := h.guest(0, policies[1])
	arrived4 := netnstest.Count(t, h.in.Namespace, netnstest.To(server4))
	arrived6 := netnstest.Count(t, h.in.Namespace, netnstest.To(server6))

	var traffic sync.WaitGroup
	done := make(chan struct{})
	repeat := func(try func() bool) {
		traffic.Go(func() {
			for pace := time.Tick(time.Millisecond); try(); {
				select {
				case <-done:
					return
				case <-pace:
				}
			}
		})
	}
	for _, addr := range []string{server4, server6} {
		datagrams, err := guest.Peer.ListenPacket("udp", ":0")
		require.NoError(t, err)
		defer datagrams.Close()
		repeat(func() bool {
			_, _ = datagrams.WriteTo([]byte("x"), &net.UDPAddr{IP: net.ParseIP(addr), Port: 7})
			_, err := guest.Peer.DialContext(t.Context(), "tcp", echoAt(addr))
			return assert.Error(t, err)
		})
	}
	for _, addr := range []string{other4, other6} {
		allowed := h.stream(guest, "tcp", addr)
		require.NoError(t, allowed.SetDeadline(time.Time{}))
		repeat(func() bool { return assert.NoError(t, netnstest.Echo(allowed), "both policies allow this stream") })
	}
	func() {
		defer traffic.Wait()
		defer close(done)
		for i := range 2000 {
			h.SetCrowded(i%5 < 2) // so that each form of one policy follows each form of the other
			h.update(guest, policies[i%2])
		}
	}()

	require.Zero(t, arrived4()+arrived6())
	counters, err := h.Counters(t.Context())
	require.NoError(t, err)
	require.Greater(t, counters[guest.Name].Denied, uint64(200), "the guest kept trying")

	h.update(guest, open)
	require.True(t, h.reaches(guest, server4) && h.reaches(guest, server6))
	require.Positive(t, min(arrived4(), arrived6()), "the counts can rise")
}

func TestPingIsJudgedByAddress(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, `{"denyOut":["203.0.113.9","2001:db8:1::9"]}`)
	for _, family := range []struct {
		network, allowed, denied string
		request, reply, refusal  icmp.Type
	}{
		{"ip4:1", other4, server4, ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply, ipv4.ICMPTypeDestinationUnreachable},
		{"ip6:58", other6, server6, ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply, ipv6.ICMPTypeDestinationUnreachable},
	} {
		conn, err := guest.Peer.ListenPacket(family.network, "")
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(netnstest.Patience)))
		ping := func(addr string) icmp.Type {
			request, err := (&icmp.Message{Type: family.request, Body: &icmp.Echo{ID: 1}}).Marshal(nil)
			require.NoError(t, err)
			_, err = conn.WriteTo(request, &net.IPAddr{IP: net.ParseIP(addr)})
			require.NoError(t, err)
			for buffer := make([]byte, 1500); ; {
				n, _, err := conn.ReadFrom(buffer)
				require.NoError(t, err)
				answer, err := icmp.ParseMessage(family.request.Protocol(), buffer[:n])
				require.NoError(t, err)
				if answer.Type == family.reply || answer.Type == family.refusal {
					return answer.Type
				}
			}
		}
		require.Equal(t, family.reply, ping(family.allowed))
		require.Equal(t, family.refusal, ping(family.denied))
	}
}

func TestMappedAddressCountsAsIPv4(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, `{"allowOut":["203.0.113.10"],"denyOut":["0.0.0.0/0"]}`)
	// Unlike Go, curl dials these from an IPv6 socket.
	const couldNotConnect, notHTTP = "curl: (7)", "curl: (1)"
	output, _ := netnstest.Curl(t, guest.Peer, "http://[::ffff:203.0.113.7]:7/")
	require.Contains(t, output, couldNotConnect)
	output, _ = netnstest.Curl(t, guest.Peer, "http://[::ffff:203.0.113.10]:7/")
	require.Contains(t, output, notHTTP)
}

// largest returns a policy of 10,000 entries, which allows the even addresses in 2001:db8:subnet::/112.
func largest(subnet int) string {
	entries := []string{"0.0.0.0/7", server4, "255.255.255.0/24", "::fffe:0:0/96"}
	for i := len(entries); i < 10_000; i++ {
		entries = append(entries, fmt.Sprintf("2001:db8:%x::%x", subnet, 2*i))
	}
	return `{"denyOut":["0.0.0.0/0"],"allowOut":["` + strings.Join(entries, `","`) + `"]}`
}

func TestLargestPolicyIsEnforced(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, closed)
	h.update(guest, largest(2))

	require.True(t, h.reaches(guest, server4))
	require.False(t, h.reaches(guest, other4))
	for i := 9_999; i > 4; i -= 333 {
		require.True(t, h.reaches(guest, fmt.Sprintf("2001:db8:2::%x", 2*i)), i)
		require.False(t, h.reaches(guest, fmt.Sprintf("2001:db8:2::%x", 2*i+1)), i)
	}
}

func TestDecisionsAreCountedForEachSandbox(t *testing.T) {
	h := newHost(t, nftables.Options{})
	busy, idle := h.guest(0, `{"denyOut":["203.0.113.9"]}`), h.guest(1, open)
	h.stream(busy, "udp", other4)
	h.stream(busy, "tcp", other4)
	h.stream(busy, "tcp", other6)
	require.False(t, h.reaches(busy, server4))
	requireRefused(t, netnstest.Echo(netnstest.Dial(t, busy.Peer, "udp", echoAt(busy.HostAddrs()[0].String()))))
	h.update(busy, open)

	want := map[string]nftables.Counters{busy.Name: {Allowed: 3, Denied: 2}, idle.Name: {}}
	counters, err := h.Counters(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, counters)

	record := sandboxOn(busy)
	record.Policy = compile(t, open)
	h.restart(nftables.Options{}, record, sandboxOn(idle))
	counters, err = h.Counters(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, counters)
}
