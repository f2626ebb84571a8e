package dial

import (
	"fmt"
	"net/netip"
	"sync"
	"time"
)

// isLocal reports whether addr is the host's or a sandbox's. The kernel's rules
// keep sandboxes from these, but do not see what the gateway dials for them.
func (f dialing) isLocal(addr netip.Addr) (bool, error) {
	switch {
	case addr.IsLoopback():
		return false, nil // always denied, unless the host's Profile unblocks it on purpose
	case addr.IsUnspecified(), f.Node.SandboxAt(addr) != nil:
		return true, nil
	}
	ask := f.IsHostAddress
	if ask == nil {
		ask = isHostAddress
	}
	local, err := f.hostAddresses.contains(addr, ask)
	if err != nil {
		err = fmt.Errorf("ask whether %v is the host's own address: %w", addr, err)
		f.Node.Logger.Warn("egress: connection refused", "err", err)
	}
	return local, err
}

// hostAddresses caches, for hostAddressesTTL, whether an address is the host's own.
type hostAddresses struct {
	mu      sync.Mutex
	cached  map[netip.Addr]bool
	expires time.Time
}

const hostAddressesTTL = 100 * time.Millisecond

func (h *hostAddresses) contains(addr netip.Addr, ask func(netip.Addr) (bool, error)) (bool, error) {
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
	local, err := ask(addr)
	if err == nil {
		h.mu.Lock()
		cached[addr] = local
		h.mu.Unlock()
	}
	return local, err
}
