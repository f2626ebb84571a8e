package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// server is one call of Serve, ServeDNS or ServeProxy.
type server struct {
	gateway  *Gateway
	stop     func()          // makes the loop's accept or read fail
	draining context.Context // ends when Shutdown begins
	drain    context.CancelFunc
	aborted  atomic.Bool
	work     *workers
	done     chan struct{}
}

// Shutdown stops accepting connections, closes the idle HTTP and DNS connections
// that the gateway itself serves, and waits for the others to end. If ctx ends
// first, Shutdown resets them and returns ctx's error. The Gateway cannot serve again.
func (g *Gateway) Shutdown(ctx context.Context) error {
	g.mu.Lock()
	g.shutDown = true
	servers := slices.Collect(maps.Keys(g.servers))
	g.mu.Unlock()
	for _, s := range servers {
		s.drain()
		s.stop()
	}
	for _, s := range servers {
		select {
		case <-s.done:
		case <-ctx.Done():
			for _, s := range servers {
				s.abort()
			}
			return ctx.Err()
		}
	}
	return nil
}

// Close is Shutdown, except that it resets every connection at once. It returns when
// they have ended.
func (g *Gateway) Close() error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = g.Shutdown(ended) // fails if there was something to reset
	return g.Shutdown(context.Background())
}

// serve calls next until it fails, and then waits for the goroutines that next spawned.
func (g *Gateway) serve(socket io.Closer, stop func(), next func(*server) error) error {
	s := &server{gateway: g, stop: stop, work: newWorkers(), done: make(chan struct{})}
	s.draining, s.drain = context.WithCancel(context.Background())
	defer close(s.done)
	defer s.drain()
	defer socket.Close()
	if !g.addServer(s) {
		return nil
	}
	defer g.removeServer(s)
	defer s.work.wait()

	const firstBackoff, maxBackoff = 5 * time.Millisecond, time.Second
	for backoff := firstBackoff; ; {
		err := next(s)
		switch {
		case s.draining.Err() != nil:
			return nil
		case err == nil:
			backoff = firstBackoff
		case isOutOfResources(err):
			g.options.Logger.Warn("egress: cannot accept; will try again", "err", err)
			select {
			case <-time.After(backoff):
			case <-s.draining.Done():
			}
			backoff = min(2*backoff, maxBackoff)
		default:
			s.abort()
			return fmt.Errorf("egress: %w", err)
		}
	}
}

func isOutOfResources(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM)
}

func (g *Gateway) addServer(s *server) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.shutDown {
		g.servers[s] = struct{}{}
	}
	return !g.shutDown
}

func (g *Gateway) removeServer(s *server) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.servers, s)
}

// spawn runs work on a goroutine that serve waits for.
func (s *server) spawn(work func()) {
	s.work.run(func() {
		defer s.gateway.survivePanic()
		work()
	})
}

// start is spawn, with a channel that is closed when the work has ended.
func (s *server) start(work func()) <-chan struct{} {
	done := make(chan struct{})
	s.spawn(func() {
		defer close(done)
		work()
	})
	return done
}

// abort resets all of the server's flows.
func (s *server) abort() {
	s.aborted.Store(true)
	s.gateway.mu.RLock()
	sandboxes := slices.Collect(maps.Values(s.gateway.byID))
	s.gateway.mu.RUnlock()
	for _, sb := range sandboxes {
		for _, f := range sb.openFlows() {
			if f.server == s {
				f.abort(nil)
			}
		}
	}
}
