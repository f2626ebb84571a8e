package netns

import (
	"fmt"
	"net/netip"
	"os"
)

// Link is a veth pair from the Host to a namespace, where it is eth0 and has the
// default routes.
type Link struct {
	// Name is the interface on the Host.
	Name string
	Peer Namespace
	// Subnets, one for each family, give their first address to the Host and
	// their second to the Peer: x.1 and x.2 for x.0/30.
	Subnets []netip.Prefix
}

// HostAddrs returns the Host's addresses on the link, in the order of Subnets.
func (l Link) HostAddrs() []netip.Addr {
	var addrs []netip.Addr
	for _, subnet := range l.Subnets {
		addrs = append(addrs, subnet.Addr().Next())
	}
	return addrs
}

// PeerAddrs returns the Peer's addresses, in the order of Subnets.
func (l Link) PeerAddrs() []netip.Addr {
	addrs := l.HostAddrs()
	for i := range addrs {
		addrs[i] = addrs[i].Next()
	}
	return addrs
}

// Exists reports whether the Host has an interface of the link's name.
func (l Link) Exists() bool {
	// net.InterfaceByName would list every interface.
	_, err := os.Stat("/proc/sys/net/ipv4/conf/" + l.Name)
	return err == nil
}

// Create makes the pair, and leaves it down so that nothing passes yet.
func (l Link) Create() error {
	return Host.IP(fmt.Sprintf("link add name %s type veth peer name eth0 netns %s", l.Name, l.Peer))
}

// Up gives both ends their addresses, and lets traffic pass. It can be repeated.
func (l Link) Up() error {
	// Duplicate address detection would hold IPv6 back for a second or two.
	if err := Host.Sysctl("ipv6/conf/"+l.Name+"/accept_dad", "0"); err != nil {
		return err
	}
	if err := l.Peer.Sysctl("ipv6/conf/eth0/accept_dad", "0"); err != nil {
		return err
	}
	host, peer := []string{"link set dev " + l.Name + " up"}, []string{"link set dev eth0 up"}
	for _, subnet := range l.Subnets {
		near := subnet.Addr().Next()
		host = append(host, addAddress(l.Name, near, subnet.Bits()))
		peer = append(peer, addAddress("eth0", near.Next(), subnet.Bits()), "route replace default via "+near.String())
	}
	if err := Host.IP(host...); err != nil {
		return err
	}
	// The kernel may take a second to notice a carrier, unless "link show" asks for it.
	if err := l.Peer.IP(append(peer, "link show dev eth0")...); err != nil {
		return err
	}
	return Host.IP("link show dev " + l.Name)
}

// Down stops traffic until the next [Link.Up].
func (l Link) Down() error { return Host.IP("link set dev " + l.Name + " down") }

func addAddress(device string, addr netip.Addr, bits int) string {
	command := fmt.Sprintf("address replace %s/%d dev %s", addr, bits, device)
	if addr.Is6() {
		command += " nodad"
	}
	return command
}

// Delete removes both ends, if they exist.
func (l Link) Delete() error {
	if !l.Exists() {
		return nil
	}
	return Host.IP("link delete dev " + l.Name)
}
