package egress

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
)

// sandbox is one attachment. An ID that is attached again gets a new one.
type sandbox struct {
	id     string
	addrs  []netip.Addr
	latch  network.Latch
	policy atomic.Pointer[policy] // never nil
	free   atomic.Int64           // what is left of Options.MaxConnections

	mu    sync.Mutex
	flows map[*flow]struct{} // nil once detached
}

func newSandbox(id string, addrs []netip.Addr, maxConnections int) *sandbox {
	sb := &sandbox{id: id, addrs: addrs, flows: map[*flow]struct{}{}}
	sb.policy.Store(&policy{})
	sb.free.Store(int64(maxConnections))
	return sb
}

func (sb *sandbox) takeSlot() bool {
	for {
		free := sb.free.Load()
		if free == 0 {
			return false
		}
		if sb.free.CompareAndSwap(free, free-1) {
			return true
		}
	}
}

func (sb *sandbox) returnSlot() { sb.free.Add(1) }

// add returns the reason why the sandbox cannot have another flow, or "".
func (sb *sandbox) add(f *flow) network.Reason {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.flows == nil {
		return network.ReasonNoPolicy
	}
	if !sb.takeSlot() {
		return ReasonLimit
	}
	sb.flows[f] = struct{}{}
	return ""
}

func (sb *sandbox) remove(f *flow) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	delete(sb.flows, f)
	sb.returnSlot()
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
