package nftables

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_tcp.h.
const (
	conntrackGet, conntrackDelete, conntrackStats = 1, 2, 5

	ctaOriginal, ctaReply, ctaProtocolInfo, ctaZone, ctaFilter = 1, 2, 4, 18, 25

	ctaAddresses, ctaProtocol        = 1, 2 // in a tuple
	ctaSource4, ctaSource6           = 1, 3 // each followed by the destination
	ctaProtocolNumber, ctaSourcePort = 1, 2 // likewise
	ctaInfoTCP, ctaTCPState          = 1, 1
	ctaEntries                       = 1 // in the statistics
	filterBySource                   = 1

	tcpEstablished, tcpCloseWait = 3, 5
)

// A dump asks for one family's flows or, with no family, for all.
type dump struct {
	family byte
	// If source is set, the kernel sends only the flows that have it in this tuple.
	tuple  uint16
	source netip.Addr
}

// chooseDumps returns the cheapest dumps that find what the searches want. The
// kernel walks its whole table for each dump, but a walk costs far less than
// sending every flow.
func chooseDumps(searches []*flowSearch, tracked uint64) []dump {
	const flowsPerWalk, mostWalks = 500, 16
	var dumps []dump
	var wantIPv6 bool
	for _, s := range searches {
		for _, addr := range s.addrs {
			if addr.Is6() {
				wantIPv6 = true
				continue
			}
			dumps = append(dumps, dump{unix.AF_INET, ctaOriginal, addr})
			if s.inboundToo {
				dumps = append(dumps, dump{unix.AF_INET, ctaReply, addr})
			}
		}
	}
	if wantIPv6 { // many kernels invert a filter on an IPv6 address
		dumps = append(dumps, dump{family: unix.AF_INET6})
	}
	switch {
	case tracked == 0:
		return nil
	case len(dumps) > mostWalks || len(dumps) > 1 && tracked < uint64(len(dumps))*flowsPerWalk:
		return []dump{{}}
	}
	return dumps
}

func (k *linuxKernel) flows(searches []*flowSearch, each func(flow)) error {
	tracked, err := k.countFlows()
	if err != nil {
		return err
	}
	for _, d := range chooseDumps(searches, tracked) {
		if err := k.dumpFlows(d, each); err != nil {
			drain(k.flowDumps)
			return err
		}
	}
	return nil
}

func (k *linuxKernel) countFlows() (tracked uint64, err error) {
	request, err := netfilterMessage(unix.NFNL_SUBSYS_CTNETLINK, conntrackStats, unix.AF_UNSPEC, 0, func(*encoder) {})
	if err == nil {
		_, err = k.flowDumps.Send(request)
	}
	if err != nil {
		return 0, err
	}
	// The kernel marks its one response as part of a series, and never ends the
	// series, so the library's Receive would wait forever.
	response := make([]byte, 1024)
	control(k.flowDumps, func(fd int) {
		var n int
		n, _, err = unix.Recvfrom(fd, response, unix.MSG_DONTWAIT)
		response = response[:max(n, 0)]
	})
	var m netlink.Message
	if err == nil {
		err = m.UnmarshalBinary(response)
	}
	if err == nil && m.Header.Type == netlink.Error {
		err = errors.New("the kernel's connection tracking cannot be read through netlink")
	}
	return number(attribute(body(m), ctaEntries)), err
}

func (k *linuxKernel) dumpFlows(d dump, each func(flow)) error {
	request, err := netfilterMessage(unix.NFNL_SUBSYS_CTNETLINK, conntrackGet, d.family, netlink.Dump, d.encode)
	if err == nil {
		_, err = k.flowDumps.Send(request)
	}
	if err != nil {
		return err
	}
	for m, err := range k.flowDumps.ReceiveIter() {
		if err != nil {
			return err
		}
		if f, ok := parseFlow(m); ok {
			each(f)
		}
	}
	return nil
}

func (d dump) encode(e *encoder) {
	if !d.source.IsValid() {
		return
	}
	nest(e, d.tuple, func(e *encoder) {
		nest(e, ctaAddresses, func(e *encoder) { e.Bytes(ctaSource4, d.source.AsSlice()) })
	})
	// A filter's flags for a tuple have the tuple's own attribute number.
	nest(e, ctaFilter, func(e *encoder) { e.Bytes(d.tuple, binary.NativeEndian.AppendUint32(nil, filterBySource)) })
}

func parseFlow(m netlink.Message) (f flow, ok bool) {
	list := attributes(body(m))
	f.tuple, f.zone = find(list, ctaOriginal), find(list, ctaZone)
	f.protocol, f.source, f.destination = parseTuple(f.tuple)
	_, f.responder, _ = parseTuple(find(list, ctaReply))
	state := number(attribute(find(list, ctaProtocolInfo), ctaInfoTCP, ctaTCPState))
	f.open = state >= tcpEstablished && state <= tcpCloseWait
	return f, f.source.IsValid() && f.destination.IsValid() && f.responder.IsValid()
}

func parseTuple(tuple []byte) (protocol uint8, source, destination netip.AddrPort) {
	list := attributes(tuple)
	addresses, ports := attributes(find(list, ctaAddresses)), attributes(find(list, ctaProtocol))
	endpoint := func(side uint16) netip.AddrPort {
		addr, ok := netip.AddrFromSlice(find(addresses, ctaSource4+side))
		if !ok {
			addr, _ = netip.AddrFromSlice(find(addresses, ctaSource6+side))
		}
		return netip.AddrPortFrom(addr, uint16(number(find(ports, ctaSourcePort+side))))
	}
	return uint8(number(find(ports, ctaProtocolNumber))), endpoint(0), endpoint(1)
}

func (k *linuxKernel) untrack(flows []flow) error {
	for _, f := range flows {
		family := byte(unix.AF_INET6)
		if f.source.Addr().Is4() {
			family = unix.AF_INET
		}
		request, err := netfilterMessage(unix.NFNL_SUBSYS_CTNETLINK, conntrackDelete, family, netlink.Acknowledge, func(e *encoder) {
			e.Bytes(ctaOriginal|netlink.Nested, f.tuple) // a request with no tuple would delete every flow
			if f.zone != nil {
				e.Bytes(ctaZone, f.zone)
			}
		})
		if err == nil {
			_, err = k.flowDeletes.Execute(request)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}
