package head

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
func nameIn(t *testing.T, stream []byte, find func(*Buffer) string) string {
	var names []string
	for _, deliver := range []func(io.Reader) io.Reader{iotest.DataErrReader, iotest.OneByteReader} {
		first := Buffer{Source: deliver(bytes.NewReader(stream))}
		names = append(names, network.NormalizeHost(find(&first)))
		rest, err := io.ReadAll(first.Source)
		require.NoError(t, err)
		require.LessOrEqual(t, len(first.Data), MaxBytes)
		require.True(t, bytes.Equal(stream, append(first.Data, rest...)))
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
		got := nameIn(t, stream, func(first *Buffer) string {
			hello, _ := first.Hello()
			return hello.Name
		})
		_ = tls.Server(&scriptedConn{in: bytes.NewReader(stream)}, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				want := network.NormalizeHost(hello.ServerName)
				// The gateway may refuse what is odd, but not what a client sends.
				if got != "" || want == hello.ServerName && len(stream) < MaxBytes && bytes.Contains(stream, soleName(want)) {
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
		got := nameIn(t, stream, func(first *Buffer) string {
			text, _, _ := first.RequestHead()
			if request, err := ParseRequest(text); err == nil {
				return request.Host
			}
			return ""
		})
		if request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(stream))); err == nil && got != "" && request.Method != http.MethodConnect {
			require.Equal(t, network.NormalizeHost(request.Host), got)
		}
	})
}
