package egress_test

import (
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newWatchdogWorld(t *testing.T) *world {
	w := newWorld(t)
	w.ShortenWatchdog()
	w.put(open)
	return w
}

// abandon closes conn, and has the kernel forget it after 1 second in place of 60.
func abandon(t *testing.T, conn *net.TCPConn) {
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		require.NoError(t, syscall.SetsockoptInt(int(fd), syscall.SOL_TCP, syscall.TCP_LINGER2, 1))
	}))
	require.NoError(t, conn.Close())
}

// requireWasReset sees a reset that follows the end of the stream, which a read does not report.
func requireWasReset(t *testing.T, conn *net.TCPConn) {
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, raw.Control(func(fd uintptr) {
			pending, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_ERROR)
			assert.NotZero(c, pending)
		}))
	})
}

func TestProbesTellAnAbandonedConnectionFromAHalfClosedOne(t *testing.T) {
	w := newWatchdogWorld(t)
	waiting, slowServer := w.pair(svcIP + ":7")
	sendAll(t, waiting, slowServer, ping)

	gone, hungServer := w.pair(otherIP + ":7")
	abandon(t, gone)
	requireWasReset(t, hungServer)

	sendAll(t, slowServer, waiting, ping)
}

func TestAGuestThatLeavesABlockedUploadIsNoticed(t *testing.T) {
	w := newWatchdogWorld(t)
	guest, server := w.pair(svcIP + ":7")
	var err error
	for chunk := noise(1 << 20); err == nil; { // until every buffer is full
		require.NoError(t, guest.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		_, err = guest.Write(chunk)
	}
	require.NoError(t, guest.SetLinger(0))
	require.NoError(t, guest.Close())
	requireWasReset(t, server)
}

func TestAnIdleGuestCanStillReadAFinishedResponse(t *testing.T) {
	w := newWatchdogWorld(t)
	guest, server := w.pair(svcIP + ":7")
	response := noise(256 << 10)
	_, err := server.Write(response)
	require.NoError(t, err)
	require.NoError(t, server.CloseWrite())
	requireReset(t, server)

	got, err := io.ReadAll(guest)
	require.NoError(t, err)
	assert.Len(t, got, len(response))
}
