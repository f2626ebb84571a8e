package egress

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// maxUnidentified bounds the connections, on all of a gateway's listeners, that belong to no sandbox yet.
const maxUnidentified = 1024

// identifyGrace is how long a connection may stay unidentified before a newer one
// can take its place.
const identifyGrace = 100 * time.Millisecond

// accept accepts one connection, and calls handle on a new goroutine. The
// connection counts as unidentified until handle returns or calls identified,
// which it must do once the connection is admitted or closed. Before that, ctx ends
// if the connection is dropped to make room. It always ends when Shutdown begins.
//
// owner is the only sandbox that can reach l, or "". Unless mayStall, handle waits
// for nothing before it calls identified, so the connection is never dropped.
func (s *server) accept(l net.Listener, owner string, mayStall bool, handle func(ctx context.Context, guest net.Conn, identified func())) error {
	guest, err := l.Accept()
	if err != nil {
		return err
	}
	set := &s.gateway.unidentified
	if !mayStall {
		set.takePlace()
		s.Spawn(func() {
			identified := sync.OnceFunc(func() { <-set.places })
			defer identified()
			handle(s.Draining, guest, identified)
		})
		return nil
	}
	ctx, cancel := context.WithCancel(s.Draining)
	u := &unidentifiedConn{conn: guest, source: source{owner: owner}, cancel: cancel}
	if owner == "" {
		u.source.listener, u.source.addr = s, sourceOf(guest.RemoteAddr())
	}
	set.add(u)
	s.Spawn(func() {
		defer cancel()
		identified := func() { set.remove(u) }
		defer identified()
		handle(ctx, guest, identified)
	})
	return nil
}

// unidentifiedSet bounds the connections that are accepted and belong to no sandbox yet.
type unidentifiedSet struct {
	places chan struct{} // a semaphore

	mu       sync.Mutex
	bySource map[source][]*unidentifiedConn // oldest first
}

// source is who a connection counts against. Callers on Unix sockets have no address,
// and those behind a tunnel share one, so the listener and its owner count too.
type source struct {
	owner    string
	listener *server
	addr     netip.Addr
}

type unidentifiedConn struct {
	conn   net.Conn
	source source
	since  time.Time
	cancel context.CancelFunc
}

// init takes Options.MaxNodeConnections, which is sized to the process's file descriptors.
func (s *unidentifiedSet) init(nodeLimit int) {
	limit := maxUnidentified
	if nodeLimit > 0 {
		limit = min(max(nodeLimit/4, 1), limit)
	}
	s.places, s.bySource = make(chan struct{}, limit), map[source][]*unidentifiedConn{}
}

// add waits for a place, for about identifyGrace at most. A burst only waits in the
// listener's queue. A source that stalls its connections loses the oldest.
func (s *unidentifiedSet) add(u *unidentifiedConn) {
	s.takePlace()
	u.since = time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bySource[u.source] = append(s.bySource[u.source], u)
}

func (s *unidentifiedSet) takePlace() {
	select {
	case s.places <- struct{}{}:
	default:
		s.makeRoom()
	}
}

// makeRoom returns with a place taken.
func (s *unidentifiedSet) makeRoom() {
	for {
		wait, oldest := identifyGrace, s.oldestOfBusiestSource()
		if oldest != nil {
			wait -= time.Since(oldest.since)
		}
		select {
		case s.places <- struct{}{}:
			return
		case <-time.After(wait):
		}
		if oldest != nil && s.drop(oldest) {
			return
		}
	}
}

// takeMemory waits for some of the memory that unidentified connections share, until ctx
// ends. As with places, a source that stalls its connections loses the oldest.
func (s *unidentifiedSet) takeMemory(ctx context.Context, shared *flow.Budget, bytes int) bool {
	const retryAfter = 5 * time.Millisecond
	for !shared.TryTake(bytes) {
		if oldest := s.oldestOfBusiestSource(); oldest != nil && time.Since(oldest.since) >= identifyGrace && s.drop(oldest) {
			<-s.places
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(retryAfter):
		}
	}
	return true
}

// drop is unlist, and also resets u if it was listed.
func (s *unidentifiedSet) drop(u *unidentifiedConn) bool {
	listed := s.unlist(u)
	if listed {
		u.cancel()
		flow.Reset(u.conn)
	}
	return listed
}

func (s *unidentifiedSet) oldestOfBusiestSource() (oldest *unidentifiedConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	most := 0
	for _, conns := range s.bySource {
		if len(conns) > most || len(conns) == most && conns[0].since.Before(oldest.since) {
			oldest, most = conns[0], len(conns)
		}
	}
	return oldest
}

func (s *unidentifiedSet) remove(u *unidentifiedConn) {
	if s.unlist(u) {
		<-s.places
	}
}

// unlist reports whether u was listed. If so, its place is now the caller's.
func (s *unidentifiedSet) unlist(u *unidentifiedConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	conns := s.bySource[u.source]
	i := slices.Index(conns, u)
	switch {
	case i < 0:
		return false
	case len(conns) == 1:
		delete(s.bySource, u.source)
	default:
		s.bySource[u.source] = slices.Delete(conns, i, i+1)
	}
	return true
}
