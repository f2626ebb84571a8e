package egress

import (
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAConnectionThatLastsGetsKeepAlives(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	conn, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	probes := func() (on int) {
		require.NoError(t, control(conn.(syscall.Conn), func(fd int) (err error) {
			on, err = syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_KEEPALIVE)
			return err
		}))
		return on
	}
	synctest.Test(t, func(t *testing.T) {
		f := &flow{conns: []net.Conn{conn}}
		f.keepAlive()
		require.Zero(t, probes())
		time.Sleep(2 * time.Second)
		require.NotZero(t, probes())
	})
}
