package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// PortRange is the ports from First to Last, both included.
type PortRange struct{ First, Last uint16 }

func onePort(port uint16) PortRange { return PortRange{port, port} }

var (
	everyPort = PortRange{1, 65535} // that an entry can name
	anyPort   = PortRange{0, 65535}
	// webPorts are what a bare name allows. A client sends the name on them.
	webPorts = []PortRange{onePort(httpPort), onePort(httpsPort)}
)

func (r PortRange) isZero() bool              { return r == PortRange{} }
func (r PortRange) contains(port uint16) bool { return r.First <= port && port <= r.Last }

func (r PortRange) intersect(other PortRange) (PortRange, bool) {
	both := PortRange{max(r.First, other.First), min(r.Last, other.Last)}
	return both, both.First <= both.Last
}

func (r PortRange) text() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// mergePorts sorts ranges in place, and joins those that overlap or touch.
func mergePorts(ranges []PortRange) []PortRange {
	slices.SortFunc(ranges, func(a, b PortRange) int { return cmp.Compare(a.First, b.First) })
	var merged []PortRange
	for _, r := range ranges {
		if n := len(merged); n > 0 && int(r.First) <= int(merged[n-1].Last)+1 {
			merged[n-1].Last = max(merged[n-1].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

// errOtherKind is for text that does not have the form of the kind of entry
// that was tried.
var errOtherKind = errors.New("is not a valid entry")

// parsePortEntry reads "host:port" or "host:first-last", with an optional
// "/udp" or "/tcp". The host is a name, a wildcard, an address or a range.
func parsePortEntry(text string) (entry, error) {
	colon := strings.LastIndexByte(text, ':')
	if colon < 0 {
		return entry{}, errOtherKind
	}
	host := text[:colon]
	ports, protocol, hasProtocol := strings.Cut(strings.ToLower(text[colon+1:]), "/")
	address, length, closed := strings.Cut(host, "]")
	if address, opened := strings.CutPrefix(address, "["); opened && closed && strings.Contains(address, ":") && (length == "" || length[0] == '/') {
		host = address + length
	} else if strings.Contains(host, ":") && !strings.Contains(host, "/") {
		return entry{}, errOtherKind // the last group of an IPv6 address is no port
	}
	e, err := parseHostEntry(host)
	if err != nil || host != strings.TrimSpace(host) || strings.Trim(ports, "0123456789-") != "" ||
		hasProtocol && protocol != "tcp" && protocol != "udp" {
		return entry{}, errOtherKind
	}
	first, last, isSpan := strings.Cut(ports, "-")
	if !isSpan {
		last = first
	}
	e.ports, e.udp = PortRange{parsePort(first), parsePort(last)}, protocol == "udp"
	switch {
	case e.ports.First == 0 || e.ports.Last == 0:
		return entry{}, errors.New(`has a bad port; after ":" write a number from 1 to 65535, or a range such as 8000-8100`)
	case e.ports.First > e.ports.Last:
		e.ports = PortRange{e.ports.Last, e.ports.First}
		return entry{}, fmt.Errorf("has its ports in the wrong order; write %q", e.canonical())
	case e.udp && e.pattern != "":
		return entry{}, errors.New("is a name with a UDP port, and UDP is allowed only by address; list the server's address or range")
	}
	return e, nil
}

// parsePort returns zero for text that is not a port.
func parsePort(text string) uint16 {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}

// portTable finds the entries that allow an address on some ports only.
type portTable struct {
	spans spans       // to an index of nodes
	nodes []portsNode // the first is the root, and has no entries
}

// portsNode holds the entries of one range.
type portsNode struct {
	prefix  netip.Prefix
	entries []entry
	parent  int32 // the narrowest other range that contains this one
}

func newPortTable(entries []entry) portTable {
	if len(entries) == 0 {
		return portTable{}
	}
	byPrefix := map[netip.Prefix][]entry{}
	t := portTable{nodes: []portsNode{{}}}
	for _, entry := range entries {
		for _, prefix := range entry.prefixes() {
			if byPrefix[prefix] == nil {
				t.nodes = append(t.nodes, portsNode{prefix: prefix})
			}
			byPrefix[prefix] = append(byPrefix[prefix], entry)
		}
	}
	slices.SortFunc(t.nodes[1:], func(a, b portsNode) int {
		return cmp.Or(a.prefix.Addr().Compare(b.prefix.Addr()), cmp.Compare(a.prefix.Bits(), b.prefix.Bits()))
	})
	var all claims
	for i := 1; i < len(t.nodes); i++ {
		node := &t.nodes[i]
		node.entries, node.parent = byPrefix[node.prefix], int32(i-1)
		for node.parent > 0 && !t.nodes[node.parent].prefix.Contains(node.prefix.Addr()) {
			node.parent = t.nodes[node.parent].parent
		}
		all.add(node.prefix, 0, int32(i))
	}
	for _, prefix := range everyAddress.prefixes() {
		all.add(prefix, 1, 0)
	}
	t.spans = all.flatten()
	return t
}

// match returns the most specific entry that allows d.
func (t *portTable) match(d *Destination) (text string, ok bool) {
	if t.nodes == nil {
		return "", false
	}
	for i := t.spans.find(d.Addr.Addr()); i > 0 && !ok; i = t.nodes[i].parent {
		text, ok = t.nodes[i].match(d)
	}
	return text, ok
}

// matchEveryAddress returns the entry that allows d's port at any address.
func (t *portTable) matchEveryAddress(d *Destination) (text string, ok bool) {
	if t.nodes == nil || t.nodes[1].prefix != everyAddress.prefix {
		return "", false
	}
	return t.nodes[1].match(d)
}

func (n *portsNode) match(d *Destination) (text string, ok bool) {
	for i := range n.entries {
		if entry := &n.entries[i]; entry.ports.contains(d.Addr.Port()) && d.Protocol.hasPorts() && entry.udp != d.Protocol.isTCP() {
			return entry.text, true
		}
	}
	return "", false
}
