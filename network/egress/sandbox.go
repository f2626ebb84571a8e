package egress

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
)

// maxPipes bounds the streams of a sandbox that are spliced at once, since each
// holds two descriptors and kernel memory. The others are copied.
const maxPipes = 16

// sandbox is one attachment. An ID that is attached again gets a new one.
type sandbox struct {
	id            string
	addrs         []netip.Addr
	latch         network.Latch
	policy        atomic.Pointer[policy] // never nil
	slots         allowance              // of Options.MaxConnections
	pipes         allowance              // of maxPipes
	extraAttempts allowance              // of maxExtraAttempts
	dns           dnsState

	mu    sync.Mutex
	flows map[*flow]struct{} // nil once detached
}

func newSandbox(id string, addrs []netip.Addr, maxConnections int) *sandbox {
	sb := &sandbox{id: id, addrs: addrs, flows: map[*flow]struct{}{}}
	sb.policy.Store(&policy{})
	sb.slots.left.Store(int64(maxConnections))
	sb.pipes.left.Store(maxPipes)
	sb.extraAttempts.left.Store(maxExtraAttempts)
	return sb
}

// add returns the reason why the sandbox cannot have another flow, or "".
func (sb *sandbox) add(f *flow) network.Reason {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.flows == nil {
		return network.ReasonNoPolicy
	}
	if !sb.slots.take() {
		return ReasonLimit
	}
	sb.flows[f] = struct{}{}
	return ""
}

func (sb *sandbox) remove(f *flow) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	delete(sb.flows, f)
	sb.slots.give()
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

// allowance is a semaphore that never blocks.
type allowance struct{ left atomic.Int64 }

func (a *allowance) take() bool {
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

func (a *allowance) give() { a.left.Add(1) }
