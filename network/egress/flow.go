package egress

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// flow is one connection or DNS query of a sandbox, with the connections that
// the gateway makes for it.
type flow struct {
	gateway *Gateway
	server  *server
	sandbox *sandbox
	guest   net.Conn        // nil for a DNS query over UDP
	ctx     context.Context // ends with the flow
	cancel  context.CancelFunc
	tasks   sync.WaitGroup // see background
	// interception is set once the gateway terminates TLS. See reviewCredentials.
	interception atomic.Pointer[interception]
	// upgrade is the request that opened a WebSocket. See trackUpgrade.
	upgrade atomic.Pointer[requestInfo]

	mu             sync.Mutex
	route          route
	routed         bool
	conns          []net.Conn
	ended          bool
	keepAliveTimer *time.Timer
	revoked        *denial // set if an update ended the flow
}

// open starts a flow, which the caller must finish, or returns the reason why it cannot.
func (s *server) open(sb *sandbox) (*flow, network.Reason) {
	if sb == nil {
		return nil, network.ReasonNoPolicy
	}
	f := &flow{gateway: s.gateway, server: s, sandbox: sb}
	f.ctx, f.cancel = context.WithCancel(context.WithValue(context.Background(), identityKey{}, sb))
	if reason := sb.add(f); reason != "" {
		f.cancel()
		return nil, reason
	}
	if s.aborted.Load() {
		f.abort(nil)
	}
	return f, ""
}

func (f *flow) policy() *policy { return f.sandbox.policy.Load() }

// take checks r against the current policy and makes it the flow's route. No route
// escapes an update: both steps hold the flow's lock, and Apply stores a policy
// before it reviews flows.
func (f *flow) take(r route) (network.Decision, error) { return f.takeUnlessCanceled(f.ctx, r) }

// takeUnlessCanceled keeps an attempt that has lost a race from replacing the
// winner's route.
func (f *flow) takeUnlessCanceled(ctx context.Context, r route) (network.Decision, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended {
		return network.Decision{}, net.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return network.Decision{}, err
	}
	decision := f.policy().judge(r)
	if !decision.Allowed {
		return decision, &denial{r.Destination, decision}
	}
	f.route, f.routed = r, true
	return decision, nil
}

// review ends the flow if p does not allow its route.
func (f *flow) review(p *policy) {
	f.mu.Lock()
	r, routed := f.route, f.routed
	f.mu.Unlock()
	if !routed {
		return
	}
	if decision := p.judge(r); !decision.Allowed {
		f.abort(&denial{r.Destination, decision})
	}
	f.reviewUpgrade(p, r)
}

// hold makes the flow own conn. If the flow has ended, hold resets conn.
func (f *flow) hold(conn net.Conn) error {
	f.mu.Lock()
	ended := f.ended
	if !ended {
		f.conns = append(f.conns, conn)
	}
	f.mu.Unlock()
	if ended {
		reset(conn)
		return net.ErrClosed
	}
	return nil
}

// keepAliveIdle is the silence before the first keep-alive probe. The gateway sends
// probes because a guest's own probes do not reach the server.
const keepAliveIdle = 30 * time.Second

// keepAlive turns probes on for the flow's upstream connections after a second.
// Most connections end sooner, and so avoid the system calls.
func (f *flow) keepAlive() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended || f.keepAliveTimer != nil {
		return
	}
	f.keepAliveTimer = time.AfterFunc(time.Second, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.keepAliveTimer = nil
		for _, conn := range f.conns {
			if tcp, ok := conn.(*net.TCPConn); ok && conn != f.guest {
				_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: keepAliveIdle, Interval: -1, Count: -1})
			}
		}
	})
}

// release closes a connection that the flow holds, or a TLS client around one.
func (f *flow) release(conn net.Conn) {
	if wrapper, ok := conn.(*proxyTLSConn); ok {
		conn = wrapper.NetConn()
	}
	f.mu.Lock()
	f.conns = slices.DeleteFunc(f.conns, func(held net.Conn) bool { return held == conn })
	f.mu.Unlock()
	_ = conn.Close()
}

// abort ends the flow with resets, so that no peer mistakes a truncated stream for
// a complete one, and queued data is not sent.
func (f *flow) abort(revoked *denial) { f.end(reset, revoked) }

// end holds the lock throughout and cancels the context last. Otherwise a goroutine
// that it wakes could close a connection gracefully before the reset.
func (f *flow) end(closeConn func(net.Conn), revoked *denial) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended {
		return
	}
	f.ended, f.revoked = true, revoked
	defer f.cancel()
	if f.keepAliveTimer != nil {
		f.keepAliveTimer.Stop()
	}
	for _, conn := range f.conns {
		closeConn(conn)
	}
	f.conns = nil
}

// background runs work on another goroutine. The flow keeps its slot until work returns.
func (f *flow) background(work func()) {
	f.tasks.Go(func() {
		defer f.gateway.survivePanic()
		work()
	})
}

// finish closes the flow's connections and frees its slot.
func (f *flow) finish() {
	defer f.sandbox.remove(f)
	f.end(closeGently, nil)
	f.tasks.Wait()
	if f.revoked != nil {
		f.report(f.revoked.destination, f.revoked.decision)
	}
}

func (f *flow) wasRevoked() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.revoked != nil
}

func closeGently(conn net.Conn) { _ = conn.Close() }

func reset(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
