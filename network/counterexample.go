package network

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"strings"
)

// maxProbes bounds the work on one config. An entry that is not examined passes,
// and Intersect still limits what it allows.
const maxProbes = 1 << 20

// entriesPerProbe is how many entries of one name or range count as another
// probe, since a verdict reads those one by one.
const entriesPerProbe = 64

// exampleAddress is tried first for a name, since it reads well in a message.
var exampleAddress = netip.MustParseAddr("203.0.113.1")

// search looks for a destination that an entry allows and that a limit denies.
// A verdict can change only at the edge of one of the limit's entries, so the
// search tries one destination beyond each edge.
type search struct {
	own, limit *access
	addresses  []netip.Addr // sorted; the limit denies each, except perhaps on some ports
	ports      []uint16     // sorted
	probes     int
	probeCost  int
}

func newSearch(own, limit *access) *search {
	s := &search{own: own, limit: limit, ports: []uint16{dnsPort + 1, httpPort + 1, httpsPort + 1}}
	distinct := len(limit.policy.names.exact) + len(limit.policy.names.suffixes) + len(limit.policy.ports.nodes)
	s.probeCost = 1 + max(len(limit.names)+len(limit.ports)-distinct, 0)/entriesPerProbe
	denied := limit.allowed.complement().intersect(limit.unblocked)
	var edges []netip.Addr
	for _, e := range slices.Concat(limit.ports, limit.dns) {
		edges = append(edges, lastAddr(e.prefix).Next())
	}
	for _, addr := range edges {
		if addr.IsValid() && len(denied.within(Range{addr, addr})) > 0 {
			s.addresses = append(s.addresses, addr)
		}
	}
	for _, r := range denied {
		s.addresses = append(s.addresses, r.First)
	}
	for _, e := range slices.Concat(limit.ports, limit.names) {
		s.ports = append(s.ports, e.ports.Last+1)
	}
	slices.SortFunc(s.addresses, netip.Addr.Compare)
	slices.Sort(s.ports)
	s.addresses, s.ports = slices.Compact(s.addresses), slices.Compact(s.ports)
	return s
}

// exceeding yields the entries of allowOut that exceed the limit, in order, each with a destination.
func (s *search) exceeding() iter.Seq2[entry, Destination] {
	entries := slices.Concat(s.own.allow, s.own.ports, s.own.names)
	slices.SortStableFunc(entries, func(x, y entry) int { return x.index - y.index })
	return func(yield func(entry, Destination) bool) {
		for _, e := range entries {
			if d, found := s.find(e); found && !yield(e, d) {
				return
			}
		}
	}
}

func (s *search) find(e entry) (Destination, bool) {
	switch {
	case s.probes >= maxProbes:
		return Destination{}, false
	case e.pattern != "":
		return s.findByName(e)
	}
	for _, prefix := range e.prefixes() {
		if d, found := s.findByAddress(e, rangeOf(prefix)); found {
			return d, true
		}
	}
	return Destination{}, false
}

// exceeds takes a destination that the entry allows unless its address is blocked.
// It ignores d.Host.
func (s *search) exceeds(d Destination) bool {
	s.probes += s.probeCost
	decision := s.limit.policy.decideAddress(&d)
	return !decision.Allowed && decision.Reason != ReasonBlocked
}

func (s *search) queryExceeds(query Destination) bool {
	return !s.limit.policy.Decide(query).Allowed && s.own.policy.Decide(query).Allowed
}

func (s *search) portsIn(r PortRange) iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		more := yield(r.First)
		i, _ := slices.BinarySearch(s.ports, r.First)
		for ; more && i < len(s.ports) && s.ports[i] <= r.Last && s.probes < maxProbes; i++ {
			more = s.ports[i] == r.First || yield(s.ports[i])
		}
	}
}

func (s *search) findByAddress(e entry, r Range) (Destination, bool) {
	for _, server := range s.limit.filteredServers() {
		query := Destination{Addr: netip.AddrPortFrom(server, dnsPort), Host: unlistedLabel + ".example", Protocol: ProtocolDNS}
		if e.prefix.Contains(server) && (e.ports.isZero() || e.udp && e.ports.contains(dnsPort)) && s.queryExceeds(query) {
			return query, true
		}
	}
	i, _ := slices.BinarySearchFunc(s.addresses, r.First, netip.Addr.Compare)
	for addr := r.First; addr.Compare(r.Last) <= 0 && s.probes < maxProbes; i++ {
		if d, found := s.findAt(e, addr); found || i == len(s.addresses) {
			return d, found
		}
		addr = s.addresses[i]
	}
	return Destination{}, false
}

func (s *search) findAt(e entry, addr netip.Addr) (d Destination, found bool) {
	if e.ports.isZero() {
		// No entry with ports allows ICMP, so it settles the question.
		for _, protocol := range []Protocol{ProtocolTCP, ProtocolUDP, ProtocolICMP} {
			if d = (Destination{Addr: netip.AddrPortFrom(addr, httpsPort), Protocol: protocol}); s.exceeds(d) {
				return d, true
			}
		}
		return d, false
	}
	for port := range s.portsIn(e.ports) {
		if d = (Destination{Addr: netip.AddrPortFrom(addr, port), Protocol: e.protocol()}); s.exceeds(d) {
			return d, true
		}
	}
	return d, false
}

func (s *search) findByName(e entry) (Destination, bool) {
	host := strings.Replace(e.pattern, "*", unlistedLabel, 1)
	if len(host) > maxNameBytes {
		host = strings.Replace(e.pattern, "*", "x", 1)
	}
	for _, ports := range e.namePorts() {
		for port := range s.portsIn(ports) {
			connection := Destination{Host: host, Addr: netip.AddrPortFrom(netip.Addr{}, port)}
			if e.request == nil {
				if d, found := s.findAnywhere(e, connection); found {
					return d, true
				}
				if _, hasRequests := s.limit.requestPorts[port]; !hasRequests {
					continue
				}
			}
			for connection.Method, connection.Path = range sampleRequests(e.request) {
				if d, found := s.findAnywhere(e, connection); found {
					return d, true
				}
			}
		}
	}
	for _, server := range s.limit.filteredServers() {
		if query := (Destination{Addr: netip.AddrPortFrom(server, dnsPort), Host: host, Protocol: ProtocolDNS}); s.queryExceeds(query) {
			return query, true
		}
	}
	return Destination{}, false
}

// findAnywhere tries the addresses that d's name could resolve to.
func (s *search) findAnywhere(e entry, d Destination) (Destination, bool) {
	s.probes += s.probeCost
	// A Destination has no scheme, so a verdict alone would miss a request with the other one.
	if name := s.limit.policy.matchName(&d); name != nil && (name.request == nil || e.request == nil || name.request.tls == e.request.tls) {
		return d, false
	}
	if d.Addr = netip.AddrPortFrom(exampleAddress, d.Addr.Port()); s.exceeds(d) {
		return d, true
	}
	for _, addr := range s.addresses {
		if d.Addr = netip.AddrPortFrom(addr, d.Addr.Port()); s.probes >= maxProbes {
			break
		} else if s.exceeds(d) {
			return d, true
		}
	}
	return d, false
}

// sampleRequests yields the least special requests that a pattern matches. Nil
// matches every request.
func sampleRequests(r *requestPattern) iter.Seq2[string, string] {
	if r == nil {
		r = &requestPattern{path: pathPattern{rest: true}}
	}
	methods := r.methods
	if methods == nil {
		methods = append(slices.Clip(commonMethods), "PURGE")
	}
	var base string
	for _, segment := range r.path.segments {
		base += "/" + strings.Replace(segment, anySegment, unlistedLabel, 1)
	}
	paths := []string{base}
	if r.path.rest {
		paths = []string{base + "/" + unlistedLabel, base + "/", base + strings.Repeat("/"+unlistedLabel, 8), cmp.Or(base, "/")}
	}
	return func(yield func(string, string) bool) {
		for _, path := range paths {
			for _, method := range methods {
				if !yield(method, path) {
					return
				}
			}
		}
	}
}
