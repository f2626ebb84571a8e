//go:build !linux

package egress

import (
	"errors"
	"net"
	"net/netip"
)

func originalDestination(net.Conn) (netip.AddrPort, error) {
	return netip.AddrPort{}, errors.New("only Linux reports a connection's original destination; set Options.Identify")
}
