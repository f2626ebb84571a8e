package egress

import (
	"fmt"
	"net/netip"
	"sync"
	"time"
)

// isLocal reports whether addr is the host's or a sandbox's. The kernel's rules
// keep sandboxes from these, but do not see what the gateway dials for them.
func (g *Gateway) isLocal(addr netip.Addr) (bool, error) {
	switch {
	case addr.IsLoopback():
		return false, nil // always denied, unless the host's Profile unblocks it on purpose
	case addr.IsUnspecified(), g.sandboxAt(addr) != nil:
		return true, nil
	}
	local, err := g.hostAddresses.contains(addr)
	if err != nil {
		err = fmt.Errorf("ask whether %v is the host's own address: %w", addr, err)
		g.options.Logger.Warn("egress: connection refused", "err", err)
	}
	return local, err
}

// hostAddresses caches, for hostAddressesTTL, whether an address is the host's own.
type hostAddresses struct {
	ask func(netip.Addr) (bool, error)

	mu      sync.Mutex
	cached  map[netip.Addr]bool
	expires time.Time
}

const hostAddressesTTL = 100 * time.Millisecond

func (h *hostAddresses) contains(addr netip.Addr) (bool, error) {
	h.mu.Lock()
	if now := time.Now(); now.After(h.expires) {
		h.cached, h.expires = map[netip.Addr]bool{}, now.Add(hostAddressesTTL)
	}
	cached := h.cached
	local, known := cached[addr]
	h.mu.Unlock()
	if known {
		return local, nil
	}
	local, err := h.ask(addr)
	if err == nil {
		h.mu.Lock()
		cached[addr] = local
		h.mu.Unlock()
	}
	return local, err
}
