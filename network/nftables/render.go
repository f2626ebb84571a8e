package nftables

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// Render returns the table that a [Firewall] would hold for one sandbox with the
// policy p, as text that nft reads. It changes nothing, and the text has no secret.
//
// The sandbox is an example: 192.0.2.2 and 2001:db8:f000::2 on the interface sbx0.
// If p needs a gateway, that is on port 15001. If p needs the DNS filter, that is
// on port 15053.
func Render(p *network.Policy) string {
	o, _ := Options{InterfacePrefix: "sbx"}.withDefaults()
	if p.Needs()&^(kernelFeatures|kernelExtensions) != 0 || p.CapturesDNS() {
		o.GatewayPort = 15001
	}
	if p.Needs()&network.FeatureDNSFilter != 0 || p.CapturesDNS() {
		o.DNSPort = 15053
	}
	addrs := []netip.Addr{netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8:f000::2")}
	return newPlan(o, slot{"sbx0", addrs}, p, false).render()
}

func (p *plan) render() string {
	var text strings.Builder
	declare := func(kind, name string, lines []string) {
		fmt.Fprintf(&text, "\t%s %s {\n", kind, name)
		for _, line := range lines {
			fmt.Fprintf(&text, "\t\t%s\n", line)
		}
		text.WriteString("\t}\n")
	}

	entries := p.options.slotEntries(p.slot)
	if p.options.AttachedOnly {
		entries = append(entries, confinedEntries(p.iface))
	}
	for _, c := range p.chains {
		entries = append(entries, c.entry(p.iface))
	}
	shared := p.options.sharedSets()
	for _, entry := range entries {
		s := &shared[slices.IndexFunc(shared, func(s set) bool { return s.name == entry.name })]
		s.elements = append(s.elements, entry.elements...)
	}

	fmt.Fprintf(&text, "table inet %s {\n", p.options.Table)
	for _, s := range slices.Concat(p.sets, shared) {
		if s.kind == verdictMap {
			declare("map", s.name, s.lines())
		} else {
			declare("set", s.name, s.lines())
		}
	}
	for _, c := range p.chains {
		declare("chain", c.name, c.lines())
	}
	for _, c := range p.options.sharedChains() {
		declare("chain", c.name, c.lines())
	}
	return text.String() + "}\n"
}

func (c chain) lines() []string {
	var lines []string
	if c.hook != nil {
		lines = append(lines, fmt.Sprintf("type %s hook %s priority %d;", c.hook.chainType, c.hook.stage, c.hook.priority))
	}
	for _, r := range c.rules {
		lines = append(lines, join(r, " ", term.String))
	}
	return lines
}

func (s set) lines() []string {
	declaration := "type " + join(s.key, " . ", func(f field) string { return f.keyType().name })
	switch s.kind {
	case plainSet:
	case intervalSet:
		declaration += "; flags interval"
	case verdictMap:
		declaration += " : verdict"
	case counterSet:
		declaration += "; counter"
	case rateSet:
		declaration += "; " + s.rate.String()
	case flowSet:
		declaration += fmt.Sprint("; flags dynamic; size ", flowSetSize)
	}
	lines := []string{declaration + ";"}
	if len(s.elements) == 0 {
		return lines
	}
	lines = append(lines, "elements = {")
	for _, e := range s.elements {
		lines = append(lines, "\t"+s.format(e)+",")
	}
	return append(lines, "}")
}

func (r rate) String() string {
	if r.ofBytes {
		return fmt.Sprintf("limit rate over %d bytes/second burst %d bytes", r.perSecond, r.burst)
	}
	return fmt.Sprintf("limit rate over %d/second burst %d packets", r.perSecond, r.burst)
}

func (s set) format(e element) string {
	if e.last == nil {
		e.last = e.key
	}
	offset := 0
	text := join(s.key, " . ", func(f field) string {
		start, end := offset, offset+f.keyType().size
		offset = padded(end)
		return f.format(e.key[start:end], e.last[start:end])
	})
	if s.kind == verdictMap {
		text += " : " + jump(e.chain).String()
	}
	return text
}

// format returns a range of the field's values, or one value if the ends are equal.
func (f field) format(first, last []byte) string {
	if bytes.Equal(first, last) {
		return f.keyType().format(first)
	}
	return f.keyType().format(first) + "-" + f.keyType().format(last)
}

func (t keyType) format(value []byte) string {
	switch t {
	case interfaceType:
		return `"` + string(bytes.TrimRight(value, "\x00")) + `"`
	case portType:
		return fmt.Sprint(binary.BigEndian.Uint16(value))
	case byteType:
		return fmt.Sprint(value[0])
	}
	addr, _ := netip.AddrFromSlice(value)
	if addr.Is4In6() {
		return addr.StringExpanded() // not every nft reads the dotted form
	}
	return addr.String()
}
