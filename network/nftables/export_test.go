package nftables

import (
	"context"
	"math"
	"net/netip"
	"slices"
	"syscall"

	"github.com/e2bnet/e2bnet/network"
)

// A Transaction describes one commit.
type Transaction struct {
	Chains   []string // those that get rules
	Elements int      // added to sets of ranges
	Prefixes int      // the CIDR ranges in those elements that have ports
}

// Hooks run before the real kernel's calls. Any may be nil.
type Hooks struct {
	// Commit can make the kernel reject the transaction, by returning false.
	Commit func(Transaction) bool
	Search func()
	// NoOwners makes the kernel reject an owned table, as it does before Linux 6.9.
	NoOwners bool
}

type hookedKernel struct {
	kernel
	Hooks
}

// Hook must be called while the installed Firewall is idle.
func (f *Firewall) Hook(hooks Hooks) {
	if hooked, ok := f.conn.kernel.(hookedKernel); ok {
		f.conn.kernel = hooked.kernel
	}
	f.conn.kernel = hookedKernel{f.conn.kernel, hooks}
}

func (k hookedKernel) commit(commands []command) error {
	var t Transaction
	for _, c := range commands {
		switch {
		case c.owned && k.NoOwners:
			return syscall.EOPNOTSUPP
		case c.verb == addRules:
			t.Chains = append(t.Chains, c.chain.name)
		case c.verb == addElements && c.set.kind == intervalSet:
			t.Elements += len(c.set.elements)
			t.Prefixes += prefixes(c.set)
		}
	}
	if k.Commit != nil && !k.Commit(t) {
		commands = slices.Insert(slices.Clone(commands), len(commands)/2, command{verb: deleteTable, table: "absent"})
	}
	return k.kernel.commit(commands)
}

func (k hookedKernel) flows(searches []*flowSearch, each func(flow)) error {
	if k.Search != nil {
		k.Search()
	}
	return k.kernel.flows(searches, each)
}

// SetCrowded makes later updates work as on a node with many sandboxes, or with few.
func (f *Firewall) SetCrowded(crowded bool) {
	f.crowdedAt = math.MaxInt
	if crowded {
		f.crowdedAt = 0
	}
}

// Queued counts the transactions that are waiting or running.
func (f *Firewall) Queued() int {
	q := f.conn.transactions
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.jobs)
}

// Waiting counts a sandbox's updates that are waiting or running.
func (f *Firewall) Waiting(id string) (n int) {
	for range f.find(id).waiting.Range {
		n++
	}
	return n
}

// RenderSandbox is Render for an attached sandbox and the Firewall's own options.
func (f *Firewall) RenderSandbox(id string) string {
	return f.conn.table.planOf(f.find(id).iface).render()
}

// LogSources counts the plans whose events the log expects.
func (f *Firewall) LogSources() (n int) {
	f.conn.events.withLock(func() { n = len(f.conn.events.sources) })
	return n
}

// HoldEvents keeps the events that arrive from the log until release is called,
// as if their packets were slow.
func (f *Firewall) HoldEvents() (release func()) {
	events := f.conn.events
	socket := events.socket
	events.withLock(func() { events.socket = heldSocket{socket} })
	return func() { events.withLock(func() { events.socket = socket }) }
}

type heldSocket struct{ eventSocket }

func (heldSocket) receive(func(event)) error { return nil }

// OpeningPrefixes counts the CIDR ranges that the kernel stores for the openings.
func OpeningPrefixes(openings []network.Opening) (n int) {
	for _, s := range openingSets(openings, tcpPort) {
		n += prefixes(s)
	}
	return n
}

func prefixes(s set) (n int) {
	if len(s.key) == 1 {
		return 0
	}
	for _, e := range s.elements {
		first, _ := netip.AddrFromSlice(e.key[:s.key[0].keyType().size])
		last, _ := netip.AddrFromSlice(e.last[:s.key[0].keyType().size])
		n += len(network.Range{First: first, Last: last}.Prefixes())
	}
	return n
}

// HoldCalls makes a sandbox's calls wait until release is called, as a large update does.
func (f *Firewall) HoldCalls(id string) (release func()) {
	calls := f.find(id).calls.weights
	_ = calls.Acquire(context.Background(), exclusive)
	return func() { calls.Release(exclusive) }
}

// IsRepairing reports whether a Repair has begun on a sandbox.
func (f *Firewall) IsRepairing(id string) bool { return f.find(id).repairing.Load() }
