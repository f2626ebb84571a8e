package dnsfilter

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

// FuzzDNSQuery checks that what goes upstream is the name that was judged and no
// more, and that the guest gets a valid response either way.
func FuzzDNSQuery(f *testing.F) {
	const header, a = "\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00", "\x00\x01\x00\x01"
	for _, seed := range []string{
		header + "\x00\x00\x03svc\x07Example\x03org\x00" + a,
		header + "\x00\x01\x01a\x04test\x00" + a + "\x00\x00\x29\x10\x00\x00\x00\x80\x00\x00\x06\x00\x0a\x00\x02hi",
		header + "\x00\x00\x06a.test\x00" + a,
		header + "\x00\x00\x01a\xc0\x0c" + a,
		header + "\x00\x00\x00" + a,
		header,
	} {
		f.Add([]byte(seed), []byte(seed))
	}
	f.Fuzz(func(t *testing.T, message, reply []byte) {
		q, ok := parseQuery(message)
		if !ok {
			return
		}
		var m dnsmessage.Message
		require.NoError(t, m.Unpack(q.blocked(dnsmessage.RCodeNameError)))
		require.Equal(t, q.header.ID, m.ID)
		if q.name == "" {
			return
		}
		sent, err := q.upstream(randomID())
		require.NoError(t, err)
		require.NoError(t, m.Unpack(sent))
		require.Len(t, m.Questions, 1)
		require.Equal(t, q.name+".", m.Questions[0].Name.String())
		const framing, edns = dnsHeaderBytes + 2 + 4, 11
		require.LessOrEqual(t, len(sent), framing+len(q.name)+edns)

		response := bytes.Clone(sent)
		response[2] |= 0x80
		require.True(t, q.adopt(response, sent))
		require.NoError(t, m.Unpack(response))
		require.Equal(t, q.header.ID, m.ID)
		require.Equal(t, q.question.Name.String(), m.Questions[0].Name.String())

		if reply = append(sent[:2:2], reply...); q.adopt(reply, sent) {
			require.Equal(t, message[:2], reply[:2])
			require.LessOrEqual(t, len(cnameChain(reply, q.name)), maxChainLength)
		}
	})
}
