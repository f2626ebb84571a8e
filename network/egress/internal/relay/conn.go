// Package relay holds a guest's connection, and copies its bytes to a server and back.
package relay

import (
	"net"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// Conn is a flow for one TCP connection of a guest.
type Conn struct {
	*flow.Flow
	// Guest does not count its bytes. See [Conn.Moved].
	Guest net.Conn
	// Destination is what the guest asked for. It may have a name and no address.
	Destination network.Destination
	// These bytes were read before the decision, and are still to be forwarded.
	FromGuest, FromServer []byte

	// Added is how much longer the gateway has made the guest's heads. It is left out of the
	// next bytes that are counted as sent, and may be negative.
	Added int

	reserved        int           // of the sandbox's memory, for FromGuest
	directionsEnded atomic.Int32  // those whose end has been passed on
	relayed         chan struct{} // closed when both have, if Relay waits for that
	users           atomic.Int32  // the calls of Finish that are due, beyond the first
	watchdog        watchdog
}

// NewConn makes f hold guest. The caller must call Finish, also after an error.
func NewConn(f *flow.Flow, guest net.Conn, destination network.Destination, timing *Timing) (*Conn, error) {
	c := &Conn{Flow: f, Guest: guest, Destination: destination}
	c.startWatchdog(timing)
	return c, f.Hold(guest)
}

// Finish is [flow.Flow.Finish], unless a relay is still in progress.
func (c *Conn) Finish() {
	if c.users.Add(-1) >= 0 {
		return
	}
	c.watchdog.stop()
	c.TakeFirstBytes()
	c.Flow.Finish()
}

// Reserve takes memory for FromGuest. If the sandbox has none left, it ends the flow.
func (c *Conn) Reserve(bytes int) bool {
	if !c.Sandbox.Memory.TryTake(bytes) {
		c.Abort(flow.Denied(c.Destination, flow.ReasonLimit))
		return false
	}
	c.reserved += bytes
	return true
}

// TakeFirstBytes removes and returns FromGuest and FromServer. The caller counts them.
func (c *Conn) TakeFirstBytes() (fromGuest, fromServer []byte) {
	fromGuest, fromServer = c.FromGuest, c.FromServer
	if c.FromGuest, c.FromServer = nil, nil; c.reserved > 0 {
		c.Sandbox.Memory.Give(c.reserved)
		c.reserved = 0
	}
	return fromGuest, fromServer
}

// Moved records that n bytes have been passed on, to the guest or else from it.
func (c *Conn) Moved(n int, toGuest bool) {
	if c.watchdog.moved.Store(true); toGuest {
		c.Count(0, n)
	} else {
		c.CountSent(n)
	}
}

// CountSent counts n bytes that have been passed on from the guest, less Added.
func (c *Conn) CountSent(n int) {
	if c.Added != 0 {
		n, c.Added = max(0, n-c.Added), max(0, c.Added-n)
	}
	c.Count(n, 0)
}
