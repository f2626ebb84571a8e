package egress

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"syscall"
)

// soOriginalDst is SO_ORIGINAL_DST, and IP6T_SO_ORIGINAL_DST too.
const soOriginalDst = 80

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
