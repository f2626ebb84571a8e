package node_test

import (
	"context"
	"log"
	"net/netip"
	"os"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/network/node"
)

// This needs Linux and CAP_NET_ADMIN.
func Example() {
	ctx := context.Background()
	n, err := node.Start(ctx, node.Options{
		Firewall: nftables.Options{InterfacePrefix: "sbx", Masquerade: true},
		StateDir: "/run/myplatform/net",
	})
	if err != nil {
		log.Fatal(err)
	}
	err = n.Attach(ctx, node.Sandbox{
		ID: "box", Interface: "sbx1", Addrs: []netip.Addr{netip.MustParseAddr("10.213.0.6")}, Generation: 1,
		Network: network.Config{Egress: network.Egress{AllowOut: []string{"api.example.com"}, DenyOut: []string{network.AllTraffic}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile("ca.pem", n.CACert(), 0o644); err != nil {
		log.Fatal(err)
	}
	log.Fatal(n.Wait())
}

// A node that is sent its whole list needs only Sync.
func ExampleNode_Sync() {
	ctx := context.Background()
	n, err := node.Start(ctx, node.Options{
		Firewall: nftables.Options{AttachedOnly: true},
		Services: []node.Service{{Name: "mirror.internal", Port: 80, Addr: netip.MustParseAddrPort("10.20.30.40:8080")}},
		StateDir: "/run/myplatform/net",
	})
	if err != nil {
		log.Fatal(err)
	}
	defer n.Close()

	var lists chan []node.Sandbox // from the platform's control plane
	for desired := range lists {
		status, err := n.Sync(ctx, desired)
		log.Println(status.InForce, status.Problems, err)
	}
}
