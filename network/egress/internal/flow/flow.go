package flow

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network/connlog"
)

// Flow is one connection or DNS query of a sandbox, with the connections that the
// gateway makes for it.
type Flow struct {
	Node    *Node
	Server  *Server
	Sandbox *Sandbox
	// Ctx ends with the flow. [SandboxOf] works on it.
	Ctx context.Context

	cancel context.CancelFunc
	tasks  sync.WaitGroup // see Background
	meter  connlog.Meter  // see Report

	mu       sync.Mutex
	route    Route // allowed, once the flow has taken one
	conns    []net.Conn
	parked   []int32 // see Park
	onUpdate func(*Snapshot)
	ended    bool
	revoked  *Denial // set if an update or a limit ended the flow
}

// Policy returns the policy in force.
func (f *Flow) Policy() *Snapshot { return f.Sandbox.Policy() }

// Take checks r against the current policy, and makes it the flow's route. It returns r
// with that decision. No route escapes an update: both steps hold the flow's lock, and
// Apply stores a policy before it reviews flows.
//
// Take fails once ctx has ended, so that an attempt that has lost a race cannot replace
// the winner's route.
func (f *Flow) Take(ctx context.Context, r Route) (Route, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended {
		return Route{}, net.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return Route{}, err
	}
	if r.Decision = f.Policy().Judge(r); !r.Decision.Allowed {
		return Route{}, &Denial{r.Destination, r.Decision}
	}
	f.route = r
	return r, nil
}

// OnUpdate makes Apply call review with each new policy, also under KeepOpenFlows. It
// is for what a Route does not say. Call it before reading the policy.
func (f *Flow) OnUpdate(review func(*Snapshot)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.onUpdate = review
}

// review ends the flow if p does not allow its route.
func (f *Flow) review(p *Snapshot) {
	f.mu.Lock()
	r, onUpdate := f.route, f.onUpdate
	f.mu.Unlock()
	if r.Decision.Allowed && !f.Node.KeepOpenFlows {
		if decision := p.Judge(r); !decision.Allowed {
			f.Abort(&Denial{r.Destination, decision})
		}
	}
	if onUpdate != nil {
		onUpdate(p)
	}
}

// Hold makes the flow own conn. If the flow has ended, Hold resets conn.
func (f *Flow) Hold(conn net.Conn) error {
	f.mu.Lock()
	ended := f.ended
	if !ended {
		f.conns = append(f.conns, conn)
	}
	f.mu.Unlock()
	if ended {
		Reset(conn)
		return net.ErrClosed
	}
	return nil
}

// Held returns the connections that the flow owns.
func (f *Flow) Held() []net.Conn {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.conns)
}

// Release closes a connection that the flow holds. Given a wrapper, such as a TLS
// client, it also closes each held connection inside that.
func (f *Flow) Release(conn net.Conn) {
	for conn != nil {
		f.mu.Lock()
		i := slices.Index(f.conns, conn)
		if i >= 0 {
			f.conns = slices.Delete(f.conns, i, i+1)
		}
		f.mu.Unlock()
		if i >= 0 {
			_ = conn.Close()
		}
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return
		}
		conn = wrapper.NetConn()
	}
}

// Abort ends the flow with resets, so that no peer mistakes a truncated stream for
// a complete one, and queued data is not sent. Finish reports revoked, if it is set.
func (f *Flow) Abort(revoked *Denial) { f.end(Reset, revoked) }

// Close ends the flow, and lets queued data arrive.
func (f *Flow) Close() { f.end(func(conn net.Conn) { _ = conn.Close() }, nil) }

// end holds the lock throughout and cancels the context last. Otherwise a goroutine
// that it wakes could close a connection gracefully before the reset.
func (f *Flow) end(closeConn func(net.Conn), revoked *Denial) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended {
		return
	}
	f.ended, f.revoked = true, revoked
	defer f.cancel()
	for _, conn := range f.conns {
		closeConn(conn)
	}
	f.conns = nil
	for _, id := range f.parked {
		f.Server.wake(id)
	}
}

// Background runs work on another goroutine. The flow keeps its slot until work returns.
func (f *Flow) Background(work func()) {
	f.tasks.Go(func() {
		defer f.Node.SurvivePanic()
		work()
	})
}

// Finish closes the flow's connections and frees its slot.
func (f *Flow) Finish() {
	defer f.Sandbox.remove(f)
	f.Close()
	f.tasks.Wait()
	if d := f.revocation(); d != nil {
		f.Report(Outcome{Err: d})
	}
}

func (f *Flow) revocation() *Denial {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.revoked
}

// Reset closes conn with a TCP reset, if it can send one.
func Reset(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// LongAgo is a deadline that wakes a blocked read.
func LongAgo() time.Time { return time.Unix(1, 0) }
