package dial

import (
	"encoding/binary"
	"net/netip"
	"os"
	"syscall"
)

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
