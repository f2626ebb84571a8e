package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"sync"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

const (
	// maxHandshakeBytes bounds a server's side of a handshake. crypto/tls takes
	// 256 KiB of certificates, and keeps them for as long as the connection.
	maxHandshakeBytes = 32 << 10
	// tlsClientBytes covers those certificates, and the buffers of crypto/tls.
	tlsClientBytes = 64 << 10
)

// Secure puts a TLS client around a connection that f holds, and counts it against the
// sandbox's memory. If that fails, it releases conn.
func Secure(ctx context.Context, f *flow.Flow, conn net.Conn, config *tls.Config) (net.Conn, error) {
	memory := f.Sandbox.Memory
	if !memory.TryTake(tlsClientBytes) {
		f.Release(conn)
		return nil, f.OverLimit()
	}
	transport := &tlsTransport{countedConn{conn, sync.OnceFunc(func() { memory.Give(tlsClientBytes) })}, maxHandshakeBytes}
	if err := f.Hold(transport); err != nil {
		return nil, err
	}
	client := tls.Client(transport, config)
	if err := client.HandshakeContext(ctx); err != nil {
		f.Release(client)
		return nil, err
	}
	transport.left = math.MaxInt64
	return client, nil
}

type tlsTransport struct {
	countedConn
	left int64 // to read
}

func (t *tlsTransport) Read(p []byte) (int, error) {
	if t.left <= 0 {
		return 0, errors.New("the server's TLS handshake is too large")
	}
	n, err := t.Conn.Read(p)
	t.left -= int64(n)
	return n, err
}

// NetConn is for [flow.Flow.Release].
func (t *tlsTransport) NetConn() net.Conn { return t.Conn }
