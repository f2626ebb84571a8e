package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// server is one call of Serve, ServeDNS or ServeProxy.
type server struct {
	*flow.Server
	gateway *Gateway
	stop    func() // makes the loop's accept or read fail
	done    chan struct{}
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
		s.Drain()
		s.stop()
	}
	for _, s := range servers {
		select {
		case <-s.done:
		case <-ctx.Done():
			for _, s := range servers {
				s.Abort()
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
	s := &server{Server: g.node.NewServer(), gateway: g, stop: stop, done: make(chan struct{})}
	defer close(s.done)
	defer s.Drain()
	defer socket.Close()
	if !g.addServer(s) {
		return nil
	}
	defer g.removeServer(s)
	defer s.Wait()

	const firstBackoff, maxBackoff = 5 * time.Millisecond, time.Second
	for backoff := firstBackoff; ; {
		err := next(s)
		switch {
		case s.Draining.Err() != nil:
			return nil
		case err == nil:
			backoff = firstBackoff
		case isOutOfResources(err):
			g.options.Logger.Warn("egress: cannot accept; will try again", "err", err)
			select {
			case <-time.After(backoff):
			case <-s.Draining.Done():
			}
			backoff = min(2*backoff, maxBackoff)
		default:
			s.Abort()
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
