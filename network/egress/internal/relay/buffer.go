package relay

import (
	"cmp"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

const (
	bufferBytes = 32 << 10
	// smallBufferBytes are part of a connection's fixed cost, so a stream moves on even
	// when its sandbox has no memory left.
	smallBufferBytes = 1 << 10
)

var (
	buffers      = sync.Pool{New: func() any { return new([bufferBytes]byte) }}
	smallBuffers = sync.Pool{New: func() any { return new([smallBufferBytes]byte) }}
)

// borrow returns a buffer for giveBack. It is small unless a large one is wanted, and the
// sandbox has the memory.
func (c *Conn) borrow(large bool) []byte {
	if large && c.Sandbox.Memory.TryTakeSpare(bufferBytes) {
		return buffers.Get().(*[bufferBytes]byte)[:]
	}
	return smallBuffers.Get().(*[smallBufferBytes]byte)[:]
}

func (c *Conn) giveBack(buffer []byte) {
	if len(buffer) == smallBufferBytes {
		smallBuffers.Put((*[smallBufferBytes]byte)(buffer))
		return
	}
	buffers.Put((*[bufferBytes]byte)(buffer))
	c.Sandbox.Memory.GiveSpare(bufferBytes)
}

// copyBuffered is Pump for connections of any type. It holds a buffer while it waits, so
// that is a large one only after a read that suggests more to come.
func (c *Conn) copyBuffered(to net.Conn, from io.Reader) error {
	buffer := c.borrow(false)
	defer func() { c.giveBack(buffer) }()
	for {
		n, err := from.Read(buffer)
		c.Moved(n, to == c.Guest)
		sendErr := Send(to, buffer[:n])
		if large := n >= smallBufferBytes; large != (len(buffer) == bufferBytes) {
			c.giveBack(buffer)
			buffer = c.borrow(large)
		}
		switch {
		case sendErr != nil:
			return ErrReceiverGone
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

// copyThen gives done the result of copyBuffered, also if the host's connection panics.
func (c *Conn) copyThen(to, from net.Conn, done func(error)) {
	err := flow.ErrPanicked
	defer func() { done(err) }()
	err = c.copyBuffered(to, from)
}

// CopyN is Pump for the next n bytes. It returns io.EOF if the stream ends before them.
func (c *Conn) CopyN(to, from net.Conn, n int64) error {
	const minSplice = 256 << 10
	// Only a download is spliced. A splice does not say which side failed, and a
	// server that stops reading an upload may still have a response to deliver.
	if tcp, ok := to.(*net.TCPConn); ok && to == c.Guest && n >= minSplice && !c.watchdog.idleLimited.Load() && c.takePipe(tcp) {
		defer c.givePipe(tcp)
		for n > 0 {
			part := min(n, minSplice) // so that the log keeps up
			copied, err := tcp.ReadFrom(io.LimitReader(from, part))
			if c.Moved(int(copied), true); err != nil || copied < part {
				return cmp.Or(err, io.EOF)
			}
			n -= part
		}
		return nil
	}
	rest := &io.LimitedReader{R: from, N: n}
	if err := c.copyBuffered(to, rest); err != nil || rest.N == 0 {
		return err
	}
	return io.EOF
}

// pipeBytes is what a pipe for splicing can hold.
const pipeBytes = 1 << 20

// takePipe also lifts the limit on what the kernel queues for sink, which costs a tenth of the speed.
func (c *Conn) takePipe(sink *net.TCPConn) bool {
	if !c.Sandbox.Pipes.Take() {
		return false
	}
	if !c.Sandbox.Memory.TryTakeSpare(pipeBytes) {
		c.Sandbox.Pipes.Give()
		return false
	}
	limitUnsent(sink, 0)
	return true
}

func (c *Conn) givePipe(sink *net.TCPConn) {
	LimitUnsent(sink)
	c.Sandbox.Memory.GiveSpare(pipeBytes)
	c.Sandbox.Pipes.Give()
}

// LimitUnsent bounds what the kernel queues for a receiver that does not read, on a TCP
// connection or on all those of a listener. Otherwise that is megabytes for each.
func LimitUnsent(socket io.Closer) { limitUnsent(socket, 128<<10) }
