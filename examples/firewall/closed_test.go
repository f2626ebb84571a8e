package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
)

// These tests check with real packets that nothing opens unless someone asked for it.

const unlisted = "203.0.113.66"

// leaves sends one packet, and reports whether it arrives on the internet. It fails
// the test unless the explain route agrees.
func (f *fixture) leaves(g guest, protocol network.Protocol, address string) bool {
	f.t.Helper()
	to := netip.MustParseAddrPort(address)
	arrived := netnstest.Count(f.t, f.in.Namespace, netnstest.To(to.Addr().String()))
	switch protocol {
	case network.ProtocolTCP:
		netnstest.Reaches(f.t, g.Namespace, address)
	case network.ProtocolICMP:
		conn, err := g.ListenPacket("ip4:icmp", "")
		require.NoError(f.t, err)
		defer conn.Close()
		_, err = conn.WriteTo([]byte("\x08\x00\xf7\xff\x00\x00\x00\x00"), &net.IPAddr{IP: to.Addr().AsSlice()})
		require.NoError(f.t, err)
	default:
		_, err := netnstest.Dial(f.t, g.Namespace, "udp", address).Write([]byte("x"))
		require.NoError(f.t, err)
	}
	left := arrived() > 0
	require.Equal(f.t, left, f.explain(g, network.Destination{Addr: to, Protocol: protocol}).Allowed, "explain %s %s", protocol, address)
	return left
}

func TestAnOmissionDoesNotOpenASandbox(t *testing.T) {
	f := newFixture(t)
	var off guest
	require.NoError(t, json.Unmarshal(f.call(http.MethodPost, "/sandboxes", `{"templateID":"base","allow_internet_access":false}`, http.StatusCreated), &off))
	off.Namespace = namespaceOf(off.ID)
	onlyRules := "{" + ruleFor("a.example.org") + "}"
	for _, body := range []string{`{}`, `{"denyOut":["203.0.113.7"]}`, onlyRules} {
		f.update(off, body)
		require.False(t, f.leaves(off, network.ProtocolTCP, unlisted+":7"), body)
	}
	f.update(off, `{"allow_internet_access":true}`)
	require.True(t, f.leaves(off, network.ProtocolTCP, unlisted+":7"))

	locked := f.create(allowOnly("a.example.org"))
	for _, body := range []string{onlyRules, `{"allowOut":["203.0.113.7"]}`} {
		f.call(http.MethodPut, "/sandboxes/"+locked.ID+"/network", body, http.StatusBadRequest)
		require.False(t, f.leaves(locked, network.ProtocolTCP, unlisted+":7"), body)
	}
}

func TestANameOpensItsDNSServerOnPort53Alone(t *testing.T) {
	ceiling := filepath.Join(t.TempDir(), "ceiling.json")
	require.NoError(t, os.WriteFile(ceiling, []byte(namesWithDNS), 0o600))
	for name, c := range map[string]struct {
		flags   func(*config)
		network string
	}{
		"no flag":   {func(*config) {}, namesWithDNS},
		"no filter": {withFilter(false), namesWithDNS},
		"ceiling":   {func(c *config) { c.Ceiling = ceiling }, `{"dnsServers":["` + tenantDNS + `"]}`},
	} {
		t.Run(name, func(t *testing.T) {
			netnstest.Require(t, "dig")
			f := newFixture(t, c.flags)
			f.zone.Set("api.example.org", "203.0.113.1")
			require.NoError(t, f.in.ServeDNS(tenantDNS+":53", &f.zone))
			g := f.create(c.network)
			require.False(t, f.leaves(g, network.ProtocolTCP, tenantDNS+":443"))
			require.False(t, f.leaves(g, network.ProtocolTCP, tenantDNS+":22"))
			require.False(t, f.leaves(g, network.ProtocolUDP, tenantDNS+":4433"))
			require.False(t, f.leaves(g, network.ProtocolICMP, tenantDNS+":1"))

			require.Equal(t, "203.0.113.1\n", dig(t, g, "+short", "api.example.org"))
			dig(t, g, smuggledQuery)
			require.Equal(t, name == "no filter", slices.Contains(f.zone.Asked(), smuggledQuery))
		})
	}
}

func TestOnlyNamedDatagramsLeaveBesideAProxy(t *testing.T) {
	f := newFixture(t)
	const proxy = `"egressProxy":{"address":"` + socksIP + `:1080"}` // which is down
	g := f.create("{" + proxy + "}")
	require.False(t, f.leaves(g, network.ProtocolUDP, unlisted+":4433"))
	require.False(t, f.leaves(g, network.ProtocolUDP, "[2001:db8:1::9]:4433"))
	require.False(t, f.leaves(g, network.ProtocolICMP, unlisted+":1"))

	f.update(g, `{"allowOut":["203.0.113.7","203.0.113.8:123/udp"],"denyOut":["0.0.0.0/0"],`+proxy+`}`)
	require.True(t, f.leaves(g, network.ProtocolUDP, "203.0.113.7:4433"))
	require.True(t, f.leaves(g, network.ProtocolICMP, "203.0.113.7:1"))
	require.True(t, f.leaves(g, network.ProtocolUDP, "203.0.113.8:123"))
	require.False(t, f.leaves(g, network.ProtocolUDP, "203.0.113.8:4433"))
}

func TestADeniedRangeIsDeniedThroughNAT64(t *testing.T) {
	f := newFixture(t)
	const translator = "64:ff9b::/96"
	require.NoError(t, f.in.IP("route add local "+translator+" dev lo"))
	require.NoError(t, netns.Host.IP(fmt.Sprintf("route add %s via %s", translator, f.in.Uplink.PeerAddrs()[1])))
	g := f.create(`{"denyOut":["203.0.113.0/24"]}`)
	require.True(t, f.leaves(g, network.ProtocolTCP, "[64:ff9b::198.51.100.7]:443"))
	require.False(t, f.leaves(g, network.ProtocolTCP, "[64:ff9b::203.0.113.7]:443"))
	require.False(t, f.leaves(g, network.ProtocolUDP, "[64:ff9b::203.0.113.7]:443"))
}

func TestAnotherHostCannotBypassTheIngressProxy(t *testing.T) {
	f := newFixture(t)
	g := f.create(`{"allowPublicTraffic":false}`)
	require.NoError(t, f.serveInSandbox(g.ID, 8080, false))
	link, _ := f.runtime.link(g.ID)
	for _, addr := range link.PeerAddrs() {
		url := "http://" + netip.AddrPortFrom(addr, 8080).String()
		_, err := netnstest.Curl(t, netns.Host, url)
		require.NoError(t, err)
		_, err = netnstest.Curl(t, f.in.Namespace, url)
		require.ErrorContains(t, err, "curl: (7)")
	}
}
