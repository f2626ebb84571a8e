package network

import "strings"

// nameMap holds values by name or wildcard.
type nameMap[V entry | headerRule] struct {
	exact    map[string][]*V
	suffixes map[string][]*V // "*.a.com" is under "a.com", and "*" under ""
}

func (m *nameMap[V]) add(pattern string, value *V) {
	target := &m.exact
	if isWildcard(pattern) {
		target, pattern = &m.suffixes, strings.TrimPrefix(pattern[1:], ".")
	}
	if *target == nil {
		*target = map[string][]*V{}
	}
	(*target)[pattern] = append((*target)[pattern], value)
}

// find returns the first value for which want is true, among those whose
// patterns match host, from the most specific pattern to the least.
func (m *nameMap[V]) find(host string, want func(*V) bool) *V {
	if host == "" || len(m.exact)+len(m.suffixes) == 0 {
		return nil
	}
	var buffer [maxNameBytes]byte
	name := normalizeHost(&buffer, host)
	if len(name) == 0 {
		return nil
	}
	if value := firstWanted(m.exact[string(name)], want); value != nil || len(m.suffixes) == 0 {
		return value
	}
	for i, c := range name {
		if c != '.' {
			continue
		}
		if value := firstWanted(m.suffixes[string(name[i+1:])], want); value != nil {
			return value
		}
	}
	return firstWanted(m.suffixes[""], want)
}

// first returns the first value of the most specific pattern that matches host.
func (m *nameMap[V]) first(host string) *V { return m.find(host, func(*V) bool { return true }) }

func firstWanted[V entry | headerRule](values []*V, want func(*V) bool) *V {
	for _, value := range values {
		if want(value) {
			return value
		}
	}
	return nil
}
