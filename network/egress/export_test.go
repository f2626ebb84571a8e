package egress

import (
	"net"
	"net/netip"
	"time"
)

// ShortenWatchdog is for tests on real sockets, which cannot use a fake clock.
// One second is the shortest time between probes that the kernel accepts.
func (g *Gateway) ShortenWatchdog() {
	g.watchdogTiming = watchdogTiming{
		checkEvery:     20 * time.Millisecond,
		halfClosedIdle: 200 * time.Millisecond,
		guestProbes:    net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 10},
	}
}

// SetHostAddress makes own the host's only address.
func (g *Gateway) SetHostAddress(own netip.Addr) {
	g.hostAddresses.ask = func(addr netip.Addr) (bool, error) { return addr == own, nil }
}
