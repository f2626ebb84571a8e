package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

const (
	// pipeIdle is how long a stream may pause before it closes its pipe.
	pipeIdle = 100 * time.Millisecond

	spliceMove, spliceNonblock = 1, 2
)

// Pump copies one direction of a stream until it ends. Between TCP sockets it
// holds nothing while it waits: it borrows a buffer for each small message, and
// opens a pipe to splice through only while data comes in bulk. io.Copy would
// hold two descriptors for the whole connection.
func (c *Conn) Pump(to, from net.Conn) error {
	source, fromTCP := from.(*net.TCPConn)
	sink, toTCP := to.(*net.TCPConn)
	if !fromTCP || !toTCP {
		return c.copyBuffered(to, from)
	}
	raw, err := source.SyscallConn()
	if err != nil {
		return err
	}
	var (
		buffer  []byte
		n       int
		readErr error
	)
	read := func(fd uintptr) bool {
		buffer = c.borrow(true)
		n, readErr = retryOnEINTR(func() (int, error) { return syscall.Read(int(fd), buffer) })
		if errors.Is(readErr, syscall.EAGAIN) {
			c.giveBack(buffer)
			buffer = nil
		}
		return buffer != nil
	}
	for canSplice := true; ; {
		if err := raw.Read(read); err != nil {
			return err
		}
		c.Moved(max(n, 0), to == c.Guest)
		sendErr := Send(sink, buffer[:max(n, 0)])
		c.giveBack(buffer)
		buffer = nil
		switch {
		case sendErr != nil:
			return ErrReceiverGone
		case n <= 0:
			return readErr
		case n == bufferBytes && canSplice && c.takePipe():
			err := c.spliceBurst(sink, source)
			c.givePipe()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if canSplice = !errors.Is(err, errNoPipe); canSplice && err != nil {
				return err
			}
		}
	}
}

var errNoPipe = errors.New("no pipe to splice through")

// spliceBurst moves data inside the kernel until it pauses, or ends with io.EOF.
func (c *Conn) spliceBurst(sink, source *net.TCPConn) error {
	var pipe [2]int
	if syscall.Pipe2(pipe[:], syscall.O_CLOEXEC|syscall.O_NONBLOCK) != nil {
		return errNoPipe
	}
	defer syscall.Close(pipe[0])
	defer syscall.Close(pipe[1])
	// A user who is out of pipe memory gets tiny pipes, and copying is faster.
	if _, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(pipe[0]), syscall.F_SETPIPE_SZ, pipeBytes); errno != 0 {
		return errNoPipe
	}
	in, inErr := source.SyscallConn()
	out, outErr := sink.SyscallConn()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	defer source.SetReadDeadline(time.Time{}) //nolint:errcheck // fails only once closed

	var held int
	var spliceErr error
	fill := func(fd uintptr) bool {
		held, spliceErr = splice(pipe[1], int(fd), pipeBytes)
		return !errors.Is(spliceErr, syscall.EAGAIN)
	}
	empty := func(fd uintptr) bool {
		for spliceErr = nil; held > 0 && spliceErr == nil; {
			var n int
			n, spliceErr = splice(int(fd), pipe[0], held)
			held -= max(n, 0)
			c.Moved(max(n, 0), sink == c.Guest)
		}
		return !errors.Is(spliceErr, syscall.EAGAIN)
	}
	for {
		_ = source.SetReadDeadline(time.Now().Add(pipeIdle))
		switch err := in.Read(fill); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil
		case err != nil || spliceErr != nil:
			return errors.Join(err, spliceErr)
		case held == 0:
			return io.EOF
		}
		if out.Write(empty) != nil || spliceErr != nil {
			return ErrReceiverGone
		}
	}
}

func splice(to, from, limit int) (int, error) {
	return retryOnEINTR(func() (int, error) {
		n, err := syscall.Splice(from, nil, to, nil, limit, spliceMove|spliceNonblock)
		return int(n), err
	})
}

func retryOnEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, syscall.EINTR) {
			return n, err
		}
	}
}
