package network

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
)

// portTable finds the entries that allow an address on some ports only.
type portTable struct {
	spans spans       // to an index of nodes
	nodes []portsNode // sorted; the first is the root, and has no entries
}

// portsNode holds the entries of one range.
type portsNode struct {
	prefix   netip.Prefix
	entries  []*entry
	tcp, udp []PortRange // merged
	parent   int32       // the narrowest other range that contains this one
}

func comparePrefixes(a, b netip.Prefix) int {
	return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits()))
}

func newPortTable(entries []entry) portTable {
	if len(entries) == 0 {
		return portTable{}
	}
	byPrefix := make(map[netip.Prefix][]*entry, len(entries))
	var prefixes []netip.Prefix
	for i := range entries {
		for _, prefix := range entries[i].prefixes() {
			if byPrefix[prefix] == nil {
				prefixes = append(prefixes, prefix)
			}
			byPrefix[prefix] = append(byPrefix[prefix], &entries[i])
		}
	}
	slices.SortFunc(prefixes, comparePrefixes)
	t := portTable{nodes: make([]portsNode, 1, 1+len(prefixes))}
	all := newClaims(len(prefixes))
	for i, prefix := range prefixes {
		node := portsNode{prefix: prefix, entries: byPrefix[prefix], parent: int32(i)}
		for node.parent > 0 && !t.nodes[node.parent].prefix.Contains(prefix.Addr()) {
			node.parent = t.nodes[node.parent].parent
		}
		for _, e := range node.entries {
			if e.udp {
				node.udp = append(node.udp, e.ports)
			} else {
				node.tcp = append(node.tcp, e.ports)
			}
		}
		node.tcp, node.udp = mergePorts(node.tcp), mergePorts(node.udp)
		t.nodes = append(t.nodes, node)
		all.add(prefix, 0, int32(i+1))
	}
	t.spans = all.spans()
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

// widest returns the widest range that allows d, or nil, and its ports around d's.
func (t *portTable) widest(d *Destination, work *budget) (widest *portsNode, ports PortRange) {
	if t.nodes == nil {
		return nil, ports
	}
	for i := t.spans.find(d.Addr.Addr()); i > 0; i = t.nodes[i].parent {
		if open, found := findPort(t.nodes[i].open(d.Protocol), d.Addr.Port()); found {
			widest, ports = &t.nodes[i], open
		}
		work.spend(1)
	}
	return widest, ports
}

// overlapping yields the nodes that contain prefix or lie in it.
func (t *portTable) overlapping(prefix netip.Prefix) iter.Seq[*portsNode] {
	return func(yield func(*portsNode) bool) {
		if t.nodes == nil {
			return
		}
		for i := t.spans.find(prefix.Addr()); i > 0; i = t.nodes[i].parent {
			if t.nodes[i].prefix.Bits() < prefix.Bits() && !yield(&t.nodes[i]) {
				return
			}
		}
		i, _ := slices.BinarySearchFunc(t.nodes, prefix, func(n portsNode, p netip.Prefix) int { return comparePrefixes(n.prefix, p) })
		for i < len(t.nodes) && prefix.Contains(t.nodes[i].prefix.Addr()) && yield(&t.nodes[i]) {
			i++
		}
	}
}

func (n *portsNode) open(protocol Protocol) []PortRange {
	switch {
	case protocol.isTCP():
		return n.tcp
	case protocol.hasPorts():
		return n.udp
	}
	return nil
}

func (n *portsNode) match(d *Destination) (text string, ok bool) {
	if len(n.entries) > 8 { // a denial then does not read them all
		if _, open := findPort(n.open(d.Protocol), d.Addr.Port()); !open {
			return "", false
		}
	}
	for _, e := range n.entries {
		if e.ports.contains(d.Addr.Port()) && d.Protocol.hasPorts() && e.udp != d.Protocol.isTCP() {
			return e.text, true
		}
	}
	return "", false
}
