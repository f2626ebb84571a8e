//go:build !linux

package egress

import (
	"errors"
	"net"
	"net/netip"
	"slices"
)

func originalDestination(net.Conn) (netip.AddrPort, error) {
	return netip.AddrPort{}, errors.New("only Linux reports a connection's original destination; set Options.Identify")
}

func isHostAddress(addr netip.Addr) (bool, error) {
	own, err := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, ok := a.(*net.IPNet)
		return ok && prefix.IP.Equal(addr.AsSlice())
	}), err
}

func reportArrivals(*net.UDPConn) error { return nil }

func replyControl([]byte) []byte { return nil }

func canProbe(net.Conn) bool { return false }

func socketFailed(net.Conn) bool { return false }

func (c *connection) pump(to, from net.Conn) error { return c.copyBuffered(to, from) }
