package egress_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// startSquid runs Squid with squidConfig until the test ends.
func startSquid(t testing.TB) (pid int) {
	program, err := netns.LookPath("squid")
	require.NoError(t, err)
	hosts, config := filepath.Join(t.TempDir(), "hosts"), filepath.Join(t.TempDir(), "squid.conf")
	require.NoError(t, os.WriteFile(hosts, []byte(benchServer+" "+benchName+"\n"), 0o600))
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, squidConfig, hosts), 0o600))
	squid := exec.Command(program, "-N", "-n", fmt.Sprint("bench", os.Getpid()), "-f", config)
	// As root, Squid would switch to a user that the test's namespace does not have.
	user := []syscall.SysProcIDMap{{ContainerID: 1000, Size: 1}}
	squid.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: user, GidMappings: user}
	squid.Stderr = os.Stderr
	require.NoError(t, squid.Start())
	t.Cleanup(func() { // a Squid that is killed leaves its shared memory behind
		_ = squid.Process.Signal(os.Interrupt)
		_ = squid.Wait()
	})
	return squid.Process.Pid
}

func TestSquidCarriesPlainHTTPAndTLSAsTheOperatorsProxy(t *testing.T) {
	netnstest.Require(t, "squid")
	in := netnstest.Internet(t)
	require.NoError(t, in.ServeEcho(benchServer+":443"))
	require.NoError(t, in.ServeTCP(benchServer+":80", func(conn net.Conn) {
		if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			body := r.Host + r.RequestURI + r.Header.Get("Proxy-Authorization")
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		}
	}))
	startSquid(t)
	w := newWorld(t, func(o *egress.Options) {
		o.Dialer, o.HTTPProxy = nil, egress.HTTPProxy{URL: network.NewSecret("me:word@127.0.0.1:" + squidPort), ResolvesNames: true}
	})
	w.put(only(benchName))
	eventually(t, func(c *assert.CollectT) { assert.True(c, w.reaches(otherIP+":443", hello(benchName))) })
	conn := w.dial(otherIP + ":80")
	guest := &proxyClient{conn, t, bufio.NewReader(conn)}
	for _, path := range []string{"/a?b", "/c"} {
		assert.Equal(t, ok(benchName+path), guest.ask(proxyHead("GET", path, "Host: "+benchName)))
	}
	assert.Empty(t, w.lookups.all())
}
