package relay

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// idleAfter is how long a stream may pause before it gives up its pipe and its goroutine.
const idleAfter = 100 * time.Millisecond

// Pump copies one direction of a stream until it ends.
func (c *Conn) Pump(to, from net.Conn) error {
	if p, ok := c.newPump(to, from); ok {
		return p.run()
	}
	return c.copyBuffered(to, from)
}

// pumpThen is Pump, with the result given to done. Once the stream pauses, it returns and
// goes on from other goroutines.
func (c *Conn) pumpThen(to, from net.Conn, done func(error)) {
	p, ok := c.newPump(to, from)
	if !ok {
		c.copyThen(to, from, done)
		return
	}
	p.done = done
	p.resume()
}

// pump copies between TCP sockets, and holds nothing while it waits. It borrows a buffer
// for each small message, and opens a pipe to splice through only while data comes in
// bulk. io.Copy would hold two descriptors for the whole connection.
type pump struct {
	*Conn
	sink, source *net.TCPConn
	in, out      syscall.RawConn
	done         func(error) // see pumpThen
	inBulk       bool        // LimitUnsent has been called for the sink
	noPipe       bool

	buffer []byte // borrowed
	unsent []byte // in buffer
	err    error
}

func (c *Conn) newPump(to, from net.Conn) (*pump, bool) {
	source, fromTCP := from.(*net.TCPConn)
	sink, toTCP := to.(*net.TCPConn)
	if !fromTCP || !toTCP {
		return nil, false
	}
	in, inErr := source.SyscallConn()
	out, outErr := sink.SyscallConn()
	return &pump{Conn: c, sink: sink, source: source, in: in, out: out}, inErr == nil && outErr == nil
}

func (p *pump) resume() {
	for {
		_ = p.source.SetReadDeadline(time.Now().Add(idleAfter))
		if err := p.run(); !errors.Is(err, os.ErrDeadlineExceeded) {
			p.done(err)
			return
		}
		if p.Park(p.in, p.resume) == nil {
			return
		}
	}
}

// run copies until the stream ends, or the source's read deadline passes.
func (p *pump) run() error {
	read := p.read
	for {
		if err := p.in.Read(read); err != nil {
			return err
		}
		n, readErr := len(p.unsent), p.err
		p.Moved(n, p.sink == p.Guest)
		sendErr := Send(p.sink, p.unsent)
		p.giveBack(p.buffer)
		switch p.buffer, p.unsent = nil, nil; {
		case sendErr != nil:
			return ErrReceiverGone
		case n == 0:
			return readErr
		case n == bufferBytes:
			if err := p.goOnInBulk(); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
	}
}

func (p *pump) read(fd uintptr) (done bool) {
	buffer := p.borrow(true)
	n, err := unix.Read(int(fd), buffer) // never interrupted, since it never waits
	if errors.Is(err, unix.EAGAIN) {
		p.giveBack(buffer)
		return false
	}
	p.buffer, p.unsent, p.err = buffer, buffer[:max(n, 0)], err
	return true
}

// goOnInBulk splices until the stream pauses, if it can have a pipe.
func (p *pump) goOnInBulk() error {
	if !p.inBulk {
		p.inBulk = true
		LimitUnsent(p.sink)
	}
	if p.noPipe || !p.takePipe(p.sink) {
		return nil
	}
	defer p.givePipe(p.sink)
	var pipe [2]int
	if p.noPipe = unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil; p.noPipe {
		return nil
	}
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	// A user who is out of pipe memory gets tiny pipes, and copying is faster.
	_, err := unix.FcntlInt(uintptr(pipe[0]), unix.F_SETPIPE_SZ, pipeBytes)
	if p.noPipe = err != nil; p.noPipe {
		return nil
	}
	if err := p.splice(pipe); !errors.Is(err, os.ErrDeadlineExceeded) || p.done != nil {
		return err
	}
	return p.source.SetReadDeadline(time.Time{})
}

// splice moves data inside the kernel until it pauses for idleAfter, or ends with io.EOF.
func (p *pump) splice(pipe [2]int) error {
	var held int
	fill := func(fd uintptr) bool {
		held, p.err = splice(pipe[1], int(fd), pipeBytes)
		return !errors.Is(p.err, unix.EAGAIN)
	}
	empty := func(fd uintptr) bool {
		for p.err = nil; held > 0 && p.err == nil; {
			var n int
			n, p.err = splice(int(fd), pipe[0], held)
			held -= n
			p.Moved(n, p.sink == p.Guest)
		}
		return !errors.Is(p.err, unix.EAGAIN)
	}
	for {
		_ = p.source.SetReadDeadline(time.Now().Add(idleAfter))
		switch err := p.in.Read(fill); {
		case err != nil || p.err != nil:
			return cmp.Or(err, p.err)
		case held == 0:
			return io.EOF
		}
		if p.out.Write(empty) != nil || p.err != nil {
			return ErrReceiverGone
		}
	}
}
