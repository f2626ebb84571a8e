package nftables

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// script is the text of one nft transaction on one table.
type script struct {
	table                       string
	before, declarations, after strings.Builder
}

func (o Options) script() *script { return &script{table: "inet " + o.Table} }

func (s *script) String() string {
	// Declarations, unlike "add element", do not make nft read every set first.
	return s.before.String() + "table " + s.table + " {\n" + s.declarations.String() + "}\n" + s.after.String()
}

// declare adds a chain, set or map, or adds to one that exists.
func (s *script) declare(kind, name string, lines ...string) {
	fmt.Fprintf(&s.declarations, "\t%s %s {\n", kind, name)
	for _, line := range lines {
		fmt.Fprintf(&s.declarations, "\t\t%s\n", line)
	}
	s.declarations.WriteString("\t}\n")
}

// replace gives each chain its rules, whether or not it exists.
func (s *script) replace(chains ...chain) {
	for _, c := range chains {
		fmt.Fprintf(&s.before, "add chain %s %s", s.table, c.name)
		if c.hook != "" {
			fmt.Fprintf(&s.before, " { %s }", c.hook)
		}
		fmt.Fprintf(&s.before, "\nflush chain %s %s\n", s.table, c.name)
		s.declare("chain", c.name, c.rules...)
	}
}

// delete removes an object at the end. Declare it too, if it may not exist.
func (s *script) delete(kind, name string) {
	fmt.Fprintf(&s.after, "delete %s %s %s\n", kind, s.table, name)
}

type chain struct {
	name  string
	hook  string // empty, unless packets enter here
	rules []string
}

// addressSet is a named set of ranges of one family.
type addressSet struct {
	name   string
	ranges []network.Range
}

// setName holds the interface, so that a restart can tell whose a set is. The
// edition keeps each policy's sets apart from those of the policy in force.
func setName(kind, edition, iface string) string { return kind + "_" + edition + "_" + iface }

func interfaceOfSet(name string) (iface string, ok bool) {
	parts := strings.SplitN(name, "_", 3)
	iface = parts[len(parts)-1]
	return iface, len(parts) == 3 && isName(name, len(name)) && isName(iface, maxInterfaceName)
}

func (s *script) declareSet(set addressSet) {
	lines := []string{"type ipv4_addr; flags interval;"}
	if kind, _, _ := strings.Cut(set.name, "_"); strings.HasSuffix(kind, "6") {
		lines[0] = "type ipv6_addr; flags interval;"
	}
	if len(set.ranges) > 0 {
		lines = append(lines, "elements = {")
		for _, r := range set.ranges {
			lines = append(lines, "\t"+rangeText(r)+",")
		}
		lines = append(lines, "}")
	}
	s.declare("set", set.name, lines...)
}

func (s *script) deleteSets(names []string) {
	for _, name := range names {
		s.declareSet(addressSet{name: name})
		s.delete("set", name)
	}
}

func rangeText(r network.Range) string {
	if r.First == r.Last {
		return addrText(r.First)
	}
	return addrText(r.First) + "-" + addrText(r.Last)
}

func addrText(addr netip.Addr) string {
	if addr.Is4In6() {
		return addr.StringExpanded() // not every nft reads the dotted form
	}
	return addr.String()
}
