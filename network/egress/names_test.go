package egress_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestNamesMatchAlikeOverTLSAndHTTP(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP+":443", svcIP+":80")
	w.put(only("svc.example.com", "*.example.org"))
	for name, want := range map[string]bool{
		"svc.example.com": true, "svc.example.com.": true, "SVC.Example.COM": true, "a.b.example.org": true,
		"example.org": false, "badexample.org": false, "x/y z.example.org": false, "a.svc.example.com": false,
		"svc.example.com..": false, "svc.example.com\x00.test": false, svcIP: false, "": false,
	} {
		w.zone.Set(network.NormalizeHost(name), svcIP)
		assert.Equal(t, want, w.reaches(svcIP+":443", hello(name)), "TLS to %q", name)
		assert.Equal(t, want, w.reaches(svcIP+":80", request(name)), "HTTP to %q", name)
	}
	assert.Subset(t, []string{"svc.example.com", "a.b.example.org"}, w.lookups.all(), "a lookup carries a denied name out")
}

func TestTheHostOfARequest(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":80")
	w.put(only(svc))
	for head, want := range map[string]bool{
		"GET / HTTP/1.1\r\nHost: svc.example.org:80\r\n\r\n":                         true,
		"GET / HTTP/1.0\nhost:svc.example.org\n\n":                                   true,
		"GET /100% HTTP/1.1\r\nHost: svc.example.org\r\n\r\n":                        true,
		"OPTIONS * HTTP/1.1\r\nHost: svc.example.org\r\n\r\n":                        true,
		"PUT / HTTP/1.1\r\nHost: svc.example.org\r\nContent-Length: 9\r\n\r\nso far": true,
		"GET http://svc.example.org/ HTTP/1.1\r\nHost: svc.example.org\r\n\r\n":      true,
		"GET http://other.test/ HTTP/1.1\r\nHost: svc.example.org\r\n\r\n":           false,
		"GET http://svc.example.org/ HTTP/1.1\r\nHost: other.test\r\n\r\n":           false,
		"CONNECT other.test:443 HTTP/1.1\r\nHost: svc.example.org\r\n\r\n":           false,
		"GET / HTTP/1.1\r\nHost: svc.example.org\r\nHost: other.test\r\n\r\n":        false,
		"GET / HTTP/1.0\r\n\r\n":  false,
		"SSH-2.0-OpenSSH_9.2\r\n": false,
		"\x00\x01binary":          false,
	} {
		assert.Equal(t, want, w.reaches(svcIP+":80", []byte(head)), "%q", head)
	}
}

func TestAHelloThatAServerCouldReadOtherwiseHasNoName(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":443")
	w.put(only(svc))
	for what, message := range map[string][]byte{
		"two extensions": helloMessage(nameExtension(svc), nameExtension("other.test")),
		"two names":      helloMessage(nameExtension(svc, "other.test")),
		"a port":         helloMessage(nameExtension(svc + ":443")),
		"wide letters":   helloMessage(nameExtension("ｓvc.example.org")),
		"no extension":   helloMessage(),
	} {
		assert.False(t, w.reaches(svcIP+":443", records(message, 1<<14)), what)
	}
	assert.Empty(t, w.dials.all())
}

func TestNamesCountOnlyOnTheirOwnPorts(t *testing.T) {
	w := newWorld(t)
	w.put(only(svc))
	assert.False(t, w.reaches(svcIP+":8443", hello(svc)))
	assert.False(t, w.reaches(svcIP+":8080", request(svc)))
	assert.False(t, w.reaches(svcIP+":443", request(svc)))
	assert.False(t, w.reaches(svcIP+":80", hello(svc)))
	assert.Empty(t, w.dials.all())
}

func TestTLSPassesUntouchedToWhereTheNameResolves(t *testing.T) {
	w, server := newWorld(t), newIdentity(t, svc)
	w.serve(svcIP+":443", func(conn net.Conn) { echo(tls.Server(conn, server.serverConfig())) })
	w.put(only("SVC.example.org"))

	require.NoError(t, echoes(tls.Client(w.dial(otherIP+":443"), &tls.Config{ServerName: svc, RootCAs: server.pool}), ping))
	assert.Equal(t, []string{svcIP + ":443"}, w.dials.all(), "the guest's address is ignored")
	assert.Equal(t, []egress.Event{event(svcIP+":443", svc, true, network.ReasonAllowOut, "SVC.example.org")}, w.events.all())
}

func TestAGuestMayKeepAnAddressPastItsTTL(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP+":443", otherIP+":443")
	w.put(only(svc))
	require.True(t, w.reaches(svcIP+":443", hello(svc)))
	w.zone.Set(svc, otherIP)
	require.True(t, w.reaches(svcIP+":443", hello(svc)))
	assert.Equal(t, []string{svcIP + ":443", otherIP + ":443"}, w.dials.all())
}

func TestANameCannotOpenAnAlwaysDeniedAddress(t *testing.T) {
	w := newWorld(t)
	w.profile.Block = []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")}
	w.put(only("*"))
	for _, blocked := range []string{"10.0.0.1", "127.0.0.1", "169.254.0.1", "0.0.0.0", "::", "::1", "fd00::1", "fe80::1%lo", "::ffff:10.0.0.1", "198.51.100.1"} {
		w.zone.Set(svc, blocked)
		assert.False(t, w.reaches(svcIP+":443", hello(svc)), blocked)
	}
	assert.Empty(t, w.dials.all())
	w.requireEvent(event("10.0.0.1:443", svc, false, network.ReasonBlocked, "10.0.0.0/8"))
}

func TestEachResultIsCheckedAndTriedInTurn(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":443")
	w.zone.Set(svc, "2001:db8::1", "2001:db8::2", otherIP, "10.0.0.1", svcIP)
	w.put(only(svc))
	require.True(t, w.reaches(svcIP+":443", hello(svc)))
	assert.Equal(t, []string{"[2001:db8::1]:443", otherIP + ":443", "[2001:db8::2]:443", svcIP + ":443"}, w.dials.all())
	assert.Equal(t, []egress.Event{event(svcIP+":443", svc, true, network.ReasonAllowOut, svc)}, w.events.all())
}

func TestANameCannotOpenAnotherSandbox(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.Attach("neighbor", addrs(svcIP)))
	w.put(only(svc))
	assert.False(t, w.reaches(otherIP+":443", hello(svc)))
	assert.Empty(t, w.dials.all())
	w.requireEvent(event(svcIP+":443", svc, false, egress.ReasonLocal, ""))
}

func TestAMappedAddressCountsAsIPv4(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":7")
	w.put(only(svcIP))
	assert.True(t, w.reaches("[::ffff:"+svcIP+"]:7", ping))
	assert.False(t, w.reaches("[::ffff:203.0.113.7]:7", ping))
	w.requireEvent(event("203.0.113.7:7", "", false, network.ReasonDenyOut, network.AllTraffic))
}

func TestALargeHelloInPiecesIsReadWhole(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":443")
	w.put(only(svc))
	for _, size := range []int{2 << 10, 6 << 10} {
		for _, recordSize := range []int{1, 3, 700, 1 << 14} {
			stream := records(helloMessage(padding(size), nameExtension(svc)), recordSize)
			conn := w.dial(svcIP + ":443")
			for piece := range slices.Chunk(stream, 301) {
				_, err := conn.Write(piece)
				require.NoError(t, err)
			}
			got := make([]byte, len(stream))
			_, err := io.ReadFull(conn, got)
			require.NoError(t, err, "%d bytes in records of %d", size, recordSize)
			require.Equal(t, stream, got)
		}
	}
}

func TestTheFirstBytesAreBoundedInSize(t *testing.T) {
	w := newWorld(t)
	w.put(only(svc))
	assert.False(t, w.reaches(svcIP+":443", records(helloMessage(padding(60<<10), nameExtension(svc)), 16)))
	assert.False(t, w.reaches(svcIP+":80", []byte("GET / HTTP/1.1\r\nHost: "+svc+"\r\nCookie: "+strings.Repeat("x", 65<<10))))
	assert.Empty(t, w.dials.all())
}

func TestTheFirstBytesAreBoundedInTime(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) { o.HelloTimeout = 10 * time.Millisecond })
	w.put(only(svc))
	for address, first := range map[string][]byte{svcIP + ":443": hello(svc)[:20], svcIP + ":80": request(svc)[:20], otherIP + ":443": nil} {
		conn := w.dial(address)
		_, _ = conn.Write(first)
		netnstest.RequireEnded(t, conn)
		w.requireEvent(event(address, "", false, network.ReasonDenyOut, network.AllTraffic))
	}
}

func TestAServerMaySpeakFirst(t *testing.T) {
	w, _ := newRulesWorld(t)
	for _, body := range []string{open, only(svc, otherIP), with(only(svc, otherIP), rule(svc, secret))} {
		w.put(body)
		for _, port := range []string{":22", ":80", ":443"} {
			guest, server := w.pair(otherIP + port)
			_, err := server.Write([]byte("220 ready\r\n"))
			require.NoError(t, err)
			banner, err := bufio.NewReader(guest).ReadString('\n')
			require.NoError(t, err, "%s on port %s", body, port)
			assert.Equal(t, "220 ready\r\n", banner)
			go echo(server)
			require.NoError(t, echoes(guest, ping))
		}
	}
	assert.Len(t, w.events.all(), 9)
}

func TestASilentGuestIsRefusedWhenNoNameCanHelp(t *testing.T) {
	w := newWorld(t)
	w.put(only(svc))
	requireReset(t, w.dial(svcIP+":22"))
	requireReset(t, w.dial("10.0.0.1:443"))
	w.put(closed)
	requireReset(t, w.dial(svcIP+":443"))
	requireReset(t, w.dial(svcIP+":80"))
}

func answerTo(t *testing.T, conn net.Conn, head []byte) (status int, body string) {
	t.Helper()
	_, err := conn.Write(head)
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func TestDeniedHTTPIsToldWhy(t *testing.T) {
	w := newWorld(t)
	w.zone.Set("inside.example.org", "10.0.0.1")
	for _, c := range []struct{ policy, host, want string }{
		{only(svc), "other.test", "other.test (denyOut: 0.0.0.0/0)"},
		{only(svc), "<b>", svcIP + ":80 (denyOut: 0.0.0.0/0)"},
		{only("*.example.org"), "inside.example.org", "inside.example.org (blocked: 10.0.0.0/8)"},
		{`{"allow_internet_access":false}`, svc, svc + " (internetOff)"},
	} {
		w.put(c.policy)
		upload := "POST / HTTP/1.1\r\nHost: " + c.host + "\r\nContent-Length: 20000\r\n\r\n" + strings.Repeat("x", 20000)
		status, body := answerTo(t, w.dial(svcIP+":80"), []byte(upload))
		assert.Equal(t, http.StatusForbidden, status)
		assert.Equal(t, "the sandbox's network policy denies "+c.want+"\n", body)
	}
}

func TestAnUnreachableServerIsNotADenial(t *testing.T) {
	w := newWorld(t)
	w.put(only("*.example.org"))
	for _, name := range []string{svc, "unknown.example.org"} {
		status, _ := answerTo(t, w.dial(svcIP+":80"), request(name))
		assert.Equal(t, http.StatusBadGateway, status)
		w.requireEvent(event(svcIP+":80", name, true, network.ReasonAllowOut, "*.example.org"))
	}
	assert.Len(t, w.events.all(), 2)
	assert.Contains(t, w.log(), "connection refused")
}

func TestANetResolverIsAskedForTheRootedName(t *testing.T) {
	var asked dnsServer
	w := newWorld(t, func(o *egress.Options) {
		world := o.Dialer
		o.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return world.DialContext(ctx, "udp", dnsAddress)
		}}
	})
	w.serveDNS(dnsAddress, &asked)
	w.echoAt(svcIP + ":443")
	w.put(only("intranet"))
	require.True(t, w.reaches(otherIP+":443", hello("intranet")))
	assert.Equal(t, []string{"intranet."}, slices.Compact(asked.names()))

	// This machine may have no search domain to show the difference, but an error does.
	w.servers.Clear()
	require.False(t, w.reaches(otherIP+":443", hello("intranet")))
	assert.Contains(t, w.log(), "lookup intranet.")
}

func TestTheGatewayAgreesWithDecide(t *testing.T) {
	w, random := newWorld(t), rand.New(rand.NewPCG(1, 2))
	hosts := map[string]string{"a.test": svcIP, "b.a.test": otherIP, "c.test": "2001:db8::1", "d.test": "10.0.0.1"}
	first := map[uint16]func(string) []byte{80: request, 443: hello, 8443: hello}
	var destinations []network.Destination
	for name, ip := range hosts {
		w.zone.Set(name, ip)
		for port := range first {
			addr := netip.AddrPortFrom(netip.MustParseAddr(ip), port)
			w.echoAt(addr.String())
			destinations = append(destinations, network.Destination{Addr: addr, Host: name})
		}
	}
	some := func(entries ...string) string {
		entries = slices.DeleteFunc(entries, func(string) bool { return random.IntN(3) > 0 })
		return strings.ReplaceAll(fmt.Sprintf("%q", entries), " ", ",")
	}
	verdicts := map[bool]int{}
	for i := range 50 {
		body := `{"denyOut":["0.0.0.0/0"],"allowOut":` + some("a.test", "*.a.test", "*.test", "d.test", otherIP, "2001:db8::/32") + "}"
		if i%2 == 0 {
			body = `{"denyOut":` + some(svcIP, "203.0.113.0/24", "::/0") + `,"allowOut":` + some(otherIP, "10.0.0.0/8") + "}"
		}
		w.put(body)
		policy := policytest.Compile(t, w.profile, body)
		for _, d := range destinations {
			want := policy.Decide(d).Allowed
			verdicts[want]++
			require.Equal(t, want, w.reaches(d.Addr.String(), first[d.Addr.Port()](d.Host)), "%v under %s", d, body)
		}
	}
	assert.Greater(t, min(verdicts[true], verdicts[false]), 100)
}

func TestASandboxAtItsMemoryLimitIsToldSoAndItsStreamsGoOn(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) { o.MaxBufferBytes = 1 })
	w.echoAt(svcIP + ":443")
	w.put(only(svc))
	w.putFor("neighbor", only(svc))
	stream := w.stream(svcIP+":443", hello(svc))
	large := records(helloMessage(padding(60_000)), 1<<14)
	for range 40 {
		_, _ = w.dial(svcIP + ":443").Write(large[:len(large)-1])
	}
	w.requireEvent(event(svcIP+":443", "", false, egress.ReasonLimit, ""))
	assert.NoError(t, echoes(stream, noise(50_000)))
	assert.NoError(t, echoes(w.dialAs("neighbor", svcIP+":443"), hello(svc)))
	for _, e := range w.events.all() {
		assert.NotEqual(t, network.ReasonDenyOut, e.Decision.Reason, "the policy denied nothing")
	}
}
