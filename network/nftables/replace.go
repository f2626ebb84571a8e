package nftables

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// standbySuffix names the table that enforces while the main one is rebuilt. No
// Options.Table can have it.
const standbySuffix = "/standby"

// replace gives the kernel a new table with these plans, whatever it held
// before. It returns the errors of the plans that failed, whose interfaces are
// closed. The caller holds c.inUse exclusively.
//
// A table cannot gain an owner, and a large one does not fit in a transaction.
// So a standby copy is built first. A packet must pass every table, and at least
// one is complete at each moment, even if the process dies.
func (c *connection) replace(o Options, plans []*plan) (failed map[*plan]error, err error) {
	main, standby := o.Table, o.Table+standbySuffix
	mainEnforces, err := c.hasRules(main, forwardChain)
	if errors.Is(err, syscall.EPERM) {
		return nil, fmt.Errorf("the process needs CAP_NET_ADMIN: %w", err)
	} else if err != nil {
		return nil, err
	}
	standbyEnforces, err := c.hasRules(standby, forwardChain)
	if err != nil {
		return nil, err
	}

	confined, err := c.confined(o, plans)
	if err != nil {
		return nil, err
	}

	c.table = nil
	var predecessor string
	if standbyEnforces {
		predecessor = standby
	}
	if mainEnforces {
		if err := c.awaitOwner(main); err != nil {
			return nil, err
		}
		if _, _, err := c.build(o, standby, main, plans, confined); err != nil {
			return nil, err
		}
		predecessor = standby
	}
	t, failed, err := c.build(o, main, predecessor, plans, confined)
	if err == nil {
		err = c.retire(standby)
	}
	if err == nil {
		err = c.commit(removeTable(standby))
	}
	if err == nil {
		c.table = t
	}
	return failed, err
}

// removeTable works whether or not the table exists.
func removeTable(name string) []command {
	return []command{{verb: addTable, table: name}, {verb: deleteTable, table: name}}
}

// retire makes a table accept everything, if it enforces. Deleting it at once
// would empty its maps under the packets that it is judging, and refuse them.
func (c *connection) retire(name string) error {
	enforces, err := c.hasRules(name, forwardChain)
	if err != nil || !enforces {
		return err
	}
	if err := c.commit([]command{{verb: deleteRules, table: name}}); err != nil {
		return err
	}
	return c.awaitPackets(name)
}

// awaitPackets waits for the packets that the kernel is judging now.
func (c *connection) awaitPackets(table string) error {
	return c.rehearse([]command{{verb: addChain, table: table, chain: chain{name: "wait"}}})
}

// awaitOwner fails if another socket owns a table. It waits a little, since a
// process that is exiting may not have closed its socket yet.
func (c *connection) awaitOwner(name string) error {
	const patience, pause = time.Second, 20 * time.Millisecond
	for start := time.Now(); ; time.Sleep(pause) {
		err := c.rehearse(removeTable(name))
		if !errors.Is(err, syscall.EPERM) {
			return err
		}
		if time.Since(start) > patience {
			return fmt.Errorf("another process owns the table inet %s; stop that process, or choose another Options.Table: %w", name, err)
		}
	}
}

// build makes a table. If its predecessor, another table, is enforcing, the new
// one starts to judge packets only once it is complete. Otherwise it starts at
// once, and each sandbox is closed until its plan is loaded.
func (c *connection) build(o Options, name, predecessor string, plans []*plan, confined []string) (t *table, failed map[*plan]error, err error) {
	if err := c.retire(name); err != nil {
		return nil, nil, err
	}
	if t, err = c.create(o, name); err != nil {
		return nil, nil, err
	}
	if err := t.confine(confined); err != nil {
		return nil, nil, err
	}
	if predecessor == "" {
		if err := t.addSharedChains(o); err != nil {
			return nil, nil, err
		}
	}
	failed = t.loadAll(plans)
	if predecessor == "" {
		return t, failed, nil
	}
	if err := t.copyCounters(predecessor); err != nil {
		return nil, nil, err
	}
	if err := t.addSharedChains(o); err != nil {
		return nil, nil, err
	}
	// A packet that passed this table while it had no rules must also pass the
	// predecessor. Wait for such packets, before the caller retires that.
	return t, failed, c.awaitPackets(name)
}

// loadAll loads the smallest plans first.
func (t *table) loadAll(plans []*plan) (failed map[*plan]error) {
	plans = slices.SortedFunc(slices.Values(plans), func(a, b *plan) int { return cmp.Compare(a.elements(), b.elements()) })
	errs := make([]error, len(plans))
	together(len(plans), func(i int) { errs[i] = t.load(context.Background(), plans[i], func() error { return nil }) })
	failed = map[*plan]error{}
	for i, err := range errs {
		if err != nil {
			failed[plans[i]] = err
		}
	}
	return failed
}

func (p *plan) elements() (n int) {
	for _, s := range p.sets {
		n += len(s.elements)
	}
	return n
}

// create replaces a table with one that has only the shared sets.
func (c *connection) create(o Options, name string) (*table, error) {
	t := &table{conn: c, name: name, owned: !o.Unowned, traffic: newLock(), plans: map[string]*plan{}, sets: map[string]*loadedSet{}, vacant: map[string]uint32{}}
	create := func() error {
		commands := append(removeTable(name), command{verb: addTable, owned: t.owned})
		for _, s := range o.sharedSets() {
			commands = append(commands, command{verb: addSet, set: s})
		}
		return t.transact(commands)
	}
	err := create()
	if t.owned && (errors.Is(err, syscall.EOPNOTSUPP) || errors.Is(err, syscall.EINVAL)) { // before Linux 6.9
		t.owned = false
		err = create()
	}
	return t, err
}

func (t *table) addSharedChains(o Options) error {
	var chains, rules []command
	for _, c := range o.sharedChains() {
		chains, rules = append(chains, command{verb: addChain, chain: c}), append(rules, command{verb: addRules, chain: c})
	}
	return t.transact(append(chains, rules...))
}

// copyCounters is for a table that judges no packet yet.
func (t *table) copyCounters(from string) error {
	for _, name := range counterSets {
		counts, err := t.conn.counts(from, name)
		if err != nil {
			return err
		}
		var elements []element
		for iface, n := range counts {
			if t.planOf(iface) != nil && n.packets > 0 {
				elements = append(elements, element{key: interfaceKey(iface), count: n})
			}
		}
		for chunk := range slices.Chunk(elements, chunkSize) {
			s := set{name: name, kind: counterSet, elements: chunk}
			if err := t.transact([]command{{verb: deleteElements, set: s}, {verb: addElements, set: s}}); err != nil {
				return err
			}
		}
	}
	return nil
}

// isIntact reports whether the table is surely in the kernel, with its rules.
func (c *connection) isIntact() bool {
	if c.table == nil {
		return false
	}
	if c.table.owned {
		return true
	}
	intact, err := c.hasRules(c.table.name, forwardChain)
	return intact && err == nil
}
