package nftables

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// ErrNotAttached is for a policy whose sandbox is not attached.
var ErrNotAttached = errors.New("sandbox is not attached")

var (
	errNotLinux     = fmt.Errorf("this needs Linux: %w", errors.ErrUnsupported)
	errNotInstalled = errors.New("the table is not installed; call Install first")
)

// Firewall enforces the policies of the sandboxes attached to it, in the network
// namespace of the process, where it needs CAP_NET_ADMIN. It is safe for
// concurrent use: calls take turns. A table must have one Firewall at a time.
type Firewall struct {
	options Options

	turn      chan struct{} // a lock that a caller can stop waiting for
	installed bool
	unswept   bool // the table may hold sandboxes that are not attached
	attached  map[string]*attachment
}

// attachment is a Sandbox with the policy that is in force.
type attachment struct {
	Sandbox
	// sets names all that the kernel may hold. A transaction whose nft was
	// stopped may or may not have happened.
	sets []string
	// settled is a plan that allows every open flow, or nil if none is known.
	settled *plan
	// pending is the policy of a call that was cut short, for Repair to finish.
	pending *Sandbox
}

// New checks the options and returns a Firewall. It changes nothing until
// [Firewall.Install].
func New(options Options) (*Firewall, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("nftables: %w", err)
	}
	return &Firewall{options: options, turn: make(chan struct{}, 1), attached: map[string]*attachment{}}, nil
}

// Profile returns what the Firewall enforces: addresses of both families, and
// whatever its Gateway does.
func (f *Firewall) Profile() network.Profile {
	if f.options.Gateway != nil {
		return f.options.Gateway.Profile()
	}
	return network.Profile{Features: network.FeatureIPv6}
}

// Attach gives a sandbox its interface, which need not exist yet, and forgets
// the flows of whoever had its addresses before. Attaching it again in the same
// place only applies its policy. After an error, try again or call Detach.
func (f *Firewall) Attach(ctx context.Context, sb Sandbox) error {
	return f.do(ctx, "attach "+quote.Short(sb.ID), func() error {
		if !f.installed {
			return errNotInstalled
		}
		a, err := f.admit(sb)
		if err != nil {
			return err
		}
		if f.attached[sb.ID] == nil {
			if err := forgetFlows(a.Addrs); err != nil {
				return err
			}
			f.attached[sb.ID], a.settled = a, newPlan(f.options, a.Sandbox, "")
		}
		return f.repairing(ctx, func() error { return f.refresh(ctx, a, sb) })
	})
}

// Apply puts a policy in force, in the Gateway and in the kernel, unless a later
// generation is. A nil policy denies everything. Each packet meets either the old
// policy or the new one, and that holds after an error too: then try again.
//
// It ends the flows that the policy denies, and leaves the others alone. With
// CAP_NET_RAW the sandbox sees such a TCP connection reset at once, and otherwise
// at its next packet. [Options.KeepOpenFlows] spares them.
func (f *Firewall) Apply(ctx context.Context, id string, generation int64, p *network.Policy) error {
	return f.do(ctx, "apply to "+quote.Short(id), func() error {
		a := f.attached[id]
		switch {
		case a == nil:
			return ErrNotAttached
		case generation < a.Generation:
			return nil
		}
		if err := errors.Join(f.options.checkPolicy(p), checkRouted(a.Interface)); err != nil {
			return err
		}
		return f.repairing(ctx, func() error { return f.enforce(ctx, a, generation, p) })
	})
}

// Detach closes a sandbox's interface, and removes its rules, counters and flows.
// It does nothing for one that is not attached. After an error, try again.
func (f *Firewall) Detach(ctx context.Context, id string) error {
	return f.do(ctx, "detach "+quote.Short(id), func() error {
		a := f.attached[id]
		if a == nil {
			return nil
		}
		// First, while its resets can still find their way back.
		if f.options.Gateway != nil {
			f.options.Gateway.Detach(id)
		}
		if err := transact(context.WithoutCancel(ctx), f.options.removalScript(a.Interface, a.sets)); err != nil {
			return err
		}
		if err := forgetFlows(a.Addrs); err != nil {
			return err
		}
		delete(f.attached, id)
		return nil
	})
}

// do gives work its turn. Concurrent nft processes would gain little, since each
// starts again whenever another commits.
func (f *Firewall) do(ctx context.Context, what string, work func() error) error {
	err := context.Cause(ctx)
	if err == nil {
		select {
		case f.turn <- struct{}{}:
			defer func() { <-f.turn }()
			err = work()
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("nftables: %s: %w", what, err)
	}
	return nil
}

// admit returns sb's attachment, or a new and closed one. It changes nothing.
func (f *Firewall) admit(sb Sandbox) (*attachment, error) {
	sb, err := f.options.checked(sb)
	if err != nil {
		return nil, err
	}
	if err := checkRouted(sb.Interface); err != nil {
		return nil, err
	}
	if a := f.attached[sb.ID]; a != nil {
		if a.Interface != sb.Interface || !slices.Equal(a.Addrs, sb.Addrs) {
			return nil, fmt.Errorf("it is attached to %s with %v; detach it first", a.Interface, a.Addrs)
		}
		return a, nil
	}
	for _, other := range f.attached {
		if other.Interface == sb.Interface {
			return nil, fmt.Errorf("%s belongs to sandbox %s; detach that first", sb.Interface, quote.Short(other.ID))
		}
		for _, addr := range sb.Addrs {
			if slices.Contains(other.Addrs, addr) {
				return nil, fmt.Errorf("%v belongs to sandbox %s; detach that first", addr, quote.Short(other.ID))
			}
		}
	}
	return &attachment{Sandbox: Sandbox{ID: sb.ID, Interface: sb.Interface, Addrs: sb.Addrs}}, nil
}

// refresh enforces the policy that sb offers, or else the one in force again.
func (f *Firewall) refresh(ctx context.Context, a *attachment, sb Sandbox) error {
	sb = a.latest(sb)
	return f.enforce(ctx, a, sb.Generation, sb.Policy)
}

// latest returns offered, unless it has no policy or a later one is known.
func (a *attachment) latest(offered Sandbox) Sandbox {
	known := a.Sandbox
	if a.pending != nil {
		known = *a.pending
	}
	if offered.Generation < known.Generation || offered.Generation == 0 && offered.Policy == nil {
		return known
	}
	return offered
}

func (f *Firewall) enforce(ctx context.Context, a *attachment, generation int64, p *network.Policy) error {
	next := a.Sandbox
	next.Generation, next.Policy = generation, p
	plan := newPlan(f.options, next, strings.ToLower(rand.Text()[:10]))
	stale := slices.Clone(a.sets)
	for _, set := range plan.sets() {
		a.sets = append(a.sets, set.name)
	}
	before := a.settled
	a.settled = nil
	if err := f.switchTo(ctx, a, plan, stale); err != nil {
		// Or each retry would leave more. The kernel keeps a set that is in use.
		unused := f.options.script()
		if unused.deleteSets(a.sets[len(stale):]); transact(ctx, unused.String()) == nil {
			a.sets = stale
		}
		return err
	}
	a.Sandbox, a.sets = next, a.sets[len(stale):]
	// Finding flows means reading all of the host's, so only if there may be any.
	if !f.options.KeepOpenFlows && (before == nil || !plan.keeps(before)) {
		if err := plan.endFlows(); err != nil {
			return err
		}
	}
	a.settled = plan
	if a.pending.Generation <= generation {
		a.pending = nil
	}
	return nil
}

func (f *Firewall) switchTo(ctx context.Context, a *attachment, p *plan, stale []string) error {
	if err := transact(ctx, p.fillScripts()...); err != nil {
		return err
	}
	// The gateway goes first, so that it is ready for what the new rules send
	// it, and so that a policy that it refuses changes nothing.
	pending := a.pending
	if pending != nil && pending.Generation <= p.sandbox.Generation {
		a.pending = nil // Repair must not retry what the gateway refuses
	}
	if gateway, sb := f.options.Gateway, p.sandbox; gateway != nil {
		if err := gateway.Attach(sb.ID, slices.Clone(sb.Addrs)); err != nil {
			return err
		}
		if err := gateway.Apply(sb.ID, sb.Generation, sb.Policy); err != nil {
			return err
		}
	}
	if a.pending == nil {
		a.pending = &p.sandbox
	}
	return transact(ctx, p.switchScript(stale))
}
