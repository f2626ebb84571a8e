package network

import (
	"cmp"
	"iter"
	"slices"
	"sort"
	"strings"
)

// nameIndex finds the entries with names that overlap another entry, without reading the rest.
type nameIndex struct {
	nodes    map[string]*nameNode // by key
	byEnding []*nameNode          // sorted by compareEndings; built on first use
}

// nameNode holds the entries of one name or wildcard.
type nameNode struct {
	pattern  string
	position int         // of its first entry
	ports    []PortRange // merged: where every request is allowed
	requests []indexedRequest
}

type indexedRequest struct {
	*requestPattern
	segments []string // of its path, in normal form
	order    string   // sorts as segments does, and compares faster
	port     uint16
	position int
}

// nameKey drops the "*", so that the key of a wildcard is a suffix of all that it matches.
func nameKey(pattern string) string { return strings.TrimPrefix(pattern, "*") }

func newNameIndex(lists ...[]entry) *nameIndex {
	index, position := &nameIndex{nodes: map[string]*nameNode{}}, 0
	for _, entries := range lists {
		for i := range entries {
			e := &entries[i]
			node := index.nodes[nameKey(e.pattern)]
			if node == nil {
				node = &nameNode{pattern: e.pattern, position: position}
				index.nodes[nameKey(e.pattern)] = node
			}
			if e.request == nil {
				node.ports = append(node.ports, e.namePorts()...)
			} else {
				segments := e.request.path.normalSegments()
				node.requests = append(node.requests, indexedRequest{e.request, segments, strings.Join(segments, "\x00"), e.ports.First, position})
			}
			position++
		}
	}
	for _, node := range index.nodes {
		node.ports = mergePorts(node.ports)
		slices.SortFunc(node.requests, func(a, b indexedRequest) int {
			return cmp.Or(cmp.Compare(a.port, b.port), strings.Compare(a.order, b.order), len(a.segments)-len(b.segments))
		})
	}
	return index
}

// covering returns the nodes that match every name that pattern does.
func (x *nameIndex) covering(pattern string) (nodes []*nameNode) {
	key := nameKey(pattern)
	for i := 0; i <= len(key); i++ {
		if i == 0 || i == len(key) || key[i] == '.' {
			if node := x.nodes[key[i:]]; node != nil {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// reach returns how far, from port up, one of the nodes allows every request.
func reach(nodes []*nameNode, port uint16) (last uint16, ok bool) {
	for _, node := range nodes {
		if ports, found := findPort(node.ports, port); found {
			last, ok = max(last, ports.Last), true
		}
	}
	return last, ok
}

// under returns the other nodes whose names pattern matches.
func (x *nameIndex) under(pattern string) []*nameNode {
	if !isWildcard(pattern) {
		return nil
	}
	if x.byEnding == nil {
		for _, node := range x.nodes {
			x.byEnding = append(x.byEnding, node)
		}
		slices.SortFunc(x.byEnding, func(a, b *nameNode) int { return compareEndings(nameKey(a.pattern), nameKey(b.pattern)) })
	}
	key := nameKey(pattern)
	after := x.byEnding[sort.Search(len(x.byEnding), func(i int) bool { return compareEndings(nameKey(x.byEnding[i].pattern), key) > 0 }):]
	return after[:sort.Search(len(after), func(i int) bool { return !strings.HasSuffix(after[i].pattern, key) })]
}

// compareEndings compares two strings from their last bytes backward.
func compareEndings(a, b string) int {
	for i := 1; i <= min(len(a), len(b)); i++ {
		if x, y := a[len(a)-i], b[len(b)-i]; x != y {
			return cmp.Compare(x, y)
		}
	}
	return cmp.Compare(len(a), len(b))
}

// requestsOn returns the node's requests on some ports.
func (n *nameNode) requestsOn(ports PortRange) []indexedRequest {
	from := n.requests[sort.Search(len(n.requests), func(i int) bool { return n.requests[i].port >= ports.First }):]
	return from[:sort.Search(len(from), func(i int) bool { return from[i].port > ports.Last })]
}

// near yields each request whose path overlaps path, and may yield others. The requests are of one port.
func near(requests []indexedRequest, path pathPattern, work *budget) iter.Seq[indexedRequest] {
	path.segments = path.normalSegments()
	return func(yield func(indexedRequest) bool) { walkPaths(requests, 0, path, work, yield) }
}

// walkPaths reads sorted requests as a tree. They share their first depth segments.
func walkPaths(requests []indexedRequest, depth int, path pathPattern, work *budget, yield func(indexedRequest) bool) bool {
	const few = 2
	for all := len(requests) <= few || depth == len(path.segments) && path.rest; len(requests) > 0 && (all || len(requests[0].segments) == depth); requests = requests[1:] {
		if !work.spend(1+len(requests[0].segments)/4) || !yield(requests[0]) {
			return false
		}
	}
	if len(requests) == 0 || depth == len(path.segments) {
		return true
	}
	branch := func(segment string) []indexedRequest {
		from := requests[sort.Search(len(requests), func(i int) bool { return requests[i].segments[depth] >= segment }):]
		return from[:sort.Search(len(from), func(i int) bool { return from[i].segments[depth] > segment })]
	}
	walk := func(branch []indexedRequest) bool {
		return work.spend(2) && walkPaths(branch, depth+1, path, work, yield)
	}
	if segment := path.segments[depth]; segment != anySegment {
		return walk(branch(anySegment)) && walk(branch(segment))
	}
	for len(requests) > 0 {
		next := branch(requests[0].segments[depth])
		if requests = requests[len(next):]; !walk(next) {
			return false
		}
	}
	return true
}
