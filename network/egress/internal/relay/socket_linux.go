package relay

import (
	"errors"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// CanProbe reports whether socketFailed can see a failed keep-alive probe on conn.
func CanProbe(conn net.Conn) bool {
	_, ok := conn.(*net.TCPConn)
	return ok
}

// socketFailed reports whether conn was reset or has timed out. Unlike reading
// SO_ERROR, polling leaves the error for the next read or write.
func socketFailed(conn net.Conn) bool {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return false
	}
	// If a call fails, Revents stays zero, and the next check tries again.
	polled := []unix.PollFd{{}}
	_ = control(tcp, func(fd uintptr) {
		polled[0].Fd = int32(fd)
		_, _ = unix.Poll(polled, 0)
	})
	return polled[0].Revents&unix.POLLERR != 0
}

// limitUnsent takes zero for the system's default.
func limitUnsent(socket io.Closer, bytes int) {
	_ = control(socket, func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes) })
}

func control(socket io.Closer, do func(fd uintptr)) error {
	conn, ok := socket.(syscall.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(do)
}

// splice never blocks, and does not tell the scheduler about itself. That would take the
// time in which the kernel moves a megabyte for blocking, and wake another thread.
func splice(to, from, limit int) (int, error) {
	for {
		switch n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(limit), unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK); errno {
		case 0:
			return int(n), nil
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}
