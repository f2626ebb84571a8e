package head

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
		first := Buffer{Source: iotest.OneByteReader(strings.NewReader(stream))}
		head, end, err := first.RequestHead()
		if err != nil {
			return
		}
		require.Equal(t, strings.TrimLeft(stream[:end], "\r\n"), head)
		request, parseErr := ParseRequest(head)
		r, err := request.ForProxy()
		if parseErr != nil || err != nil {
			return
		}
		require.NotZero(t, r.Destination.Addr.Port())
		require.NotEqual(t, r.Destination.Host != "", r.Destination.Addr.IsValid(), "a name or an address")
		if r.IsConnect {
			return
		}
		// The server must get one request, for the destination that was judged.
		require.Equal(t, len(r.Head)-4, strings.Index(r.Head, "\r\n\r\n"))
		if forwarded, err := ParseRequest(r.Head); err == nil {
			require.Equal(t, r.Destination.Host, forwarded.Host)
			require.Len(t, forwarded.Header["Host"], 1)
			require.NotContains(t, forwarded.Header, "Proxy-Authorization")
			_, fields, _ := strings.Cut(head, "\n")
			sent, _ := ParseFields(fields)
			for _, name := range []string{"Content-Length", "Transfer-Encoding"} {
				require.Equal(t, sent[name], forwarded.Header[name])
			}
		}
	})
}
