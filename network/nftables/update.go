package nftables

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
)

// A version is one generation of a sandbox's policy.
type version struct {
	generation int64
	policy     *network.Policy
	expires    int64 // when its first entry does, in Unix milliseconds, or 0
}

// An attachment is an attached sandbox.
type attachment struct {
	id string
	slot
	log *sandboxLog // nil without a connection log

	current atomic.Pointer[version] // the one in force
	pending atomic.Pointer[version] // that of a call that was cut short, for Repair to finish
	waiting sync.Map                // from each *version whose caller is waiting, to nil

	repairing atomic.Bool // a Repair has taken it

	// To use the fields below, hold calls and connection.inUse, or inUse exclusively.
	calls       lock
	hasOldFlows bool  // the flows of the addresses' last user may still be tracked
	countsAll   bool  // its counter of allowed flows may be 0, and if so it has none
	settled     *plan // allows every open flow; nil if no such plan is known
}

// latest returns offered, unless that is empty or a later version is known. The
// result is a new pointer.
func (a *attachment) latest(offered *version) *version {
	known := *a.current.Load()
	if pending := a.unfinished(); pending != nil {
		known = *pending
	}
	if offered.generation < known.generation || *offered == (version{}) {
		return &known
	}
	return offered
}

// unfinished returns the pending version, unless a later one is in force.
func (a *attachment) unfinished() *version {
	if v := a.pending.Load(); v != nil && v.generation >= a.current.Load().generation {
		return v
	}
	return nil
}

// postpone leaves v for Repair, unless a later version is left already.
func (a *attachment) postpone(v *version) {
	for {
		pending := a.pending.Load()
		if pending != nil && pending.generation > v.generation || a.pending.CompareAndSwap(pending, v) {
			return
		}
	}
}

// clearPending forgets a pending version that v, which is in force, replaces.
func (a *attachment) clearPending(v *version) {
	if pending := a.pending.Load(); pending != nil && pending.generation <= v.generation {
		a.pending.CompareAndSwap(pending, nil)
	}
}

// abandon keeps Repair from retrying v, which the gateway refused. An earlier
// version stays pending.
func (a *attachment) abandon(v *version) {
	if pending := a.pending.Load(); pending != nil && *pending == *v {
		a.pending.CompareAndSwap(pending, nil)
	}
}

// update returns nil once v or a later version is in force.
func (f *Firewall) update(ctx context.Context, a *attachment, v *version) error {
	a.waiting.Store(v, nil)
	defer a.waiting.Delete(v)
	var began bool
	defer func() {
		if !began && ctx.Err() != nil { // it ended behind another call
			a.postpone(v)
		}
	}()
	return f.withSandbox(ctx, a, func(c *connection) error {
		began = true
		isDone := func() bool {
			current := a.current.Load()
			return v.generation < current.generation || v == current && a.unfinished() == nil
		}
		if isDone() {
			return nil
		}
		newest := v
		for key := range a.waiting.Range {
			if other := key.(*version); other.generation > newest.generation {
				newest = other
			}
		}
		if newest != v {
			// If this fails, its own caller tries it again and gets the error.
			a.waiting.Delete(newest)
			if _ = f.enforce(ctx, c, a, newest); isDone() {
				return nil
			}
		}
		return f.enforce(ctx, c, a, v)
	})
}

func (f *Firewall) enforce(ctx context.Context, c *connection, a *attachment, v *version) (err error) {
	var accepted, refused bool // by the gateway; neither, if it was not asked or it panicked
	defer func() {
		switch {
		case refused:
			a.abandon(v)
		case err != nil:
			a.postpone(v)
		case accepted:
			a.clearPending(v)
		}
	}()
	if err := f.forgetOldFlows(c, a); err != nil {
		return err
	}
	p := f.plan(a, v)
	c.events.expect(a.log, p)
	defer func() { c.events.keepOnly(a.log, c.table.planOf(a.iface)) }()
	// The gateway goes first, so that it is ready for what the new rules send
	// it, and so that a policy that it refuses changes nothing.
	err = c.table.load(ctx, p, func() error {
		err := f.applyToGateway(a, v)
		accepted, refused = err == nil, err != nil
		return err
	})
	if err != nil {
		return err
	}
	a.current.Store(v)
	before := a.settled
	a.settled = nil
	if f.mayHaveDeniedFlows(c, a, before, p) {
		if err := c.endFlows(p); err != nil {
			return err
		}
	}
	a.settled = p
	return nil
}

// crowdedAt is the number of sandboxes from which a short list of addresses becomes
// a few rules instead of a set. The kernel searches all of a table's sets for each
// one that an update names, so a set for each sandbox would slow every update.
const crowdedAt = 64

func (f *Firewall) plan(a *attachment, v *version) *plan {
	f.mu.Lock()
	crowded := len(f.attached) >= f.crowdedAt
	f.mu.Unlock()
	return newPlan(f.options, a.slot, v.policy, crowded)
}

func (f *Firewall) forgetOldFlows(c *connection, a *attachment) error {
	if !a.hasOldFlows {
		return nil
	}
	if err := c.forgetFlows(a.addrs); err != nil {
		return err
	}
	a.hasOldFlows, a.countsAll, a.settled = false, true, &plan{}
	return nil
}

func (f *Firewall) applyToGateway(a *attachment, v *version) error {
	gateway := f.options.Gateway
	if gateway == nil {
		return nil
	}
	f.gatewayMu.Lock()
	defer f.gatewayMu.Unlock()
	if err := gateway.Attach(a.id, slices.Clone(a.addrs)); err != nil {
		return err
	}
	return gateway.Apply(a.id, v.generation, v.policy)
}

// mayHaveDeniedFlows avoids a search for flows where it can, since the kernel
// must walk all of the host's flows for one.
func (f *Firewall) mayHaveDeniedFlows(c *connection, a *attachment, before, after *plan) bool {
	switch {
	case f.options.KeepOpenFlows:
		return false
	case before == nil || !after.keepsDNS(before):
		return true
	case after.keepsForwarded(before):
		return false
	case a.countsAll:
		counts, err := c.counts(c.table.name, allowedCounts, a.iface)
		a.countsAll = err == nil && counts[a.iface].packets == 0
	}
	return !a.countsAll
}
