package dnsfilter

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"time"
)

// A socket for each query would fill the host's connection tracking table. One
// lasting socket would let an attacker find its port and forge responses. So a
// socket takes new queries only within these limits.
const (
	queriesPerSocket = 128
	socketLifetime   = 5 * time.Second
)

// upstreamPool has one sandbox's UDP sockets to its DNS servers.
type upstreamPool struct {
	mu      sync.Mutex
	current map[netip.AddrPort]*upstreamSocket // those that take new queries
}

// upstreamSocket carries several queries at once. The pool's lock guards pending
// and used.
type upstreamSocket struct {
	pool    *upstreamPool
	server  netip.AddrPort
	dialed  chan struct{} // closed once conn is set or the dial has failed
	conn    net.Conn
	pending map[uint16]*pendingQuery // by upstream ID
	used    int
}

// pendingQuery is a query that has an ID on a socket.
type pendingQuery struct {
	socket *upstreamSocket
	query  query
	id     uint16
	sent   []byte
	result chan upstreamResponse
}

// reserve gives q an ID on a socket to a server. The caller must release the result.
func (p *upstreamPool) reserve(ctx context.Context, f asking, q query, server netip.AddrPort) (*pendingQuery, error) {
	for {
		pending, isNew, err := p.join(q, server)
		if err != nil {
			return nil, err
		}
		s := pending.socket
		if isNew {
			err = s.dial(ctx, f)
		} else {
			select {
			case <-s.dialed:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if err == nil && s.conn != nil {
			return pending, nil
		}
		if pending.release(); err != nil {
			return nil, err
		}
		// Another query's dial failed, perhaps only because that query ended.
	}
}

// join adds q to the current socket. If the socket is new, the caller must dial it.
func (p *upstreamPool) join(q query, server netip.AddrPort) (pending *pendingQuery, isNew bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.current[server]
	if isNew = s == nil; isNew {
		s = &upstreamSocket{pool: p, server: server, dialed: make(chan struct{}), pending: map[uint16]*pendingQuery{}}
	}
	pending = &pendingQuery{socket: s, query: q, id: randomID(), result: make(chan upstreamResponse, 1)}
	for s.pending[pending.id] != nil {
		pending.id = randomID()
	}
	if pending.sent, err = q.upstream(pending.id); err != nil {
		return nil, false, err
	}
	if p.current == nil {
		p.current = map[netip.AddrPort]*upstreamSocket{}
	}
	p.current[server], s.pending[pending.id] = s, pending
	if s.used++; s.used == queriesPerSocket {
		delete(p.current, server)
	}
	return pending, isNew, nil
}

func (s *upstreamSocket) dial(ctx context.Context, f asking) error {
	defer close(s.dialed)
	defer func() {
		if s.conn == nil { // also if the host's Dialer panics
			s.retire()
		}
	}()
	conn, err := f.Dialer.DialUDP(ctx, f.Flow, s.server)
	if err != nil {
		return err
	}
	s.conn = conn
	lifetime, cancel := context.WithTimeout(f.Server.Draining, socketLifetime)
	context.AfterFunc(lifetime, s.retire)
	f.Server.Spawn(func() {
		defer cancel()
		s.read()
	})
	return nil
}

// read delivers responses until the socket fails or is closed.
func (s *upstreamSocket) read() {
	for buffer := make([]byte, 4096); ; {
		n, err := s.conn.Read(buffer)
		if err != nil {
			s.fail(err)
			return
		}
		s.pool.mu.Lock()
		pending := s.pending[binary.BigEndian.Uint16(buffer)]
		s.pool.mu.Unlock()
		if pending != nil && pending.query.adopt(buffer[:n], pending.sent) {
			pending.deliver(upstreamResponse{message: bytes.Clone(buffer[:n])})
		}
	}
}

// fail ends all pending queries, because the system reports an ICMP error to only
// one read or write.
func (s *upstreamSocket) fail(err error) {
	s.retire()
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	for _, pending := range s.pending {
		pending.deliver(upstreamResponse{err: err})
	}
}

// retire makes the socket take no new queries. It closes after its last query.
func (s *upstreamSocket) retire() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s.pool.current[s.server] == s {
		delete(s.pool.current, s.server)
	}
	s.closeIfUnused()
}

// closeIfUnused needs the pool's lock.
func (s *upstreamSocket) closeIfUnused() {
	if len(s.pending) == 0 && s.pool.current[s.server] != s && s.conn != nil {
		_ = s.conn.Close()
	}
}

func (q *pendingQuery) exchange(ctx context.Context) ([]byte, error) {
	if _, err := q.socket.conn.Write(q.sent); err != nil {
		q.socket.fail(err)
	}
	select {
	case r := <-q.result:
		return r.message, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// deliver ignores every result but the first.
func (q *pendingQuery) deliver(r upstreamResponse) {
	select {
	case q.result <- r:
	default:
	}
}

func (q *pendingQuery) release() {
	s := q.socket
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	delete(s.pending, q.id)
	s.closeIfUnused()
}
