package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/sandbox"
)

// allowOnly returns a network, or the body of a PUT, that denies all else.
func allowOnly(entries ...string) string {
	return `{"denyOut":["0.0.0.0/0"],"allowOut":["` + strings.Join(entries, `","`) + `"]}`
}

// curlAt fetches a URL from an address of the guest's choice. It returns the
// body, or "" on any failure.
func (f *fixture) curlAt(g guest, addr, url string) string {
	f.t.Helper()
	body, err := netnstest.Curl(f.t, g.Namespace, "--fail", "--cacert", f.rootFile, "--connect-to", "::"+net.JoinHostPort(addr, ""), url)
	if err != nil {
		require.NotContains(f.t, body, "curl: (28)", "a refusal must be prompt")
		return ""
	}
	return body
}

func TestCurlAgreesWithDecideByName(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	f := newFixture(t)
	f.serveWeb(nil)
	addrs := map[string]string{
		"example.org": "203.0.113.1", "a.example.org": "203.0.113.2", "b.example.org": "2001:db8:1::3", "a.example.com": "2001:db8:1::4",
	}
	for name, addr := range addrs {
		f.zone.Set(name, addr)
	}
	g := f.create(`{}`)
	verdicts := map[bool]int{}
	for _, body := range []string{
		allowOnly("a.example.org", "a.example.com"),
		allowOnly("*.example.org"),
		allowOnly("example.org", "2001:db8:1::3"),
		`{"denyOut":["203.0.113.2","2001:db8:1::4"]}`,
	} {
		f.update(g, body)
		sb, err := f.sandboxes.Get(t.Context(), sandbox.Ref{ID: g.ID, AnyOwner: true})
		require.NoError(t, err)
		policy, err := f.sandboxes.Profile().Compile(sb.Network)
		require.NoError(t, err)
		for name, addr := range addrs {
			for scheme, port := range map[string]uint16{"http": 80, "https": 443} {
				want := policy.Decide(network.Destination{Host: name, Addr: netip.AddrPortFrom(netip.MustParseAddr(addr), port)})
				require.Equal(t, want.Allowed, f.curlAt(g, addr, scheme+"://"+name) == addr, "%s://%s under %s", scheme, name, body)
				verdicts[want.Allowed]++
			}
		}
	}
	require.Equal(t, map[bool]int{true: 16, false: 16}, verdicts)
}

func TestAllowedNameDoesNotOpenTheGuestsAddress(t *testing.T) {
	f := newFixture(t)
	f.serveWeb(nil)
	f.zone.Set("a.example.org", "203.0.113.2")
	g := f.create(allowOnly("a.example.org"))
	arrived := netnstest.Count(t, f.in.Namespace, netnstest.To("203.0.113.66"))
	require.Equal(t, "203.0.113.2", f.curlAt(g, "203.0.113.66", "http://a.example.org"))
	require.Equal(t, "203.0.113.2", f.curlAt(g, "203.0.113.66", "https://a.example.org"))
	require.Zero(t, arrived())
}

// clientHello returns a TLS hello of about size bytes, with the name last, in
// records of 500 bytes.
func clientHello(name string, size int) (records [][]byte) {
	sized := func(parts ...[]byte) []byte {
		data := slices.Concat(parts...)
		return append(binary.BigEndian.AppendUint16(nil, uint16(len(data))), data...)
	}
	padding := slices.Concat([]byte{0, 21}, sized(make([]byte, size)))
	serverName := slices.Concat([]byte{0, 0}, sized(sized([]byte{0}, sized([]byte(name)))))
	hello := slices.Concat([]byte{1, 0}, sized([]byte{3, 3}, make([]byte, 33), sized([]byte{0xc0, 0x2b}), []byte{1, 0}, sized(padding, serverName)))
	for fragment := range slices.Chunk(hello, 500) {
		records = append(records, slices.Concat([]byte{22, 3, 1}, sized(fragment)))
	}
	return records
}

// echoed reports whether what a guest writes to a port comes back whole.
func echoed(t *testing.T, g guest, port string, writes ...[]byte) bool {
	t.Helper()
	conn := netnstest.Dial(t, g.Namespace, "tcp", "203.0.113.66:"+port)
	defer conn.Close()
	for _, data := range writes {
		_, _ = conn.Write(data)
	}
	sent := slices.Concat(writes...)
	got := make([]byte, len(sent))
	// After a TLS alert, the gateway waits for the client to close.
	if _, err := io.ReadFull(conn, got[:1]); err != nil || got[0] != sent[0] {
		return false
	}
	_, _ = io.ReadFull(conn, got[1:])
	return slices.Equal(sent, got)
}

func requestFor(host string) []byte { return []byte("GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n") }

func TestNamesMatchAlikeOnEveryPath(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.in.ServeEcho(":80"))
	require.NoError(t, f.in.ServeEcho(":443"))
	for _, name := range []string{"svc.example.org", "a.b.example.org", "example.org", "badexample.org", "x/y z.example.org"} {
		f.zone.Set(name, "203.0.113.2")
	}
	g := f.create(`{}`)
	for _, c := range []struct {
		behavior, entry string
		names           map[string]bool
	}{
		{"case and a final dot are ignored", "svc.example.org", map[string]bool{"svc.example.org.": true, "SVC.Example.ORG": true}},
		{"a wildcard covers only names below it", "*.example.org", map[string]bool{
			"a.b.example.org": true, "example.org": false, "badexample.org": false, "x/y z.example.org": false,
		}},
	} {
		f.update(g, allowOnly(c.entry))
		t.Run(c.behavior, func(t *testing.T) {
			for name, want := range c.names {
				require.Equal(t, want, echoed(t, g, "80", requestFor(name)), "Host %s", name)
				require.Equal(t, want, echoed(t, g, "443", clientHello(name, 0)...), "SNI %s", name)
			}
		})
	}
}

func TestLargeHelloInPiecesIsReadWhole(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.in.ServeEcho(":443"))
	f.zone.Set("a.example.org", "203.0.113.2")
	f.zone.Set("b.example.org", "203.0.113.2")
	g := f.create(allowOnly("a.example.org"))
	for _, size := range []int{2 << 10, 6 << 10} {
		for name, want := range map[string]bool{"a.example.org": true, "b.example.org": false} {
			writes := slices.Collect(slices.Chunk(slices.Concat(clientHello(name, size)...), 333))
			require.Equal(t, want, echoed(t, g, "443", writes...), "%s in %d bytes", name, size)
		}
	}
}

func TestBannerArrivesWhileTheClientOnlyReads(t *testing.T) {
	// A gateway that waited for the client would outlast the test's patience.
	f := newFixture(t, func(c *config) { c.node.Gateway.HelloTimeout = 10 * netnstest.Patience })
	ports := []string{":22", ":80", ":443"}
	for _, port := range ports {
		require.NoError(t, f.in.ServeTCP(port, func(conn net.Conn) { fmt.Fprint(conn, "SSH-2.0\r\n") }))
	}
	require.NoError(t, f.in.ServeSOCKS(netip.MustParseAddrPort("198.51.100.10:1080"), "me", "word", &f.zone))
	g := f.create(`{}`)
	for _, extra := range []string{
		``,
		`"rules":{"a.example.org":[{"transform":{"headers":{"X-Key":"1"}}}]},`,
		`"egressProxy":{"address":"198.51.100.10:1080","username":"me","password":"word"},`,
	} {
		f.update(g, "{"+extra+allowOnly("a.example.org", "203.0.113.9")[1:])
		for _, port := range ports {
			banner, err := bufio.NewReader(netnstest.Dial(t, g.Namespace, "tcp", "203.0.113.9"+port)).ReadString('\n')
			require.NoError(t, err, "port %s with %s", port, extra)
			require.Equal(t, "SSH-2.0\r\n", banner)
		}
	}
}

func TestNameWorksAfterItsTTLWithNoNewLookup(t *testing.T) {
	f := newFixture(t, withDefaultDNS(t, "198.51.100.53"))
	f.serveWeb(nil)
	var zone internet.Zone // its answers expire at once
	zone.Set("a.example.org", "203.0.113.2")
	require.NoError(t, f.in.ServeDNS("198.51.100.53:53", &zone))
	g := f.create(allowOnly("a.example.org"))
	netnstest.Require(t, "dig")
	answer, err := g.Run("dig", "-r", "+short", "@198.51.100.53", "a.example.org")
	require.NoError(t, err)

	for _, current := range []string{"203.0.113.2", "203.0.113.3"} {
		f.zone.Set("a.example.org", current)
		require.Equal(t, current, f.curlAt(g, strings.TrimSpace(answer), "https://a.example.org"))
	}
	require.Len(t, zone.Asked(), 1)
}

func TestNoResolverIsReachableWithTheInternetOff(t *testing.T) {
	f := newFixture(t)
	netnstest.Require(t, "dig")
	var zone internet.Zone
	zone.Set("a.example.org", "203.0.113.2")
	require.NoError(t, f.in.ServeDNS("198.51.100.53:53", &zone))
	g := f.create(`{}`)
	answers := func(transport string) bool {
		_, err := g.Run("dig", "-r", "+tries=1", transport, "@198.51.100.53", "a.example.org")
		return err == nil
	}
	require.True(t, answers("+notcp") && answers("+tcp"))

	f.update(g, `{"allow_internet_access":false,"dnsServers":["198.51.100.53"]}`)
	require.False(t, answers("+notcp") || answers("+tcp"))
	require.Len(t, zone.Asked(), 2)
}

func TestDeniedPlainHTTPIsToldWhy(t *testing.T) {
	f := newFixture(t)
	g := f.create(allowOnly("a.example.org"))
	conn := netnstest.Dial(t, g.Namespace, "tcp", "203.0.113.66:80")
	_, err := conn.Write(requestFor("b.example.org"))
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusForbidden, response.StatusCode)
	require.Contains(t, string(body), "denyOut")

	decisions := f.decisions()
	require.NotEmpty(t, decisions)
	require.Equal(t, []egress.Event{{
		Duration:    decisions[0].Duration,
		SandboxID:   g.ID,
		Destination: network.Destination{Addr: netip.MustParseAddrPort("203.0.113.66:80"), Host: "b.example.org"},
		Decision:    network.Decision{Reason: network.ReasonDenyOut, Entry: network.AllTraffic},
	}}, decisions)
	require.Empty(t, f.zone.Asked(), "a lookup would carry the name out")
}
