package egress_test

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/egress"
)

func leastMemory(o *egress.Options) { o.MaxBufferBytes = 1 }

func TestUnreadDownloadsLeaveMemoryForNewConnections(t *testing.T) {
	w := newWorld(t, leastMemory)
	w.put(open)
	w.echoAt(svcIP + ":22")
	const downloads = 80 // a large buffer for each is more than a sandbox's 2 MiB
	w.serve(otherIP+":22", func(conn net.Conn) {
		_ = conn.(*net.TCPConn).SetWriteBuffer(64 << 10)
		for block, err := make([]byte, 64<<10), error(nil); err == nil; {
			_, err = conn.Write(block)
		}
	})
	for range downloads {
		conn := w.dial(otherIP + ":22")
		require.NoError(t, conn.SetReadBuffer(4096))
		_, err := conn.Read(make([]byte, 1))
		require.NoError(t, err)
	}
	assert.True(t, w.reaches(svcIP+":22", ping))
}

func TestUnfinishedProxyRequestsLeaveMemoryForANeighbors(t *testing.T) {
	w := newWorld(t, leastMemory)
	w.put(open)
	w.mirrorAt(svcIP + ":80")
	greedy := w.forwardProxy(egress.ProxyOptions{SandboxID: "greedy"})
	for held := int64(0); held < 2<<20-64<<10; held = w.MemoryOfStrangers() {
		_, err := io.WriteString(greedy.dial(), "GET / HTTP/1.1\r\nCookie: "+strings.Repeat("a", 9<<10))
		require.NoError(t, err)
		eventually(t, func(c *assert.CollectT) { assert.Greater(c, w.MemoryOfStrangers(), held) })
	}
	got := w.boxProxy().dial().ask(proxyHead("GET", "http://"+svc+"/", "Host: "+svc, "Cookie: "+strings.Repeat("a", 50<<10)))
	assert.Equal(t, http.StatusOK, got.status)
}
