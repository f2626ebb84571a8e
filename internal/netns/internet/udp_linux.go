package internet

import (
	"errors"
	"net"
	"syscall"
)

// reportDestinations makes an IPv6 or dual-stack socket say where each datagram
// was sent. An IPv4 socket here is bound to one address, and has no need to.
func reportDestinations(conn *net.UDPConn) error {
	if conn.LocalAddr().(*net.UDPAddr).IP.To4() != nil {
		return nil
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var optionErr error
	err = raw.Control(func(fd uintptr) {
		optionErr = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_IPV6, syscall.IPV6_RECVPKTINFO, 1)
	})
	return errors.Join(err, optionErr)
}
