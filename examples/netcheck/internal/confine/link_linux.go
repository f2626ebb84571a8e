package confine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	routerInterface, commandInterface = "command0", "eth0"
	// The two ends have different indexes, or the kernel takes a second to notice the carrier.
	routerIndex, commandIndex = 100, 101
	// The link never reaches a wire, so its packets can be as large as loopback's.
	linkMTU = 65520
)

// subnets give their first address to the router, and their second to the command.
// No server has an address in them.
var subnets = []netip.Prefix{netip.MustParsePrefix("192.0.0.64/30"), netip.MustParsePrefix("fde2:b0:c4ec::/64")}

// link makes a veth pair. It has IPv6 unless the kernel has that turned off.
func link() (Link, error) {
	router, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return Link{}, err
	}
	defer router.Close()
	command, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{NetNS: commandNamespaceFD})
	if err != nil {
		return Link{}, err
	}
	defer command.Close()

	// Duplicate address detection would hold IPv6 back for a second or two.
	skipDetection := func() error { return sysctl("ipv6/conf/default/accept_dad", "0") }
	families := subnets
	if errors.Join(skipDetection(), inCommandNamespace(skipDetection)) != nil {
		families = subnets[:1]
	}
	if err := errors.Join(addPair(router), raise(router, routerIndex), raise(command, commandIndex)); err != nil {
		return Link{}, fmt.Errorf("make a veth pair: %w", err)
	}
	l := Link{Interface: routerInterface, Remove: removeLink}
	for _, subnet := range families {
		near, forwarding := subnet.Addr().Next(), "ipv4/ip_forward"
		if near.Is6() {
			forwarding = "ipv6/conf/all/forwarding"
		}
		// Forwarding and the router's own default route lead nowhere. They only let the firewall
		// see and log what it refuses, so a container with a read-only /proc/sys can do without.
		_ = sysctl(forwarding, "1")
		if err := errors.Join(
			addAddress(router, routerIndex, near, subnet.Bits()), addAddress(command, commandIndex, near.Next(), subnet.Bits()),
			addDefaultRoute(router, routerIndex, near.Next()), addDefaultRoute(command, commandIndex, near),
		); err == nil {
			l.Addrs = append(l.Addrs, near.Next())
		} else if near.Is4() {
			return Link{}, fmt.Errorf("set up the veth pair: %w", err)
		}
	}
	// Asking for a link makes the kernel act on its new carrier at once.
	return l, errors.Join(execute(router, unix.RTM_GETLINK, 0, linkHeader(routerIndex, 0)), execute(command, unix.RTM_GETLINK, 0, linkHeader(commandIndex, 0)))
}

func removeLink() error {
	router, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return err
	}
	defer router.Close()
	return execute(router, unix.RTM_DELLINK, change, linkHeader(routerIndex, 0))
}

func sysctl(path, value string) error { return os.WriteFile("/proc/sys/net/"+path, []byte(value), 0) }

func execute(conn *netlink.Conn, kind netlink.HeaderType, flags netlink.HeaderFlags, parts ...[]byte) error {
	_, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: slices.Concat(parts...)})
	return err
}

const change, create = netlink.Acknowledge, netlink.Acknowledge | netlink.Create

func attribute(kind uint16, parts ...[]byte) []byte {
	encoded, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: kind, Data: slices.Concat(parts...)}}) // all are short
	return encoded
}

func number(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

// linkHeader returns a struct ifinfomsg that sets some flags.
func linkHeader(index, flags uint32) []byte {
	return slices.Concat(number(0), number(index), number(flags), number(flags))
}

func addPair(conn *netlink.Conn) error {
	const peerInfo = 1 // VETH_INFO_PEER
	end := func(index uint32, name string) []byte {
		return slices.Concat(linkHeader(index, 0), attribute(unix.IFLA_IFNAME, []byte(name+"\x00")), attribute(unix.IFLA_MTU, number(linkMTU)))
	}
	peer := attribute(peerInfo, end(commandIndex, commandInterface), attribute(unix.IFLA_NET_NS_FD, number(commandNamespaceFD)))
	return execute(conn, unix.RTM_NEWLINK, create, end(routerIndex, routerInterface),
		attribute(unix.IFLA_LINKINFO, attribute(unix.IFLA_INFO_KIND, []byte("veth")), attribute(unix.IFLA_INFO_DATA, peer)))
}

func raise(conn *netlink.Conn, index uint32) error {
	return execute(conn, unix.RTM_NEWLINK, change, linkHeader(index, unix.IFF_UP))
}

func familyOf(addr netip.Addr) byte {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func addAddress(conn *netlink.Conn, index uint32, addr netip.Addr, bits int) error {
	header := []byte{familyOf(addr), byte(bits), unix.IFA_F_NODAD, unix.RT_SCOPE_UNIVERSE}
	return execute(conn, unix.RTM_NEWADDR, create, header, number(index), attribute(unix.IFA_LOCAL, addr.AsSlice()))
}

func addDefaultRoute(conn *netlink.Conn, index uint32, via netip.Addr) error {
	header := []byte{familyOf(via), 0, 0, 0, unix.RT_TABLE_MAIN, unix.RTPROT_BOOT, unix.RT_SCOPE_UNIVERSE, unix.RTN_UNICAST}
	return execute(conn, unix.RTM_NEWROUTE, create, header, number(0), attribute(unix.RTA_GATEWAY, via.AsSlice()), attribute(unix.RTA_OIF, number(index)))
}
