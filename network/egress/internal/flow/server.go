package flow

import (
	"context"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
)

// Server has the goroutines and flows of one listener.
type Server struct {
	Node *Node
	// Draining ends when the gateway begins to shut down, or at Drain.
	Draining context.Context
	Drain    context.CancelFunc

	aborted atomic.Bool
	work    *workers
	parking parking
}

// NewServer returns a Server. The caller must call Drain and Wait.
func (n *Node) NewServer() *Server {
	s := &Server{Node: n, work: newWorkers()}
	s.Draining, s.Drain = context.WithCancel(context.Background())
	return s
}

// Open starts a flow, which the caller must finish, or returns the reason why it
// cannot. sb may be nil.
func (s *Server) Open(sb *Sandbox) (*Flow, network.Reason) {
	if sb == nil {
		return nil, network.ReasonNoPolicy
	}
	f := &Flow{Node: s.Node, Server: s, Sandbox: sb}
	f.Ctx, f.cancel = context.WithCancel(sb.ctx)
	if reason := sb.add(f); reason != "" {
		f.cancel()
		return nil, reason
	}
	if s.aborted.Load() {
		f.Abort(nil)
	}
	return f, ""
}

// Spawn runs work on a goroutine that Wait waits for.
func (s *Server) Spawn(work func()) {
	s.work.run(func() {
		defer s.Node.SurvivePanic()
		work()
	})
}

// Start is Spawn, with a channel that is closed when the work has ended.
func (s *Server) Start(work func()) <-chan struct{} {
	done := make(chan struct{})
	s.Spawn(func() {
		defer close(done)
		work()
	})
	return done
}

// Wait returns when all work has ended.
func (s *Server) Wait() { s.work.wait() }

// Abort resets all of the server's flows, and those that it opens later.
func (s *Server) Abort() {
	s.aborted.Store(true)
	for _, sb := range s.Node.sandboxes() {
		for _, f := range sb.openFlows() {
			if f.Server == s {
				f.Abort(nil)
			}
		}
	}
}
