package relay

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

func TestAConnectionThatLastsGetsKeepAlives(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	server, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	raw, err := server.(syscall.Conn).SyscallConn()
	require.NoError(t, err)
	probes := func() (on int) {
		require.NoError(t, raw.Control(func(fd uintptr) { on, _ = syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_KEEPALIVE) }))
		return on
	}
	synctest.Test(t, func(t *testing.T) {
		node, timing := flow.NewNode(flow.Config{MaxConnections: 1, MaxNodeConnections: -1}), DefaultTiming()
		sb, err := node.Attach("box", nil)
		require.NoError(t, err)
		f, _ := node.NewServer().Open(sb)
		guest, _ := net.Pipe()
		c, err := NewConn(f, guest, network.Destination{}, &timing)
		defer c.Finish()
		require.NoError(t, errors.Join(err, c.Hold(server)))
		require.Zero(t, probes())
		time.Sleep(timing.CheckEvery + time.Second)
		require.NotZero(t, probes())
	})
}
