package egress_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

func proxyOnly(o *egress.Options) {
	o.ProxyOnly, o.Extensions = true, network.FeaturePorts|network.FeatureNamePorts
}

// proxyListener is a listener of a world's forward proxy.
type proxyListener struct {
	t    *testing.T
	addr net.Addr
}

func (w *world) forwardProxyOn(listener net.Listener, options egress.ProxyOptions) proxyListener {
	go func() { _ = w.ServeProxy(listener, options) }() // the world's Shutdown ends it
	return proxyListener{w.t, listener.Addr()}
}

func (w *world) forwardProxy(options egress.ProxyOptions) proxyListener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(w.t, err)
	return w.forwardProxyOn(listener, options)
}

func (w *world) boxProxy() proxyListener { return w.forwardProxy(egress.ProxyOptions{SandboxID: box}) }

// proxyClient is a connection to a forward proxy.
type proxyClient struct {
	net.Conn
	t  *testing.T
	in *bufio.Reader
}

func (d proxyListener) dial() *proxyClient {
	conn, err := net.Dial(d.addr.Network(), d.addr.String())
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(d.t, conn.SetDeadline(time.Now().Add(patience)))
	return &proxyClient{conn, d.t, bufio.NewReader(conn)}
}

func (c *proxyClient) Read(p []byte) (int, error) { return c.in.Read(p) }

// ask sends text, which may be empty, and reads one response.
func (c *proxyClient) ask(text string) answer {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	require.NoError(c.t, err)
	response, err := http.ReadResponse(c.in, nil)
	require.NoError(c.t, err)
	if response.ContentLength < 0 { // a tunnel
		return answer{status: response.StatusCode}
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusProxyAuthRequired {
		assert.Equal(c.t, `Basic realm="sandbox"`, response.Header.Get("Proxy-Authenticate"))
	}
	body, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return answer{response.StatusCode, string(body)}
}

func proxyHead(method, target string, fields ...string) string {
	return strings.Join(append([]string{method + " " + target + " HTTP/1.1"}, fields...), "\r\n") + "\r\n\r\n"
}

func (d proxyListener) connect(target string, fields ...string) answer {
	d.t.Helper()
	c := d.dial()
	defer c.Close()
	return c.ask(proxyHead("CONNECT", target, fields...))
}

func (d proxyListener) tunnel(target string) *proxyClient {
	d.t.Helper()
	c := d.dial()
	require.Equal(d.t, ok(""), c.ask(proxyHead("CONNECT", target)))
	return c
}

func basic(user, password string) string {
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// mirrorAt serves HTTP. A response has the server's address, and the request as it arrived.
func (w *world) mirrorAt(addresses ...string) {
	for _, address := range addresses {
		w.serve(address, func(conn net.Conn) {
			var seen strings.Builder
			for in := bufio.NewReader(io.TeeReader(conn, &seen)); ; seen.Reset() {
				r, err := http.ReadRequest(in)
				if err != nil {
					return
				}
				_, _ = io.Copy(io.Discard, r.Body)
				body := address + " " + seen.String()
				_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
			}
		})
	}
}

func TestTheForwardProxyIsNeverOpen(t *testing.T) {
	w := newWorld(t)
	token := func(context.Context, string) (network.Secret, error) { return network.Secret{}, nil }
	for _, options := range []egress.ProxyOptions{{}, {SandboxID: box, Token: token}} {
		listener := listen(t)
		require.ErrorContains(t, w.ServeProxy(listener, options), "exactly one of SandboxID, Token and Identify")
		assert.ErrorIs(t, listener.Close(), net.ErrClosed)
	}
	assert.Equal(t, http.StatusForbidden, w.boxProxy().connect(svc+":443").status, "before the first policy")
	w.put(open)
	assert.Equal(t, http.StatusForbidden, w.forwardProxy(egress.ProxyOptions{SandboxID: "unknown"}).connect(svc+":443").status)
	refusing := w.forwardProxy(egress.ProxyOptions{Identify: func(context.Context, net.Conn, network.Secret) (string, error) {
		return box, errors.New(secret)
	}})
	assert.Equal(t, http.StatusProxyAuthRequired, refusing.connect(svc+":443").status)
	assert.Empty(t, append(w.dials.all(), w.lookups.all()...))
	w.requireNoSecretTold()
}

func TestATokenSaysWhichSandboxIsCalling(t *testing.T) {
	w := newWorld(t)
	var tokens sync.Map
	tokens.Store(box, secret)
	tokens.Store("second", "other")
	proxy := w.forwardProxy(egress.ProxyOptions{Token: func(_ context.Context, id string) (network.Secret, error) {
		token, _ := tokens.LoadOrStore(id, "")
		return network.NewSecret(token.(string)), nil
	}})
	w.mirrorAt(svcIP + ":80")
	w.put(only(svc))
	w.putFor("second", closed)
	w.putFor("tokenless", open)
	valid := basic(box, secret)
	for _, field := range []string{
		"X-None: 1", basic(box, "other"), basic(box, secret[1:]), basic(box, ""), basic("tokenless", ""), basic("", secret),
		"Proxy-Authorization: Bearer " + secret, "Proxy-Authorization: Basic !", valid + "\r\n" + valid, valid[len("Proxy-"):],
	} {
		assert.Equal(t, http.StatusProxyAuthRequired, proxy.connect(svc+":80", field).status, field)
	}
	assert.Empty(t, append(w.dials.all(), w.lookups.all()...))
	assert.Equal(t, http.StatusForbidden, proxy.connect(svc+":80", basic("second", "other")).status)
	assert.Equal(t, ok(""), proxy.connect(svc+":80", strings.Replace(valid, "Basic", "basic", 1)))

	get := func(field string) string { return proxyHead("GET", "http://"+svc+"/", field) }
	mirrored := ok(svcIP + ":80 " + string(request(svc)))
	shared, rotated := proxy.dial(), proxy.dial()
	assert.Equal(t, []answer{mirrored, mirrored, mirrored}, []answer{shared.ask(get(valid)), shared.ask(get(valid)), rotated.ask(get(valid))})
	assert.Equal(t, http.StatusProxyAuthRequired, shared.ask(get(basic("second", "other"))).status)
	tokens.Store(box, "new")
	assert.Equal(t, http.StatusProxyAuthRequired, rotated.ask(get(valid)).status)
	w.requireNoSecretTold()
}

func TestASandboxWithNoAddressOnAUnixSocket(t *testing.T) {
	w := newWorld(t, proxyOnly, func(o *egress.Options) { o.Identify = nil })
	dir, err := os.MkdirTemp("", "") // t.TempDir may be too long for a socket
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	listener, err := net.Listen("unix", filepath.Join(dir, "s"))
	require.NoError(t, err)
	proxy := w.forwardProxyOn(listener, egress.ProxyOptions{SandboxID: "pod"})
	w.echoAt(svcIP + ":5432")
	w.putFor("pod", only(svc+":5432"))
	conn := proxy.tunnel(svc + ":5432")
	require.NoError(t, echoes(conn, ping))
	w.putFor("pod", closed)
	netnstest.RequireEnded(t, conn)
}

func TestAProxyOnlyGatewayRefusesUDP(t *testing.T) {
	w := newWorld(t, proxyOnly)
	w.put(only(svc, svcIP+":53"))
	body := only(svc, svcIP+":53/udp")
	_, err := w.profile.ParseUpdate([]byte(body))
	require.ErrorContains(t, err, "carries only TCP")
	require.ErrorContains(t, w.Apply(box, 9, policytest.Compile(t, network.Profile{Features: w.profile.Features}, body)), "carries only TCP")
}

func TestAProxyDenialGivesTheReasonAndTheEntry(t *testing.T) {
	w := newWorld(t, proxyOnly)
	w.SetHostAddress(netip.MustParseAddr(otherIP))
	w.zone.Set("inside.test", "10.0.0.1")
	w.zone.Set("node.test", otherIP)
	proxy := w.boxProxy()
	const all = " (denyOut: 0.0.0.0/0); to allow it, add "
	for _, c := range []struct{ policy, target, want string }{
		{only(svc), "Other.test.:443", "other.test" + all + `"other.test" to allowOut`},
		{only(svc), svc + ":22", svc + ":22" + all + `"svc.example.org:22" to allowOut`},
		{only(svc), svcIP + ":443", svcIP + ":443" + all + `"203.0.113.1:443" to allowOut`},
		{only(svc), "[2001:db8::1]:22", "[2001:db8::1]:22" + all + `"[2001:db8::1]:22" to allowOut`},
		{`{"denyOut":["` + svcIP + `"]}`, svc + ":443", svc + ` (denyOut: 203.0.113.1); to allow it, add "203.0.113.1" to allowOut`},
		{open, "10.0.0.1:443", "10.0.0.1:443 (blocked: 10.0.0.0/8)"},
		{open, "[::ffff:10.0.0.1]:443", "10.0.0.1:443 (blocked: 10.0.0.0/8)"},
		{only("*"), "inside.test:443", "inside.test (blocked: 10.0.0.0/8)"},
		{open, "node.test:443", "node.test (local)"},
		{open, otherIP + ":443", otherIP + ":443 (local)"},
	} {
		w.put(c.policy)
		want := answer{http.StatusForbidden, "the sandbox's network policy denies " + c.want + "\n"}
		assert.Equal(t, want, proxy.connect(c.target))
		assert.Equal(t, want, proxy.dial().ask(proxyHead("GET", "http://"+c.target+"/")))
	}
	assert.Empty(t, w.dials.all())
	assert.NotContains(t, w.lookups.all(), "other.test")

	w.put(closed)
	e2b := network.E2B()
	assert.Contains(t, w.forwardProxy(egress.ProxyOptions{SandboxID: box, Profile: &e2b}).connect(svcIP+":22").body, `add "203.0.113.1" to`)
}

type timingOutDialer struct{}

func (timingOutDialer) DialContext(context.Context, string, string) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded}
}

func TestAProxyFailureIsNotADenial(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) { o.MaxConnections = 1 })
	w.put(open)
	proxy := w.boxProxy()
	assert.Equal(t, http.StatusBadGateway, proxy.connect("unknown.test:443").status)

	w.putFor("full", open)
	w.echoAt(svcIP + ":7")
	proxy = w.forwardProxy(egress.ProxyOptions{SandboxID: "full"})
	proxy.tunnel(svc + ":7")
	assert.Equal(t, http.StatusServiceUnavailable, proxy.connect(svc+":7").status)

	slow := newWorld(t, func(o *egress.Options) { o.Dialer = timingOutDialer{} })
	slow.put(open)
	assert.Equal(t, http.StatusGatewayTimeout, slow.boxProxy().connect(svc+":443").status)
}

func TestAMalformedProxyRequestIsToldWhy(t *testing.T) {
	w := newWorld(t)
	w.put(open)
	proxy := w.boxProxy()
	for _, target := range []string{svc, svc + ":", svc + ":0", svc + ":65536", svc + ":+1", svc + ":80:443", "[" + svc + "]:443", "[fe80::1%lo]:1", "2001:db8::1:443", "a@" + svc + ":443", "203.0.113.01:443", ":443"} {
		assert.Contains(t, proxy.connect(target).body, "CONNECT needs a host and a port", target)
	}
	for text, want := range map[string]string{
		string(request(svc)): "send a whole http:// or https:// URL",
		proxyHead("GET", "http://a:"+secret+"@"+svc+":0/"):         "needs a valid host and port",
		proxyHead("GET", "http://"+svc+"/", "A: b", " folded"):     "malformed or folded",
		proxyHead("CONNECT", svc+":443", strings.Repeat("x", 7e4)): "too large",
		"PRI * HTTP/2.0\r\n\r\n":                                   "not HTTP/1.0 or HTTP/1.1",
		string(hello(svc)):                                         "plain HTTP proxy",
	} {
		got := proxy.dial().ask(text)
		assert.Contains(t, got.body, want)
		assert.NotContains(t, got.body, secret)
	}
	assert.Empty(t, w.dials.all())
}

func TestCallersThatSendNoRequestAreBounded(t *testing.T) {
	t.Run("in time", func(t *testing.T) {
		conn := newWorld(t, func(o *egress.Options) { o.HelloTimeout = 10 * time.Millisecond }).boxProxy().dial()
		_, _ = io.WriteString(conn, "CONNECT ")
		netnstest.RequireEnded(t, conn)
	})
	t.Run("in number", func(t *testing.T) {
		w := newWorld(t)
		w.echoAt(svcIP + ":7")
		w.put(open)
		proxy := w.boxProxy()
		kept, oldest := proxy.tunnel(svc+":7"), proxy.dial()
		for range 1024 {
			proxy.dial()
		}
		requireReset(t, oldest)
		require.NoError(t, errors.Join(echoes(kept, ping), echoes(proxy.tunnel(svc+":7"), ping)))
	})
	t.Run("for each sandbox's listener", func(t *testing.T) {
		w := newWorld(t)
		w.echoAt(svcIP + ":7")
		w.put(open)
		proxy, flooded := w.boxProxy(), w.forwardProxy(egress.ProxyOptions{SandboxID: "second"})
		slow := proxy.dial()
		proxy.tunnel(svc + ":7") // so slow has been accepted
		oldest := flooded.dial()
		for range 1024 {
			flooded.dial()
		}
		requireReset(t, oldest)
		assert.Equal(t, ok(""), slow.ask(proxyHead("CONNECT", svc+":7")))
	})
}

func TestAHelloIsJudgedAfterTheConnect(t *testing.T) {
	w := newWorld(t, proxyOnly)
	w.zone.Set("also.test", otherIP)
	w.echoAt(svcIP+":443", svcIP+":8443", otherIP+":443")
	w.put(only(svc, svc+":8443", "also.test"))
	proxy := w.boxProxy()
	for _, c := range []struct {
		what, port string
		first      []byte
		passes     bool
	}{
		{"the same name", "443", hello("SVC.example.org."), true},
		{"no name", "443", records(helloMessage(), 1<<14), true},
		{"not TLS", "443", []byte("SSH-2.0-x\r\n"), true},
		{"not TLS, with a record's first byte", "8443", []byte{22, 0, 0, 1}, true},
		{"a denied name", "443", hello("denied.test"), false},
		{"a denied name on another port", "8443", hello("also.test"), false},
		{"a denied name in pieces", "443", records(helloMessage(nameExtension("denied.test")), 1), false},
		{"two names", "443", records(helloMessage(nameExtension(svc, "denied.test")), 1<<14), false},
		{"an address", "443", hello(otherIP), false},
		{"another record first", "443", append([]byte{21, 3, 3, 0, 2, 1, 90}, hello("denied.test")...), false},
	} {
		assert.Equal(t, c.passes, echoes(proxy.tunnel(svc+":"+c.port), c.first) == nil, c.what)
		// The same, from a client that does not wait for the response.
		eager := proxy.dial()
		require.Equal(t, ok(""), eager.ask(proxyHead("CONNECT", svc+":"+c.port)+string(c.first)))
		got := make([]byte, len(c.first))
		_, _ = io.ReadFull(eager, got)
		assert.Equal(t, c.passes, string(got) == string(c.first), c.what)
	}
	w.requireEvent(event(svcIP+":443", "denied.test", false, network.ReasonDenyOut, network.AllTraffic))
	assert.NotContains(t, w.lookups.all(), "denied.test")

	followed := proxy.tunnel(svc + ":443")
	require.NoError(t, echoes(followed, hello("also.test")))
	w.requireEvent(event(otherIP+":443", "also.test", true, network.ReasonAllowOut, "also.test"))
	w.put(only(svc))
	requireReset(t, followed)
}

func TestAServerMaySpeakFirstInATunnel(t *testing.T) {
	w := newWorld(t, proxyOnly)
	w.put(only(svc, svc+":25"))
	proxy := w.boxProxy()
	for _, port := range []string{":25", ":443"} {
		w.serve(svcIP+port, func(conn net.Conn) {
			_, _ = io.WriteString(conn, "220 ready\r\n")
			echo(conn)
		})
		for first, passes := range map[string]bool{"EHLO\r\n": true, string(hello(svc)): true, string(hello("denied.test")): false} {
			conn := proxy.tunnel(svc + port)
			banner, err := conn.in.ReadString('\n')
			require.NoError(t, err)
			assert.Equal(t, "220 ready\r\n", banner)
			assert.Equal(t, passes, echoes(conn, []byte(first)) == nil, "%q on %s", first, port)
		}
	}
}

func TestARuleFollowsTheHelloAndNeverPlainHTTP(t *testing.T) {
	w, x := newRulesWorld(t)
	w.zone.Set("other.test", otherIP)
	x.serveHTTPS(otherIP, http1, x.site, tellKey)
	x.serveHTTPS(svcIP, http1, x.site, tellKey)
	proxy := w.boxProxy()
	for _, body := range []string{open, only(svc, "other.test")} {
		w.put(with(body, rule(svc, secret)))
		for _, target := range []string{svc, "other.test"} {
			status, got := answerTo(t, tls.Client(proxy.tunnel(target+":443"), &tls.Config{ServerName: svc, RootCAs: x.ca.pool}), request(svc))
			assert.Equal(t, ok(secret), answer{status, got}, target)
		}
		status, got := answerTo(t, tls.Client(proxy.tunnel(svc+":443"), &tls.Config{ServerName: "other.test", RootCAs: x.site.pool}), request(svc))
		assert.Equal(t, ok(""), answer{status, got}, "another name gets no header")
		assert.Equal(t, http.StatusForbidden, proxy.dial().ask(proxyHead("GET", "http://"+svc+":443/")).status)
	}
	assert.Len(t, x.requests.all(), 6)
}

func TestPlainProxyRequestsShareAConnection(t *testing.T) {
	w := newWorld(t, proxyOnly)
	w.zone.Set("also.test", otherIP)
	w.mirrorAt(svcIP+":80", otherIP+":8080")
	w.echoAt(svcIP + ":443")
	w.put(only(svc, "also.test:8080"))
	conn := w.boxProxy().dial()
	assert.Equal(t, ok(svcIP+":80 "+proxyHead("PUT", "/a%2fb?c", "Host: SVC.example.org", "content-length: 2")+"hi"),
		conn.ask(proxyHead("PUT", "HTTP://"+svc+":80/a%2fb?c", "content-length: 2", "host: SVC.example.org", "Proxy-Connection: keep-alive", basic(box, secret))+"hi"))
	assert.Equal(t, ok(svcIP+":80 "+proxyHead("GET", "/?q", "Host: "+svc)), conn.ask("\r\n"+proxyHead("GET", "http://"+svc+"?q", "Host: denied.test")))

	// A pipeline across servers gets its responses in order.
	assert.Equal(t, ok(otherIP+":8080 "+string(request("also.test:8080"))), conn.ask(proxyHead("GET", "http://also.test:8080")+proxyHead("GET", "http://"+svc)+proxyHead("CONNECT", svc+":443")))
	assert.Equal(t, ok(svcIP+":80 "+string(request(svc))), conn.ask(""))
	assert.Equal(t, ok(""), conn.ask(""))
	require.NoError(t, echoes(conn, hello(svc)))
	assert.Equal(t, []string{svcIP + ":80", otherIP + ":8080", svcIP + ":80", svcIP + ":443"}, w.dials.all())

	conn = w.boxProxy().dial()
	assert.Equal(t, http.StatusOK, conn.ask(proxyHead("GET", "http://"+svc)+proxyHead("GET", "http://denied.test", "Host: "+svc)).status)
	assert.Equal(t, http.StatusForbidden, conn.ask("").status)
}

func TestRequestEntriesJudgePlainProxyRequests(t *testing.T) {
	w, _ := newRulesWorld(t, func(o *egress.Options) { o.Extensions = network.FeatureRequests })
	w.mirrorAt(svcIP + ":80")
	w.put(only("GET http://" + svc + "/read/*"))
	proxy := w.boxProxy()
	conn := proxy.dial()
	assert.Equal(t, http.StatusOK, conn.ask(proxyHead("GET", "http://"+svc+"/read/a")).status)
	assert.Contains(t, conn.ask(proxyHead("POST", "http://"+svc+"/write?"+secret)).body, `add "POST http://svc.example.org/write" to allowOut`)
	got := proxy.dial().ask(proxyHead("GET", "http://"+svc+"/read/../write"))
	assert.Equal(t, http.StatusForbidden, got.status)
	assert.NotContains(t, got.body, "to allow it")
	require.Error(t, echoes(proxy.tunnel(svc+":80"), hello(svc)))
	w.requireEvent(event(svcIP+":80", svc, false, egress.ReasonRequest, ""))

	conn = proxy.dial()
	assert.Equal(t, http.StatusOK, conn.ask(proxyHead("GET", "http://"+svc+"/read/a")).status)
	w.put(only("GET http://" + svc + "/other/*"))
	assert.Equal(t, http.StatusForbidden, conn.ask(proxyHead("GET", "http://"+svc+"/read/a")).status)
}
