package nftables

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// The messages are built here because google/nftables sends no table flags, and
// cuts long lists of elements short. It encodes the expressions.

// From linux/netfilter/nf_tables.h, where x/sys does not have them.
const (
	tableOwner, tablePersist     = 2, 4
	setConcat                    = 0x80
	attrSetExpr                  = 17
	attrDescConcat, attrFieldLen = 2, 1
	attrElementKeyEnd            = 10
)

// stages are the hooks' names, by number.
var stages = []string{
	unix.NF_INET_PRE_ROUTING: "prerouting", unix.NF_INET_LOCAL_IN: "input", unix.NF_INET_FORWARD: "forward",
	unix.NF_INET_LOCAL_OUT: "output", unix.NF_INET_POST_ROUTING: "postrouting",
}

type encoder = netlink.AttributeEncoder

func batchMarker(kind netlink.HeaderType) netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request},
		Data:   []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES},
	}
}

func tableMessage(kind int, flags netlink.HeaderFlags, attributes func(*encoder)) (netlink.Message, error) {
	return netfilterMessage(unix.NFNL_SUBSYS_NFTABLES, kind, unix.NFPROTO_INET, flags, attributes)
}

func encodeCommand(c command) (messages []netlink.Message, err error) {
	add := func(kind int, flags netlink.HeaderFlags, attributes func(*encoder)) {
		if err == nil {
			var m netlink.Message
			m, err = tableMessage(kind, flags, attributes)
			messages = append(messages, m)
		}
	}
	nameRules := func(e *encoder) {
		e.String(unix.NFTA_RULE_TABLE, c.table)
		if c.chain.name != "" {
			e.String(unix.NFTA_RULE_CHAIN, c.chain.name)
		}
	}
	switch c.verb {
	case addTable:
		add(unix.NFT_MSG_NEWTABLE, netlink.Create, func(e *encoder) {
			e.String(unix.NFTA_TABLE_NAME, c.table)
			if c.owned {
				e.Uint32(unix.NFTA_TABLE_FLAGS, tableOwner|tablePersist)
			}
		})
	case deleteTable:
		add(unix.NFT_MSG_DELTABLE, 0, func(e *encoder) { e.String(unix.NFTA_TABLE_NAME, c.table) })
	case addChain:
		add(unix.NFT_MSG_NEWCHAIN, netlink.Create, func(e *encoder) { encodeChain(e, c.table, c.chain) })
	case deleteChain:
		add(unix.NFT_MSG_DELCHAIN, 0, func(e *encoder) { encodeChain(e, c.table, c.chain) })
	case addRules:
		for _, r := range c.chain.rules {
			add(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append, func(e *encoder) {
				nameRules(e)
				nest(e, unix.NFTA_RULE_EXPRESSIONS, func(e *encoder) {
					for _, x := range encodeRule(r) {
						encodeExpression(e, unix.NFTA_LIST_ELEM, x)
					}
				})
			})
		}
	case deleteRules:
		add(unix.NFT_MSG_DELRULE, 0, nameRules)
	case addSet:
		add(unix.NFT_MSG_NEWSET, netlink.Create, func(e *encoder) { encodeSet(e, c.table, c.set) })
	case deleteSet:
		add(unix.NFT_MSG_DELSET, 0, func(e *encoder) {
			e.String(unix.NFTA_SET_TABLE, c.table)
			e.String(unix.NFTA_SET_NAME, c.set.name)
		})
	case addElements:
		add(unix.NFT_MSG_NEWSETELEM, netlink.Create, func(e *encoder) { encodeElements(e, c.table, c.set, true) })
	case deleteElements:
		add(unix.NFT_MSG_DELSETELEM, 0, func(e *encoder) { encodeElements(e, c.table, c.set, false) })
	}
	return messages, err
}

func encodeExpression(e *encoder, kind uint16, x expr.Any) {
	e.Do(kind|netlink.Nested, func() ([]byte, error) { return expr.Marshal(unix.NFPROTO_INET, x) })
}

func encodeChain(e *encoder, table string, c chain) {
	e.String(unix.NFTA_CHAIN_TABLE, table)
	e.String(unix.NFTA_CHAIN_NAME, c.name)
	if c.hook != nil {
		e.String(unix.NFTA_CHAIN_TYPE, c.hook.chainType)
		nest(e, unix.NFTA_CHAIN_HOOK, func(e *encoder) {
			e.Uint32(unix.NFTA_HOOK_HOOKNUM, uint32(slices.Index(stages, c.hook.stage)))
			e.Int32(unix.NFTA_HOOK_PRIORITY, c.hook.priority)
		})
	}
}

func encodeSet(e *encoder, table string, s set) {
	const bitsPerType = 6
	var typeID uint32
	var length int
	for _, f := range s.key {
		typeID = typeID<<bitsPerType | f.keyType().id
		length += padded(f.keyType().size)
	}
	if len(s.key) == 1 {
		length = s.key[0].keyType().size
	}
	e.String(unix.NFTA_SET_TABLE, table)
	e.String(unix.NFTA_SET_NAME, s.name)
	e.Uint32(unix.NFTA_SET_ID, 1) // required, though commands refer to sets by name
	e.Uint32(unix.NFTA_SET_KEY_TYPE, typeID)
	e.Uint32(unix.NFTA_SET_KEY_LEN, uint32(length))
	if typeID == interfaceType.id {
		// Without this note, nft lists the names backward.
		const keyByteOrder, noteSize, hostOrder = 0, 4, 1
		e.Bytes(unix.NFTA_SET_USERDATA, binary.NativeEndian.AppendUint32([]byte{keyByteOrder, noteSize}, hostOrder))
	}

	switch s.kind {
	case plainSet:
	case intervalSet:
		if len(s.key) == 1 {
			e.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_INTERVAL)
			break
		}
		e.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_INTERVAL|setConcat)
		nest(e, unix.NFTA_SET_DESC, func(e *encoder) {
			nest(e, attrDescConcat, func(e *encoder) {
				for _, f := range s.key {
					nest(e, unix.NFTA_LIST_ELEM, func(e *encoder) { e.Uint32(attrFieldLen, uint32(f.keyType().size)) })
				}
			})
		})
	case verdictMap:
		e.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_MAP)
		e.Uint32(unix.NFTA_SET_DATA_TYPE, unix.NFT_DATA_VERDICT)
	case counterSet:
		encodeExpression(e, attrSetExpr, &expr.Counter{})
	case rateSet:
		limit := &expr.Limit{Type: expr.LimitTypePkts, Over: true, Rate: uint64(s.rate.perSecond), Unit: expr.LimitTimeSecond, Burst: s.rate.burst}
		if s.rate.ofBytes {
			limit.Type = expr.LimitTypePktBytes
		}
		encodeExpression(e, attrSetExpr, limit)
	case flowSet:
		e.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_EVAL)
		nest(e, unix.NFTA_SET_DESC, func(e *encoder) { e.Uint32(unix.NFTA_SET_DESC_SIZE, flowSetSize) })
	}
}

// encodeElements fails if the elements do not fit in one attribute: see chunkSize.
func encodeElements(e *encoder, table string, s set, withValues bool) {
	e.String(unix.NFTA_SET_ELEM_LIST_TABLE, table)
	e.String(unix.NFTA_SET_ELEM_LIST_SET, s.name)
	if len(s.elements) == 0 {
		return
	}
	key := func(e *encoder, kind uint16, key []byte) {
		nest(e, kind, func(e *encoder) { e.Bytes(unix.NFTA_DATA_VALUE, key) })
	}
	nest(e, unix.NFTA_SET_ELEM_LIST_ELEMENTS, func(e *encoder) {
		for _, el := range s.elements {
			nest(e, unix.NFTA_LIST_ELEM, func(e *encoder) {
				key(e, unix.NFTA_SET_ELEM_KEY, el.key)
				switch {
				case s.kind == intervalSet && len(s.key) > 1:
					key(e, attrElementKeyEnd, el.last)
				case s.kind == verdictMap && withValues:
					nest(e, unix.NFTA_SET_ELEM_DATA, func(e *encoder) {
						nest(e, unix.NFTA_DATA_VERDICT, func(e *encoder) {
							e.Int32(unix.NFTA_VERDICT_CODE, unix.NFT_JUMP)
							e.String(unix.NFTA_VERDICT_CHAIN, el.chain)
						})
					})
				case s.kind == counterSet && withValues:
					encodeExpression(e, unix.NFTA_SET_ELEM_EXPR, &expr.Counter{Packets: el.count.packets, Bytes: el.count.bytes})
				}
			})
			// With one field, a second element marks the first key after the range.
			if end, ok := successor(el.last); ok && len(s.key) == 1 {
				nest(e, unix.NFTA_LIST_ELEM, func(e *encoder) {
					key(e, unix.NFTA_SET_ELEM_KEY, end)
					e.Uint32(unix.NFTA_SET_ELEM_FLAGS, unix.NFT_SET_ELEM_INTERVAL_END)
				})
			}
		}
	})
}
