package head

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// scriptedConn reads from in, and collects what is written.
type scriptedConn struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *scriptedConn) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error) { return c.out.Write(p) }

// inPieces returns at most size bytes from each read.
type inPieces struct {
	rest []byte
	size int
}

func (r *inPieces) Read(p []byte) (int, error) {
	n := copy(p[:min(len(p), r.size)], r.rest)
	if r.rest = r.rest[n:]; len(r.rest) == 0 {
		return n, io.EOF
	}
	return n, nil
}

// readTwice checks that the way in which the bytes arrive makes no difference to what find
// returns, and that none is lost. The targets avoid testify, which would halve their speed.
func readTwice(t *testing.T, stream []byte, pieces uint8, find func(*Buffer) string) string {
	var found [2]string
	for i, size := range []int{MaxBytes, 1 + len(stream)/(1+int(pieces))} {
		source := &inPieces{stream, size}
		first := Buffer{Source: source}
		if found[i] = find(&first); len(first.Data) > MaxBytes || len(first.Data)+len(source.rest) != len(stream) || !bytes.HasPrefix(stream, first.Data) {
			t.Fatalf("kept %q", first.Data)
		}
	}
	if found[0] != found[1] {
		t.Fatalf("found %q whole, and %q in pieces", found[0], found[1])
	}
	return found[0]
}

// FuzzHello checks that the gateway never reads another name than crypto/tls.
func FuzzHello(f *testing.F) {
	for _, config := range []*tls.Config{
		{ServerName: "svc.example.org", CurvePreferences: []tls.CurveID{tls.X25519}},
		{ServerName: "A.test", MaxVersion: tls.VersionTLS12},
		{ServerName: "203.0.113.1", CurvePreferences: []tls.CurveID{tls.X25519}},
	} {
		conn := &scriptedConn{in: strings.NewReader("")}
		require.Error(f, tls.Client(conn, config).Handshake())
		hello := conn.out.Bytes()
		f.Add(hello, uint8(255))
		f.Add(hello[:len(hello)/2], uint8(1))
		var split []byte
		for part := range slices.Chunk(hello[5:], 50) {
			split = append(append(split, 22, 3, 1, 0, byte(len(part))), part...)
		}
		f.Add(split, uint8(20))
	}
	f.Fuzz(func(t *testing.T, stream []byte, pieces uint8) {
		got := readTwice(t, stream, pieces, func(first *Buffer) string {
			hello, _ := first.Hello()
			return network.NormalizeHost(hello.Name)
		})
		if got == "" && !bytes.HasPrefix(stream, []byte{HandshakeRecord}) {
			return
		}
		_ = tls.Server(&scriptedConn{in: bytes.NewReader(stream)}, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				want := network.NormalizeHost(hello.ServerName)
				// The gateway may refuse what is odd, but not what a client sends.
				if got != want && (got != "" || want == hello.ServerName && len(stream) < MaxBytes && bytes.Contains(stream, soleName(want))) {
					t.Fatalf("read %q, where crypto/tls read %q", got, want)
				}
				return nil, io.EOF
			},
		}).Handshake()
	})
}

// soleName is a server_name extension with one name.
func soleName(name string) []byte {
	n := byte(len(name))
	return append([]byte{0, 0, 0, n + 5, 0, n + 3, 0, 0, n}, name...)
}

// FuzzRequest checks that the gateway never reads another host or length than net/http, and
// that a proxy's server gets one request, for the destination that was judged.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		"GET / HTTP/1.1\r\nHost: svc.example.org\r\n\r\n",
		"POST http://a.test:80/x HTTP/1.0\nhost:A.test.\nContent-Length: 1\n\nx",
		"GET https://a.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a.test\r\n b.test\r\nHost: c.test\r\n\r\n",
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
		"CONNECT [2001:db8::1]:443 HTTP/1.0\n\nhello",
		"PUT http://A.test.:81?q HTTP/1.1\r\nHost: a.test:81\r\nProxy-Authorization: Basic YTpi\r\nContent-Length: 1\r\n\r\nx",
		"GET http://203.0.113.1#/ HTTP/1.1\nhost: b.test\n\n",
		"\r\nOPTIONS http://a.test: HTTP/1.1\r\nConnection: close, A\r\nA: b\r\nTransfer-Encoding: chunked\r\n\r\n",
	} {
		f.Add([]byte(seed), uint8(255))
	}
	f.Fuzz(func(t *testing.T, stream []byte, pieces uint8) {
		text := readTwice(t, stream, pieces, func(first *Buffer) string {
			text, end, _ := first.RequestHead()
			if text != string(bytes.TrimLeft(stream[:end], "\r\n")) {
				t.Fatalf("%q does not end at %d", text, end)
			}
			return text
		})
		r, err := ParseRequest(text)
		if err != nil {
			return
		}
		other, err := http.ReadRequest(bufio.NewReaderSize(strings.NewReader(text), 256))
		if err == nil && r.Method != http.MethodConnect && r.Host != "" && r.Host != network.NormalizeHost(other.Host) {
			t.Fatalf("read the host %q, where net/http read %q", r.Host, other.Host)
		}
		if err == nil && r.Length != other.ContentLength && (r.Length != Unstated || other.ContentLength != 0) {
			t.Fatalf("read the length %d, where net/http read %d", r.Length, other.ContentLength)
		}
		p, err := r.ForProxy()
		if err == nil && (p.Destination.Addr.Port() == 0 || (p.Destination.Host != "") == p.Destination.Addr.IsValid()) {
			t.Fatalf("%v needs a port, and a name or an address", p.Destination)
		}
		if err != nil || p.IsConnect {
			return
		}
		sent, err := ParseRequest(p.Head)
		if err != nil || strings.Index(p.Head, "\r\n\r\n") != len(p.Head)-4 || sent.Host != p.Destination.Host ||
			len(sent.Header["Host"]) != 1 || sent.Header["Proxy-Authorization"] != nil || sent.Length != r.Length {
			t.Fatalf("sent %q: %v", p.Head, err)
		}
	})
}
