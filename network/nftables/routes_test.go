package nftables_test

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// answerWith replies to each TCP connection and datagram with one letter, until the test ends.
func answerWith(t *testing.T, ns netns.Namespace, letter, tcpAddress, udpAddress string) {
	t.Helper()
	listener, err := ns.Listen(tcpAddress)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Read(make([]byte, 1))
			_, _ = conn.Write([]byte(letter))
			_ = conn.Close()
		}
	}()
	datagrams, err := ns.ListenPacket("udp", udpAddress)
	require.NoError(t, err)
	t.Cleanup(func() { _ = datagrams.Close() })
	go func() {
		for {
			_, from, err := datagrams.ReadFrom(make([]byte, 1))
			if err != nil {
				return
			}
			_, _ = datagrams.WriteTo([]byte(letter), from)
		}
	}()
}

// newHostWithStubGateway returns a host whose gateway replies "G" to everything.
func newHostWithStubGateway(t *testing.T, filtersDNS bool) *host {
	options := nftables.Options{Gateway: &stubGateway{filtersDNS: filtersDNS, adds: extensions}, GatewayPort: gatewayPort}
	if filtersDNS {
		options.DNSPort = dnsPort
	}
	h := newHost(t, options)
	answerWith(t, netns.Host, "G", fmt.Sprint(":", gatewayPort), fmt.Sprint(":", dnsPort))
	return h
}

// whoAnswers sends "K" and returns the reply: "K" from an echo server, or "-" for a refusal.
func whoAnswers(t *testing.T, guest netns.Link, protocol string, to netip.AddrPort) string {
	t.Helper()
	conn, err := guest.Peer.DialContext(t.Context(), protocol, to.String())
	if err != nil {
		return "-"
	}
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(netnstest.Patience)))
	reply := []byte("K")
	_, _ = conn.Write(reply)
	if _, err := conn.Read(reply); err != nil {
		requireRefused(t, err)
		return "-"
	}
	return string(reply)
}

func TestHeaderRuleLeavesAnUnroutableAddressToTheKernel(t *testing.T) {
	h := newHostWithStubGateway(t, false)
	guest := h.guest(0, open)
	for _, addr := range []string{"192.0.2.240", "2001:db8:8000::1"} {
		to := netip.AddrPortFrom(netip.MustParseAddr(addr), 443)
		for _, body := range []string{open, "{" + withRules + "}"} {
			h.update(guest, body)
			_, err := guest.Peer.DialContext(t.Context(), "tcp", to.String())
			require.ErrorIs(t, err, syscall.ENETUNREACH, "to %s under %s", to, body)
		}
		h.update(guest, "{"+withRules+","+withProxy+"}")
		require.Equal(t, "G", whoAnswers(t, guest, "tcp", to), "the proxy may have a route")
	}
}

func TestOperatorsResolverIsOpenOnPort53Alone(t *testing.T) {
	const names = `"allowOut":["a.example.org"],"denyOut":["0.0.0.0/0"]`
	private, own := netip.MustParseAddr("10.53.0.1"), netip.MustParseAddr("10.53.0.2")
	for _, filtersDNS := range []bool{false, true} {
		t.Run(fmt.Sprint("filter=", filtersDNS), func(t *testing.T) {
			h := newHostWithStubGateway(t, filtersDNS)
			guest := h.guest(0, closed)
			require.NoError(t, h.in.IP("address add "+private.String()+" dev lo"))
			require.NoError(t, netns.Host.IP(
				fmt.Sprintf("route add %s via %s", private, h.in.Uplink.PeerAddrs()[0]), "address add "+own.String()+" dev uplink"))
			for addr, ns := range map[netip.Addr]netns.Namespace{private: h.in.Namespace, own: netns.Host} {
				for _, port := range []uint16{53, 54, 443} {
					address := netip.AddrPortFrom(addr, port).String()
					answerWith(t, ns, "K", address, address)
				}
			}
			profile := network.E2B()
			profile.DefaultDNSServers = []netip.Addr{private, own}
			byName := map[bool]string{false: "KK", true: "GG"}[filtersDNS]
			for _, c := range []struct{ body, want string }{
				{open, "KK"},
				{"{" + withProxy + "}", "KK"},
				{"{" + names + "}", byName},
				{"{" + names + "," + withProxy + "}", byName},
				{"{" + names + `,"dnsServers":[]}`, "--"},
				{closed, "--"},
			} {
				require.NoError(t, h.Apply(t.Context(), guest.Name, 0, policytest.Compile(t, profile, c.body)))
				for _, addr := range profile.DefaultDNSServers {
					var got string
					for _, port := range []uint16{53, 54, 443} {
						to := netip.AddrPortFrom(addr, port)
						got += whoAnswers(t, guest, "udp", to) + whoAnswers(t, guest, "tcp", to)
					}
					require.Equal(t, c.want+"----", got, "to %s under %s", addr, c.body)
				}
			}
		})
	}
}

func TestCapturedDNSGoesToTheFilterBeforeOtherNAT(t *testing.T) {
	h := newHostWithStubGateway(t, true)
	require.NoError(t, h.in.ServeEcho(":53"))
	const service = "10.96.0.10"
	nft(t, "add table ip own; add chain ip own services { type nat hook prerouting priority dstnat; }; "+
		"add rule ip own services ip daddr "+service+" dnat to "+server4)
	guest := h.guest(0, open)
	early := netnstest.Dial(t, guest.Peer, "tcp", server4+":53")
	profile := network.E2B()
	profile.Features |= network.FeatureDNSFilter
	profile.DefaultDNSServers, profile.CaptureDNS = []netip.Addr{netip.MustParseAddr(dnsServer)}, true
	for _, body := range []string{open, closed, "{" + withNames + "}", "{" + withProxy + "}"} {
		require.NoError(t, h.Apply(t.Context(), guest.Name, 0, policytest.Compile(t, profile, body)))
		netnstest.RequireEnded(t, early)
		for _, addr := range []string{service, server4, server6, guest.HostAddrs()[0].String()} {
			to := netip.AddrPortFrom(netip.MustParseAddr(addr), 53)
			require.Equal(t, "GG", whoAnswers(t, guest, "udp", to)+whoAnswers(t, guest, "tcp", to), "to %s under %s", addr, body)
		}
	}
}

func TestTenantCannotOpenTheHostAsItsDNSServer(t *testing.T) {
	for _, filtersDNS := range []bool{false, true} {
		t.Run(fmt.Sprint("filter=", filtersDNS), func(t *testing.T) {
			h := newHostWithStubGateway(t, filtersDNS)
			to := netip.AddrPortFrom(h.in.Uplink.HostAddrs()[0], 53)
			answerWith(t, netns.Host, "K", to.String(), to.String())
			guest := h.guest(0, `{"allowOut":["a.example.org"],"denyOut":["0.0.0.0/0"],"dnsServers":["`+to.Addr().String()+`"]}`)
			require.Equal(t, "--", whoAnswers(t, guest, "udp", to)+whoAnswers(t, guest, "tcp", to))
		})
	}
}

func TestPolicyThatNeedsMoreThanIsEnforcedIsRefused(t *testing.T) {
	g := &stubGateway{lacks: network.FeatureRules | network.FeatureWildcards}
	h := newHost(t, nftables.Options{Gateway: g, GatewayPort: gatewayPort})
	guest := h.guest(0, onlyOther)
	filtering := network.E2B()
	filtering.Features |= network.FeatureDNSFilter
	for feature, policy := range map[network.Features]*network.Policy{
		network.FeatureRules:     compile(t, "{"+withRules+"}"),
		network.FeatureWildcards: compile(t, `{"allowOut":["*.example.org","203.0.113.9"],"denyOut":["0.0.0.0/0"]}`),
		network.FeaturePorts:     compile(t, allowOnly("203.0.113.9:7")),
		network.FeatureNamePorts: compile(t, allowOnly("203.0.113.9", "a.example.org:22")),
		network.FeatureRequests:  compile(t, allowOnly("203.0.113.9", "GET https://a.example.org/*")),
		network.FeatureDNSFilter: policytest.Compile(t, filtering, "{"+withNames+"}"),
	} {
		require.ErrorContains(t, h.Apply(t.Context(), guest.Name, 1, policy), feature.String())
		require.False(t, h.reaches(guest, server4))
	}
}
