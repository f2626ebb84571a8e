package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"unsafe"
)

// soOriginalDst is SO_ORIGINAL_DST, and IP6T_SO_ORIGINAL_DST too.
const soOriginalDst = 80

func control(conn syscall.Conn, do func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = do(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// canProbe reports whether socketFailed can see a failed keep-alive probe on conn.
func canProbe(conn net.Conn) bool {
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
	const pollErr = 0x8
	var polled struct { // a struct pollfd
		fd              int32
		events, revents int16
	}
	var noWait syscall.Timespec
	// If either call fails, revents stays zero, and the next check tries again.
	_ = control(tcp, func(fd int) error {
		polled.fd = int32(fd)
		_, _, _ = syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&polled)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
		return nil
	})
	return polled.revents&pollErr != 0
}

// originalDestination asks connection tracking where a redirected connection
// was going. Package syscall has no getsockopt for socket addresses, so it
// borrows two whose results are large enough.
func originalDestination(conn net.Conn) (destination netip.AddrPort, err error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return destination, fmt.Errorf("a %T has no socket to ask; set Options.Identify", conn)
	}
	err = control(socket, func(fd int) error {
		if sourceOf(conn.RemoteAddr()).Unmap().Is4() {
			result, err := syscall.GetsockoptIPv6Mreq(fd, syscall.SOL_IP, soOriginalDst)
			sockaddr := result.Multiaddr[:]
			destination = netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:])), binary.BigEndian.Uint16(sockaddr[2:]))
			return err
		}
		result, err := syscall.GetsockoptIPv6MTUInfo(fd, syscall.SOL_IPV6, soOriginalDst)
		port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, result.Addr.Port))
		destination = netip.AddrPortFrom(netip.AddrFrom16(result.Addr.Addr), port)
		return err
	})
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("it was not redirected: SO_ORIGINAL_DST: %w", err)
	}
	return destination, nil
}

// isHostAddress asks the kernel how it would route to addr. Unlike a list of the
// interfaces' addresses, that covers whole ranges that are routed as local.
func isHostAddress(addr netip.Addr) (bool, error) {
	fd, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_RAW|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, syscall.NETLINK_ROUTE)
	if err != nil {
		return false, os.NewSyscallError("socket", err)
	}
	defer syscall.Close(fd)
	if err := syscall.Sendto(fd, routeRequest(addr), 0, &syscall.SockaddrNetlink{Family: syscall.AF_NETLINK}); err != nil {
		return false, os.NewSyscallError("sendto", err)
	}
	// The kernel has replied by the time that sendto returns. Only the start of
	// the reply matters, and the rest is dropped.
	var reply [syscall.SizeofNlMsghdr + syscall.SizeofRtMsg]byte
	if _, err := syscall.Read(fd, reply[:]); err != nil {
		return false, os.NewSyscallError("read", err)
	}
	const messageType, routeType = 4, 7 // offsets in nlmsghdr and rtmsg
	body := reply[syscall.SizeofNlMsghdr:]
	if binary.NativeEndian.Uint16(reply[messageType:]) == syscall.RTM_NEWROUTE {
		kind := body[routeType]
		return kind == syscall.RTN_LOCAL || kind == syscall.RTN_ANYCAST || kind == syscall.RTN_BROADCAST, nil
	}
	switch errno := syscall.Errno(-int32(binary.NativeEndian.Uint32(body))); errno {
	case syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.EACCES, syscall.EINVAL, syscall.EOPNOTSUPP:
		return false, nil // no route here, though the host's Dialer may have one
	default:
		return false, os.NewSyscallError("RTM_GETROUTE", errno)
	}
}

func routeRequest(addr netip.Addr) []byte {
	family := uint8(syscall.AF_INET6)
	if addr.Is4() {
		family = syscall.AF_INET
	}
	attributeSize := syscall.SizeofRtAttr + addr.BitLen()/8
	request, _ := binary.Append(nil, binary.NativeEndian, struct {
		syscall.NlMsghdr
		syscall.RtMsg
		syscall.RtAttr
	}{
		syscall.NlMsghdr{
			Len:  uint32(syscall.SizeofNlMsghdr + syscall.SizeofRtMsg + attributeSize),
			Type: syscall.RTM_GETROUTE, Flags: syscall.NLM_F_REQUEST,
		},
		syscall.RtMsg{Family: family, Dst_len: uint8(addr.BitLen())},
		syscall.RtAttr{Len: uint16(attributeSize), Type: syscall.RTA_DST},
	})
	return append(request, addr.AsSlice()...)
}

// reportArrivals asks the kernel for the local address of each datagram.
func reportArrivals(conn *net.UDPConn) error {
	return control(conn, func(fd int) error {
		family, err := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_DOMAIN)
		if family == syscall.AF_INET6 {
			return syscall.SetsockoptInt(fd, syscall.SOL_IPV6, syscall.IPV6_RECVPKTINFO, 1)
		}
		return errors.Join(err, syscall.SetsockoptInt(fd, syscall.SOL_IP, syscall.IP_PKTINFO, 1))
	})
}

// replyControl turns a datagram's control message, in place, into one that sends
// from the address that it arrived at. The kernel reverses the redirect only for
// a reply from that address.
func replyControl(arrival []byte) []byte {
	messages, _ := syscall.ParseSocketControlMessage(arrival)
	offset := 0
	for _, m := range messages {
		whole := arrival[offset:min(offset+syscall.CmsgSpace(len(m.Data)), len(arrival))]
		offset += len(whole)
		switch {
		case m.Header.Level == syscall.SOL_IP && m.Header.Type == syscall.IP_PKTINFO && len(m.Data) == syscall.SizeofInet4Pktinfo:
			clear(m.Data[:4])             // any interface
			copy(m.Data[4:8], m.Data[8:]) // the source is the query's destination
			return whole
		case m.Header.Level == syscall.SOL_IPV6 && m.Header.Type == syscall.IPV6_PKTINFO && len(m.Data) == syscall.SizeofInet6Pktinfo:
			clear(m.Data[16:]) // any interface
			return whole
		}
	}
	return nil
}
