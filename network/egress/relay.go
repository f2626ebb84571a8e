package egress

import (
	"errors"
	"io"
	"net"
	"sync"
)

// errNotTaken means that a stream's receiver has gone.
var errNotTaken = errors.New("the receiver takes no more")

// relay passes bytes both ways until both have ended.
func (c *connection) relay(server net.Conn) {
	toServer, toGuest := c.fromGuest, c.fromServer
	c.fromGuest, c.fromServer = nil, nil
	if send(server, toServer) != nil || send(c.guest, toGuest) != nil {
		c.abort(nil)
		return
	}
	done := c.server.start(func() { c.pass(c.guest, server) })
	c.pass(server, c.guest)
	<-done
}

func send(to net.Conn, data []byte) (err error) {
	if len(data) > 0 {
		_, err = to.Write(data)
	}
	return err
}

func (c *connection) pass(to, from net.Conn) {
	err := c.pump(to, from)
	last := c.halfOver.Swap(true)
	switch {
	case err == nil && last:
		// The close that follows says as much.
	case err == nil:
		closeWrite(to)
	case errors.Is(err, errNotTaken):
		// What the receiver sent before it left is still on its way.
	default:
		c.abort(nil)
	}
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

// copy is pump for connections of any type.
func (b *bufferPool) copy(to, from net.Conn) error {
	buffer := b.Get()
	defer b.Put(buffer)
	for {
		n, err := from.Read(buffer)
		switch {
		case send(to, buffer[:n]) != nil:
			return errNotTaken
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}
