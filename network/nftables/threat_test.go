package nftables_test

import (
	"crypto/ecdh"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
)

// These tests hold the statements of docs/threat-model.md that no other test does.

func TestDocumentedRangesAreAlwaysDenied(t *testing.T) {
	policy := compile(t, `{"allowOut":["0.0.0.0/0","::/0","*"],"denyOut":["0.0.0.0/0"]}`)
	matches := regexp.MustCompile("`([0-9a-f.:]+/[0-9]+)`").FindAllStringSubmatch(docs.Read(t, "docs/threat-model.md"), -1)
	require.NotEmpty(t, matches)
	var documented []netip.Prefix
	for _, match := range matches {
		prefix := netip.MustParsePrefix(match[1])
		documented = append(documented, prefix)
		if !prefix.Addr().Is4() {
			continue
		}
		for base, offset := range map[string]int{"64:ff9b::": 12, "2002::": 2, "::": 12} {
			bytes := netip.MustParseAddr(base).As16()
			copy(bytes[offset:], prefix.Addr().AsSlice())
			documented = append(documented, netip.PrefixFrom(netip.AddrFrom16(bytes), 8*offset+prefix.Bits()))
		}
	}
	var blocked []netip.Prefix
	for _, r := range slices.Concat(policy.IPv4().Blocked, policy.IPv6().Blocked) {
		blocked = append(blocked, r.Prefixes()...)
	}
	for _, prefix := range documented {
		require.True(t, slices.ContainsFunc(blocked, func(b netip.Prefix) bool {
			return b.Bits() <= prefix.Bits() && b.Overlaps(prefix)
		}), "part of %s is not blocked", prefix)
		decision := policy.Decide(network.Destination{Addr: netip.AddrPortFrom(prefix.Addr(), 443), Host: "a.example.org"})
		require.Equal(t, network.ReasonBlocked, decision.Reason, prefix)
	}
	for _, prefix := range blocked {
		require.True(t, prefix.Addr().Is4In6() || slices.ContainsFunc(documented, prefix.Overlaps), "%s is not documented", prefix)
	}
}

func TestUDPGetsNeitherNamesNorRulesNorTheProxy(t *testing.T) {
	h := newHostWithStubGateway(t, false)
	require.NoError(t, h.in.ServeEcho(":443"))
	guest := h.guest(0, "{"+withNames+","+withRules+","+withProxy+"}")
	require.Equal(t, "K", whoAnswers(t, guest, "udp", netip.MustParseAddrPort(server4+":443")))
	require.Equal(t, "-", whoAnswers(t, guest, "udp", netip.MustParseAddrPort(other4+":443")))
}

func TestDNSFilterCoversOnlyTheListedServers(t *testing.T) {
	h := newHostWithStubGateway(t, true)
	require.NoError(t, h.in.ServeEcho(":53"))
	guest := h.guest(0, "{"+withNames+"}")
	require.Equal(t, "G", whoAnswers(t, guest, "udp", netip.MustParseAddrPort(dnsServer+":53")))
	require.Equal(t, "K", whoAnswers(t, guest, "udp", netip.MustParseAddrPort(server4+":53")))

	h.update(guest, `{"allowOut":["a.example.org"],"denyOut":["0.0.0.0/0"],"dnsServers":[]}`)
	require.Equal(t, "-", whoAnswers(t, guest, "udp", netip.MustParseAddrPort(dnsServer+":53")))
}

func TestAllowedAddressServesAnySite(t *testing.T) {
	h := newHost(t, namedGateway(t).options)
	require.NoError(t, h.in.ServeEcho(":443"))
	guest := h.guest(0, `{"allowOut":["a.example.org","203.0.113.10"],"denyOut":["0.0.0.0/0"]}`)
	_, passed := callByName(t, guest, "other.example.net")
	require.True(t, passed)
}

func TestEncryptedClientHelloIsJudgedByItsOuterName(t *testing.T) {
	g := namedGateway(t)
	h := newHost(t, g.options)
	require.NoError(t, h.in.ServeDNS(dnsServer+":53", &g.zone))
	guest := h.guest(0, "{"+withNames+"}")
	arrived := make(chan struct{}, 2)
	require.NoError(t, h.in.ServeTCP(":443", func(net.Conn) { arrived <- struct{}{} }))
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	require.NoError(t, err)
	sized := func(data []byte) []byte {
		return append(binary.BigEndian.AppendUint16(nil, uint16(len(data))), data...)
	}

	for _, c := range []struct {
		outer, inner string
		want         int
	}{{"b.example.org", "a.example.org", 0}, {"a.example.org", "b.example.org", 1}} {
		// An ECHConfig: X25519, HKDF-SHA256 and AES-128-GCM, with no extensions.
		config := slices.Concat([]byte{1, 0, 0x20}, sized(key.PublicKey().Bytes()), sized([]byte{0, 1, 0, 1}),
			[]byte{0, byte(len(c.outer))}, []byte(c.outer), sized(nil))
		client := tls.Client(netnstest.Dial(t, guest.Peer, "tcp", other4+":443"), &tls.Config{
			ServerName: c.inner, EncryptedClientHelloConfigList: sized(append([]byte{0xfe, 0x0d}, sized(config)...)),
		})
		requireRefused(t, client.Handshake()) // the server only notes the connection
		require.Len(t, arrived, c.want, c.outer)
	}
}
