package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
)

// scriptedConn is the part of a connection that crypto/tls needs for a hello.
type scriptedConn struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *scriptedConn) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error) { return c.out.Write(p) }

// nameIn finds a name as the gateway does, and checks that the way in which the
// bytes arrive makes no difference, and that none is lost.
func nameIn(t *testing.T, stream []byte, find func(*firstBytes) string) string {
	var names []string
	for _, deliver := range []func(io.Reader) io.Reader{iotest.DataErrReader, iotest.OneByteReader} {
		first := firstBytes{source: deliver(bytes.NewReader(stream))}
		names = append(names, network.NormalizeHost(find(&first)))
		rest, err := io.ReadAll(first.source)
		require.NoError(t, err)
		require.LessOrEqual(t, len(first.data), maxFirstBytes)
		require.True(t, bytes.Equal(stream, append(first.data, rest...)))
	}
	require.Equal(t, names[0], names[1])
	return names[0]
}

// FuzzServerName checks that the gateway never reads another name than crypto/tls.
func FuzzServerName(f *testing.F) {
	for _, config := range []*tls.Config{
		{ServerName: "svc.example.org"},
		{ServerName: "A.test", MaxVersion: tls.VersionTLS12},
		{ServerName: "203.0.113.1", CurvePreferences: []tls.CurveID{tls.X25519}},
	} {
		conn := &scriptedConn{in: strings.NewReader("")}
		require.Error(f, tls.Client(conn, config).Handshake())
		hello := conn.out.Bytes()
		f.Add(hello)
		f.Add(hello[:len(hello)/2])
		var split []byte
		for part := range slices.Chunk(hello[5:], 50) {
			split = append(append(split, 22, 3, 1, 0, byte(len(part))), part...)
		}
		f.Add(split)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		got := nameIn(t, stream, (*firstBytes).serverName)
		_ = tls.Server(&scriptedConn{in: bytes.NewReader(stream)}, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				want := network.NormalizeHost(hello.ServerName)
				// The gateway may refuse what is odd, but not what a client sends.
				if got != "" || want == hello.ServerName && len(stream) < maxFirstBytes && bytes.Contains(stream, soleName(want)) {
					require.Equal(t, want, got)
				}
				return nil, errors.New("read enough")
			},
		}).Handshake()
	})
}

// soleName is a server_name extension with one name.
func soleName(name string) []byte {
	n := byte(len(name))
	return append([]byte{0, 0, 0, n + 5, 0, n + 3, 0, 0, n}, name...)
}

// FuzzHTTPHost checks that the gateway never reads another host than net/http.
func FuzzHTTPHost(f *testing.F) {
	for _, seed := range []string{
		"GET / HTTP/1.1\r\nHost: svc.example.org\r\n\r\n",
		"POST http://a.test:80/x HTTP/1.0\nhost:A.test.\nContent-Length: 1\n\nx",
		"GET http://a.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n",
		"CONNECT a.test:80 HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a.test\r\n b.test\r\nHost: c.test\r\n\r\n",
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		got := nameIn(t, stream, func(first *firstBytes) string {
			host, _ := first.httpHost()
			return host
		})
		if request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(stream))); err == nil && got != "" {
			require.Equal(t, network.NormalizeHost(request.Host), got)
		}
	})
}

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
