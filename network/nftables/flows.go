package nftables

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
)

const protocolTCP, protocolUDP = 6, 17

// flow is an entry of the kernel's connection tracking.
type flow struct {
	protocol uint8
	// source began it, and sent to destination. The responder is where its
	// packets really go.
	source, destination, responder netip.AddrPort
	open                           bool // a TCP connection on which the source may await data

	family uint8
	key    []byte // the attributes that name it to the kernel
}

// forgetFlows removes the flows from and to addrs. They hold address translations
// and the right to reply, which must not pass to the addresses' next user.
func forgetFlows(addrs []netip.Addr) error {
	flows, err := trackedFlows(func(f flow) bool {
		return slices.Contains(addrs, f.source.Addr()) || slices.Contains(addrs, f.responder.Addr())
	})
	if err == nil {
		err = untrack(flows)
	}
	if err != nil {
		return fmt.Errorf("forget flows: %w", err)
	}
	return nil
}

// endFlows tidies up after a plan has come into force. Its rules stop the packets
// already, but a sandbox that waits on a silent server would wait for ever.
func (p *plan) endFlows() error {
	flows, err := trackedFlows(func(f flow) bool { return slices.Contains(p.sandbox.Addrs, f.source.Addr()) })
	var misdirected []flow
	var probes []probe
	for _, f := range flows {
		toPort := func(port uint16) bool { return f.responder != f.destination && f.responder.Port() == port }
		switch {
		case f.protocol == protocolUDP && toPort(p.options.DNSPort) != p.filters(f.destination):
			misdirected = append(misdirected, f) // so that its next query is steered afresh
		case f.open && !toPort(p.options.GatewayPort) && !p.forwardsTCP(f.responder):
			probes = append(probes, probe{from: f.destination, to: f.source})
		}
	}
	sendProbes(probes)
	if err == nil {
		err = untrack(misdirected)
	}
	if err != nil {
		return fmt.Errorf("end flows: %w", err)
	}
	return nil
}

// probe is a stray SYN-ACK for a sandbox's open connection. A reset would need
// the connection's sequence number, but TCP answers this with an acknowledgement
// (RFC 5961), and the rules answer that with an exact reset.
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
