package dnsfilter

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheKernelDropsOnlyTheDatagramsOfAMutedAddress(t *testing.T) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer conn.Close()
	(&floodGuard{conn: conn}).mute(netip.MustParseAddr("::ffff:127.0.0.2"), time.Hour)
	for _, source := range []string{"127.0.0.2", "127.0.0.3"} {
		guest, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(source)}, conn.LocalAddr().(*net.UDPAddr))
		require.NoError(t, err)
		_, err = guest.Write([]byte(source))
		require.NoError(t, err)
		require.NoError(t, guest.Close())
	}
	buffer := make([]byte, 64)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(20*time.Second)))
	n, err := conn.Read(buffer)
	require.NoError(t, err)
	require.Equal(t, "127.0.0.3", string(buffer[:n]))
}
