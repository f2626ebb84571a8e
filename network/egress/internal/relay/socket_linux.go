package relay

import (
	"net"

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
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			polled[0].Fd = int32(fd)
			_, _ = unix.Poll(polled, 0)
		})
	}
	return polled[0].Revents&unix.POLLERR != 0
}
