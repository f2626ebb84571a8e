package nftables

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/internal/quote"
)

// Install adds the table, or takes over the one that an earlier process left.
// Call it at start-up, with the sandboxes that the host's records say are
// running. It attaches them with no gap in their rules, keeps their counters and
// their flows in the kernel, and closes any other sandbox. Calling it again also
// keeps those attached since.
//
// Once it has begun, it finishes even if ctx ends. It goes on after a sandbox
// fails, and returns what failed.
func (f *Firewall) Install(ctx context.Context, running ...Sandbox) error {
	return describe("install", f.setup.hold(ctx, exclusive, func() error {
		c := f.connection()
		if c == nil {
			var err error
			if c, err = connect(f.options.Table); err != nil {
				return err
			}
			defer func() {
				if f.connection() == nil {
					_ = c.disconnect()
				}
			}()
		}
		return c.inUse.hold(ctx, exclusive, func() error {
			if err := c.openLog(f.options); err != nil {
				return err
			}
			return f.install(c, running)
		})
	}))
}

// install needs c.inUse held exclusively.
func (f *Firewall) install(c *connection, running []Sandbox) error {
	var failures []error
	note := func(id string, err error) {
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", quote.Short(id), err))
		}
	}
	for _, sb := range running {
		a, err := f.admit(c, sb, false)
		if note(sb.ID, err); err == nil {
			a.postpone(a.latest(newVersion(sb.Generation, sb.Policy)))
		}
	}

	attachments := f.attachments()
	c.resumeCounting(attachments)
	c.settleLogs(attachments...)
	plans, versions := make([]*plan, len(attachments)), make([]*version, len(attachments))
	for i, a := range attachments {
		v, err := a.latest(&version{}), f.forgetOldFlows(c, a)
		if err == nil {
			if err = f.applyToGateway(a, v); err != nil {
				a.abandon(v)
			}
		}
		if note(a.id, err); err != nil {
			v = a.current.Load()
		}
		plans[i], versions[i] = f.plan(a, v), v
		a.settled, a.countsAll = nil, false
		c.events.expect(a.log, plans[i])
	}
	failed, err := c.replace(f.options, plans)
	c.events.restart(attachments, func() map[string]count { return c.countEvents(attachments) })
	for i, a := range attachments {
		c.events.keepOnly(a.log, plans[i])
	}
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.conn = c
	f.mu.Unlock()

	if !f.options.KeepOpenFlows {
		err = c.endFlows(plans...)
	}
	for i, a := range attachments {
		if note(a.id, failed[plans[i]]); failed[plans[i]] == nil {
			a.current.Store(versions[i])
		}
		if failed[plans[i]] != nil || err != nil {
			a.postpone(versions[i])
		} else {
			a.clearPending(versions[i])
			a.settled = plans[i]
		}
	}
	return errors.Join(append(failures, err)...)
}

func (f *Firewall) attachments() []*attachment {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.attached))
}

// Repair restores the table if something has removed it, and finishes any Attach
// or Apply that was cut short. It reports whether there was such work. It also ends
// the entries that have expired, in the Gateway too, as an update would.
//
// Before Linux 6.9, or with [Options.Unowned], "nft flush ruleset" removes the
// table and opens every sandbox until the next Repair. So call it several times
// a second: if nothing is wrong, it costs one netlink request, or none. Do not
// wait for the last call, which a large policy can hold up: each call skips the
// sandboxes that an earlier one is still working on.
func (f *Firewall) Repair(ctx context.Context) (repaired bool, err error) {
	var intact bool
	err = f.use(ctx, shared, func(c *connection) error {
		if intact = c.isIntact(); intact {
			c.table.releaseDeleted()
		}
		return nil
	})
	if err == nil && !intact {
		repaired, err = f.restore(ctx)
	}
	if err != nil {
		return false, describe("repair", err)
	}
	now := time.Now()
	due := slices.DeleteFunc(f.attachments(), func(a *attachment) bool { return a.unfinished() == nil && !a.current.Load().hasExpired(now) })
	cutShort, failures := make([]bool, len(due)), make([]error, len(due))
	together(len(due), func(i int) {
		var failure error
		if cutShort[i], failure = f.finish(ctx, due[i]); failure != nil && !errors.Is(failure, ErrNotAttached) {
			failures[i] = fmt.Errorf("%s: %w", quote.Short(due[i].id), failure)
		}
	})
	err = errors.Join(failures...)
	return (repaired || slices.Contains(cutShort, true)) && err == nil, describe("repair", err)
}

// restore installs the table again, unless another call has done so.
func (f *Firewall) restore(ctx context.Context) (restored bool, err error) {
	err = f.use(ctx, exclusive, func(c *connection) error {
		if restored = !c.isIntact(); restored {
			return f.install(c, nil)
		}
		return nil
	})
	return restored, err
}

// Close waits for the calls in progress, and closes the Firewall's sockets. The
// rules stay in force, as they do when the process exits, and another process can
// take the table over. Install makes the Firewall usable again.
func (f *Firewall) Close() error {
	ctx := context.Background()
	err := f.setup.hold(ctx, exclusive, func() error {
		return f.use(ctx, exclusive, func(c *connection) error {
			c.settleLogs(f.attachments()...)
			c.noteLogged(f.attachments())
			f.mu.Lock()
			f.conn = nil
			f.mu.Unlock()
			return c.disconnect()
		})
	})
	if errors.Is(err, errNotInstalled) {
		return nil
	}
	return describe("close", err)
}
