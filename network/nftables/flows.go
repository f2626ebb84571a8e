package nftables

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// A flow is an entry of the kernel's connection tracking.
type flow struct {
	protocol uint8
	// The source started the flow, and sent to the destination. The responder is
	// where its packets really go.
	source, destination, responder netip.AddrPort
	open                           bool // a TCP connection on which the source may await data

	tuple, zone []byte // the attributes that identify it to the kernel
}

// A flowSearch finds the flows that some addresses started.
type flowSearch struct {
	addrs      []netip.Addr
	inboundToo bool // also those that others started to the addresses

	found []flow
	err   error
}

// searchTogether serves all waiting searches from one reading of the kernel's
// flows. Transactions do not wait for it.
func (c *connection) searchTogether(searches []*flowSearch) int {
	byAddress := map[netip.Addr][]*flowSearch{}
	for _, s := range searches {
		for _, addr := range s.addrs {
			byAddress[addr] = append(byAddress[addr], s)
		}
	}
	err := c.flows(searches, func(f flow) {
		for _, s := range byAddress[f.source.Addr()] {
			s.found = append(s.found, f)
		}
		for _, s := range byAddress[f.responder.Addr()] {
			if s.inboundToo {
				s.found = append(s.found, f)
			}
		}
	})
	for _, s := range searches {
		s.err = err
	}
	return len(searches)
}

// forgetFlows removes the flows from and to addrs. They hold address translations
// and the right to reply, which must not pass to the addresses' next user.
func (c *connection) forgetFlows(addrs []netip.Addr) error {
	search := &flowSearch{addrs: addrs, inboundToo: true}
	c.searches.do(search)
	if err := errors.Join(search.err, c.untrack(search.found)); err != nil {
		return fmt.Errorf("forget flows: %w", err)
	}
	return nil
}

// endFlows ends the flows that plans deny. The plans' rules stop the packets
// already, but a sandbox that waits for a silent server would wait forever.
func (c *connection) endFlows(plans ...*plan) error {
	search, byAddress := &flowSearch{}, map[netip.Addr]*plan{}
	for _, p := range plans {
		for _, addr := range p.addrs {
			search.addrs, byAddress[addr] = append(search.addrs, addr), p
		}
	}
	if len(search.addrs) == 0 {
		return nil
	}
	c.searches.do(search)

	var misdirected []flow
	for _, f := range search.found {
		p := byAddress[f.source.Addr()]
		toPort := func(port uint16) bool { return f.responder != f.destination && f.responder.Port() == port }
		switch {
		case f.protocol == protocolUDP && toPort(p.options.DNSPort) != p.filters(f.destination):
			misdirected = append(misdirected, f) // so that its next query takes the new path
		case f.open && !toPort(p.options.GatewayPort) && !p.forwardsTCP(f.responder):
			// A probe that is not sent only delays the reset.
			c.send(f.source.Addr(), probe{from: f.destination, to: f.source}.packet())
		}
	}
	if err := errors.Join(search.err, c.untrack(misdirected)); err != nil {
		return fmt.Errorf("end flows: %w", err)
	}
	return nil
}

// probe is a stray SYN-ACK for a sandbox's open connection. A reset would need
// the connection's sequence number, but TCP replies to this with an acknowledgment
// (RFC 5961), and the rules reply to that with an exact reset.
type probe struct{ from, to netip.AddrPort }

func (p probe) packet() []byte {
	const size, hops, synAck = 20, 64, 0x12
	segment := make([]byte, size)
	binary.BigEndian.PutUint16(segment, p.from.Port())
	binary.BigEndian.PutUint16(segment[2:], p.to.Port())
	segment[12], segment[13] = size/4<<4, synAck

	addrs := slices.Concat(p.from.Addr().AsSlice(), p.to.Addr().AsSlice())
	binary.BigEndian.PutUint16(segment[16:], checksum(slices.Concat(addrs, []byte{0, protocolTCP, 0, size}, segment)))
	if p.to.Addr().Is4() { // the kernel fills in the length and the header's checksum
		return slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0, 0, hops, protocolTCP, 0, 0}, addrs, segment)
	}
	return slices.Concat([]byte{0x60, 0, 0, 0, 0, size, protocolTCP, hops}, addrs, segment)
}

func checksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum>>16 + sum)
}
