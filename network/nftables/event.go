package nftables

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// The gateway has these reasons too.
const reasonLimit, reasonRerouted network.Reason = "limit", "rerouted"

// An event is the first packet of a flow, or a refused one, as a rule logged it.
type event struct {
	tag    []byte
	stage  string // as in a hook
	packet []byte // from its IP header on, and perhaps cut short
}

// explain returns what the kernel did, which the stage tells, with the policy's
// reason. It reports false for an event that no row can describe.
func (p *plan) explain(e event) (d network.Destination, decision network.Decision, ok bool) {
	if d, ok = parsePacket(e.packet); !ok {
		return d, decision, false
	}
	decision = p.policy.Decide(d)
	if decision.Allowed && e.stage == "forward" && len(p.expiring) > 0 { // the kernel may have ended the entry
		decision = p.policy.At(time.Now()).Decide(d)
	}
	if p.options.GatewayOnly && d.Protocol != network.ProtocolTCP && d.Addr.Port() != dnsPort {
		e.stage = "forward" // refused earlier, since it has no route to get that far
	}
	switch e.stage {
	case "prerouting":
		decision = network.Decision{Reason: reasonLimit}
	case "input": // for the host itself, where only the operator's resolver is open
		isDirect := func(o network.Opening) bool { return o.Direct && o.First == d.Addr.Addr() }
		isResolver := d.Addr.Port() == dnsPort && (slices.ContainsFunc(p.direct, isDirect) || slices.ContainsFunc(p.expiring, isDirect))
		if !isResolver && decision.Reason != network.ReasonBlocked {
			decision = network.Decision{Reason: network.ReasonBlocked}
		}
	case "forward":
		switch route := p.policy.Route(d); {
		case !decision.Allowed:
		case route.Proxy || route.FilterDNS: // the flow began under a policy that did not redirect it
			decision = network.Decision{Reason: reasonRerouted}
		default: // for another sandbox
			decision = network.Decision{Reason: network.ReasonBlocked}
		}
	default:
		ok = decision.Allowed // unless an update came after the packet was allowed
	}
	return d, decision, ok
}

// parsePacket returns the destination of a TCP, UDP or ICMP packet.
func parsePacket(packet []byte) (d network.Destination, ok bool) {
	const header4, header6 = 20, 40
	var addr netip.Addr
	var next byte
	var offset int
	switch {
	case len(packet) >= header4 && packet[0]>>4 == 4:
		addr, next, offset = netip.AddrFrom4([4]byte(packet[16:])), packet[9], 4*int(packet[0]&0xf)
	case len(packet) >= header6 && packet[0]>>4 == 6:
		addr = netip.AddrFrom16([16]byte(packet[24:]))
		next, offset = skipExtensionHeaders(packet, packet[6], header6)
	default:
		return d, false
	}
	switch next {
	case protocolICMP, protocolICMP6:
		return network.Destination{Protocol: network.ProtocolICMP, Addr: netip.AddrPortFrom(addr, 0)}, true
	case protocolTCP:
		d.Protocol = network.ProtocolTCP
	case protocolUDP:
		d.Protocol = network.ProtocolUDP
	default:
		return d, false
	}
	if len(packet) < offset+4 {
		return d, false
	}
	d.Addr = netip.AddrPortFrom(addr, binary.BigEndian.Uint16(packet[offset+2:]))
	return d, true
}

func skipExtensionHeaders(packet []byte, next byte, offset int) (byte, int) {
	const hopByHop, routing, fragment, authentication, options = 0, 43, 44, 51, 60
	for len(packet) >= offset+2 {
		length := int(packet[offset+1])
		switch next {
		case hopByHop, routing, options:
			length = 8 * (length + 1)
		case fragment:
			length = 8
		case authentication:
			length = 4 * (length + 2)
		default:
			return next, offset
		}
		next, offset = packet[offset], offset+length
	}
	return next, offset
}
