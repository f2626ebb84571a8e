// Package httpdiff is a differential test for HTTP proxies. It sends seeded
// requests and responses directly and through a proxy, and compares what arrives
// at both ends. Its client and server work on the wire format, because net/http
// would hide some of the differences.
package httpdiff

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/require"
)

const (
	timeout    = 30 * time.Second
	caseHeader = "X-Case"
)

// Protocols says which side of the proxy speaks HTTP/2. The other speaks HTTP/1.1.
type Protocols struct{ ClientHTTP2, ServerHTTP2 bool }

// EachProtocol runs a subtest for each of the four combinations.
func EachProtocol(t *testing.T, test func(*testing.T, Protocols)) {
	names := map[bool]string{false: "1.1", true: "2"}
	for _, p := range []Protocols{{false, false}, {false, true}, {true, false}, {true, true}} {
		t.Run(names[p.ClientHTTP2]+" to "+names[p.ServerHTTP2], func(t *testing.T) { test(t, p) })
	}
}

// Options describe the proxy under test.
type Options struct {
	Protocols
	// Listener accepts the proxy's upstream connections, after any TLS. Run closes it.
	Listener net.Listener
	// Dial connects to the proxy, with any TLS.
	Dial func() (net.Conn, error)
	// Host is the Host of each request.
	Host string
	// Header is added to each request.
	Header http.Header
	// Want, if set, makes the changes that the proxy is meant to make.
	Want func(request, response *Message)
	// Skip, if set, reports which requests not to send.
	Skip func(request Message) bool
	// Seed selects the cases.
	Seed uint64
	// Count is the number of cases. Zero means 200.
	Count int
}

// Message is a request or a response.
type Message struct {
	Method, Target, Host string    // of a request
	Status               int       // of a response
	Interim              []Message // the 1xx responses before it
	Header               http.Header
	Body                 string
	Trailer              http.Header
	OneFrame             bool // in HTTP/2, the HEADERS frame ends the stream
	Aborted              bool // the body is cut short
}

// wire reads and writes the messages of one connection, in one protocol.
type wire interface {
	write(m Message, method string) error
	read(method string) (Message, error) // method is empty when reading a request
}

// Run fails the test for each case that the proxy changes.
func Run(t *testing.T, o Options) {
	t.Helper()
	cases := generate(o)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	direct := newPath(o.ClientHTTP2, cases, listener, func() (net.Conn, error) { return net.Dial("tcp", listener.Addr().String()) })
	defer direct.close()
	proxied := newPath(o.ClientHTTP2, cases, o.Listener, o.Dial)
	defer proxied.close()

	failures := 0
	for i, c := range cases {
		if o.Skip != nil && o.Skip(c.Request) {
			continue
		}
		name := fmt.Sprintf("seed %d, case %d: %s %s", o.Seed, i, c.Request.Method, c.Request.Target)
		want, err := direct.exchange(i)
		require.NoError(t, err, "%s, directly", name)
		got, err := proxied.exchange(i)
		require.NoError(t, err, name)
		if o.Want != nil {
			o.Want(&want.Request, &want.Response)
		}
		o.ignoreFraming(&want, &got)
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s (-direct +proxied):\n%s", name, diff)
			if failures++; failures == 5 {
				return
			}
		}
	}
}

type exchange struct{ Request, Response Message }

// ignoreFraming removes the differences that a proxy cannot avoid.
func (o Options) ignoreFraming(want, got *exchange) {
	if want.Response.Aborted && (got.Response.Aborted || got.Response.Status == http.StatusBadGateway) {
		got.Response = want.Response // how much arrives before the cut is a matter of timing
	}
	want.Request.OneFrame, got.Request.OneFrame = false, false
	if !want.Response.OneFrame && want.Response.Header.Get("Content-Length") == "0" {
		got.Response.OneFrame = false // the empty DATA frame after such a header adds nothing
	}
	if o.ClientHTTP2 == o.ServerHTTP2 {
		return
	}
	want.Response.OneFrame, got.Response.OneFrame = false, false
	// HTTP/1.1 cannot have both a length and trailers.
	if len(want.Request.Trailer) > 0 {
		want.Request.Header.Del("Content-Length")
		got.Request.Header.Del("Content-Length")
	}
	if o.ServerHTTP2 && want.Request.Header.Get("Te") != "" {
		want.Response.Header.Del("Content-Length")
		got.Response.Header.Del("Content-Length")
	}
}

// path is a client and a server, with or without a proxy between them.
type path struct {
	http2    bool
	cases    []exchange
	listener net.Listener
	dial     func() (net.Conn, error)
	conn     net.Conn // the client's, reused while it stays open
	client   wire
	arrived  sync.Map // a case's index to its request
	done     chan struct{}
	serving  sync.WaitGroup
}

func newPath(http2 bool, cases []exchange, listener net.Listener, dial func() (net.Conn, error)) *path {
	p := &path{http2: http2, cases: cases, listener: listener, dial: dial, done: make(chan struct{})}
	p.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p.serving.Go(func() { p.serve(conn) })
			p.serving.Go(func() {
				<-p.done
				_ = conn.Close()
			})
		}
	})
	return p
}

func (p *path) serve(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	var server wire = &http1{in, conn}
	if start, _ := in.Peek(4); string(start) == "PRI " {
		server = newHTTP2(in, conn, false)
	}
	for {
		request, err := server.read("")
		i, badCase := strconv.Atoi(request.Header.Get(caseHeader))
		if err != nil || badCase != nil {
			return
		}
		p.arrived.Store(i, request)
		if server.write(p.cases[i].Response, request.Method) != nil {
			return
		}
	}
}

func (p *path) exchange(i int) (got exchange, err error) {
	if p.conn == nil {
		if p.conn, err = p.dial(); err != nil {
			return got, err
		}
		in := bufio.NewReader(p.conn)
		if p.client = (&http1{in, p.conn}); p.http2 {
			p.client = newHTTP2(in, p.conn, true)
		}
	}
	_ = p.conn.SetDeadline(time.Now().Add(timeout))
	request := p.cases[i].Request
	if err := p.client.write(request, ""); err != nil {
		return got, err
	}
	if got.Response, err = p.client.read(request.Method); err != nil {
		return got, err
	}
	got.Request.Header = http.Header{}
	if arrived, ok := p.arrived.Load(i); ok {
		got.Request = arrived.(Message)
	}
	if got.Response.Aborted || got.Response.Status == http.StatusBadGateway || got.Response.Header.Get("Connection") == "close" {
		p.hangUp()
	}
	got.Request.Header.Del("Connection")
	got.Response.Header.Del("Connection")
	return got, nil
}

func (p *path) hangUp() {
	if p.conn != nil {
		_ = p.conn.Close()
		p.conn = nil
	}
}

func (p *path) close() {
	p.hangUp()
	_ = p.listener.Close()
	close(p.done)
	p.serving.Wait()
}
