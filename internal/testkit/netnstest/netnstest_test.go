package netnstest_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

func TestGuestReachesTheSmallInternet(t *testing.T) {
	in := netnstest.Internet(t)
	guest := netnstest.Guest(t, 0).Peer
	require.NoError(t, in.ServeEcho(":7"))
	for _, addr := range []string{"203.0.113.9", "2001:db8:1::9"} {
		arrived := netnstest.Count(t, in.Namespace, netnstest.To(addr))
		require.NoError(t, netnstest.Echo(netnstest.Dial(t, guest, "udp", net.JoinHostPort(addr, "7"))))
		require.Equal(t, 1, arrived())
		require.True(t, netnstest.Reaches(t, guest, net.JoinHostPort(addr, "7")))
		require.False(t, netnstest.Reaches(t, guest, net.JoinHostPort(addr, "8")))
	}
}

func TestHostHasNoDefaultRoute(t *testing.T) {
	netnstest.Internet(t)
	for _, family := range []string{"-4", "-6"} {
		routes, err := netns.Host.Run("ip", family, "route")
		require.NoError(t, err)
		require.Contains(t, routes, "uplink")
		require.NotContains(t, routes, "default")
	}
}
