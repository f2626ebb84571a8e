package nftables

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// A rule is a list of terms. The kernel evaluates them in order, and goes on to
// the next rule at the first term that does not match.
type rule []term

// A term is a match or an action. String returns it in nft's syntax, and
// encodeRule turns it into the kernel's expressions.
type term interface{ String() string }

// with returns r followed by more terms. It does not change r.
func (r rule) with(more ...term) rule { return slices.Concat(r, more) }

// A field is a property of a packet, under nft's name for it.
type field string

const (
	inInterface     field = "iifname"
	outInterface    field = "oifname"
	source4         field = "ip saddr"
	destination4    field = "ip daddr"
	source6         field = "ip6 saddr"
	destination6    field = "ip6 daddr"
	protocol        field = "meta l4proto"
	sourcePort      field = "th sport"
	destinationPort field = "th dport"
	tcpPort         field = "tcp dport"
	udpPort         field = "udp dport"
	tcpSourcePort   field = "tcp sport"
	udpSourcePort   field = "udp sport"
	tcpFlags        field = "tcp flags"
	icmp6Type       field = "icmpv6 type"
	flowState       field = "ct state"
	flowStatus      field = "ct status"
	flowDirection   field = "ct direction"
	routeType       field = "fib daddr type"
	routeInterface  field = "fib daddr oif"
	flowBucket      field = "numgen inc" // see flowsOver
)

// comparison matches if the first bytes of a field, masked, equal a value.
type comparison struct {
	field       field
	text        string // what follows the field's name
	mask, value []byte // a nil mask keeps every bit
	negated     bool
}

func (c comparison) String() string { return string(c.field) + " " + c.text }

func not(c comparison) comparison {
	c.text, c.negated = "!= "+c.text, true
	return c
}

func hasPrefix(f field, prefix string) comparison {
	return comparison{field: f, text: `"` + prefix + `*"`, value: []byte(prefix)}
}

func inSubnet(f field, cidr string) comparison { return inPrefix(f, netip.MustParsePrefix(cidr)) }

func inPrefix(f field, prefix netip.Prefix) comparison {
	prefix = prefix.Masked()
	mask := make([]byte, prefix.Addr().BitLen()/8)
	for bit := range prefix.Bits() {
		mask[bit/8] |= 0x80 >> (bit % 8)
	}
	return comparison{field: f, text: prefix.String(), mask: mask, value: prefix.Addr().AsSlice()}
}

func hasAnyFlag(f field, names string, bits uint32) comparison {
	return comparison{field: f, text: names, mask: binary.NativeEndian.AppendUint32(nil, bits), value: make([]byte, 4), negated: true}
}

const protocolICMP, protocolTCP, protocolUDP, protocolICMP6 = 1, 6, 17, 58

// The values are those of the kernel's headers.
var (
	isTCP = comparison{field: protocol, text: "tcp", value: []byte{protocolTCP}}

	isSYN         = comparison{field: tcpFlags, text: "& (syn | ack) == syn", mask: []byte{0x12}, value: []byte{0x02}}
	isRST         = comparison{field: tcpFlags, text: "& rst == rst", mask: []byte{0x04}, value: []byte{0x04}}
	isNotSYNOrRST = comparison{field: tcpFlags, text: "& (syn | rst) == 0", mask: []byte{0x06}, value: []byte{0}}

	isInvalid     = hasAnyFlag(flowState, "invalid", 1)
	isEstablished = hasAnyFlag(flowState, "established", 2)
	isRelated     = hasAnyFlag(flowState, "related", 4)
	isNew         = hasAnyFlag(flowState, "new", 8)
	isUnrelated   = hasAnyFlag(flowState, "established,new", 2|8) // a flow's own packet, and not an ICMP error about one
	isValid       = hasAnyFlag(flowState, "established,related,new,untracked", 2|4|8|64)
	isTranslated  = hasAnyFlag(flowStatus, "dnat", 32)
	isOriginal    = comparison{field: flowDirection, text: "original", value: []byte{0}}
	isReply       = comparison{field: flowDirection, text: "reply", value: []byte{1}}

	isToHost = comparison{field: routeType, text: "local", value: binary.NativeEndian.AppendUint32(nil, 2)}
	hasRoute = comparison{field: routeInterface, text: "exists", value: []byte{1, 0, 0, 0}}

	isNeighborDiscovery = interval{icmp6Type, []byte{135}, []byte{136}}
)

// interval matches if a field is from first to last, both included.
type interval struct {
	field       field
	first, last []byte
}

func (i interval) String() string { return string(i.field) + " " + i.field.format(i.first, i.last) }

func portIn(f field, ports network.PortRange) interval {
	return interval{f, portBytes(ports.First), portBytes(ports.Last)}
}

func portIs(f field, port uint16) interval {
	return portIn(f, network.PortRange{First: port, Last: port})
}

func portBytes(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

// lookup matches if a set has the fields as a key. In a verdict map, it jumps
// to the key's chain.
type lookup struct {
	key     []field
	set     string
	isMap   bool
	negated bool
}

func in(set string, key ...field) lookup  { return lookup{key: key, set: set} }
func jumpBy(set string, key field) lookup { return lookup{key: []field{key}, set: set, isMap: true} }

func (l lookup) String() string {
	key := join(l.key, " . ", func(f field) string { return string(f) })
	if l.isMap {
		return key + " vmap @" + l.set
	}
	if l.negated {
		key += " !="
	}
	return key + " @" + l.set
}

// flowsOver counts a new flow for its interface, and matches if there are too many.
//
// The kernel counts by walking a list of the flows. So an interface has several
// short lists, which new flows join in rotation, each with its part of the limit.
type flowsOver struct {
	set            string
	buckets, limit int // the limit is for each bucket
}

func newFlowsOver(set string, limit int) flowsOver {
	const shortList = 128
	buckets := 1
	// Primes, so that flows that come in a repeating pattern still spread evenly.
	for _, n := range []int{3, 7, 13, 31, 61, 127, 251} {
		if limit/n >= shortList || n == 3 && limit > 2*shortList {
			buckets = n
		}
	}
	return flowsOver{set, buckets, (limit + buckets - 1) / buckets}
}

func (f flowsOver) String() string {
	return fmt.Sprintf("add @%s { %s . %s mod %d ct count over %d }", f.set, inInterface, flowBucket, f.buckets, f.limit)
}

// entries returns the elements that the rule may add for an interface.
func (f flowsOver) entries(iface string) set {
	entries := set{name: f.set, elements: make([]element, f.buckets)}
	for i := range entries.elements {
		entries.elements[i].key = binary.NativeEndian.AppendUint32(interfaceKey(iface), uint32(i))
	}
	return entries
}

// before matches until a time, by the machine's clock.
type before time.Time

// nanoseconds stops at a time that the kernel can count to.
func (b before) nanoseconds() int64 { return int64(time.Time(b).Sub(time.Unix(0, 0))) }

// String rounds down to seconds, since nft reads no fraction.
func (b before) String() string {
	return fmt.Sprint("meta time < ", b.nanoseconds()/int64(time.Second))
}

// logTo sends the packet to an nflog group.
type logTo struct {
	group uint16
	tag   string
}

func (l logTo) String() string { return fmt.Sprintf("log prefix %q group %d", l.tag, l.group) }

// An action is a term with no argument.
type action string

const (
	accept     action = "accept"
	drop       action = "drop"
	leave      action = "return"
	masquerade action = "masquerade"
	reset      action = "reject with tcp reset"
	prohibit   action = "reject with icmpx type admin-prohibited"
)

func (a action) String() string { return string(a) }

type (
	jump       string // to a chain, and back
	goTo       string // to a chain, for good
	redirectTo uint16 // a port of the host
)

func (j jump) String() string       { return "jump " + string(j) }
func (g goTo) String() string       { return "goto " + string(g) }
func (r redirectTo) String() string { return fmt.Sprint("redirect to :", uint16(r)) }

type chain struct {
	name  string
	hook  *hook // nil, unless packets enter here
	rules []rule
}

// A hook is where the kernel gives packets to a chain.
type hook struct {
	chainType string // "filter", or "nat", which sees only the first packet of a flow
	stage     string // such as "prerouting"
	priority  int32
}

func join[T any](items []T, separator string, format func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = format(item)
	}
	return strings.Join(texts, separator)
}
