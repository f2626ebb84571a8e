package nftables

import (
	"context"
	"errors"
	"fmt"

	"github.com/e2bnet/e2bnet/internal/quote"
)

// Install adds the table. Call it at start-up, with the sandboxes that the host's
// records say are running. It attaches them without a gap in their rules or
// their flows in the kernel, and closes any other that an earlier process left.
// It goes on after a sandbox fails, and returns what failed.
// Calling it again also keeps those attached since.
func (f *Firewall) Install(ctx context.Context, running ...Sandbox) error {
	return f.do(ctx, "install", func() error { return f.install(ctx, running) })
}

func (f *Firewall) install(ctx context.Context, running []Sandbox) error {
	f.unswept = true
	if err := transact(ctx, f.options.installScript()); err != nil {
		return err
	}
	left, err := f.options.interfacesInTable(ctx)
	if err != nil {
		return err
	}
	f.installed = true

	var failures []error
	note := func(what string, err error) {
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", quote.Short(what), err))
		}
	}
	for _, sb := range running {
		a, err := f.admit(sb)
		if note(sb.ID, err); err == nil {
			sb = a.latest(sb)
			f.attached[sb.ID], a.pending = a, &sb
		}
	}
	for _, a := range f.attached {
		sb := a.latest(Sandbox{})
		a.sets, a.settled, a.pending = left[a.Interface], nil, &sb
		delete(left, a.Interface)
	}
	for iface, sets := range left {
		note(iface, transact(ctx, f.options.removalScript(iface, sets)))
	}
	f.unswept = ctx.Err() != nil && len(left) > 0
	_, err = f.finishPending(ctx)
	return errors.Join(append(failures, err)...)
}

func (f *Firewall) finishPending(ctx context.Context) (found bool, err error) {
	for id, a := range f.attached {
		if a.pending != nil {
			found = true
			if failure := f.refresh(ctx, a, Sandbox{}); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", quote.Short(id), failure))
			}
		}
	}
	return found, err
}

// Repair puts the table back if something has removed it, as "nft flush ruleset"
// does, and reports whether it had to. Sandboxes are open until then, so call it
// about once a second. It also finishes any call that was cut short.
func (f *Firewall) Repair(ctx context.Context) (repaired bool, err error) {
	err = f.do(ctx, "repair", func() error {
		repaired, err = f.repair(ctx)
		return err
	})
	return repaired, err
}

func (f *Firewall) repair(ctx context.Context) (repaired bool, err error) {
	if !f.installed {
		return false, errNotInstalled
	}
	if !f.unswept && f.options.hasSharedRules(ctx) {
		found, err := f.finishPending(ctx)
		return found && err == nil, err
	}
	err = f.install(ctx, nil)
	return err == nil, err
}

// repairing runs work again if it failed because the table had gone.
func (f *Firewall) repairing(ctx context.Context, work func() error) error {
	err := work()
	if err != nil && !f.options.hasSharedRules(ctx) {
		_, _ = f.repair(ctx) // what fails stays pending
		return work()
	}
	return err
}
