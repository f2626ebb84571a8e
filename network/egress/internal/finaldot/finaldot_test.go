//go:build !go1.27

package finaldot

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// dottedHello returns one record with a ClientHello for "a.test.".
func dottedHello() []byte {
	conn := scriptedConn{in: bytes.NewReader(nil)}
	_ = tls.Client(&conn, &tls.Config{ServerName: "a.testx", CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake()
	return bytes.Replace(conn.out.Bytes(), []byte("a.testx"), []byte("a.test."), 1)
}

// reachesCertificate reports whether a TLS server gets as far as choosing a certificate.
func reachesCertificate(stream []byte) (reached bool) {
	config := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		reached = true
		return nil, net.ErrClosed
	}}
	conn := scriptedConn{in: bytes.NewReader(Accept(config, stream))}
	_ = tls.Server(&conn, config).Handshake()
	return reached
}

func TestAFinalDotIsAcceptedInAnyNumberOfRecords(t *testing.T) {
	hello := dottedHello()
	for _, size := range []int{1, 7, len(hello)} {
		var stream []byte
		for part := range slices.Chunk(hello[5:], size) {
			stream = append(binary.BigEndian.AppendUint16(append(stream, hello[:3]...), uint16(len(part))), part...)
		}
		assert.True(t, reachesCertificate(stream), "records of %d bytes", size)
	}
}

func TestAClientHelloIsNotRestoredThroughACopy(t *testing.T) {
	config, hello := new(tls.Config), dottedHello()
	Accept(config, hello)
	for _, capacity := range []int{16, 4096} {
		_, err := config.GetConfigForClient(&tls.ClientHelloInfo{SupportedPoints: make([]byte, 11, capacity)})
		require.Error(t, err)
	}
}

// FuzzFinalDot checks that the callback writes the real hello over the one that crypto/tls
// has parsed, and nothing beyond it, and that Accept does not change its argument.
func FuzzFinalDot(f *testing.F) {
	f.Add(dottedHello())
	f.Fuzz(func(t *testing.T, stream []byte) {
		before, config := slices.Clone(stream), new(tls.Config)
		changed := Accept(config, stream)
		if restore := config.GetConfigForClient; restore != nil {
			hello, _ := splitClientHello(stream)
			config.GetConfigForClient = func(info *tls.ClientHelloInfo) (*tls.Config, error) {
				whole := info.SupportedPoints[:cap(info.SupportedPoints)]
				tail := hello[findExtensions(hello)[extensionServerName].offset+1:]
				want := slices.Clone(whole)
				if _, err := restore(info); err == nil {
					copy(want, tail)
				}
				if !bytes.Equal(want, whole) {
					t.Fatalf("the message ends with %x", whole)
				}
				return nil, io.EOF
			}
			_ = tls.Server(&scriptedConn{in: bytes.NewReader(changed)}, config).Handshake()
		} else if !bytes.Equal(changed, stream) {
			t.Fatal("the hello was changed, and will not be restored")
		}
		if !bytes.Equal(before, stream) {
			t.Fatal("the argument was changed")
		}
	})
}

// scriptedConn reads from in, and collects what is written.
type scriptedConn struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *scriptedConn) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error) { return c.out.Write(p) }
