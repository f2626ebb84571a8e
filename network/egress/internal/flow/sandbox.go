package flow

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

const (
	// maxPipes bounds the streams of a sandbox that are spliced at once, since each
	// holds two descriptors and kernel memory. The others are copied.
	maxPipes = 16
	// maxExtraAttempts bounds a sandbox's dials in flight, not counting the first of
	// each connection. Each holds a file descriptor.
	maxExtraAttempts = 64
)

// Sandbox is one attachment. An ID that is attached again gets a new one.
type Sandbox struct {
	ID  string
	Log *connlog.Writer // nil without Config.Log
	// Memory counts what the gateway holds for the sandbox, beyond the fixed cost of each flow.
	Memory *Budget
	// Slots are for flows, and for a flow's upstream connections after the first.
	Slots         Allowance
	Pipes         Allowance
	ExtraAttempts Allowance
	// Setup is for lookups and DNS sockets, which only the node limits.
	Setup Allowance

	node   *Node
	addrs  []netip.Addr
	ctx    context.Context // has the sandbox, and never ends
	owner  atomic.Value    // a string
	nameOf atomic.Value    // see UseLookups
	latch  network.Latch
	policy atomic.Pointer[Snapshot] // never nil
	share  *nodeShare
	states sync.Map // see State

	mu    sync.Mutex
	flows map[*Flow]struct{} // nil once detached
}

func (n *Node) newSandbox(id string, addrs []netip.Addr) *Sandbox {
	sb := &Sandbox{ID: id, Log: n.Log.Open(id), Memory: n.memory.newBudget(), node: n, addrs: addrs, share: n.limit.newShare(), flows: map[*Flow]struct{}{}}
	sb.ctx = context.WithValue(context.Background(), sandboxKey{}, sb)
	sb.policy.Store(n.newSnapshot(nil))
	allow := func(size int, p purpose) Allowance { return Allowance{semaphore.NewWeighted(int64(size)), sb.share, p} }
	sb.Slots, sb.Pipes = allow(n.MaxConnections, forConnection), allow(maxPipes, forSpeed)
	sb.ExtraAttempts, sb.Setup = allow(maxExtraAttempts, forSetup), allow(unlimited, forSetup)
	return sb
}

type sandboxKey struct{}

// SandboxOf returns the sandbox of a context that comes from a flow's, or nil.
func SandboxOf(ctx context.Context) *Sandbox {
	sb, _ := ctx.Value(sandboxKey{}).(*Sandbox)
	return sb
}

// State returns the sandbox's value of type T, which starts as zero. Each package keeps
// what it needs for a sandbox in a type of its own.
func State[T any](sb *Sandbox) *T {
	state, ok := sb.states.Load((*T)(nil))
	if !ok {
		state, _ = sb.states.LoadOrStore((*T)(nil), new(T))
	}
	return state.(*T)
}

// SetOwner sets what Owner returns.
func (sb *Sandbox) SetOwner(owner string) { sb.owner.Store(owner) }

// Owner returns the sandbox's owner, or "".
func (sb *Sandbox) Owner() string {
	owner, _ := sb.owner.Load().(string)
	return owner
}

// UseLookups gives reports the name that the guest looked up to get an address, or "".
func (sb *Sandbox) UseLookups(nameOf func(netip.Addr) string) {
	sb.nameOf.Store(nameOf)
	sb.Log.UseLookups(nameOf)
}

// LookedUp returns the name that the guest last looked up to get an address, or "".
func (sb *Sandbox) LookedUp(addr netip.Addr) string {
	if nameOf, ok := sb.nameOf.Load().(func(netip.Addr) string); ok {
		return nameOf(addr)
	}
	return ""
}

// Policy returns the policy in force.
func (sb *Sandbox) Policy() *Snapshot { return sb.policy.Load() }

// Apply puts a policy in force, unless a later generation is or check fails. Then it
// ends the flows whose Route no longer fits.
func (sb *Sandbox) Apply(generation int64, p *network.Policy, check func(*network.Policy) error) error {
	return sb.latch.Do(generation, func() error {
		if err := check(p); err != nil {
			return err
		}
		next := sb.node.newSnapshot(p)
		sb.policy.Store(next)
		for _, f := range sb.openFlows() {
			f.review(next)
		}
		return nil
	})
}

// add returns the reason why the sandbox cannot have another flow, or "".
func (sb *Sandbox) add(f *Flow) network.Reason {
	sb.mu.Lock()
	switch {
	case sb.flows == nil:
		sb.mu.Unlock()
		return network.ReasonNoPolicy
	case !sb.Slots.own.TryAcquire(1):
		sb.mu.Unlock()
		return ReasonLimit
	}
	admitted, evicted := sb.share.addFlow(f)
	if admitted {
		sb.flows[f] = struct{}{}
	}
	sb.mu.Unlock()
	if !admitted {
		sb.Slots.own.Release(1)
		return ReasonLimit
	}
	evicted.evict()
	return ""
}

func (sb *Sandbox) remove(f *Flow) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	delete(sb.flows, f)
	sb.share.removeFlow(f)
	sb.Slots.own.Release(1)
}

func (sb *Sandbox) openFlows() []*Flow {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return slices.Collect(maps.Keys(sb.flows))
}

func (sb *Sandbox) close() {
	sb.mu.Lock()
	flows := sb.flows
	sb.flows = nil
	sb.mu.Unlock()
	for f := range flows {
		f.Abort(nil)
	}
}

// Allowance is a semaphore of one sandbox that never blocks. What is taken from it
// also counts against the node's limit.
type Allowance struct {
	own     *semaphore.Weighted
	share   *nodeShare
	purpose purpose
}

// Take takes a place, which the caller must give back, or returns false.
func (a Allowance) Take() bool {
	if !a.own.TryAcquire(1) {
		return false
	}
	if !a.share.take(a.purpose) {
		a.own.Release(1)
		return false
	}
	return true
}

// Give returns a place.
func (a Allowance) Give() {
	a.share.give()
	a.own.Release(1)
}
