package relay

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Timing is fixed. Only tests on real sockets shorten it.
type Timing struct {
	CheckEvery time.Duration
	// HalfClosedIdle is how long a half-closed connection may pass no data.
	HalfClosedIdle time.Duration
	// GuestProbes are the TCP keep-alive probes to the guest. After a guest closes
	// a socket, Linux acknowledges probes for 60 seconds, and then sends a reset.
	GuestProbes net.KeepAliveConfig
}

// keepAliveIdle is the silence before the first keep-alive probe.
const keepAliveIdle = 30 * time.Second

// DefaultTiming returns the Timing outside tests.
func DefaultTiming() Timing {
	return Timing{
		CheckEvery:     5 * time.Second,
		HalfClosedIdle: 90 * time.Second,
		GuestProbes:    net.KeepAliveConfig{Enable: true, Idle: keepAliveIdle, Interval: 15 * time.Second, Count: 4},
	}
}

// watchdog ends a connection that its guest has abandoned, to free its slot.
//
// A guest that gives up sends a FIN, just like one that half-closes and waits for
// the response. Only a keep-alive probe tells them apart, and no read is pending
// to report a failed probe, so the watchdog polls the socket.
type watchdog struct {
	moved       atomic.Bool // data has passed since the last check
	idleLimited atomic.Bool // HalfClosedIdle applies
	delivered   atomic.Bool // the guest's socket has been given the server's whole stream

	mu        sync.Mutex
	timer     *time.Timer // nil once stopped
	timing    *Timing
	probing   []net.Conn // those that have keep-alives on
	lastMoved time.Time
}

func (c *Conn) startWatchdog(timing *Timing) {
	w := &c.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timing, w.lastMoved = timing, time.Now()
	w.timer = time.AfterFunc(timing.CheckEvery, c.checkAbandoned)
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}

func (c *Conn) checkAbandoned() {
	defer c.Node.SurvivePanic()
	w, timing := &c.watchdog, c.watchdog.timing
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	c.startProbes()
	switch {
	case w.moved.Swap(false):
		w.lastMoved = time.Now()
	case socketFailed(c.Guest), w.idleLimited.Load() && time.Since(w.lastMoved) >= timing.HalfClosedIdle:
		if w.delivered.Load() {
			_ = c.Guest.Close() // a reset would discard what the guest has not read yet
		}
		c.Abort(nil)
		return
	}
	w.timer.Reset(timing.CheckEvery)
}

// startProbes turns keep-alives on. Most connections end before the first check, and so
// avoid the system calls. A server gets probes because the guest's own do not reach it.
func (c *Conn) startProbes() {
	w, held := &c.watchdog, c.Held()
	for _, conn := range held {
		tcp, ok := conn.(interface {
			SetKeepAliveConfig(net.KeepAliveConfig) error
		})
		switch {
		case !ok || slices.Contains(w.probing, conn):
		case conn == c.Guest:
			_ = tcp.SetKeepAliveConfig(w.timing.GuestProbes)
		default:
			_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: keepAliveIdle, Interval: -1, Count: -1})
		}
	}
	w.probing = held
}

// LimitIdle starts the clock of HalfClosedIdle.
func (c *Conn) LimitIdle() {
	c.watchdog.moved.Store(true)
	c.watchdog.idleLimited.Store(true)
}

// SetDelivered records that the guest's socket has been given the server's whole stream.
func (c *Conn) SetDelivered() { c.watchdog.delivered.Store(true) }

// Delivered reports whether SetDelivered has been called.
func (c *Conn) Delivered() bool { return c.watchdog.delivered.Load() }
