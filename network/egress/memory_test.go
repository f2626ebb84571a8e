package egress_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network/egress"
)

// memoryWorld is a gateway with no sockets, so it can run on the fake clock of
// package synctest. Its one sandbox is box.
type memoryWorld struct {
	*egress.Gateway
	t          *testing.T
	listener   memoryListener
	generation int64
	zone       internet.Zone
	dialers    sync.Map // from an address to a func(context.Context) (net.Conn, error)
	dialing    atomic.Int64
}

func newMemoryWorld(t *testing.T, policy string, changes ...func(*egress.Options)) *memoryWorld {
	t.Helper()
	w := &memoryWorld{t: t, listener: memoryListener{conns: make(chan net.Conn)}}
	w.listener.open, w.listener.close = context.WithCancel(context.Background())
	options := egress.Options{
		Identify: func(_ context.Context, conn net.Conn) (string, netip.AddrPort, error) {
			return box, conn.(*memoryConn).destination, nil
		},
		Resolver: resolverFunc(w.zone.Lookup), Dialer: w, Logger: slog.New(slog.DiscardHandler),
	}
	for _, change := range changes {
		change(&options)
	}
	var err error
	w.Gateway, err = egress.New(options)
	require.NoError(t, err)
	w.zone.Set(svc, svcIP)
	require.NoError(t, w.Attach(box, nil))
	w.put(policy)
	go func() { assert.NoError(t, w.Serve(w.listener)) }()
	t.Cleanup(func() {
		w.Detach(box)
		assert.NoError(t, w.Shutdown(context.Background()))
	})
	return w
}

func (w *memoryWorld) put(body string) {
	w.t.Helper()
	w.generation++
	require.NoError(w.t, w.Apply(box, w.generation, policytest.Compile(w.t, w.Profile(), body)))
}

func (w *memoryWorld) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	w.dialing.Add(1)
	defer w.dialing.Add(-1)
	if dial, ok := w.dialers.Load(address); ok {
		return dial.(func(context.Context) (net.Conn, error))(ctx)
	}
	return nil, syscall.ECONNREFUSED
}

func (w *memoryWorld) onDial(address string, dial func(context.Context) (net.Conn, error)) {
	w.dialers.Store(address, dial)
}

func (w *memoryWorld) serve(address string, handle func(net.Conn)) {
	w.onDial(address, func(context.Context) (net.Conn, error) { return connectTo(handle), nil })
}

// dial returns the guest's end of a new connection.
func (w *memoryWorld) dial(destination string) *memoryConn {
	guest, accepted := memoryPipe()
	accepted.destination = netip.MustParseAddrPort(destination)
	w.listener.conns <- accepted
	return guest
}

// connectTo returns a connection to a server that runs handle.
func connectTo(handle func(net.Conn)) net.Conn {
	client, server := memoryPipe()
	go func() {
		defer server.Close()
		handle(server)
	}()
	return client
}

// memoryConn is a net.Pipe that can be half-closed.
type memoryConn struct {
	net.Conn    // for reading
	out         net.Conn
	destination netip.AddrPort
}

func memoryPipe() (a, b *memoryConn) {
	a, b = new(memoryConn), new(memoryConn)
	a.Conn, b.out = net.Pipe()
	b.Conn, a.out = net.Pipe()
	return a, b
}

func (c *memoryConn) Write(p []byte) (int, error)        { return c.out.Write(p) }
func (c *memoryConn) CloseWrite() error                  { return c.out.Close() }
func (c *memoryConn) Close() error                       { return errors.Join(c.Conn.Close(), c.out.Close()) }
func (c *memoryConn) SetWriteDeadline(t time.Time) error { return c.out.SetWriteDeadline(t) }
func (c *memoryConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

type memoryListener struct {
	conns chan net.Conn
	open  context.Context
	close context.CancelFunc
}

func (l memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l memoryListener) Close() error   { l.close(); return nil }
func (l memoryListener) Addr() net.Addr { return &net.TCPAddr{} }
