package network

import (
	"math"
	"strings"
)

// crowdedAt is the number of request entries for one server from which an index is faster than reading them all.
const crowdedAt = 32

// crowd holds the many request entries of one name and port.
type crowd []indexedRequest

// addNames fills p.names. Of each crowd it adds only the first entry, which stands for all.
func (p *Policy) addNames(c *parsedConfig) {
	var index *nameIndex
	if c.requestPorts != nil && len(c.names) >= crowdedAt {
		index, p.crowds = newNameIndex(c.names), map[*requestPattern]crowd{}
	}
	added := map[*indexedRequest]bool{}
	for i := range c.names {
		e := &c.names[i]
		if index != nil && e.request != nil {
			if requests := index.nodes[nameKey(e.pattern)].requestsOn(e.ports); len(requests) >= crowdedAt {
				if added[&requests[0]] {
					continue
				}
				added[&requests[0]], p.crowds[e.request] = true, requests
			}
		}
		p.names.add(e.pattern, e)
	}
}

// matchRequest returns the first entry that allows a request, of those that e stands for.
func (p *Policy) matchRequest(e *entry, method string, path *requestPath) *entry {
	if c := p.crowds[e.request]; c != nil {
		return c.match(method, path.text, p.nameEntries)
	}
	if e.request.matches(method, path) {
		return e
	}
	return nil
}

// match takes the entries that c indexes.
func (c crowd) match(method, text string, names []entry) *entry {
	path, first, unlimited := requestPath{text: text}, math.MaxInt, budget(math.MaxInt)
	segments := strings.SplitN(strings.TrimPrefix(text, "/"), "/", maxRequestEntryBytes/2+1) // no pattern has more
	for r := range near(c, pathPattern{segments: segments}, &unlimited) {
		if r.position < first && r.matches(method, &path) {
			first = r.position
		}
	}
	if first == math.MaxInt {
		return nil
	}
	return &names[first]
}
