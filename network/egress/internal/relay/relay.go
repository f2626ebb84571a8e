package relay

import (
	"errors"
	"net"
)

// ErrReceiverGone means that a write failed, as opposed to a read.
var ErrReceiverGone = errors.New("the receiver accepts no more data")

// Relay copies bytes both ways until both directions have ended.
func (c *Conn) Relay(server net.Conn) { c.RelayAfter(nil, server) }

// RelayAfter is Relay, except that check, if set, runs before more of the guest's
// bytes are copied. The server's bytes pass in the meantime.
func (c *Conn) RelayAfter(check func(), server net.Conn) {
	toServer, toGuest := c.TakeFirstBytes()
	c.Count(len(toServer), len(toGuest))
	if Send(server, toServer) != nil || Send(c.Guest, toGuest) != nil {
		c.Abort(nil)
		return
	}
	done := c.Server.Start(func() {
		c.watchdog.delivered.Store(c.relayOneWay(c.Guest, server))
		c.LimitIdle()
	})
	if check != nil {
		check()
	}
	// A guest that still acknowledges probes may wait for a response as long as it likes.
	if whole := c.relayOneWay(server, c.Guest); !whole || !CanProbe(c.Guest) {
		c.LimitIdle()
	}
	<-done
}

// relayOneWay copies one direction, passes its end on, and reports whether it
// copied the whole stream.
func (c *Conn) relayOneWay(to, from net.Conn) (whole bool) {
	err := c.Pump(to, from)
	last := c.halfClosed.Swap(true)
	switch {
	case err == nil && last:
		// The flow is about to close both connections.
	case err == nil:
		CloseWrite(to)
	case errors.Is(err, ErrReceiverGone):
		// The other direction may still hold data that the receiver sent.
	default:
		c.Abort(nil)
	}
	return err == nil
}

// Send writes data, if there is any.
func Send(to net.Conn, data []byte) (err error) {
	if len(data) > 0 {
		_, err = to.Write(data)
	}
	return err
}

// CloseWrite half-closes conn, or closes it if it cannot be half-closed.
func CloseWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		_ = conn.Close()
	}
}
