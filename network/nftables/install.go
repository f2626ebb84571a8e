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
	wanted := map[string]Sandbox{}
	for _, sb := range running {
		a, err := f.admit(sb)
		if note(sb.ID, err); err == nil {
			f.attached[sb.ID], wanted[sb.ID] = a, sb
		}
	}
	for _, a := range f.attached {
		a.sets, a.settled = left[a.Interface], nil
		delete(left, a.Interface)
	}
	for iface, sets := range left {
		note(iface, transact(ctx, f.options.removalScript(iface, sets)))
	}
	for id, a := range f.attached {
		note(id, f.refresh(ctx, a, wanted[id]))
	}
	return errors.Join(failures...)
}

// Repair puts the table back if something has removed it, as "nft flush ruleset"
// does, and reports whether it had to. Sandboxes are open until then, so call it
// about once a second. If nothing is wrong, it costs one run of nft.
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
	if f.options.hasSharedRules(ctx) {
		return false, nil
	}
	err = f.install(ctx, nil)
	return err == nil, err
}

// repairing runs work again if it failed because the table had gone.
func (f *Firewall) repairing(ctx context.Context, work func() error) error {
	err := work()
	if err != nil {
		if repaired, _ := f.repair(ctx); repaired {
			return work()
		}
	}
	return err
}
