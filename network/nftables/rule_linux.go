package nftables

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// register is the first of the 16-byte registers. It overlaps unix.NFT_REG32_00.
const register = unix.NFT_REG_1

// ruleEncoder collects the expressions of one rule.
type ruleEncoder struct {
	expressions []expr.Any
	known       map[expr.MetaKey]byte // what earlier terms have checked
}

func encodeRule(r rule) []expr.Any {
	e := ruleEncoder{known: map[expr.MetaKey]byte{}}
	for _, t := range r {
		e.term(t)
	}
	return e.expressions
}

func (e *ruleEncoder) add(expressions ...expr.Any) {
	e.expressions = append(e.expressions, expressions...)
}

func (e *ruleEncoder) term(t term) {
	switch t := t.(type) {
	case comparison:
		e.compare(t)
	case interval:
		if bytes.Equal(t.first, t.last) {
			e.compare(comparison{field: t.field, value: t.first})
			break
		}
		e.load(t.field)
		e.add(&expr.Range{Op: expr.CmpOpEq, Register: register, FromData: t.first, ToData: t.last})
	case lookup:
		e.load(t.key...)
		e.add(&expr.Lookup{SourceRegister: register, SetName: t.set, IsDestRegSet: t.isMap, DestRegister: unix.NFT_REG_VERDICT, Invert: t.negated})
	case flowsOver:
		e.load(inInterface)
		e.add(&expr.Numgen{Register: unix.NFT_REG_2, Modulus: uint32(t.buckets), Type: unix.NFT_NG_INCREMENTAL})
		e.add(&expr.Dynset{SrcRegKey: register, SetName: t.set, Operation: unix.NFT_DYNSET_OP_ADD, Exprs: []expr.Any{
			&expr.Connlimit{Count: uint32(t.limit), Flags: expr.NFT_CONNLIMIT_F_INV},
		}})
	case before:
		const metaTime, size = 30, 8 // NFT_META_TIME_NS
		e.add(&expr.Meta{Key: metaTime, Register: register},
			&expr.Byteorder{SourceRegister: register, DestRegister: register, Op: expr.ByteorderHton, Len: size, Size: size},
			&expr.Cmp{Op: expr.CmpOpLt, Register: register, Data: binary.BigEndian.AppendUint64(nil, uint64(t.nanoseconds()))})
	case logTo:
		e.add(&expr.Log{Key: 1<<unix.NFTA_LOG_PREFIX | 1<<unix.NFTA_LOG_GROUP, Data: []byte(t.tag), Group: t.group})
	case jump:
		e.add(&expr.Verdict{Kind: expr.VerdictJump, Chain: string(t)})
	case goTo:
		e.add(&expr.Verdict{Kind: expr.VerdictGoto, Chain: string(t)})
	case redirectTo:
		e.add(&expr.Immediate{Register: register, Data: portBytes(uint16(t))},
			&expr.Redir{RegisterProtoMin: register, Flags: unix.NF_NAT_RANGE_PROTO_SPECIFIED})
	case action:
		e.add(actions[t])
	default:
		panic(fmt.Sprintf("nftables: no encoding for %T", t))
	}
}

var actions = map[action]expr.Any{
	accept:     &expr.Verdict{Kind: expr.VerdictAccept},
	drop:       &expr.Verdict{Kind: expr.VerdictDrop},
	leave:      &expr.Verdict{Kind: expr.VerdictReturn},
	masquerade: &expr.Masq{},
	reset:      &expr.Reject{Type: unix.NFT_REJECT_TCP_RST},
	prohibit:   &expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED},
}

func (e *ruleEncoder) compare(c comparison) {
	e.load(c.field)
	if c.mask != nil {
		e.add(&expr.Bitwise{
			SourceRegister: register, DestRegister: register, Len: uint32(len(c.mask)), Mask: c.mask, Xor: make([]byte, len(c.mask)),
		})
	}
	op := expr.CmpOpEq
	if c.negated {
		op = expr.CmpOpNeq
	} else if c.field == protocol {
		e.known[expr.MetaKeyL4PROTO] = c.value[0]
	}
	e.add(&expr.Cmp{Op: op, Register: register, Data: c.value})
}

// load puts fields side by side in the registers. First, as nft does, it checks
// that the packet has the headers that the fields are in.
func (e *ruleEncoder) load(fields ...field) {
	for _, f := range fields {
		switch f {
		case source4, destination4:
			e.require(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV4)
		case source6, destination6:
			e.require(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV6)
		case tcpPort, tcpSourcePort, tcpFlags:
			e.require(expr.MetaKeyL4PROTO, protocolTCP)
		case udpPort, udpSourcePort:
			e.require(expr.MetaKeyL4PROTO, protocolUDP)
		case icmp6Type:
			e.require(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV6)
			e.require(expr.MetaKeyL4PROTO, protocolICMP6)
		default:
		}
	}
	next := uint32(unix.NFT_REG32_00)
	for _, f := range fields {
		e.add(loadField(f, next))
		next += uint32(padded(f.keyType().size) / 4)
	}
}

func (e *ruleEncoder) require(key expr.MetaKey, value byte) {
	if e.known[key] != value {
		e.known[key] = value
		e.add(&expr.Meta{Key: key, Register: register}, &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: []byte{value}})
	}
}

func loadField(f field, to uint32) expr.Any {
	payload := func(base expr.PayloadBase, offset uint32) expr.Any {
		return &expr.Payload{DestRegister: to, Base: base, Offset: offset, Len: uint32(f.keyType().size)}
	}
	const network, transport = expr.PayloadBaseNetworkHeader, expr.PayloadBaseTransportHeader
	switch f {
	case inInterface:
		return &expr.Meta{Key: expr.MetaKeyIIFNAME, Register: to}
	case outInterface:
		return &expr.Meta{Key: expr.MetaKeyOIFNAME, Register: to}
	case protocol:
		return &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: to}
	case source4:
		return payload(network, 12)
	case destination4:
		return payload(network, 16)
	case source6:
		return payload(network, 8)
	case destination6:
		return payload(network, 24)
	case sourcePort, tcpSourcePort, udpSourcePort, icmp6Type:
		return payload(transport, 0)
	case destinationPort, tcpPort, udpPort:
		return payload(transport, 2)
	case tcpFlags:
		return payload(transport, 13)
	case flowState:
		return &expr.Ct{Key: expr.CtKeySTATE, Register: to}
	case flowStatus:
		return &expr.Ct{Key: expr.CtKeySTATUS, Register: to}
	case flowDirection:
		return &expr.Ct{Key: expr.CtKeyDIRECTION, Register: to}
	case routeType:
		return &expr.Fib{FlagDADDR: true, ResultADDRTYPE: true, Register: to}
	case routeInterface:
		return &expr.Fib{FlagDADDR: true, ResultOIF: true, FlagPRESENT: true, Register: to}
	}
	panic("nftables: no encoding for " + f)
}
