package nftables

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// netlink is a socket for requests to the kernel, one at a time.
type netlink struct {
	fd     int
	buffer []byte
}

func openNetlink(protocol int) (*netlink, error) {
	fd, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_RAW|syscall.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, os.NewSyscallError("netlink socket", err)
	}
	return &netlink{fd, make([]byte, 64<<10)}, nil
}

func (n *netlink) close() { _ = syscall.Close(n.fd) }

// ask gives each the body of every answer, which is valid only during that call.
// The flags must ask for a dump or an acknowledgement, to mark the end.
func (n *netlink) ask(kind, flags uint16, body []byte, each func([]byte)) error {
	request, _ := binary.Append(nil, binary.NativeEndian, syscall.NlMsghdr{
		Len: uint32(syscall.SizeofNlMsghdr + len(body)), Type: kind, Flags: syscall.NLM_F_REQUEST | flags,
	})
	if err := syscall.Sendto(n.fd, append(request, body...), 0, &syscall.SockaddrNetlink{Family: syscall.AF_NETLINK}); err != nil {
		return os.NewSyscallError("netlink send", err)
	}
	for {
		size, err := syscall.Read(n.fd, n.buffer)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if err != nil {
			return os.NewSyscallError("netlink read", err)
		}
		messages, err := syscall.ParseNetlinkMessage(n.buffer[:size])
		if err != nil {
			return os.NewSyscallError("netlink answer", err)
		}
		for _, m := range messages {
			if m.Header.Type != syscall.NLMSG_DONE && m.Header.Type != syscall.NLMSG_ERROR {
				each(m.Data)
				continue
			}
			if code := int32(binary.NativeEndian.Uint32(m.Data)); code < 0 {
				return os.NewSyscallError("netlink", syscall.Errno(-code))
			}
			return nil
		}
	}
}

// attribute returns the value at a path of nested attributes, or nil.
func attribute(data []byte, path ...uint16) []byte {
	if len(path) == 0 {
		return data
	}
	const flagBits = 0xc000
	for len(data) >= syscall.SizeofNlAttr {
		size := int(binary.NativeEndian.Uint16(data))
		if size < syscall.SizeofNlAttr || size > len(data) {
			break
		}
		if binary.NativeEndian.Uint16(data[2:])&^flagBits == path[0] {
			return attribute(data[syscall.SizeofNlAttr:size], path[1:]...)
		}
		data = data[min((size+3)&^3, len(data)):]
	}
	return nil
}

func appendAttribute(data []byte, kind uint16, value []byte) []byte {
	data = binary.NativeEndian.AppendUint16(data, uint16(syscall.SizeofNlAttr+len(value)))
	data = append(binary.NativeEndian.AppendUint16(data, kind), value...)
	return append(data, make([]byte, -len(value)&3)...)
}

// checkRouted refuses a port of a bridge or the like. Its packets would arrive
// under the bridge's name, or pass with no routing, and no rule would see them.
func checkRouted(iface string) error {
	n, err := openNetlink(syscall.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer n.close()
	var isPort bool
	request := appendAttribute(make([]byte, syscall.SizeofIfInfomsg), syscall.IFLA_IFNAME, []byte(iface+"\x00"))
	err = n.ask(syscall.RTM_GETLINK, syscall.NLM_F_ACK, request, func(link []byte) {
		isPort = attribute(link[syscall.SizeofIfInfomsg:], syscall.IFLA_MASTER) != nil
	})
	switch {
	case isPort:
		return fmt.Errorf("%s is a port of a bridge or another device; route for it, or attach a bridge that holds this sandbox alone", iface)
	case err != nil && !errors.Is(err, syscall.ENODEV):
		return fmt.Errorf("look at %s: %w", iface, err)
	}
	return nil
}
