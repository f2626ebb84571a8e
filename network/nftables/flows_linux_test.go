package nftables

import (
	"net/netip"
	"testing"

	"github.com/mdlayher/netlink"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func FuzzParseFlow(f *testing.F) {
	guest, server := []byte{192, 0, 2, 2}, []byte{203, 0, 113, 9}
	message, err := netfilterMessage(0, 0, unix.AF_INET, 0, func(e *encoder) {
		for kind, ends := range map[uint16][2][]byte{ctaOriginal: {guest, server}, ctaReply: {server, guest}} {
			nest(e, kind, func(e *encoder) {
				nest(e, ctaAddresses, func(e *encoder) { e.Bytes(ctaSource4, ends[0]); e.Bytes(ctaSource4+1, ends[1]) })
				nest(e, ctaProtocol, func(e *encoder) { e.Uint8(ctaProtocolNumber, protocolUDP); e.Uint16(ctaSourcePort, 53) })
			})
		}
	})
	require.NoError(f, err)
	parsed, ok := parseFlow(message)
	require.True(f, ok)
	require.Equal(f, netip.MustParseAddrPort("203.0.113.9:53"), parsed.responder)

	f.Add(message.Data)
	f.Add(message.Data[:len(message.Data)-5])
	f.Fuzz(func(t *testing.T, data []byte) {
		if parsed, ok := parseFlow(netlink.Message{Data: data}); ok {
			require.NotEmpty(t, parsed.tuple, "deleting it would delete every flow")
		}
	})
}
