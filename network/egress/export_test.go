package egress

import (
	"net"
	"net/netip"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// ShortenWatchdog is for tests on real sockets, which cannot use a fake clock.
// One second is the shortest time between probes that the kernel accepts.
func (g *Gateway) ShortenWatchdog() {
	g.timing = relay.Timing{
		CheckEvery:     20 * time.Millisecond,
		HalfClosedIdle: 200 * time.Millisecond,
		GuestProbes:    net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 10},
	}
}

// SetHostAddress makes own the host's only address.
func (g *Gateway) SetHostAddress(own netip.Addr) {
	g.dialer.IsHostAddress = func(addr netip.Addr) (bool, error) { return addr == own, nil }
}

// MemoryOf returns what is counted against a sandbox's memory.
func (g *Gateway) MemoryOf(id string) int64 { return g.node.Sandbox(id).Memory.Used() }

// MemoryOfStrangers returns what callers that belong to no sandbox yet hold.
func (g *Gateway) MemoryOfStrangers() int64 { return g.node.Strangers.Used() }
