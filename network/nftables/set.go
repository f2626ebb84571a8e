package nftables

import (
	"crypto/sha256"
	"encoding/base32"
	"net/netip"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// A set is a named set or verdict map.
type set struct {
	name     string
	key      []field
	kind     setKind
	rate     rate // of a rateSet
	elements []element
}

type setKind int

const (
	plainSet    setKind = iota
	intervalSet         // its elements are ranges that do not overlap
	verdictMap          // each element jumps to a chain
	counterSet          // each element counts its lookups
	rateSet             // an element matches only while its lookups exceed the rate
	flowSet             // rules add its elements, which count tracked flows
)

// flowSetSize is the most elements that a flowSet holds.
const flowSetSize = 1 << 24

// A rate is a token bucket, of packets or of bytes.
type rate struct {
	perSecond int64
	burst     uint32
	ofBytes   bool
}

// An element's keys are in the kernel's layout: see [concat].
type element struct {
	key   []byte
	last  []byte // in an intervalSet, the end of the range that key begins
	chain string // in a verdictMap
	count count  // in a counterSet

	extraCost int // adding it takes as long as adding this many more simple elements
}

// fitting returns how many of the first elements fit in a budget, and their cost.
func fitting(elements []element, budget int) (n, cost int) {
	for n < len(elements) && cost+1+elements[n].extraCost <= budget {
		n, cost = n+1, cost+1+elements[n].extraCost
	}
	return n, cost
}

type count struct{ packets, bytes uint64 }

// A keyType describes the values of a field that can be in a set's key.
type keyType struct {
	name string
	id   uint32 // nft's number for the type, which it needs to list the set
	size int
}

var (
	ipv4Type      = keyType{"ipv4_addr", 7, 4}
	ipv6Type      = keyType{"ipv6_addr", 8, 16}
	byteType      = keyType{size: 1} // in no key
	portType      = keyType{"inet_service", 13, 2}
	numberType    = keyType{"mark", 19, 4}
	interfaceType = keyType{"ifname", 41, maxInterfaceName + 1}
)

func (f field) keyType() keyType {
	switch f {
	case inInterface, outInterface:
		return interfaceType
	case source4, destination4:
		return ipv4Type
	case source6, destination6:
		return ipv6Type
	case sourcePort, destinationPort, tcpPort, udpPort, tcpSourcePort, udpSourcePort:
		return portType
	case flowBucket:
		return numberType
	default:
		return byteType
	}
}

// padded returns the room that a value takes in a key of several fields.
func padded(size int) int { return (size + 3) &^ 3 }

// concat returns the key for several fields' values.
func concat(values ...[]byte) []byte {
	var key []byte
	for _, value := range values {
		key = append(append(key, value...), make([]byte, padded(len(value))-len(value))...)
	}
	return key
}

func interfaceKey(name string) []byte {
	key := make([]byte, interfaceType.size)
	copy(key, name)
	return key
}

// newIntervalSet names a set after its elements. So a set never changes once it
// is full, and sandboxes with the same list share one set.
func newIntervalSet(purpose string, key []field, elements []element) set {
	digest := sha256.New()
	for _, e := range elements {
		digest.Write(e.key)
		digest.Write(e.last)
	}
	// The kernel compares this name with that of every set, so it is short and differs early.
	name := "s" + strings.ToLower(base32.StdEncoding.EncodeToString(digest.Sum(nil))[:26]) + "_" + purpose
	return set{name: name, key: key, kind: intervalSet, elements: elements}
}

func addressElements(ranges []network.Range) []element {
	elements := make([]element, len(ranges))
	for i, r := range ranges {
		elements[i] = element{key: r.First.AsSlice(), last: r.Last.AsSlice()}
	}
	return elements
}

// successor returns the next key, or false after the greatest one.
func successor(key []byte) ([]byte, bool) {
	next := slices.Clone(key)
	for i := len(next) - 1; i >= 0; i-- {
		if next[i]++; next[i] != 0 {
			return next, true
		}
	}
	return nil, false
}

// A family is IPv4 or IPv6.
type family struct {
	version             string
	source, destination field
	sourceSet           string // pairs each interface with the addresses that it may send from
}

var (
	ipv4     = family{"4", source4, destination4, "sources4"}
	ipv6     = family{"6", source6, destination6, "sources6"}
	families = [...]family{ipv4, ipv6}
)

func familyOf(addr netip.Addr) family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}
