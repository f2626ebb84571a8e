package egress_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

func TestTheProxyKeepsHopByHopHeadersFromTheServer(t *testing.T) {
	w := newWorld(t)
	w.mirrorAt(svcIP + ":80")
	w.put(only(svc))
	proxy := w.boxProxy()
	for _, c := range []struct{ sent, want []string }{
		{[]string{"Connection: Keep-Alive, x-hop", "X-Hop: 1", "Keep-Alive: timeout=5", "X-End: 2"}, []string{"X-End: 2"}},
		{[]string{"X-Hop: 1", "connection: X-Hop", "Connection: close"}, []string{"Connection: close"}},
		{[]string{"Connection: TE, keep-alive", "TE: trailers"}, []string{"Connection: TE", "TE: trailers"}},
		{[]string{"Connection: keep-alive, Upgrade", "Upgrade: websocket"}, []string{"Connection: Upgrade", "Upgrade: websocket"}},
	} {
		want := proxyHead("GET", "/", append([]string{"Host: " + svc}, c.want...)...)
		assert.Equal(t, ok(svcIP+":80 "+want), proxy.dial().ask(proxyHead("GET", "http://"+svc+"/", c.sent...)))
	}
	// Without its length, the body would become a request.
	got := proxy.dial().ask(proxyHead("PUT", "http://"+svc+"/", "Connection: content-length", "Content-Length: 2") + "hi")
	assert.Equal(t, http.StatusBadRequest, got.status)
	assert.Contains(t, got.body, "Connection must not name Content-Length")
}

func TestTheProxyTurnsEachURLIntoATarget(t *testing.T) {
	w := newWorld(t)
	w.mirrorAt(svcIP + ":80")
	w.put(only(svc))
	proxy := w.boxProxy()
	for _, c := range []struct{ method, afterHost, want string }{
		{"OPTIONS", "", "*"}, {"OPTIONS", "/", "/"}, {"OPTIONS", "?q", "/?q"}, {"GET", "", "/"}, {"GET", ":/a", "/a"}, {"GET", "//a", "//a"},
	} {
		// A server should ignore an empty line before a request.
		got := proxy.dial().ask("\r\n" + proxyHead(c.method, "http://"+svc+c.afterHost, "Host: "+svc))
		assert.Equal(t, ok(svcIP+":80 "+proxyHead(c.method, c.want, "Host: "+svc)), got)
	}
}

// GNU wget leaves them in the URL, and sends Authorization once the server has asked for it.
func TestTheProxyRemovesAUserAndPasswordFromAURL(t *testing.T) {
	w := newWorld(t)
	w.mirrorAt(svcIP + ":80")
	w.put(only(svc))
	proxy := w.boxProxy()
	assert.Equal(t, ok(svcIP+":80 "+proxyHead("GET", "/a@b", "Host: "+svc)), proxy.dial().ask(proxyHead("GET", "http://me@home:word@"+svc+"/a@b")))
	assert.Equal(t, http.StatusForbidden, proxy.dial().ask(proxyHead("GET", "http://"+svc+"@other.test/", "Host: "+svc)).status)
}

func TestOneServerCannotRespondForAnother(t *testing.T) {
	const response = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n"
	for extra, ends := range map[string]bool{response + "fake": true, "HTTP/1.1 30": true, "junk": true, "\r\n": false} {
		w := newWorld(t)
		w.zone.Set("also.test", otherIP)
		w.mirrorAt(otherIP + ":80")
		w.serve(svcIP+":80", func(conn net.Conn) {
			_, _ = http.ReadRequest(bufio.NewReader(conn))
			_, _ = io.WriteString(conn, response+"real"+extra)
			_, _ = io.Copy(io.Discard, conn)
		})
		w.put(only(svc, "also.test"))
		conn := w.boxProxy().dial()
		require.Equal(t, ok("real"), conn.ask(proxyHead("GET", "http://"+svc)+proxyHead("GET", "http://also.test")))
		if ends {
			_, err := conn.in.ReadByte()
			assert.ErrorIs(t, err, io.EOF, "%q", extra)
		} else {
			assert.Equal(t, ok(otherIP+":80 "+string(request("also.test"))), conn.ask(""))
		}
	}
}

func TestAnUnusedTunnelIsNotADenial(t *testing.T) {
	w, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http1, x.site, tellKey)
	w.put(with(only(svc), rule(svc, secret)))
	conn := w.boxProxy().tunnel(svc + ":443")
	require.NoError(t, conn.Conn.(*net.TCPConn).CloseWrite())
	_, _ = io.Copy(io.Discard, conn)
	netnstest.RequireEnded(t, conn)
	for _, e := range w.events.all() {
		assert.True(t, e.Decision.Allowed, e)
	}
}
