package egress_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const (
	patience = netnstest.Patience
	box      = "box" // the sandbox that every world has, at 127.0.0.1
	svc      = "svc.example.org"
	svcIP    = "203.0.113.1" // what svc resolves to
	otherIP  = "203.0.113.2"
)

// world is a gateway on loopback. Its Dialer takes made-up addresses to the
// test's own servers and refuses all others, so nothing leaves the machine.
// When the test ends, no goroutine may be left.
type world struct {
	*egress.Gateway
	t          *testing.T
	profile    network.Profile
	listener   net.Listener
	served     chan error
	generation int64
	zone       internet.Zone

	claims    sync.Map             // a guest's address to a chan claim
	servers   sync.Map             // "tcp 203.0.113.1:443" to a loopback address
	hooks     sync.Map             // an address to the func(context.Context) that its dials call first
	events    record[egress.Event] // without their durations
	durations record[time.Duration]
	dials     record[string]
	lookups   record[string]
	logs      record[string]
}

type claim struct {
	sandboxID   string
	destination netip.AddrPort
}

func newWorld(t *testing.T, changes ...func(*egress.Options)) *world {
	t.Helper()
	checkLeaks(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	w := &world{t: t, served: make(chan error, 1), listener: listener}
	options := egress.Options{
		Identify: w.identify, Resolver: w, Dialer: w, OnDecision: w.onDecision,
		Logger: slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug})),
		// So that a wait for a hello that should not be made fails the test.
		HelloTimeout: time.Hour,
	}
	for _, change := range changes {
		change(&options)
	}
	w.Gateway, err = egress.New(options)
	require.NoError(t, err)
	w.profile = w.Profile()
	w.zone.Set(svc, svcIP)
	require.NoError(t, w.Attach(box, addrs("127.0.0.1")))
	go func() {
		w.served <- w.serveEntryPoint(listener)
		close(w.served)
	}()
	t.Cleanup(func() {
		require.NoError(t, w.Shutdown(deadline(t)), "a flow outlived both its ends")
		require.NoError(t, <-w.served)
	})
	return w
}

func checkLeaks(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
}

func deadline(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func addrs(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

func (w *world) claimOf(guest net.Addr) chan claim {
	c, _ := w.claims.LoadOrStore(guest.String(), make(chan claim, 1))
	return c.(chan claim)
}

func (w *world) identify(_ context.Context, conn net.Conn) (string, netip.AddrPort, error) {
	c := <-w.claimOf(conn.RemoteAddr())
	return c.sandboxID, c.destination, nil
}

func (w *world) onDecision(e egress.Event) {
	w.durations.add(e.Duration)
	e.Duration = 0
	w.events.add(e)
}

func (w *world) LookupNetIP(_ context.Context, _, name string) ([]netip.Addr, error) {
	w.lookups.add(name)
	return w.zone.Lookup(name), nil
}

func (w *world) DialContext(ctx context.Context, protocol, address string) (net.Conn, error) {
	w.dials.add(address)
	if hook, ok := w.hooks.Load(address); ok {
		hook.(func(context.Context))(ctx)
	}
	loopback, ok := w.servers.Load(protocol + " " + address)
	if !ok {
		return nil, errors.New("connection refused")
	}
	return new(net.Dialer).DialContext(ctx, protocol, loopback.(string))
}

// onDial calls hook whenever the gateway dials an address.
func (w *world) onDial(address string, hook func(context.Context)) { w.hooks.Store(address, hook) }

func (w *world) Write(line []byte) (int, error) {
	w.logs.add(string(line))
	return len(line), nil
}

func (w *world) log() string { return strings.Join(w.logs.all(), "") }

// only is the body of an update that allows some entries and nothing else.
func only(entries ...string) string {
	return `{"denyOut":["0.0.0.0/0"],"allowOut":["` + strings.Join(entries, `","`) + `"]}`
}

const open, closed = `{}`, `{"denyOut":["0.0.0.0/0"]}`

// with adds a field to the body of an update.
func with(body, field string) string {
	if body == open {
		return "{" + field + "}"
	}
	return "{" + field + "," + body[1:]
}

func (w *world) put(body string) { w.putFor(box, body) }

func (w *world) putFor(id, body string) {
	w.t.Helper()
	w.generation++
	require.NoError(w.t, w.Attach(id, map[string][]netip.Addr{box: addrs("127.0.0.1")}[id]))
	require.NoError(w.t, w.Apply(id, w.generation, policytest.Compile(w.t, w.profile, body)))
}

func (w *world) connect(id, destination string) (*net.TCPConn, error) {
	conn, err := net.DialTCP("tcp", nil, w.listener.Addr().(*net.TCPAddr))
	if err != nil {
		return nil, err
	}
	w.t.Cleanup(func() { _ = conn.Close() })
	err = conn.SetDeadline(time.Now().Add(patience))
	w.claimOf(conn.LocalAddr()) <- claim{id, netip.MustParseAddrPort(destination)}
	return conn, err
}

func (w *world) dial(destination string) *net.TCPConn { return w.dialAs(box, destination) }

func (w *world) dialAs(id, destination string) *net.TCPConn {
	w.t.Helper()
	conn, err := w.connect(id, destination)
	require.NoError(w.t, err)
	return conn
}

// stream returns a connection that has reached an echo server.
func (w *world) stream(destination string, first []byte) *net.TCPConn {
	w.t.Helper()
	conn := w.dial(destination)
	require.NoError(w.t, echoes(conn, first))
	return conn
}

// reaches reports whether some first bytes come back from an echo server.
func (w *world) reaches(destination string, first []byte) bool {
	w.t.Helper()
	conn := w.dial(destination)
	defer conn.Close()
	err := echoes(conn, first)
	var timeout net.Error
	require.False(w.t, errors.As(err, &timeout) && timeout.Timeout(), "%s hangs", destination)
	return err == nil
}

var ping = []byte("ping")

func echoes(conn net.Conn, sent []byte) error {
	if _, err := conn.Write(sent); err != nil {
		return err
	}
	got := make([]byte, len(sent))
	n, err := io.ReadAtLeast(conn, got, 1)
	if err == nil && slices.Equal(got[:n], sent[:n]) {
		_, err = io.ReadFull(conn, got[n:])
	}
	if err == nil && !slices.Equal(got, sent) {
		return fmt.Errorf("got %q, which is no echo", got)
	}
	return err
}

// requireReset fails unless the connection is cut, which a peer cannot take for
// the end of a whole stream.
func requireReset(t testing.TB, conn net.Conn) {
	t.Helper()
	_, err := io.Copy(io.Discard, struct{ io.Reader }{conn})
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (w *world) listenAt(address string) net.Listener {
	listener := listen(w.t)
	w.servers.Store("tcp "+address, listener.Addr().String())
	return listener
}

// serve runs a TCP server at a made-up address.
func (w *world) serve(address string, handle func(net.Conn)) {
	listener := w.listenAt(address)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

func echo(conn net.Conn) { _, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) }

func (w *world) echoAt(addresses ...string) {
	for _, address := range addresses {
		w.serve(address, echo)
	}
}

// pair returns both ends of a connection through the gateway.
func (w *world) pair(address string) (guest, server *net.TCPConn) {
	w.t.Helper()
	listener := w.listenAt(address).(*net.TCPListener)
	require.NoError(w.t, listener.SetDeadline(time.Now().Add(patience)))
	guest = w.dial(address)
	server, err := listener.AcceptTCP()
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = server.Close() })
	require.NoError(w.t, server.SetDeadline(time.Now().Add(patience)))
	return guest, server
}

// event is a decision on the sandbox box.
func event(address, host string, allowed bool, reason network.Reason, entry string) egress.Event {
	return egress.Event{
		SandboxID:   box,
		Destination: network.Destination{Addr: netip.MustParseAddrPort(address), Host: host},
		Decision:    network.Decision{Allowed: allowed, Reason: reason, Entry: entry},
	}
}

func (w *world) requireEvent(want egress.Event) {
	w.t.Helper()
	eventually(w.t, func(c *assert.CollectT) { assert.Contains(c, w.eventsLike(want), want) })
}

func eventually(t testing.TB, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, time.Millisecond)
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.FailNow(t, "waited in vain")
	}
	return value
}

type record[T any] struct {
	mu    sync.Mutex
	items []T
}

func (r *record[T]) add(item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

func (r *record[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

// identity is a certificate that is its own root.
type identity struct {
	tls.Certificate
	pem  []byte
	pool *x509.CertPool
}

func newIdentity(t testing.TB, names ...string) *identity {
	t.Helper()
	certificate, root, err := internet.Certificate(names...)
	require.NoError(t, err)
	id := &identity{certificate, root, x509.NewCertPool()}
	require.True(t, id.pool.AppendCertsFromPEM(root))
	return id
}

func (id *identity) serverConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{id.Certificate}}
}
