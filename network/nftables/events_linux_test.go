package nftables

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// synTo returns a TCP packet, with extension headers if it is IPv6.
func synTo(to netip.AddrPort) []byte {
	packet := probe{from: to, to: to}.packet()
	if to.Addr().Is4() {
		return packet
	}
	const hopByHop, options = 0, 60
	packet[6] = hopByHop
	return slices.Insert(packet, 40, slices.Concat([]byte{options, 0}, make([]byte, 6), []byte{protocolTCP, 1}, make([]byte, 14))...)
}

func TestPacketIsReadPastExtensionHeadersAndNotPastItsEnd(t *testing.T) {
	const afterPorts = 16
	for _, address := range []string{"203.0.113.7:22", "[2001:db8::7]:443"} {
		to := netip.MustParseAddrPort(address)
		packet := synTo(to)
		for length := range len(packet) + 1 {
			d, ok := parsePacket(packet[:length])
			require.Equal(t, length >= len(packet)-afterPorts, ok, length)
			if ok {
				require.Equal(t, network.Destination{Protocol: network.ProtocolTCP, Addr: to}, d)
			}
		}
	}
}

func FuzzEvent(f *testing.F) {
	for _, address := range []string{"203.0.113.7:22", "[2001:db8::7]:443"} {
		m, err := netfilterMessage(4, logPacket, 0, 0, func(e *encoder) {
			e.Bytes(logHeader, []byte{8, 0, 2, 0})
			e.String(logPrefix, "tag")
			e.Bytes(logPayload, synTo(netip.MustParseAddrPort(address)))
		})
		require.NoError(f, err)
		m.Header.Length = uint32(16 + len(m.Data))
		message, err := m.MarshalBinary()
		require.NoError(f, err)
		f.Add(message)
	}
	closed := newPlan(Options{}, slot{}, nil, false)
	f.Fuzz(func(t *testing.T, message []byte) {
		e, _ := parseEvent(message)
		if d, decision, ok := closed.explain(e); ok {
			require.True(t, d.Addr.IsValid())
			require.False(t, decision.Allowed)
		}
	})
}
