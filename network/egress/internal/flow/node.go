// Package flow keeps the gateway's sandboxes and their connections. It is the only
// part of the gateway that holds a policy: it plans a [Route] for each connection,
// keeps the sandboxes within their limits, and reports each outcome.
package flow

import (
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/e2bnet/e2bnet/network/connlog"
)

// Config has the gateway's options, checked and with their defaults.
type Config struct {
	MaxConnections     int
	MaxNodeConnections int // negative for no limit
	MaxBufferBytes     int64
	HelloTimeout       time.Duration
	FilterDNS          bool
	KeepOpenFlows      bool
	Services           Services
	Log                *connlog.Recorder
	OnDecision         func(Event)
	Logger             *slog.Logger
}

// Node is what all the sandboxes of one gateway share.
type Node struct {
	Config
	// Strangers is the memory of the callers that belong to no sandbox yet.
	Strangers *Budget

	limit          *nodeLimit
	memory         memoryPool
	pendingReports atomic.Int64

	mu        sync.RWMutex
	byID      map[string]*Sandbox
	byAddress map[netip.Addr]*Sandbox
}

// NewNode returns a Node with no sandboxes.
func NewNode(c Config) *Node {
	n := &Node{Config: c, limit: newNodeLimit(c.MaxNodeConnections), byID: map[string]*Sandbox{}, byAddress: map[netip.Addr]*Sandbox{}}
	n.memory.limit = c.MaxBufferBytes
	n.Strangers = n.memory.newBudget()
	return n
}

// Attach adds a sandbox, or returns the one that has this ID and these addresses.
func (n *Node) Attach(id string, addrs []netip.Addr) (*Sandbox, error) {
	addrs = slices.Compact(slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare))
	n.mu.Lock()
	defer n.mu.Unlock()
	if attached := n.byID[id]; attached != nil {
		if !slices.Equal(attached.addrs, addrs) {
			return nil, fmt.Errorf("already attached with %v; detach it first", attached.addrs)
		}
		return attached, nil
	}
	for _, addr := range addrs {
		if owner := n.byAddress[addr]; owner != nil {
			return nil, fmt.Errorf("%v belongs to sandbox %q; detach that first", addr, owner.ID)
		}
	}
	sb := n.newSandbox(id, addrs)
	n.byID[id] = sb
	for _, addr := range addrs {
		n.byAddress[addr] = sb
	}
	return sb, nil
}

// Detach forgets a sandbox, and ends its flows.
func (n *Node) Detach(id string) {
	n.mu.Lock()
	sb := n.byID[id]
	if sb != nil {
		delete(n.byID, id)
		for _, addr := range sb.addrs {
			delete(n.byAddress, addr)
		}
	}
	n.mu.Unlock()
	if sb != nil {
		sb.close()
	}
}

// Sandbox returns the sandbox that has an ID, or nil.
func (n *Node) Sandbox(id string) *Sandbox {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.byID[id]
}

// SandboxAt returns the sandbox that sends from an address, or nil.
func (n *Node) SandboxAt(addr netip.Addr) *Sandbox {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.byAddress[Plain(addr)]
}

func (n *Node) sandboxes() []*Sandbox {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Collect(maps.Values(n.byID))
}

// Plain returns addr without an IPv4 mapping or a zone, so that equal addresses compare equal.
func Plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }
