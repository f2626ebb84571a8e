package nftables

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_tcp.h.
const (
	conntrackGet, conntrackDelete = 1<<8 | 1, 1<<8 | 2
	conntrackHeaderSize           = 4

	ctaOriginal, ctaReply, ctaProtocolInfo, ctaZone = 1, 2, 4, 18
	ctaAddresses, ctaProtocol                       = 1, 2 // in a tuple
	ctaSource4, ctaSource6                          = 1, 3 // each followed by the destination
	ctaProtocolNumber, ctaSourcePort                = 1, 2 // likewise
	ctaInfoTCP, ctaTCPState                         = 1, 1

	tcpEstablished, tcpCloseWait = 3, 5
)

func trackedFlows(wanted func(flow) bool) ([]flow, error) {
	n, err := openNetlink(syscall.NETLINK_NETFILTER)
	if err != nil {
		return nil, err
	}
	defer n.close()
	var flows []flow
	err = n.ask(conntrackGet, syscall.NLM_F_DUMP, make([]byte, conntrackHeaderSize), func(message []byte) {
		if f, ok := parseFlow(message); ok && wanted(f) {
			f.key = flowKey(message[conntrackHeaderSize:])
			flows = append(flows, f)
		}
	})
	return flows, err
}

func parseFlow(message []byte) (f flow, ok bool) {
	if len(message) < conntrackHeaderSize {
		return f, false
	}
	attributes := message[conntrackHeaderSize:]
	original := attribute(attributes, ctaOriginal)
	f = flow{
		family: message[0], source: endpoint(original, 0), destination: endpoint(original, 1),
		responder: endpoint(attribute(attributes, ctaReply), 0),
	}
	if number := attribute(original, ctaProtocol, ctaProtocolNumber); len(number) == 1 {
		f.protocol = number[0]
	}
	if state := attribute(attributes, ctaProtocolInfo, ctaInfoTCP, ctaTCPState); len(state) == 1 {
		f.open = state[0] >= tcpEstablished && state[0] <= tcpCloseWait
	}
	return f, f.source.IsValid() && f.destination.IsValid() && f.responder.IsValid()
}

// endpoint returns a tuple's source for side 0, and its destination for side 1.
func endpoint(tuple []byte, side uint16) netip.AddrPort {
	addr, ok := netip.AddrFromSlice(attribute(tuple, ctaAddresses, ctaSource4+side))
	if !ok {
		addr, _ = netip.AddrFromSlice(attribute(tuple, ctaAddresses, ctaSource6+side))
	}
	if port := attribute(tuple, ctaProtocol, ctaSourcePort+side); len(port) == 2 {
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port))
	}
	return netip.AddrPortFrom(addr, 0)
}

// flowKey always has a tuple: a request to delete with none means every flow.
func flowKey(attributes []byte) []byte {
	key := appendAttribute(nil, ctaOriginal|syscall.NLA_F_NESTED, attribute(attributes, ctaOriginal))
	if zone := attribute(attributes, ctaZone); zone != nil {
		key = appendAttribute(key, ctaZone, zone)
	}
	return key
}

func untrack(flows []flow) error {
	if len(flows) == 0 {
		return nil
	}
	n, err := openNetlink(syscall.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer n.close()
	for _, f := range flows {
		err := n.ask(conntrackDelete, syscall.NLM_F_ACK, append([]byte{f.family, 0, 0, 0}, f.key...), func([]byte) {})
		if err != nil && !errors.Is(err, syscall.ENOENT) {
			return err
		}
	}
	return nil
}

// sendProbes does what it can. A probe that is not sent only delays a reset.
func sendProbes(probes []probe) {
	sockets := map[int]int{}
	for _, p := range probes {
		family, to := syscall.AF_INET6, syscall.Sockaddr(&syscall.SockaddrInet6{Addr: p.to.Addr().As16()})
		if p.to.Addr().Is4() {
			family, to = syscall.AF_INET, &syscall.SockaddrInet4{Addr: p.to.Addr().As4()}
		}
		if _, opened := sockets[family]; !opened {
			fd, err := syscall.Socket(family, syscall.SOCK_RAW|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, syscall.IPPROTO_RAW)
			if err != nil {
				return
			}
			defer syscall.Close(fd)
			sockets[family] = fd
		}
		_ = syscall.Sendto(sockets[family], p.packet(), 0, to)
	}
}
