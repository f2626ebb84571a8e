package nftables

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// ErrNotAttached is for a policy whose sandbox is not attached.
var ErrNotAttached = errors.New("sandbox is not attached")

var (
	errNotInstalled = errors.New("the table is not installed; call Install first")
	errDamaged      = errors.New("the table is missing or incomplete; call Repair")
)

// Firewall enforces the policies of the sandboxes attached to it. It works in the
// network namespace in which Install is first called, and needs CAP_NET_ADMIN
// there. A table must have one Firewall at a time.
//
// It is safe for concurrent use. Calls for one sandbox are serialized, and calls
// for different sandboxes share the kernel's transactions.
type Firewall struct {
	options   Options
	crowdedAt int

	setup     lock       // serializes Install and Close
	gatewayMu sync.Mutex // serializes the calls to the Gateway

	mu          sync.Mutex
	conn        *connection // nil unless installed
	attached    map[string]*attachment
	byInterface map[string]*attachment
	byAddress   map[netip.Addr]*attachment
}

// New checks the options and returns a Firewall. It changes nothing until
// [Firewall.Install].
func New(options Options) (*Firewall, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("nftables: %w", err)
	}
	return &Firewall{
		options: options, crowdedAt: crowdedAt, setup: newLock(),
		attached: map[string]*attachment{}, byInterface: map[string]*attachment{}, byAddress: map[netip.Addr]*attachment{},
	}, nil
}

// Profile returns what the Firewall enforces: addresses of both families and
// [Options.Extensions], or whatever its Gateway does.
func (f *Firewall) Profile() network.Profile {
	if f.options.Gateway != nil {
		return f.options.Gateway.Profile()
	}
	return network.Profile{Features: network.FeatureIPv6 | f.options.Extensions}
}

// Attach gives a sandbox its interface, which need not exist yet, and forgets
// the flows of whoever had its addresses before. Attaching it again in the same
// place only applies its policy. After an error, try again or call Detach.
func (f *Firewall) Attach(ctx context.Context, sb Sandbox) error {
	var a *attachment
	err := f.use(ctx, shared, func(c *connection) (err error) {
		a, err = f.admit(c, sb, true)
		return err
	})
	if err == nil {
		err = f.update(ctx, a, a.latest(newVersion(sb.Generation, sb.Policy)))
	}
	return describe("attach "+quote.Short(sb.ID), err)
}

// Apply puts a policy in force, in the Gateway and in the kernel, unless a later
// generation is. If a later one is waiting, Apply puts that in force instead. A
// nil policy denies everything. Each packet meets either the old policy or the
// new one, and that holds after an error too: then try again.
//
// It ends the flows that the policy denies, and leaves the others alone. With
// CAP_NET_RAW the sandbox sees such a TCP connection reset at once, and otherwise
// at its next packet. [Options.KeepOpenFlows] spares them.
func (f *Firewall) Apply(ctx context.Context, id string, generation int64, p *network.Policy) error {
	a, err := f.find(id), context.Cause(ctx)
	switch {
	case err != nil:
	case a == nil:
		err = ErrNotAttached
	case generation >= a.current.Load().generation:
		err = f.use(ctx, shared, func(c *connection) error {
			return errors.Join(f.options.checkPolicy(p), c.checkRouted(a.iface))
		})
		if err == nil {
			err = f.update(ctx, a, newVersion(generation, p))
		}
	}
	return describe("apply to "+quote.Short(id), err)
}

// Detach closes a sandbox's interface, and removes its rules, counters and flows.
// It does nothing for one that is not attached. After an error, try again.
func (f *Firewall) Detach(ctx context.Context, id string) error {
	a, err := f.find(id), context.Cause(ctx)
	if a != nil && err == nil {
		err = f.withSandbox(ctx, a, func(c *connection) error { return f.detach(c, a) })
	}
	if errors.Is(err, ErrNotAttached) {
		return nil
	}
	return describe("detach "+quote.Short(id), err)
}

func (f *Firewall) detach(c *connection, a *attachment) error {
	// First, while the gateway's resets can still reach the sandbox.
	if gateway := f.options.Gateway; gateway != nil {
		func() {
			f.gatewayMu.Lock()
			defer f.gatewayMu.Unlock()
			gateway.Detach(a.id)
		}()
	}
	c.settleLogs(a)
	if err := c.table.unload(a.iface); err != nil {
		return err
	}
	c.table.releaseDeleted()
	c.events.keepOnly(a.log, nil)
	c.events.stopCounting(a.log)
	// If the rest fails, Repair must not open the sandbox again.
	a.pending.Store(nil)
	a.current.Store(&version{generation: a.current.Load().generation})
	if err := c.forgetFlows(a.addrs); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.attached, a.id)
	delete(f.byInterface, a.iface)
	for _, addr := range a.addrs {
		delete(f.byAddress, addr)
	}
	return nil
}

// Generations returns, by ID, the generation that both the kernel and the Gateway
// took for each attached sandbox. It fails if the table is not in force.
func (f *Firewall) Generations(ctx context.Context) (map[string]int64, error) {
	generations := map[string]int64{}
	err := f.use(ctx, shared, func(c *connection) error {
		if !c.isIntact() {
			return errDamaged
		}
		for _, a := range f.attachments() {
			if c.table.planOf(a.iface) != nil {
				generations[a.id] = a.current.Load().generation
			}
		}
		return nil
	})
	if err != nil {
		return nil, describe("read generations", err)
	}
	return generations, nil
}

func describe(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("nftables: %s: %w", call, err)
}

func (f *Firewall) connection() *connection {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.conn
}

// use runs work with the connection's inUse lock held in the given mode.
func (f *Firewall) use(ctx context.Context, mode int64, work func(*connection) error) error {
	c := f.connection()
	if c == nil {
		return errNotInstalled
	}
	return c.inUse.hold(ctx, mode, func() error {
		if f.connection() != c {
			return errNotInstalled
		}
		return work(c)
	})
}

// withSandbox runs work alone among the calls for a sandbox. If something has
// removed the table, it restores the table and runs work again.
func (f *Firewall) withSandbox(ctx context.Context, a *attachment, work func(*connection) error) error {
	attempt := func() error {
		return f.use(ctx, shared, func(c *connection) error {
			if f.find(a.id) != a {
				return ErrNotAttached
			}
			if c.table == nil {
				return errDamaged
			}
			// Even after a success: a flushed table accepts changes, and enforces nothing.
			if err := work(c); c.isIntact() {
				return err
			}
			return errDamaged
		})
	}
	return a.calls.hold(ctx, exclusive, func() error {
		err := attempt()
		if !errors.Is(err, errDamaged) {
			return err
		}
		_, failure := f.restore(ctx)
		if err = attempt(); errors.Is(err, errDamaged) && failure != nil {
			return failure
		}
		return err
	})
}

func (f *Firewall) find(id string) *attachment {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.attached[id]
}

// admit returns sb's attachment, or records a new and closed one. It changes
// nothing in the kernel.
func (f *Firewall) admit(c *connection, sb Sandbox, isNew bool) (*attachment, error) {
	sb, err := f.options.checked(sb)
	if err != nil {
		return nil, err
	}
	if err := c.checkRouted(sb.Interface); err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if a := f.attached[sb.ID]; a != nil {
		if a.iface != sb.Interface || !slices.Equal(a.addrs, sb.Addrs) {
			return nil, fmt.Errorf("it is attached to %s with %v; detach it first", a.iface, a.addrs)
		}
		return a, nil
	}
	if other := f.byInterface[sb.Interface]; other != nil {
		return nil, fmt.Errorf("%s belongs to sandbox %s; detach that first", sb.Interface, quote.Short(other.id))
	}
	for _, addr := range sb.Addrs {
		if other := f.byAddress[addr]; other != nil {
			return nil, fmt.Errorf("%v belongs to sandbox %s; detach that first", addr, quote.Short(other.id))
		}
	}
	a := &attachment{id: sb.ID, slot: slot{sb.Interface, sb.Addrs}, calls: newLock(), hasOldFlows: isNew}
	a.log = newSandboxLog(f.options.ConnectionLog, sb.ID, isNew)
	a.current.Store(&version{})
	f.attached[a.id], f.byInterface[a.iface] = a, a
	for _, addr := range a.addrs {
		f.byAddress[addr] = a
	}
	return a, nil
}
