package egress_test

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const (
	proxyIP      = "198.51.100.80"
	proxyAddress = proxyIP + ":1080"
)

func proxy(address, password, more string) string {
	return fmt.Sprintf(`"egressProxy":{"address":%q,"username":"tenant","password":%q%s}`, address, password, more)
}

var viaProxy = proxy(proxyAddress, secret, "")

// serveSOCKS runs a SOCKS5 server, inside TLS if it has an identity, that knows
// every name as svcIP. It returns the targets that it was asked for.
func (w *world) serveSOCKS(id *identity) *record[string] {
	targets := new(record[string])
	w.t.Cleanup(w.requireNoSecretTold)
	w.serve(proxyAddress, func(conn net.Conn) {
		if id != nil {
			conn = tls.Server(conn, id.serverConfig())
		}
		host, port, ok := greetSOCKS(conn)
		if !ok {
			return
		}
		targets.add(net.JoinHostPort(host, port))
		if _, err := netip.ParseAddr(host); err != nil {
			host = svcIP
		}
		loopback, ok := w.servers.Load("tcp " + net.JoinHostPort(host, port))
		if !ok {
			_, _ = conn.Write([]byte{5, 5, 0, 1, 0, 0, 0, 0, 0, 0})
			return
		}
		server, err := net.Dial("tcp", loopback.(string))
		if err != nil {
			return
		}
		defer server.Close()
		_, _ = conn.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
		go func() {
			_, _ = io.Copy(server, struct{ io.Reader }{conn})
			_ = server.(*net.TCPConn).CloseWrite()
		}()
		_, _ = io.Copy(conn, struct{ io.Reader }{server})
	})
	return targets
}

func greetSOCKS(conn net.Conn) (host, port string, ok bool) {
	const byPassword, ipv4, name = 2, 1, 3
	ok = true
	read := func(n int) []byte {
		field := make([]byte, n)
		_, err := io.ReadFull(conn, field)
		ok = ok && err == nil
		return field
	}
	counted := func() []byte { return read(int(read(1)[0])) }
	if read(1); !slices.Contains(counted(), byPassword) {
		return "", "", false
	}
	_, _ = conn.Write([]byte{5, byPassword})
	if read(1); string(counted()) != "tenant" || string(counted()) != secret {
		_, _ = conn.Write([]byte{1, 1})
		return "", "", false
	}
	_, _ = conn.Write([]byte{1, 0})
	switch read(4)[3] {
	case name:
		host = string(counted())
	case ipv4:
		host = net.IP(read(4)).String()
	default:
		host = net.IP(read(16)).String()
	}
	port = strconv.Itoa(int(binary.BigEndian.Uint16(read(2))))
	return host, port, ok
}

func (w *world) requireOnlyTheProxyDialed() {
	w.t.Helper()
	require.Equal(w.t, []string{proxyAddress}, slices.Compact(w.dials.all()))
}

func TestAllAllowedTCPGoesThroughTheProxy(t *testing.T) {
	w := newWorld(t)
	targets := w.serveSOCKS(nil)
	w.echoAt(svcIP+":443", svcIP+":80", otherIP+":22", "[2001:db8::1]:7")
	w.put(with(only(svc, otherIP, "2001:db8::1", "10.0.0.1"), viaProxy))

	assert.True(t, w.reaches("203.0.113.99:443", hello("SVC.example.org.")))
	assert.True(t, w.reaches("203.0.113.99:80", request(svc)))
	assert.True(t, w.reaches(otherIP+":22", ping))
	assert.True(t, w.reaches("[2001:db8::1]:7", ping))
	assert.False(t, w.reaches(svcIP+":443", hello("other.test")))
	assert.False(t, w.reaches("10.0.0.1:7", ping))
	assert.False(t, w.reaches(proxyAddress, ping), "the proxy is not opened to the guest")

	assert.Equal(t, []string{svc + ":443", svc + ":80", otherIP + ":22", "[2001:db8::1]:7"}, targets.all())
	assert.Empty(t, w.lookups.all(), "the proxy resolves names")
	w.requireOnlyTheProxyDialed()
}

func TestBannersAndHalfClosesPassTheProxy(t *testing.T) {
	id := newIdentity(t, "proxy.test")
	for more, id := range map[string]*identity{"": nil, proxyTLS("proxy.test", id): id} {
		t.Run(fmt.Sprint("TLS ", id != nil), func(t *testing.T) {
			w := newWorld(t)
			w.serveSOCKS(id)
			w.put(with(open, proxy(proxyAddress, secret, more)))
			guest, server := w.pair(svcIP + ":22")
			_, err := server.Write(ping)
			require.NoError(t, err)
			_, err = io.ReadFull(guest, make([]byte, len(ping)))
			require.NoError(t, err)
			sendAll(t, guest, server, noise(1<<20))
			sendAll(t, server, guest, noise(1<<20))
			w.requireOnlyTheProxyDialed()
		})
	}
}

func proxyTLS(serverName string, root *identity) string {
	return fmt.Sprintf(`,"tls":{"enabled":true,"serverName":%q,"caCert":%q}`, serverName, root.pem)
}

func TestTheProxysCertificateIsVerified(t *testing.T) {
	w, id := newWorld(t), newIdentity(t, "proxy.test")
	targets := w.serveSOCKS(id)
	w.zone.Set("proxy.test", proxyIP)
	w.echoAt(svcIP + ":7")
	for _, more := range []string{proxyTLS("other.test", id), proxyTLS("", newIdentity(t, "proxy.test")), `,"tls":{"enabled":true}`} {
		w.put(with(open, proxy("proxy.test:1080", secret, more)))
		assert.False(t, w.reaches(svcIP+":7", ping))
	}
	assert.Empty(t, targets.all())
	w.put(with(open, proxy("proxy.test:1080", secret, proxyTLS("", id))))
	assert.True(t, w.reaches(svcIP+":7", ping))
	w.requireOnlyTheProxyDialed()
}

func TestNothingGoesDirectWhenTheProxyFails(t *testing.T) {
	for name, start := range map[string]func(*world){
		"is down":            func(*world) {},
		"hangs up":           func(w *world) { w.serve(proxyAddress, func(net.Conn) {}) },
		"is no SOCKS server": func(w *world) { w.serve(proxyAddress, func(c net.Conn) { _, _ = c.Write(request(svc)) }) },
		"refuses the login":  func(w *world) { w.serveSOCKS(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			start(w)
			w.echoAt(otherIP+":7", svcIP+":80")
			w.put(with(only(svc, otherIP), proxy(proxyAddress, "wrong "+secret, "")))
			assert.False(t, w.reaches(otherIP+":7", ping))
			status, _ := answerTo(t, w.dial(svcIP+":80"), request(svc))
			assert.Equal(t, http.StatusBadGateway, status)
			w.requireOnlyTheProxyDialed()
			assert.Contains(t, w.log(), "not reached")
			w.requireNoSecretTold()
		})
	}
}

func TestTheProxysAddressIsCheckedWhenDialing(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.Attach("neighbor", addrs(otherIP)))
	w.put(with(open, proxy("proxy.test:1080", secret, "")))
	for _, ip := range []string{"10.0.0.1", "127.0.0.1", "::ffff:192.168.0.1", otherIP} {
		w.zone.Set("proxy.test", ip)
		assert.False(t, w.reaches(svcIP+":7", ping))
	}
	assert.Empty(t, w.dials.all())
	w.requireEvent(event("10.0.0.1:1080", "proxy.test", false, network.ReasonBlocked, "10.0.0.0/8"))
	w.requireEvent(event(otherIP+":1080", "proxy.test", false, egress.ReasonLocal, ""))
}

func TestTheProxysAddressIsRefusedOnceThereIsNoPolicy(t *testing.T) {
	var w *world
	w = newWorld(t, func(o *egress.Options) {
		o.KeepOpenFlows = true
		o.Resolver = resolverFunc(func(string) []netip.Addr {
			assert.NoError(t, w.Apply(box, 9, nil))
			return addrs("10.0.0.1")
		})
	})
	w.put(with(open, proxy("proxy.test:1080", secret, "")))
	assert.False(t, w.reaches(svcIP+":7", ping))
	assert.Empty(t, w.dials.all())
}

func TestAFlowEndsOnlyIfItsProxyChanges(t *testing.T) {
	w := newWorld(t)
	w.serveSOCKS(nil)
	w.echoAt(svcIP + ":443")
	w.put(only(svc))
	direct := w.stream(svcIP+":443", hello(svc))
	w.put(with(only(svc), viaProxy))
	requireReset(t, direct)
	w.requireEvent(event(svcIP+":443", svc, false, egress.ReasonRerouted, ""))

	for _, change := range []string{only(svc), with(only(svc), proxy(proxyAddress, "new", "")), with(only("other.test"), viaProxy)} {
		w.put(with(only(svc), viaProxy))
		proxied := w.stream(svcIP+":443", hello(svc))
		w.put(with(only("*.example.org"), viaProxy))
		require.NoError(t, echoes(proxied, ping))
		w.put(change)
		requireReset(t, proxied)
	}
}

func TestAProxyAddedDuringTheLookupIsUsed(t *testing.T) {
	var w *world
	proxied := policytest.Compile(t, network.E2B(), with(only(svc), viaProxy))
	w = newWorld(t, func(o *egress.Options) {
		o.Resolver = resolverFunc(func(string) []netip.Addr {
			assert.NoError(t, w.Apply(box, 9, proxied))
			return addrs(svcIP)
		})
	})
	w.serveSOCKS(nil)
	w.echoAt(svcIP + ":443")
	w.put(only(svc))
	assert.True(t, w.reaches(svcIP+":443", hello(svc)))
	w.requireOnlyTheProxyDialed()
}

func TestRulesApplyThroughTheProxy(t *testing.T) {
	_, x := newRulesWorld(t)
	targets := x.serveSOCKS(nil)
	x.serveHTTPS(svcIP, http2, x.site, tellKey)
	for _, allowed := range []string{svc, svcIP} {
		x.put(with(with(only(allowed), viaProxy), rule(svc, secret)))
		assert.Equal(t, ok(secret), x.guest(box, svcIP, http2, x.ca).get(svc))
		assert.Contains(t, targets.all(), allowed+":443", "the proxy gets what the policy allowed")
	}
	x.requireOnlyTheProxyDialed()
}
