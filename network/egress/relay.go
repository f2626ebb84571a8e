package egress

import (
	"errors"
	"io"
	"net"
	"sync"
)

// errReceiverGone means that a write failed, as opposed to a read.
var errReceiverGone = errors.New("the receiver accepts no more data")

// relay copies bytes both ways until both directions have ended.
func (c *connection) relay(server net.Conn) { c.relayAfter(nil, server) }

// relayAfter is relay, except that check, if set, runs before more of the guest's
// bytes are copied. The server's bytes pass in the meantime.
func (c *connection) relayAfter(check func(), server net.Conn) {
	toServer, toGuest := c.fromGuest, c.fromServer
	c.fromGuest, c.fromServer = nil, nil
	if send(server, toServer) != nil || send(c.guest, toGuest) != nil {
		c.abort(nil)
		return
	}
	done := c.server.start(func() {
		c.watchdog.delivered.Store(c.relayOneWay(c.guest, server))
		c.watchdog.limitIdle()
	})
	if check != nil {
		check()
	}
	// A guest that still acknowledges probes may wait for a response as long as it likes.
	if whole := c.relayOneWay(server, c.guest); !whole || !canProbe(c.guest) {
		c.watchdog.limitIdle()
	}
	<-done
}

// relayOneWay copies one direction, passes its end on, and reports whether it
// copied the whole stream.
func (c *connection) relayOneWay(to, from net.Conn) (whole bool) {
	err := c.pump(to, from)
	last := c.halfClosed.Swap(true)
	switch {
	case err == nil && last:
		// The flow is about to close both connections.
	case err == nil:
		closeWrite(to)
	case errors.Is(err, errReceiverGone):
		// The other direction may still hold data that the receiver sent.
	default:
		c.abort(nil)
	}
	return err == nil
}

// copyBuffered is pump for connections of any type.
func (c *connection) copyBuffered(to, from net.Conn) error {
	buffer := c.gateway.buffers.Get()
	defer c.gateway.buffers.Put(buffer)
	for {
		n, err := from.Read(buffer)
		c.watchdog.moved.Store(true)
		switch {
		case send(to, buffer[:n]) != nil:
			return errReceiverGone
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

func send(to net.Conn, data []byte) (err error) {
	if len(data) > 0 {
		_, err = to.Write(data)
	}
	return err
}

func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		_ = conn.Close()
	}
}

const bufferBytes = 32 << 10

// bufferPool is an httputil.BufferPool.
type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferBytes)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }
