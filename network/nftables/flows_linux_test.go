package nftables

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParseFlow(f *testing.F) {
	tuple := func(kind uint16, from, to []byte) []byte {
		return appendAttribute(nil, kind, slices.Concat(
			appendAttribute(nil, ctaAddresses, appendAttribute(appendAttribute(nil, ctaSource4, from), ctaSource4+1, to)),
			appendAttribute(nil, ctaProtocol, appendAttribute(appendAttribute(nil, ctaProtocolNumber, []byte{protocolUDP}), ctaSourcePort, []byte{0, 53})),
		))
	}
	guest, server := []byte{192, 0, 2, 2}, []byte{203, 0, 113, 9}
	message := slices.Concat([]byte{2, 0, 0, 0}, tuple(ctaOriginal, guest, server), tuple(ctaReply, server, guest))
	parsed, ok := parseFlow(message)
	require.True(f, ok)
	require.Equal(f, netip.MustParseAddrPort("203.0.113.9:53"), parsed.responder)

	f.Add(message)
	f.Add(message[:len(message)-5])
	f.Fuzz(func(t *testing.T, message []byte) {
		if parsed, ok := parseFlow(message); ok {
			key := flowKey(message[conntrackHeaderSize:])
			require.Equal(t, parsed.source, endpoint(attribute(key, ctaOriginal), 0))
		}
	})
}
