package relay

import (
	"errors"
	"net"
)

// ErrReceiverGone means that a write failed, as opposed to a read.
var ErrReceiverGone = errors.New("the receiver accepts no more data")

// Relay copies bytes both ways until both directions have ended.
func (c *Conn) Relay(server net.Conn) {
	c.relayed = make(chan struct{})
	c.HandOver(server, nil)
	<-c.relayed
}

// HandOver is Relay, except that it may return sooner, so that an idle connection needs
// no goroutine. The flow is finished once the relay has ended and Finish has been called.
//
// check, if set, runs before more of the guest's bytes are copied. The server's bytes pass
// in the meantime.
func (c *Conn) HandOver(server net.Conn, check func()) {
	toServer, toGuest := c.TakeFirstBytes()
	c.Count(len(toServer), len(toGuest))
	if Send(server, toServer) != nil || Send(c.Guest, toGuest) != nil {
		c.Abort(nil)
	}
	c.users.Add(1)
	c.Server.Spawn(func() { c.relayOneWay(c.Guest, server) })
	// Deferred, because the flow is finished only once both directions have run.
	checked := check == nil
	defer func() {
		if !checked {
			c.Abort(nil)
		}
		c.relayOneWay(server, c.Guest)
	}()
	if check != nil {
		check()
		checked = true
	}
}

// relayOneWay copies one direction, and passes its end on.
func (c *Conn) relayOneWay(to, from net.Conn) {
	c.pumpThen(to, from, func(err error) {
		switch {
		case err == nil && c.directionsEnded.Load() == 1:
			// The flow is about to close both connections.
		case err == nil:
			CloseWrite(to)
		case errors.Is(err, ErrReceiverGone):
			// The other direction may still hold data that the receiver sent.
		default:
			c.Abort(nil)
		}
		if to == c.Guest && err == nil {
			c.SetDelivered()
		}
		// A guest that still acknowledges probes may wait for a response as long as it likes.
		if to == c.Guest || err != nil || !CanProbe(c.Guest) {
			c.LimitIdle()
		}
		if c.directionsEnded.Add(1) == 2 {
			if c.relayed != nil {
				close(c.relayed)
			}
			c.Finish()
		}
	})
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
