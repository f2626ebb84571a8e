// Node is the smallest program that confines a sandbox. It needs Linux and root.
// docs/node.md shows how to connect a guest to it.
package main

import (
	"context"
	"log"
	"net/netip"
	"os"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/network/node"
)

func main() {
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
