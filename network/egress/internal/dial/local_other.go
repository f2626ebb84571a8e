//go:build !linux

package dial

import (
	"net"
	"net/netip"
	"slices"
)

func isHostAddress(addr netip.Addr) (bool, error) {
	own, err := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, ok := a.(*net.IPNet)
		return ok && prefix.IP.Equal(addr.AsSlice())
	}), err
}
