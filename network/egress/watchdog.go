package egress

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// watchdogTiming is fixed. Only tests on real sockets shorten it.
type watchdogTiming struct {
	checkEvery time.Duration
	// halfClosedIdle is how long a half-closed connection may pass no data.
	halfClosedIdle time.Duration
	// guestProbes are the TCP keep-alive probes to the guest. After a guest closes
	// a socket, Linux acknowledges probes for 60 seconds, and then sends a reset.
	guestProbes net.KeepAliveConfig
}

func defaultWatchdogTiming() watchdogTiming {
	return watchdogTiming{
		checkEvery:     5 * time.Second,
		halfClosedIdle: 90 * time.Second,
		guestProbes:    net.KeepAliveConfig{Enable: true, Idle: keepAliveIdle, Interval: 15 * time.Second, Count: 4},
	}
}

// watchdog ends a connection that its guest has abandoned, to free its slot.
//
// A guest that gives up sends a FIN, just like one that half-closes and waits for
// the response. Only a keep-alive probe tells them apart, and no read is pending
// to report a failed probe, so the watchdog polls the socket.
type watchdog struct {
	moved       atomic.Bool // data has passed since the last check
	idleLimited atomic.Bool // halfClosedIdle applies
	delivered   atomic.Bool // the guest's socket has been given the server's whole stream

	mu        sync.Mutex
	timer     *time.Timer // nil once stopped
	probing   bool
	lastMoved time.Time
}

func (c *connection) startWatchdog() {
	w := &c.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastMoved = time.Now()
	w.timer = time.AfterFunc(c.gateway.watchdogTiming.checkEvery, c.checkAbandoned)
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}

func (c *connection) checkAbandoned() {
	defer c.gateway.survivePanic()
	w, timing := &c.watchdog, c.gateway.watchdogTiming
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	if tcp, ok := c.guest.(*net.TCPConn); ok && !w.probing {
		w.probing = tcp.SetKeepAliveConfig(timing.guestProbes) == nil
	}
	switch {
	case w.moved.Swap(false):
		w.lastMoved = time.Now()
	case socketFailed(c.guest), w.idleLimited.Load() && time.Since(w.lastMoved) >= timing.halfClosedIdle:
		if w.delivered.Load() {
			closeGently(c.guest) // a reset would discard what the guest has not read yet
		}
		c.abort(nil)
		return
	}
	w.timer.Reset(timing.checkEvery)
}

// limitIdle starts the clock of halfClosedIdle.
func (w *watchdog) limitIdle() {
	w.moved.Store(true)
	w.idleLimited.Store(true)
}
