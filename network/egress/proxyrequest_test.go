package egress

import (
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func FuzzProxyRequest(f *testing.F) {
	f.Add("CONNECT [2001:db8::1]:443 HTTP/1.0\n\nhello")
	f.Add("PUT http://A.test.:81?q HTTP/1.1\r\nHost: a.test:81\r\nProxy-Authorization: Basic YTpi\r\nContent-Length: 1\r\n\r\nx")
	f.Add("GET http://203.0.113.1#/ HTTP/1.1\nhost: b.test\n\n")
	f.Add("\r\nOPTIONS http://a.test: HTTP/1.1\r\nConnection: close, A\r\nA: b\r\nTransfer-Encoding: chunked\r\n\r\n")
	f.Fuzz(func(t *testing.T, stream string) {
		first := firstBytes{source: iotest.OneByteReader(strings.NewReader(stream))}
		head, rejected := first.proxyHead()
		if rejected != nil {
			return
		}
		require.Equal(t, strings.TrimLeft(stream[:first.offset], "\r\n"), head)
		r := parseProxyRequest(head)
		basicCredentials(r.authorization)
		if r.rejected != nil {
			return
		}
		require.NotZero(t, r.destination.Addr.Port())
		require.NotEqual(t, r.destination.Host != "", r.destination.Addr.IsValid(), "a name or an address")
		if r.isConnect {
			return
		}
		// The server must get one request, for the destination that was judged.
		require.Equal(t, len(r.head)-4, strings.Index(r.head, "\r\n\r\n"))
		if forwarded, _, err := parseRequest(r.head); err == nil {
			require.Equal(t, r.destination.Host, forwarded.host)
			require.Len(t, forwarded.header["Host"], 1)
			require.NotContains(t, forwarded.header, "Proxy-Authorization")
			_, fields, _ := strings.Cut(head, "\n")
			sent, _ := parseFields(fields)
			for _, name := range []string{"Content-Length", "Transfer-Encoding"} {
				require.Equal(t, sent[name], forwarded.header[name])
			}
		}
	})
}
