package egress

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// maxPipes bounds the streams of a sandbox that are spliced at once, since each
// holds two descriptors and kernel memory. The others are copied.
const maxPipes = 16

// sandbox is one attachment. An ID that is attached again gets a new one.
type sandbox struct {
	id            string
	addrs         []netip.Addr
	owner         atomic.Value // a string
	latch         network.Latch
	policy        atomic.Pointer[policy] // never nil
	slots         allowance              // of Options.MaxConnections
	pipes         allowance              // of maxPipes
	extraAttempts allowance              // of maxExtraAttempts
	share         *nodeShare             // of Options.MaxNodeConnections, or nil
	lookups       lookupCache
	dns           dnsState
	log           *connlog.Writer // nil without Options.ConnectionLog

	mu    sync.Mutex
	flows map[*flow]struct{} // nil once detached
}

func (g *Gateway) newSandbox(id string, addrs []netip.Addr) *sandbox {
	sb := &sandbox{id: id, addrs: addrs, share: g.node.newShare(), flows: map[*flow]struct{}{}}
	sb.policy.Store(&policy{})
	sb.slots.init(g.options.MaxConnections, sb.share, forConnection)
	sb.pipes.init(maxPipes, sb.share, forSpeed)
	sb.extraAttempts.init(maxExtraAttempts, sb.share, forSetup)
	return sb
}

// add returns the reason why the sandbox cannot have another flow, or "".
func (sb *sandbox) add(f *flow) network.Reason {
	sb.mu.Lock()
	switch {
	case sb.flows == nil:
		sb.mu.Unlock()
		return network.ReasonNoPolicy
	case !sb.slots.takeOwn():
		sb.mu.Unlock()
		return ReasonLimit
	}
	admitted, evicted := sb.share.addFlow(f)
	if admitted {
		sb.flows[f] = struct{}{}
	}
	sb.mu.Unlock()
	if !admitted {
		sb.slots.giveOwn()
		return ReasonLimit
	}
	evicted.evict()
	return ""
}

func (sb *sandbox) remove(f *flow) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	delete(sb.flows, f)
	sb.share.removeFlow(f)
	sb.slots.giveOwn()
}

func (sb *sandbox) openFlows() []*flow {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return slices.Collect(maps.Keys(sb.flows))
}

func (sb *sandbox) close() {
	sb.mu.Lock()
	flows := sb.flows
	sb.flows = nil
	sb.mu.Unlock()
	for f := range flows {
		f.abort(nil)
	}
}

// allowance is a semaphore of one sandbox that never blocks. What is taken from it
// also counts against the node's limit.
type allowance struct {
	left    atomic.Int64
	share   *nodeShare
	purpose purpose
}

func (a *allowance) init(size int, share *nodeShare, p purpose) {
	a.left.Store(int64(size))
	a.share, a.purpose = share, p
}

func (a *allowance) take() bool {
	if !a.takeOwn() {
		return false
	}
	if !a.share.take(a.purpose) {
		a.giveOwn()
		return false
	}
	return true
}

func (a *allowance) give() {
	a.share.give()
	a.giveOwn()
}

// takeOwn is take for a caller that does the node's accounting itself.
func (a *allowance) takeOwn() bool {
	for {
		left := a.left.Load()
		if left == 0 {
			return false
		}
		if a.left.CompareAndSwap(left, left-1) {
			return true
		}
	}
}

func (a *allowance) giveOwn() { a.left.Add(1) }
