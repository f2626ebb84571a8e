package network

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
)

// exampleAddress is tried first for a name, since it reads well in a message.
var exampleAddress = netip.MustParseAddr("203.0.113.1")

// mapped is the IPv4-mapped addresses, which are decided as IPv4.
var mapped = rangeSet{rangeOf(netip.MustParsePrefix("::ffff:0:0/96"))}

// search looks for a destination that an entry allows and that a limit denies. It steps
// from one of the limit's entries to the next, until it finds a gap. Once its budget is
// spent, each entry passes, and the intersection still limits what that entry allows.
type search struct {
	own, limit *access
	denied     rangeSet // by the limit's lists, except perhaps on some ports; nothing blocked
	work       budget
}

func newSearch(own, limit *access) *search {
	denied := limit.allowed.union(mapped).union(limit.blocked.set).complement()
	return &search{own: own, limit: limit, denied: denied, work: own.profile.budget()}
}

// exceeding yields the entries of allowOut that exceed the limit, in order, each with
// a destination. It does not examine those for which skip, if it is set, is true.
func (s *search) exceeding(skip func(*entry) bool) iter.Seq2[*entry, Destination] {
	return func(yield func(*entry, Destination) bool) {
		for lists := [][]entry{s.own.allow, s.own.ports, s.own.names}; ; {
			if lists = slices.DeleteFunc(lists, func(list []entry) bool { return len(list) == 0 }); len(lists) == 0 {
				return
			}
			first := 0
			for i := range lists {
				if lists[i][0].index < lists[first][0].index {
					first = i
				}
			}
			e := &lists[first][0]
			if lists[first] = lists[first][1:]; skip != nil && skip(e) {
				continue
			}
			if d, found := s.find(e); found && !yield(e, d) {
				return
			}
		}
	}
}

func (s *search) find(e *entry) (Destination, bool) {
	if e.pattern != "" {
		return s.findByName(e)
	}
	if e.ports.isZero() || e.udp && e.ports.contains(dnsPort) {
		if query, found := s.findQuery(unlistedLabel+".example", e.prefix); found {
			return query, true
		}
	}
	return s.findByAddress(e)
}

// findQuery looks for a query for host, to a server in some range, that the limit's DNS filter denies.
func (s *search) findQuery(host string, servers netip.Prefix) (Destination, bool) {
	for _, server := range s.limit.filteredServers() {
		query := Destination{Addr: netip.AddrPortFrom(server, dnsPort), Host: host, Protocol: ProtocolDNS}
		if !servers.Contains(server) {
			continue
		}
		if s.limit.policy.Decide(query).Allowed {
			break // every server has the same filter
		}
		if s.own.policy.Decide(query).Allowed {
			return query, true
		}
	}
	return Destination{}, false
}

func (s *search) findByAddress(e *entry) (Destination, bool) {
	for _, prefix := range e.prefixes() {
		r := rangeOf(prefix)
		for addr := r.First; addr.IsValid() && s.work.spend(1); {
			i := s.denied.search(addr)
			if i < len(s.denied) && addr.Less(s.denied[i].First) {
				addr = s.denied[i].First
			}
			if i == len(s.denied) || r.Last.Less(addr) {
				break
			}
			d, found, last := s.findAt(e, addr, r.Last)
			if found {
				return d, true
			}
			addr = last.Next()
		}
	}
	return Destination{}, false
}

// findAt takes an address that the limit's lists deny. If the limit allows all of e's
// ports there, it returns how far, up to last, the same entries of the limit hold.
func (s *search) findAt(e *entry, addr, last netip.Addr) (d Destination, found bool, _ netip.Addr) {
	policy := s.limit.policy
	if e.ports.isZero() {
		// No entry with ports allows ICMP, so it settles the question.
		for _, protocol := range []Protocol{ProtocolTCP, ProtocolUDP, ProtocolICMP} {
			d = Destination{Addr: netip.AddrPortFrom(addr, httpsPort), Protocol: protocol}
			if node, _ := policy.ports.widest(&d, &s.work); node == nil {
				break
			}
		}
		return d, true, last
	}
	for port := int(e.ports.First); port <= int(e.ports.Last) && s.work.spend(1); port++ {
		d = Destination{Addr: netip.AddrPortFrom(addr, uint16(port)), Protocol: e.protocol()}
		end := addr
		if node, ports := policy.ports.widest(&d, &s.work); node != nil {
			port, end = int(ports.Last), rangeOf(node.prefix).Last
		} else if !policy.decideAddress(&d).Allowed { // it may be a DNS server
			return d, true, last
		}
		if end.Less(last) {
			last = end
		}
	}
	return d, false, last
}

func (s *search) findByName(e *entry) (Destination, bool) {
	nodes := s.limit.nameIndex().covering(e.pattern)
	for _, ports := range e.namePorts() {
		for port := int(ports.First); port <= int(ports.Last) && len(s.denied) > 0 && s.work.spend(1+len(nodes)/4); port++ {
			if last, allowed := reach(nodes, uint16(port)); allowed {
				port = int(last)
			} else if method, path, found := s.findRequest(e.request, nodes, uint16(port)); found {
				if d, found := s.findAnywhere(uint16(port)); found {
					d.Host, d.Method, d.Path = sampleHost(e.pattern), method, path
					return d, true
				}
			}
		}
	}
	if len(nodes) > 0 {
		return Destination{}, false
	}
	return s.findQuery(sampleHost(e.pattern), everyAddress.prefix)
}

// findAnywhere tries the addresses that a name could resolve to.
func (s *search) findAnywhere(port uint16) (d Destination, found bool) {
	if d, found = s.findByAddress(&entry{prefix: netip.PrefixFrom(exampleAddress, 32), ports: onePort(port)}); !found {
		d, found = s.findByAddress(&entry{prefix: everyAddress.prefix, ports: onePort(port)})
	}
	d.Protocol = ""
	return d, found
}

// findRequest looks for a request of r that no request entry of the nodes allows. A nil r is
// every request. It then returns no method if the nodes do not even allow the connection.
func (s *search) findRequest(r *requestPattern, nodes []*nameNode, port uint16) (method, path string, found bool) {
	if r == nil && !slices.ContainsFunc(nodes, func(node *nameNode) bool { return len(node.requestsOn(onePort(port))) > 0 }) {
		return "", "", true
	}
	methods, paths := sampleRequests(r)
	for sample := range paths {
		path, denied := requestPath{text: sample.text()}, slices.Clone(methods)
		for _, node := range nodes {
			for other := range near(node.requestsOn(onePort(port)), sample, &s.work) {
				if (r == nil || r.tls == other.tls) && other.path.matches(&path) {
					if r != nil && other.path.rest && len(other.segments) <= len(r.path.segments) && !slices.ContainsFunc(methods, other.lacksMethod) {
						return "", "", false // it matches the other samples too
					}
					denied = slices.DeleteFunc(denied, func(method string) bool { return !other.lacksMethod(method) })
				}
				if len(denied) == 0 {
					break
				}
			}
		}
		if len(denied) > 0 {
			return denied[0], path.text, s.work > 0
		}
	}
	return "", "", false
}

// sampleHost returns the least special name that a pattern matches.
func sampleHost(pattern string) string {
	if len(pattern)+len(unlistedLabel) > maxNameBytes {
		return strings.Replace(pattern, "*", "x", 1)
	}
	return strings.Replace(pattern, "*", unlistedLabel, 1)
}

var (
	sampleMethods = append(slices.Clip(commonMethods), "PURGE")
	sampleEndings = [][]string{{unlistedLabel}, {""}, slices.Repeat([]string{unlistedLabel}, 8), nil}
)

// sampleRequests returns the least special methods and paths that a pattern matches. Nil matches every request.
func sampleRequests(r *requestPattern) (methods []string, paths iter.Seq[pathPattern]) {
	if r == nil {
		r = &requestPattern{path: pathPattern{rest: true}}
	}
	if methods = r.methods; methods == nil {
		methods = sampleMethods
	}
	return methods, func(yield func(pathPattern) bool) {
		base := slices.Clone(r.path.segments)
		for i := range base {
			if base[i] == anySegment {
				base[i] = unlistedLabel
			}
		}
		endings := sampleEndings
		if !r.path.rest {
			endings = [][]string{nil}
		}
		for _, ending := range endings {
			if len(base)+len(ending) > 0 && !yield(pathPattern{segments: append(base, ending...)}) {
				return
			}
		}
	}
}
