package nftables

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// With Options.AttachedOnly, no name tells that an interface leads to a sandbox.
// So the table lists such interfaces in confinedSet, and one that has lost its
// plan stays there, closed, until it is deleted.

func confinedEntries(ifaces ...string) set {
	entries := set{name: confinedSet}
	for _, iface := range ifaces {
		entries.elements = append(entries.elements, element{key: interfaceKey(iface)})
	}
	return entries
}

// confined returns the interfaces that a new table must list: those of the plans, and
// those of the tables that it replaces. With a prefix it lists none, and fails if the
// prefix would leave one of them open. It needs c.inUse held exclusively.
func (c *connection) confined(o Options, plans []*plan) ([]string, error) {
	var ifaces []string
	for _, p := range plans {
		ifaces = append(ifaces, p.iface)
	}
	if c.table != nil { // the kernel may have lost it
		ifaces = slices.AppendSeq(ifaces, maps.Keys(c.table.vacant))
	}
	for _, table := range []string{o.Table, o.Table + standbySuffix} {
		for _, name := range []string{confinedSet, attachedSet} {
			elements, err := c.counts(table, name)
			if err != nil {
				return nil, err
			}
			ifaces = slices.AppendSeq(ifaces, maps.Keys(elements))
		}
	}
	if !o.AttachedOnly {
		return nil, c.checkPrefix(o, ifaces)
	}
	slices.Sort(ifaces)
	return slices.Compact(ifaces), nil
}

func (c *connection) checkPrefix(o Options, confined []string) error {
	for _, iface := range confined {
		if strings.HasPrefix(iface, o.InterfacePrefix) {
			continue
		}
		switch link, err := c.link(iface); {
		case err != nil:
			return fmt.Errorf("look at %s: %w", iface, err)
		case link.index != 0:
			return fmt.Errorf("Options.InterfacePrefix is %q, which would open the interface %s that the table inet %s confines; delete that interface, or keep the old prefix",
				o.InterfacePrefix, iface, o.Table)
		}
	}
	return nil
}

// confine is for a table that has no plan yet.
func (t *table) confine(ifaces []string) error {
	for _, iface := range ifaces {
		t.vacant[iface] = 0
	}
	for chunk := range slices.Chunk(ifaces, chunkSize) {
		if err := t.transact([]command{{verb: addElements, set: confinedEntries(chunk...)}}); err != nil {
			return err
		}
	}
	return nil
}

// releaseDeleted stops confining the names of vacant interfaces that have been
// deleted, since other programs may use them again. After a failure, a name stays
// closed until the next call.
func (t *table) releaseDeleted() {
	t.mu.Lock()
	none := len(t.vacant) == 0
	t.mu.Unlock()
	if none {
		return
	}
	// Exclusively, so that no plan is loaded for an interface in the meantime.
	_ = t.traffic.hold(context.Background(), exclusive, func() error {
		t.mu.Lock()
		defer t.mu.Unlock()
		for iface, index := range t.vacant {
			switch link, err := t.conn.link(iface); {
			case err != nil:
			case link.index != 0 && (index == 0 || index == link.index):
				t.vacant[iface] = link.index
			case t.transact([]command{{verb: deleteElements, set: confinedEntries(iface)}}) == nil:
				delete(t.vacant, iface)
			}
		}
		return nil
	})
}
