package network

import (
	"net/netip"
	"strings"
)

// EntryFor returns the narrowest entry of allowOut that allows d and that the
// platform accepts, such as "pypi.org" or "203.0.113.7:22". It prefers a name to
// an address, and never returns a wildcard. For a request, it returns a request
// entry if d's port is 80 or 443. It reports false if no entry can allow d.
func (p Profile) EntryFor(d Destination) (string, bool) {
	for _, candidate := range entriesFor(d) {
		text := candidate.canonical()
		policy, err := p.Compile(Config{Egress: Egress{AllowOut: []string{text}, DenyOut: []string{AllTraffic}}})
		if err != nil {
			continue
		}
		if r := policy.Route(d); r.Allowed && (r.Entry == text || d.Protocol == ProtocolDNS) {
			return text, true
		}
	}
	return "", false
}

// EntryAfter returns an entry that allows d if it is added to the allowOut of the policy
// that made the decision, for the message of a denial. It reports false if there is none.
func (p Profile) EntryAfter(d Destination, denial Decision) (string, bool) {
	switch {
	case denial.Reason == ReasonProxy, denial.Reason == ReasonDenyOut && denial.Entry != AllTraffic && d.Addr.IsValid() && d.Method == "":
		// Names and ports are valid only where everything else is denied.
		d.Host, d.Protocol = "", ProtocolICMP
	case denial.Reason != ReasonDenyOut && denial.Reason != ReasonInternetOff:
		return "", false
	}
	// For a request, a name alone would undo the policy's other request entries.
	entry, ok := p.EntryFor(d)
	if !ok || d.Method != "" && !strings.Contains(entry, "://") {
		return "", false
	}
	return entry, true
}

func entriesFor(d Destination) (candidates []entry) {
	port, name := d.Addr.Port(), NormalizeHost(d.Host)
	isWeb := port == httpPort || port == httpsPort
	if d.Protocol == ProtocolDNS && name != "" {
		return []entry{{pattern: name}}
	}
	if name != "" && d.Protocol.isTCP() {
		if request, ok := requestFor(d); ok && isWeb {
			candidates = append(candidates, entry{pattern: name, ports: onePort(port), request: request})
		}
		if isWeb {
			candidates = append(candidates, entry{pattern: name})
		} else {
			candidates = append(candidates, entry{pattern: name, ports: onePort(port)})
		}
	}
	if addr := d.Addr.Addr().Unmap().WithZone(""); addr.IsValid() {
		single := netip.PrefixFrom(addr, addr.BitLen())
		if d.Protocol.hasPorts() && port != 0 {
			candidates = append(candidates, entry{prefix: single, ports: onePort(port), udp: !d.Protocol.isTCP()})
		}
		candidates = append(candidates, entry{prefix: single})
	}
	return candidates
}

func requestFor(d Destination) (*requestPattern, bool) {
	path, _, _ := strings.Cut(d.Path, "?")
	if !strings.HasPrefix(path, "/") || strings.Contains(path, anySegment) || d.Method == "" || strings.ContainsAny(d.Method, "*, ") {
		return nil, false
	}
	pattern, err := parsePath(path)
	return &requestPattern{methods: []string{d.Method}, tls: d.Addr.Port() == httpsPort, path: pattern}, err == nil
}
