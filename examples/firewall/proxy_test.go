package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

const socksIP, socksPort = "198.51.100.80", "1080"

// startMicrosocks runs a real SOCKS5 server on the small internet, with a hosts
// file of its own. It connects from socksIP.
func (f *fixture) startMicrosocks(hosts string) (stop func()) {
	t := f.t
	netnstest.Require(t, "microsocks", "unshare", "mount")
	file := filepath.Join(t.TempDir(), "hosts")
	require.NoError(t, os.WriteFile(file, []byte(hosts+"\n"), 0o600))
	cmd := exec.Command("unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, file,
		"microsocks", "-i", socksIP, "-p", socksPort, "-b", socksIP, "-u", "tenant", "-P", credential)
	require.NoError(t, f.in.Do(cmd.Start))
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(stop)
	require.Eventually(t, func() bool {
		conn, err := f.in.DialContext(t.Context(), "tcp", socksIP+":"+socksPort)
		return err == nil && conn.Close() == nil
	}, netnstest.Patience, 10*time.Millisecond, "microsocks does not listen")
	return stop
}

func proxiedWith(password string) string {
	return `{"allowOut":["api.example.org","203.0.113.2"],"denyOut":["0.0.0.0/0"],` +
		`"egressProxy":{"address":"proxy.example.com:` + socksPort + `","username":"tenant","password":"` + password + `"}}`
}

func TestTrafficPassesARealSOCKSServerOrNotAtAll(t *testing.T) {
	f, readLog := newDiscreetFixture(t)
	stop := f.startMicrosocks("203.0.113.1 api.example.org")
	f.zone.Set("proxy.example.com", socksIP)
	f.serveWeb(func(w http.ResponseWriter, r *http.Request) {
		from, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprint(w, from, " to ", r.Context().Value(http.LocalAddrContextKey))
	})
	require.NoError(t, f.in.ServeTCP(":25", func(conn net.Conn) { _, _ = io.WriteString(conn, "220 ready\r\n") }))
	const destinations = "ip daddr 203.0.113.0/24"
	direct := netnstest.Count(t, f.in.Namespace, `iifname "eth0" `+destinations)
	g := f.create(proxiedWith(credential))

	// Only the proxy knows where the name is.
	attempts := map[string]func() (string, error){
		socksIP + " to 203.0.113.1:443": func() (string, error) { return curlHTTPS(t, g, f.rootFile, "api.example.org", "203.0.113.99") },
		socksIP + " to 203.0.113.1:80": func() (string, error) {
			return netnstest.Curl(t, g.Namespace, "--fail", "--resolve", "api.example.org:80:203.0.113.99", "http://api.example.org/")
		},
		socksIP + " to 203.0.113.2:80": func() (string, error) { return netnstest.Curl(t, g.Namespace, "--fail", "http://203.0.113.2/") },
	}
	for want, attempt := range attempts {
		got, err := attempt()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	banner, err := io.ReadAll(netnstest.Dial(t, g.Namespace, "tcp", "203.0.113.2:25"))
	require.NoError(t, err)
	assert.Equal(t, "220 ready\r\n", string(banner))
	assert.NotContains(t, f.zone.Asked(), "api.example.org")
	assert.False(t, netnstest.Reaches(t, g.Namespace, "203.0.113.3:25"), "the proxy carries only what is allowed")

	// From here on the gateway could find the name, if it tried.
	f.zone.Set("api.example.org", "203.0.113.1")
	requireNothingPasses := func(why string) {
		t.Helper()
		// A new connection begins with a SYN, whichever way it comes.
		opened := netnstest.Count(t, f.in.Namespace, destinations+" tcp flags == syn")
		for _, attempt := range attempts {
			_, err := attempt()
			require.Error(t, err)
		}
		assert.False(t, netnstest.Reaches(t, g.Namespace, "203.0.113.2:25"))
		assert.Zero(t, opened())
		assert.Contains(t, readLog(), why)
	}
	f.update(g, proxiedWith("wrong "+credential))
	requireNothingPasses("authentication failed")
	f.update(g, proxiedWith(credential))
	stop()
	requireNothingPasses("connection refused")
	assert.Zero(t, direct())

	f.update(g, `{}`)
	_, err = netnstest.Curl(t, g.Namespace, "http://203.0.113.2/")
	require.NoError(t, err)
	assert.Positive(t, direct(), "the count sees direct traffic")
}
