package nftables

import (
	"context"
	"maps"
	"slices"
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

// confined returns the interfaces that a new table must confine: those of the
// plans, and those of the tables that it replaces. It needs c.inUse held exclusively.
func (c *connection) confined(o Options, plans []*plan) ([]string, error) {
	if !o.AttachedOnly {
		return nil, nil
	}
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
	slices.Sort(ifaces)
	return slices.Compact(ifaces), nil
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
