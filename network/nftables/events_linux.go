package nftables

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	logPacket, logConfig = 0, 1

	logCommand, logMode, logThreshold = 1, 2, 5 // in a config
	logBind, logCopyPacket            = 1, 2

	logHeader, logPayload, logPrefix = 1, 9, 10 // in a packet
)

const (
	// snapLength covers the headers of any packet that is not built to be long.
	snapLength = 192
	// eventBuffer holds about 30,000 events. Outside the host's user namespace, the
	// kernel lowers it to net.core.rmem_max.
	eventBuffer = 16 << 20
	// minEventSize is less than any event takes of the buffer.
	minEventSize = 512
)

// nflogSocket is a plain descriptor. Go's poller would wake for every event.
type nflogSocket struct {
	fd       int
	capacity int // more events than this cannot be waiting
	buffer   [4096]byte
}

func (*linuxKernel) subscribe(group uint16) (eventSocket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	s := &nflogSocket{fd: fd}
	if err := s.bind(group); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *nflogSocket) bind(group uint16) error {
	if unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, eventBuffer) != nil {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, eventBuffer)
	}
	size, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	if err != nil {
		return err
	}
	s.capacity = size/minEventSize + 1
	// The counters show what an overflow loses.
	if err := unix.SetsockoptInt(s.fd, unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1); err != nil {
		return err
	}
	request, err := netfilterMessage(unix.NFNL_SUBSYS_ULOG, logConfig, unix.AF_UNSPEC, 0, func(e *encoder) {
		e.Uint8(logCommand, logBind)
		e.Bytes(logMode, append(binary.BigEndian.AppendUint32(nil, snapLength), logCopyPacket, 0))
		e.Uint32(logThreshold, 1) // the kernel holds no event back
	})
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint16(request.Data[2:], group)
	request.Header.Length = uint32(unix.NLMSG_HDRLEN + len(request.Data))
	data, err := request.MarshalBinary()
	if err == nil {
		err = unix.Sendto(s.fd, data, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	}
	if err != nil {
		return err
	}
	// The kernel has handled the request, and responds only if it failed.
	n, _ := unix.Read(s.fd, s.buffer[:])
	if n >= unix.NLMSG_HDRLEN+4 && binary.NativeEndian.Uint16(s.buffer[4:]) == unix.NLMSG_ERROR {
		return unix.Errno(-int32(binary.NativeEndian.Uint32(s.buffer[unix.NLMSG_HDRLEN:])))
	}
	return nil
}

func (s *nflogSocket) receive(each func(event)) error {
	for range s.capacity {
		switch n, err := unix.Read(s.fd, s.buffer[:]); {
		case errors.Is(err, unix.EAGAIN):
			return nil
		case err != nil:
			return os.NewSyscallError("read", err)
		default:
			if e, ok := parseEvent(s.buffer[:n]); ok {
				each(e)
			}
		}
	}
	return nil
}

func (s *nflogSocket) close() error { return unix.Close(s.fd) }

// parseEvent reads a message in place, since it runs for every flow.
func parseEvent(message []byte) (e event, ok bool) {
	const start = unix.NLMSG_HDRLEN + netfilterHeaderSize
	if len(message) < start || binary.NativeEndian.Uint16(message[4:]) != unix.NFNL_SUBSYS_ULOG<<8|logPacket {
		return e, false
	}
	for rest := message[start:]; len(rest) >= unix.NLA_HDRLEN; {
		length := int(binary.NativeEndian.Uint16(rest))
		if length < unix.NLA_HDRLEN || length > len(rest) {
			return e, false
		}
		switch value := rest[unix.NLA_HDRLEN:length]; binary.NativeEndian.Uint16(rest[2:]) {
		case logHeader:
			if len(value) > 2 && int(value[2]) < len(stages) {
				e.stage = stages[value[2]]
			}
		case logPrefix:
			e.tag = bytes.TrimRight(value, "\x00")
		case logPayload:
			e.packet = value
		}
		rest = rest[min(padded(length), len(rest)):]
	}
	return e, e.stage != ""
}
