package nftables

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

type linuxKernel struct {
	cookie uint64

	mu       sync.Mutex    // held from a request on nftables until its last response
	nftables *netlink.Conn // owns the table

	flowDumps, flowDeletes, links *netlink.Conn
	raw4, raw6                    int // -1 without CAP_NET_RAW
}

func openKernel() (kernel, error) {
	k := &linuxKernel{raw4: openRaw(unix.AF_INET), raw6: openRaw(unix.AF_INET6)}
	var err error
	dial := func(protocol int) (conn *netlink.Conn) {
		const longestMessage = 32 << 10
		if err == nil {
			conn, err = netlink.Dial(protocol, &netlink.Config{MessageBufferSize: longestMessage})
		}
		if err == nil {
			err = conn.SetOption(netlink.CapAcknowledge, true) // or an error repeats the whole request
		}
		return conn
	}
	k.nftables, k.links = dial(unix.NETLINK_NETFILTER), dial(unix.NETLINK_ROUTE)
	k.flowDumps, k.flowDeletes = dial(unix.NETLINK_NETFILTER), dial(unix.NETLINK_NETFILTER)
	if err == nil {
		err = k.nftables.SetWriteBuffer(2 * maxTransaction)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open a netlink socket: %w", err), k.close())
	}
	control(k.nftables, func(fd int) { k.cookie, _ = unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE) })
	return k, nil
}

func openRaw(family int) int {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_RAW)
	if err != nil {
		return -1
	}
	return fd
}

func control(conn *netlink.Conn, use func(fd int)) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// drain discards the responses that follow an error. They are already queued,
// since the kernel handles a request while it is being sent.
func drain(conn *netlink.Conn) {
	control(conn, func(fd int) {
		for {
			_, _, err := unix.Recvfrom(fd, make([]byte, 1), unix.MSG_DONTWAIT)
			if err != nil && !errors.Is(err, unix.ENOBUFS) && !errors.Is(err, unix.EINTR) {
				return
			}
		}
	})
}

func (k *linuxKernel) namespace() uint64 { return k.cookie }

func (k *linuxKernel) close() (err error) {
	for _, conn := range []*netlink.Conn{k.nftables, k.flowDumps, k.flowDeletes, k.links} {
		if conn != nil {
			err = errors.Join(err, conn.Close())
		}
	}
	for _, fd := range []int{k.raw4, k.raw6} {
		if fd >= 0 {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}

func (k *linuxKernel) commit(commands []command) error {
	return k.transact(commands, batchMarker(unix.NFNL_MSG_BATCH_END))
}

func (k *linuxKernel) rehearse(commands []command) error { return k.transact(commands) }

func (k *linuxKernel) transact(commands []command, end ...netlink.Message) error {
	messages := []netlink.Message{batchMarker(unix.NFNL_MSG_BATCH_BEGIN)}
	for _, c := range commands {
		encoded, err := encodeCommand(c)
		if err != nil {
			return err
		}
		messages = append(messages, encoded...)
	}
	if len(messages) == 1 {
		return nil
	}
	// Errors come before this acknowledgment, so the first response is the result.
	messages[len(messages)-1].Header.Flags |= netlink.Acknowledge

	k.mu.Lock()
	defer k.mu.Unlock()
	_, err := k.nftables.SendMessages(append(messages, end...))
	if err == nil {
		_, err = k.nftables.Receive()
	}
	if err != nil {
		drain(k.nftables)
	}
	return err
}

// query returns no message if what it asks about does not exist.
func (k *linuxKernel) query(kind int, flags netlink.HeaderFlags, attributes func(*netlink.AttributeEncoder)) ([]netlink.Message, error) {
	request, err := tableMessage(kind, flags, attributes)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	responses, err := k.nftables.Execute(request)
	if err != nil {
		drain(k.nftables)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return responses, err
}

func (k *linuxKernel) hasRules(table, chain string) (bool, error) {
	rules, err := k.query(unix.NFT_MSG_GETRULE, netlink.Dump, func(e *netlink.AttributeEncoder) {
		e.String(unix.NFTA_RULE_TABLE, table)
		e.String(unix.NFTA_RULE_CHAIN, chain)
	})
	return len(rules) > 0, err
}

func (k *linuxKernel) counts(table, name string, only ...string) (map[string]count, error) {
	wanted, flags := set{name: name}, netlink.Dump
	for _, iface := range only {
		wanted.elements, flags = append(wanted.elements, element{key: interfaceKey(iface)}), 0
	}
	responses, err := k.query(unix.NFT_MSG_GETSETELEM, flags, func(e *netlink.AttributeEncoder) {
		encodeElements(e, table, wanted, false)
	})
	counts := map[string]count{}
	for _, response := range responses {
		for _, e := range attributes(attribute(body(response), unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
			iface := bytes.TrimRight(attribute(e.Data, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE), "\x00")
			counter := attribute(e.Data, unix.NFTA_SET_ELEM_EXPR, unix.NFTA_EXPR_DATA)
			counts[string(iface)] = count{
				packets: number(attribute(counter, unix.NFTA_COUNTER_PACKETS)),
				bytes:   number(attribute(counter, unix.NFTA_COUNTER_BYTES)),
			}
		}
	}
	return counts, err
}

func (k *linuxKernel) link(iface string) (link, error) {
	name, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.IFLA_IFNAME, Data: []byte(iface + "\x00")}})
	if err != nil {
		return link{}, err
	}
	links, err := k.links.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.RTM_GETLINK, Flags: netlink.Request},
		Data:   append(make([]byte, unix.SizeofIfInfomsg), name...),
	})
	if errors.Is(err, unix.ENODEV) {
		return link{}, nil
	} else if err != nil {
		return link{}, err
	}
	header, rest := links[0].Data[:unix.SizeofIfInfomsg], links[0].Data[unix.SizeofIfInfomsg:]
	return link{
		index:  binary.NativeEndian.Uint32(header[4:]),
		name:   unix.ByteSliceToString(attribute(rest, unix.IFLA_IFNAME)),
		isPort: attribute(rest, unix.IFLA_MASTER) != nil,
	}, nil
}

func (k *linuxKernel) send(to netip.Addr, packet []byte) {
	if to.Is4() {
		_ = unix.Sendto(k.raw4, packet, 0, &unix.SockaddrInet4{Addr: to.As4()})
	} else {
		_ = unix.Sendto(k.raw6, packet, 0, &unix.SockaddrInet6{Addr: to.As16()})
	}
}

const netfilterHeaderSize = 4

func netfilterMessage(subsystem, kind int, family byte, flags netlink.HeaderFlags, attributes func(*netlink.AttributeEncoder)) (netlink.Message, error) {
	e := netlink.NewAttributeEncoder()
	e.ByteOrder = binary.BigEndian
	attributes(e)
	data, err := e.Encode()
	return netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(subsystem<<8 | kind), Flags: netlink.Request | flags},
		Data:   append([]byte{family, unix.NFNETLINK_V0, 0, 0}, data...),
	}, err
}

func nest(e *netlink.AttributeEncoder, kind uint16, fill func(*netlink.AttributeEncoder)) {
	e.Nested(kind, func(inner *netlink.AttributeEncoder) error {
		fill(inner)
		return nil
	})
}

// body returns the attributes of a netfilter message.
func body(m netlink.Message) []byte { return m.Data[min(netfilterHeaderSize, len(m.Data)):] }

// attributes returns none if data is malformed.
func attributes(data []byte) []netlink.Attribute {
	list, _ := netlink.UnmarshalAttributes(data)
	for i := range list {
		list[i].Type &^= netlink.Nested | netlink.NetByteOrder
	}
	return list
}

// attribute returns the value at a path of nested attributes, or nil.
func attribute(data []byte, path ...uint16) []byte {
	for _, kind := range path {
		data = find(attributes(data), kind)
	}
	return data
}

func find(list []netlink.Attribute, kind uint16) []byte {
	for _, a := range list {
		if a.Type == kind {
			return a.Data
		}
	}
	return nil
}

// number reads a big-endian number of any size.
func number(data []byte) (n uint64) {
	for _, b := range data {
		n = n<<8 | uint64(b)
	}
	return n
}
