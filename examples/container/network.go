package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/network/node"
	"github.com/e2bnet/e2bnet/sandbox"
)

// startNode gives no StateDir, because this example's records end with its process.
func startNode(ctx context.Context, o node.Options, dns netip.Addr) (*node.Node, error) {
	o.Firewall = nftables.Options{InterfacePrefix: "e2bctr", Masquerade: true}
	o.Profile.DefaultDNSServers, o.Profile.CaptureDNS = []netip.Addr{dns}, true // whichever server a lookup names
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0); err != nil {
		return nil, err
	}
	return node.Start(ctx, o)
}

// connect makes the network namespace of a container that has not started yet.
func (c *containers) connect(ctx context.Context, sb sandbox.Sandbox) error {
	slot := c.slots.Add(1) % (1 << 14)
	router := netip.AddrFrom4([4]byte{10, 214, byte(slot / 64), byte(slot%64*4 + 1)})
	guest, veth, ns := router.Next(), fmt.Sprint("e2bctr", slot), namespaceOf(sb.ID)
	err := c.node.Attach(ctx, node.Sandbox{
		ID: sb.ID, Owner: sb.Owner, Interface: veth, Addrs: []netip.Addr{guest}, Generation: sb.Generation, Network: sb.Network,
	})
	if err != nil {
		return err
	}
	return errors.Join(
		ip(ctx, "netns add %s", ns),
		ip(ctx, "link add %s up type veth peer name eth0 netns %s", veth, ns),
		ip(ctx, "address add %s/30 dev %s", router, veth),
		ip(ctx, "-n %s address add %s/30 dev eth0", ns, guest),
		ip(ctx, "-n %s link set eth0 up", ns),
		ip(ctx, "-n %s link set lo up", ns),
		ip(ctx, "-n %s route add default via %s", ns, router),
		c.writeFile(sb.ID, "etc/resolv.conf", fmt.Appendf(nil, "nameserver %s\n", router)),
		c.trust(sb.ID, c.node.CACert()),
	)
}

func (c *containers) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	return c.node.Apply(ctx, sb.ID, sb.Generation, sb.Network)
}

// disconnect deletes the namespace, and with it the veth pair.
func (c *containers) disconnect(ctx context.Context, id string) error {
	err := c.node.Detach(ctx, id)
	if _, missing := os.Stat(namespacePath(id)); err == nil && missing == nil {
		err = ip(ctx, "netns delete %s", namespaceOf(id))
	}
	return err
}
