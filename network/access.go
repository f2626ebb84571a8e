package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

// access is what a config allows, in the forms that set operations need.
type access struct {
	*parsedConfig
	policy *Policy
	// denied and allowed are the addresses by the lists alone, blocked or not.
	denied, allowed rangeSet
	index           *nameIndex // built on first use
}

// budget bounds the work of comparing two configs, in steps of about 100 ns. Indexes keep
// real lists far below it. Lists that were built to defeat them get less than they asked for.
type budget int

func (b *budget) spend(steps int) bool {
	*b -= budget(steps)
	return *b > 0
}

func (p Profile) budget() budget { return budget(24 * max(p.maxEntries(), defaultMaxEntries)) }

// newAccess takes the policy of c, or nil if it has not been compiled.
func newAccess(c *parsedConfig, policy *Policy) *access {
	if policy.missing() {
		policy = newPolicy(c)
	}
	a := &access{parsedConfig: c, policy: policy, denied: newRangeSet(c.deniedEntries())}
	a.allowed = a.denied.complement().union(newRangeSet(c.allow))
	return a
}

// lasting returns the allowed addresses, without those of entries that expire.
func (a *access) lasting() rangeSet {
	if !a.expires {
		return a.allowed
	}
	return newRangeSet(a.withoutExpiring(a.allow)) // all else is denied
}

func (a *access) nameIndex() *nameIndex {
	if a.index == nil {
		a.index = newNameIndex(a.names, a.anyName())
	}
	return a.index
}

// filteredServers returns the open DNS servers that answer only for a's names.
func (a *access) filteredServers() []netip.Addr {
	switch p := a.policy; {
	case p.captureDNS && p.hasNames():
		return slices.Concat(p.dnsServers, p.openResolvers())
	case p.filterDNS:
		return p.dnsServers
	}
	return nil
}

// anyName returns the ports on which a allows every address, and so every name,
// as entries for "*". A DNS filter would still deny the lookups, so it leaves none.
func (a *access) anyName() (entries []entry) {
	if len(a.filteredServers()) > 0 {
		return nil
	}
	if a.blocked.set.containsSet(a.lasting().complement()) {
		return []entry{{pattern: "*", ports: everyPort}}
	}
	for _, list := range [][]entry{a.allow, a.ports} {
		for i := range list {
			if e := &list[i]; e.coversAll() && !e.udp {
				entries = append(entries, entry{pattern: "*", ports: cmp.Or(e.ports, everyPort), until: e.until})
			}
		}
	}
	return entries
}

// nameOverlap returns the parts of e, which has a name, that a allows by name, in the order of a's entries.
func (a *access) nameOverlap(e *entry, work *budget) (parts []entry) {
	add := func(node *nameNode, ports PortRange, request *requestPattern, position int) {
		pattern, _ := intersectPatterns(e.pattern, node.pattern)
		parts = append(parts, entry{pattern: pattern, ports: ports, request: request, until: e.until, index: position})
	}
	var shared []PortRange
	for _, nodes := range [][]*nameNode{a.nameIndex().covering(e.pattern), a.nameIndex().under(e.pattern)} {
		for i := 0; i < len(nodes) && work.spend(1); i++ {
			node := nodes[i]
			shared = shared[:0]
			for _, ports := range e.namePorts() {
				shared = appendPortsWithin(shared, node.ports, ports)
				if e.request == nil {
					for _, other := range node.requestsOn(ports) {
						add(node, onePort(other.port), other.requestPattern, other.position)
						work.spend(1)
					}
					continue
				}
				for other := range near(node.requestsOn(ports), e.request.path, work) {
					if request, overlap := e.request.intersect(other.requestPattern); overlap {
						add(node, ports, request, other.position)
					}
					work.spend(1)
				}
			}
			if work.spend(len(shared)); slices.Contains(shared, webPorts[0]) && slices.Contains(shared, webPorts[1]) {
				add(node, PortRange{}, nil, node.position)
				shared = slices.DeleteFunc(shared, func(ports PortRange) bool { return slices.Contains(webPorts, ports) })
			}
			for _, ports := range shared {
				add(node, ports, e.request, node.position)
			}
		}
	}
	if len(parts) > 1 {
		slices.SortFunc(parts, func(x, y entry) int { return cmp.Or(x.index-y.index, cmp.Compare(x.ports.First, y.ports.First)) })
	}
	return parts
}

// portPart is some addresses on some ports.
type portPart struct {
	addresses rangeSet
	ports     PortRange
	udp       bool
}

// portOverlap returns the parts of e, which has a range, that a's entries with ports allow.
func (a *access) portOverlap(e *entry, work *budget) (parts []portPart) {
	var pieces []Opening
	var shared []PortRange
	for _, prefix := range e.prefixes() {
		for node := range a.policy.ports.overlapping(prefix) {
			addresses := rangeOf(prefix)
			if node.prefix.Bits() > prefix.Bits() {
				addresses = rangeOf(node.prefix)
			}
			for _, protocol := range []Protocol{ProtocolTCP, ProtocolUDP} {
				if shared = shared[:0]; e.ports.isZero() || protocol == e.protocol() {
					shared = appendPortsWithin(shared, node.open(protocol), cmp.Or(e.ports, everyPort))
				}
				for _, ports := range shared {
					pieces = append(pieces, Opening{Range: addresses, Protocol: protocol, Ports: ports})
				}
				work.spend(2 * len(shared))
			}
			if !work.spend(1) {
				break
			}
		}
	}
	// Both families together can then be written as one entry.
	slices.SortFunc(pieces, func(x, y Opening) int {
		return cmp.Or(cmp.Compare(x.Protocol, y.Protocol), cmp.Compare(x.Ports.First, y.Ports.First), cmp.Compare(x.Ports.Last, y.Ports.Last), x.First.Compare(y.First))
	})
	for i, piece := range pieces {
		if i == 0 || piece.Protocol != pieces[i-1].Protocol || piece.Ports != pieces[i-1].Ports {
			parts = append(parts, portPart{ports: piece.Ports, udp: piece.Protocol == ProtocolUDP})
		}
		last := &parts[len(parts)-1]
		last.addresses = appendMerged(last.addresses, piece.Range)
	}
	return parts
}

// deniesDNSServer returns traffic that p denies and that opening the server would allow.
func (p *Policy) deniesDNSServer(server netip.Addr) (Destination, bool) {
	for _, protocol := range []Protocol{ProtocolUDP, ProtocolTCP} {
		if d := (Destination{Addr: netip.AddrPortFrom(server, dnsPort), Protocol: protocol}); !p.decideAddress(&d).Allowed || p.captureDNS && !p.decideCaptured(&d).Allowed {
			return d, true
		}
	}
	return Destination{}, false
}

// allowsProxy treats a proxy as a destination: it receives all that is sent through it.
func (a *access) allowsProxy(proxy *Proxy) bool {
	target, err := parsePortEntry(proxy.Address)
	if err != nil {
		return false
	}
	if target.pattern == "" {
		r := a.policy.Route(Destination{Addr: netip.AddrPortFrom(target.prefix.Addr(), target.ports.First)})
		return r.Allowed && !r.FilterDNS
	}
	_, allowed := reach(a.nameIndex().covering(target.pattern), target.ports.First)
	return allowed
}

// describe writes a destination that a denies and e allows, much as an entry would.
func (a *access) describe(d Destination, e *entry) string {
	addr, port := d.Addr.Addr(), d.Addr.Port()
	switch {
	case d.Protocol == ProtocolDNS:
		return fmt.Sprintf("a query for %s to %s", d.Host, d.Addr)
	case d.Protocol == ProtocolICMP:
		return "ICMP to " + addr.String()
	case d.Protocol == ProtocolUDP:
		return d.Addr.String() + "/udp"
	case d.Method != "":
		tls := a.requestPorts[port]
		if e.request != nil {
			tls = e.request.tls
		}
		return fmt.Sprintf("%s %s%s at %s", d.Method, origin(tls, d.Host, port), d.Path, addr)
	case d.Host != "":
		return fmt.Sprintf("%s:%d at %s", d.Host, port, addr)
	}
	return d.Addr.String()
}
