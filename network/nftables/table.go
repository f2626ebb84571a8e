package nftables

import (
	"context"
	"slices"
	"sync"
)

// A table is one of the kernel's tables, with a record of what it holds. Calls
// for different interfaces may be concurrent.
type table struct {
	conn  *connection
	name  string
	owned bool

	// traffic is shared by updates, and exclusive for each chunk of a large set.
	// So an update waits for one chunk at most.
	traffic lock

	mu    sync.Mutex
	plans map[string]*plan // those in force, by interface
	sets  map[string]*loadedSet
	// vacant has the interfaces of confinedSet that have no plan, each with its
	// index, or 0 until that is known.
	vacant map[string]uint32
}

func (t *table) planOf(iface string) *plan {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.plans[iface]
}

func (t *table) transact(commands []command) error {
	for i := range commands {
		commands[i].table = t.name
	}
	return t.conn.transact(commands)
}

// load puts a plan in force. It fills the plan's sets first: if the transaction
// that switches the rules filled them, a packet could find them empty. Then it
// calls ready, which can still stop the switch.
func (t *table) load(ctx context.Context, p *plan, ready func() error) error {
	small, large := t.retain(p.sets)
	unused := p.sets
	release := func() {
		t.release(unused)
		unused = nil
	}
	defer func() {
		if unused != nil {
			_ = t.traffic.hold(context.WithoutCancel(ctx), shared, func() error { release(); return nil })
		}
	}()

	if err := t.fillLarge(ctx, large); err != nil {
		return err
	}
	return t.traffic.hold(ctx, shared, func() error {
		defer release()
		if err := t.fillSmall(small); err != nil {
			return err
		}
		if err := ready(); err != nil {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		old := t.planOf(p.iface)
		if err := t.transact(switchCommands(old, p)); err != nil {
			return err
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.vacant, p.iface)
		if t.plans[p.iface], unused = p, nil; old != nil {
			unused = old.sets
		}
		return nil
	})
}

// unload closes an interface, and removes all that the table holds for it.
func (t *table) unload(iface string) error {
	old := t.planOf(iface)
	if old == nil {
		return nil
	}
	return t.traffic.hold(context.Background(), shared, func() error {
		if err := t.transact(slices.Concat(chainCommands(iface, old.chains, nil), leaveSlot(old))); err != nil {
			return err
		}
		t.mu.Lock()
		delete(t.plans, iface)
		if old.options.AttachedOnly {
			t.vacant[iface] = 0
		}
		t.mu.Unlock()
		t.release(old.sets)
		t.resetFlowCount(old)
		return nil
	})
}

// switchCommands replaces one plan, which may be nil, with another.
func switchCommands(old, p *plan) []command {
	switch {
	case old == nil:
		return slices.Concat(enterSlot(p), chainCommands(p.iface, nil, p.chains))
	case !slices.Equal(old.addrs, p.addrs): // another Firewall attached the interface
		return slices.Concat(leaveSlot(old), enterSlot(p), chainCommands(p.iface, old.chains, p.chains))
	}
	return chainCommands(p.iface, old.chains, p.chains)
}

func enterSlot(p *plan) []command {
	var commands []command
	for _, entry := range p.options.slotEntries(p.slot) {
		commands = append(commands, command{verb: addElements, set: entry})
	}
	if p.options.AttachedOnly {
		commands = append(commands, command{verb: addElements, set: confinedEntries(p.iface)})
	}
	return commands
}

func leaveSlot(p *plan) []command {
	var commands []command
	for _, entry := range p.options.slotEntries(p.slot) {
		commands = append(commands, command{verb: deleteElements, set: entry})
	}
	return commands
}

// resetFlowCount lets an interface's next user start from nothing. The kernel would
// get there too, a few flows each second.
func (t *table) resetFlowCount(p *plan) {
	if p.options.MaxFlows < 0 {
		return
	}
	// Deleting an element that does not exist fails, and the kernel deletes empty
	// ones at any moment, even between these two commands.
	entries := newFlowsOver(trackedFlows, p.options.MaxFlows).entries(p.iface)
	for range 3 {
		if t.transact([]command{{verb: addElements, set: entries}, {verb: deleteElements, set: entries}}) == nil {
			return
		}
	}
}

func chainCommands(iface string, old, next []sandboxChain) []command {
	has := func(chains []sandboxChain, name string) bool {
		return slices.ContainsFunc(chains, func(c sandboxChain) bool { return c.name == name })
	}
	var commands []command
	for _, c := range old {
		commands = append(commands, command{verb: deleteRules, chain: c.chain})
		if !has(next, c.name) {
			commands = append(commands, command{verb: deleteElements, set: c.entry(iface)}, command{verb: deleteChain, chain: c.chain})
		}
	}
	for _, c := range next {
		if !has(old, c.name) {
			commands = append(commands, command{verb: addChain, chain: c.chain}, command{verb: addElements, set: c.entry(iface)})
		}
		commands = append(commands, command{verb: addRules, chain: c.chain})
	}
	return commands
}
