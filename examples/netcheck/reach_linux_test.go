package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

// serveLocally serves a page on the machine, and returns its port.
func serveLocally(t *testing.T, host, page string) string {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, page)
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func TestHostPortsReachTheMachinesLoopback(t *testing.T) {
	u := newUser(t, "curl")
	four, six, other := serveLocally(t, "127.0.0.1", "four "), serveLocally(t, "::1", "six "), serveLocally(t, "127.0.0.1", "other")
	got := u.run(fmt.Sprintf("curl -s localhost:%s localhost:%s 127.0.0.1:%s || echo refused", four, six, other), "-host-port", four, "-host-port", six)
	assert.Equal(t, result{0, "four six refused\n", ""}, got)
}

func TestAPublishedPortReachesTheCommand(t *testing.T) {
	u := newUser(t, "python3")
	cmd := u.command([]string{"-publish", "3000"}, `python3 -c 'import socket
server = socket.create_server(("127.0.0.1", 3000))
print(flush=True)
client = server.accept()[0]
client.sendall(client.makefile("rb").read().upper())'`)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	_, err = out.Read(make([]byte, 1))
	require.NoError(t, err)

	conn, err := net.Dial("tcp", "[::1]:3000")
	require.NoError(t, err)
	defer conn.Close()
	_, _ = io.WriteString(conn, "hello")
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	response, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "HELLO", string(response))
	require.NoError(t, cmd.Wait())
}

func TestAServiceOpensOnePrivatePort(t *testing.T) {
	u := newUser(t, "curl")
	require.NoError(t, netns.Host.IP("address replace 10.20.30.40/32 dev lo"))
	mirror, db, other := serveLocally(t, "10.20.30.40", "mirror "), serveLocally(t, "127.0.0.1", "db "), serveLocally(t, "10.20.30.40", "other")
	script := fmt.Sprintf("curl -fs mirror.internal db:5432 mirror.internal:%s 10.20.30.40:%s || echo denied", other, mirror)
	flags := []string{"-service", "mirror.internal:80=10.20.30.40:" + mirror, "-service", "db:5432=127.0.0.1:" + db}
	assert.Equal(t, "mirror db denied\n", u.run(script, flags...).out)
	assert.Equal(t, "mirror db denied\n", u.run(script, append(flags, "-learn", "learned.json")...).out)
}

func TestAllowedTrafficGoesThroughTheCompanysProxy(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	var mu sync.Mutex
	var asked []string
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		asked = append(asked, r.Host+" "+r.Header.Get("Proxy-Authorization"))
		mu.Unlock()
		_, port, _ := net.SplitHostPort(r.Host)
		server, err := net.Dial("tcp", net.JoinHostPort(serverIP, port))
		if !assert.NoError(t, err) {
			return
		}
		defer server.Close()
		client, buffered, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(server, bufio.NewReader(buffered)); _ = server.Close() }()
		_, _ = io.Copy(client, server)
	}))
	defer proxy.Close()
	u.env = append(u.env, "HTTPS_PROXY=http://u:p@"+proxy.Listener.Addr().String(), "NO_PROXY=other.test")
	const script = "curl -fsS https://web.test/ https://other.test/"

	got := u.run(script+"; curl -fs https://git.test/ || env | grep -c u:p@ || true", "-allow", "web.test", "-allow", "other.test")
	assert.Equal(t, "from web.test\nfrom other.test\n0\n", got.out, got.errOut)
	assert.Equal(t, "from web.test\nfrom other.test\n", u.run(script, "-learn", "learned.json").out)
	assert.Equal(t, []string{"other.test", "web.test"}, u.learned())
	assert.NotContains(t, u.zone.Asked(), "web.test")
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, []string{"web.test:443 Basic dTpw", "web.test:443 Basic dTpw"}, asked)
}

func TestWhatACommandSendsAsItEndsArrives(t *testing.T) {
	u := newUser(t, "bash")
	u.serveInternet()
	received := make(chan string, 1)
	require.NoError(t, u.internet.ServeTCP(":9", func(conn net.Conn) {
		text, _ := io.ReadAll(conn)
		received <- string(text)
	}))
	for range 10 {
		got := u.run(`exec bash -c 'echo >/dev/tcp/203.0.113.2/9; echo last >/dev/tcp/web.test/9'`, "-allow", "web.test:9")
		require.Contains(t, got.errOut, "denied 203.0.113.2:9")
		select {
		case text := <-received:
			require.Equal(t, "last\n", text)
		case <-time.After(netnstest.Patience):
			require.Fail(t, "nothing arrived")
		}
	}
}

func TestASearchDomainAddsNoDenialToALookupThatWorks(t *testing.T) {
	u := newUser(t, "getent")
	u.serveInternet()
	u.write("resolv.conf", "search corp.test\n")
	got := u.asRoot("mount --bind resolv.conf /etc/resolv.conf; $NETCHECK run -resolver " + resolverAddress +
		" -allow web.test -service db:5432=127.0.0.1:5432 -- getent hosts db web.test")
	assert.Equal(t, result{0, got.out, ""}, got)
}

func TestPlainHTTPPassesAProxyThatTunnelsOnlyHTTPS(t *testing.T) {
	u := newUser(t, "curl")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = io.WriteString(w, r.RequestURI)
	}))
	defer proxy.Close()
	u.write("open.json", `{"denyOut":[]}`)
	plain := u.env
	for _, c := range [][2]string{{"http_proxy", "-learn learned.json"}, {"ALL_PROXY", "-policy learned.json"}, {"npm_config_https_proxy", "-policy open.json"}} {
		u.env = slices.Concat(plain, []string{c[0] + "=" + proxy.URL})
		got := u.run("curl -fsS http://web.test/", strings.Fields(c[1])...)
		assert.Equal(t, "http://web.test/", got.out, "%s: %s", c, got.errOut)
	}
}

func TestAProxyThatCannotBeUsedIsNotBypassed(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "all_proxy=socks5://127.0.0.1:1080")
	got := u.run("echo ran", "-allow", "web.test")
	assert.Equal(t, result{2, "", got.errOut}, got)
	assert.Contains(t, got.errOut, "all_proxy is not the URL of an HTTP proxy")
}
