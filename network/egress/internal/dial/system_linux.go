package dial

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// startConnecting sends the SYN before package net does, whose own connect then waits only
// if it must. It does not tell the scheduler, which would take the kernel's work on the
// packet for blocking, and wake another thread. Any error is left for that connect to find.
func startConnecting(network, address string, socket syscall.RawConn) error {
	to, _ := netip.ParseAddrPort(address)
	if !to.Addr().Is4() || network != "tcp4" {
		return nil
	}
	sockaddr := unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: to.Addr().As4()}
	sockaddr.Port = binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(make([]byte, 0, 2), to.Port()))
	return socket.Control(func(fd uintptr) {
		_, _, _ = unix.RawSyscall(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(&sockaddr)), unix.SizeofSockaddrInet4)
	})
}
