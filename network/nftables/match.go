package nftables

import (
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

// anyOf matches the packets that match any of its rules, which have no action yet.
type anyOf []rule

// when narrows the match.
func (a anyOf) when(condition term) anyOf {
	narrowed := make(anyOf, len(a))
	for i, r := range a {
		narrowed[i] = rule{condition}.with(r...)
	}
	return narrowed
}

// then completes the rules.
func (a anyOf) then(terms ...term) []rule {
	rules := make([]rule, len(a))
	for i, r := range a {
		rules[i] = r.with(terms...)
	}
	return rules
}

// reversed matches the packets that come from the destinations that a matches.
func (a anyOf) reversed() anyOf {
	reversed := make(anyOf, len(a))
	for i, r := range a {
		for _, t := range r {
			switch match := t.(type) {
			case interval:
				match.field = match.field.reversed()
				t = match
			case lookup:
				match.key = slices.Clone(match.key)
				for j, f := range match.key {
					match.key[j] = f.reversed()
				}
				t = match
			}
			reversed[i] = append(reversed[i], t)
		}
	}
	return reversed
}

func (f field) reversed() field {
	switch f {
	case destination4:
		return source4
	case destination6:
		return source6
	case destinationPort:
		return sourcePort
	case tcpPort:
		return tcpSourcePort
	case udpPort:
		return udpSourcePort
	default:
		return f
	}
}

// matches are the destinations that a policy allows, by how they are handled.
type matches struct {
	addresses anyOf // on every port
	tcp, udp  anyOf // on some ports
	direct    anyOf // see plan.direct
}

func (m *matches) len() int { return len(m.addresses) + len(m.tcp) + len(m.udp) + len(m.direct) }

// add adds the destinations of more, for as long as a condition holds.
func (m *matches) add(more matches, condition term) {
	m.addresses = append(m.addresses, more.addresses.then(condition)...)
	m.tcp = append(m.tcp, more.tcp.then(condition)...)
	m.udp = append(m.udp, more.udp.then(condition)...)
	m.direct = append(m.direct, more.direct.then(condition)...)
}

// use adds sets to the plan, and returns the match for their elements.
func (p *plan) use(sets ...set) anyOf {
	var match anyOf
	for _, s := range sets {
		if !slices.ContainsFunc(p.sets, func(used set) bool { return used.name == s.name }) {
			p.sets = append(p.sets, s)
		}
		match = append(match, rule{in(s.name, s.key...)})
	}
	return match
}

// useRanges matches the values of one field, with a set if there are more than maxRules ranges.
func (p *plan) useRanges(purpose string, f field, ranges []element, maxRules int) anyOf {
	if len(ranges) > maxRules {
		return p.use(newIntervalSet(purpose, []field{f}, ranges))
	}
	var match anyOf
	for _, r := range ranges {
		match = append(match, rule{interval{f, r.key, r.last}})
	}
	return match
}

// fewRanges is the most ranges that become rules, which each packet tries one by one.
const fewRanges = 4

func (p *plan) useAddresses(purpose string, choose func(network.Ranges) []network.Range) (match anyOf) {
	var maxRules int
	if p.crowded {
		maxRules = fewRanges
	}
	for i, f := range families {
		match = append(match, p.useRanges(purpose+f.version, f.destination, addressElements(choose(p.ranges[i])), maxRules)...)
	}
	return match
}

func (p *plan) useOpenings(openings []network.Opening) (tcp, udp anyOf) {
	return p.use(openingSets(openings, tcpPort)...), p.use(openingSets(openings, udpPort)...)
}

// useDNSOpenings is for rules that every packet passes. It compares the port
// first, which saves other traffic the lookup.
func (p *plan) useDNSOpenings(openings []network.Opening) anyOf {
	if len(openings) == 0 {
		return nil
	}
	ports := openings[0].Ports
	for _, o := range openings {
		ports = hull(ports, o.Ports)
	}
	return slices.Concat(p.useOpenings(openings)).when(portIn(destinationPort, ports))
}

// usePorts matches TCP ports.
func (p *plan) usePorts(ranges []network.PortRange) anyOf {
	var elements []element
	for _, ports := range ranges {
		elements = append(elements, element{key: portBytes(ports.First), last: portBytes(ports.Last)})
	}
	return p.useRanges("ports", tcpPort, elements, fewRanges)
}
