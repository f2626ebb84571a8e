package network

import (
	"cmp"
	"errors"
	"fmt"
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

func (r PortRange) text() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// mergePorts sorts ranges in place, and joins those that overlap or touch.
func mergePorts(ranges []PortRange) []PortRange {
	slices.SortFunc(ranges, func(a, b PortRange) int { return cmp.Compare(a.First, b.First) })
	merged := ranges[:0]
	for _, r := range ranges {
		if n := len(merged); n > 0 && int(r.First) <= int(merged[n-1].Last)+1 {
			merged[n-1].Last = max(merged[n-1].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

// portsFrom returns the merged ranges that do not end before port.
func portsFrom(merged []PortRange, port uint16) []PortRange {
	i, _ := slices.BinarySearchFunc(merged, port, func(r PortRange, port uint16) int { return cmp.Compare(r.Last, port) })
	return merged[i:]
}

func findPort(merged []PortRange, port uint16) (PortRange, bool) {
	if from := portsFrom(merged, port); len(from) > 0 {
		return from[0], from[0].contains(port)
	}
	return PortRange{}, false
}

// appendPortsWithin appends the parts of the merged ranges that lie in r.
func appendPortsWithin(to, merged []PortRange, r PortRange) []PortRange {
	for _, ports := range portsFrom(merged, r.First) {
		if ports.First > r.Last {
			break
		}
		to = append(to, PortRange{max(ports.First, r.First), min(ports.Last, r.Last)})
	}
	return to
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
