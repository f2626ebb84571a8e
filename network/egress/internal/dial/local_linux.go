package dial

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// isHostAddress asks the kernel how it would route to addr. Unlike a list of the
// interfaces' addresses, that covers whole ranges that are routed as local.
func isHostAddress(addr netip.Addr) (bool, error) {
	const family, prefixLength, routeType = 0, 1, 7 // offsets in struct rtmsg
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	request := make([]byte, unix.SizeofRtMsg)
	if request[family], request[prefixLength] = unix.AF_INET6, byte(addr.BitLen()); addr.Is4() {
		request[family] = unix.AF_INET
	}
	destination, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.RTA_DST, Data: addr.AsSlice()}})
	if err != nil {
		return false, err
	}
	routes, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: unix.RTM_GETROUTE, Flags: netlink.Request}, Data: append(request, destination...)})
	for _, noRoute := range []error{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL, unix.EOPNOTSUPP} {
		if errors.Is(err, noRoute) {
			return false, nil // though the host's Dialer may have one
		}
	}
	return slices.ContainsFunc(routes, func(route netlink.Message) bool {
		kind := route.Data[routeType]
		return kind == unix.RTN_LOCAL || kind == unix.RTN_ANYCAST || kind == unix.RTN_BROADCAST
	}), err
}
