package nftables_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/netip"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// A sandbox's life. This needs Linux and CAP_NET_ADMIN.
func Example() {
	ctx := context.Background()
	firewall, err := nftables.New(nftables.Options{InterfacePrefix: "sbx", Masquerade: true})
	if err != nil {
		log.Fatal(err)
	}
	if err := firewall.Install(ctx); err != nil { // after a restart, list what is running
		log.Fatal(err)
	}

	policy, err := firewall.Profile().Compile(network.Config{Egress: network.Egress{
		AllowOut: []string{"203.0.113.9"}, DenyOut: []string{network.AllTraffic},
	}})
	if err != nil {
		log.Fatal(err)
	}
	err = firewall.Attach(ctx, nftables.Sandbox{
		ID: "i7f3a", Interface: "sbx0", Addrs: []netip.Addr{netip.MustParseAddr("10.213.0.2")},
		Generation: 1, Policy: policy,
	})
	if err != nil {
		log.Fatal(err)
	}

	// Start the guest now. Later, hand over each new policy with its generation.
	if err := firewall.Apply(ctx, "i7f3a", 2, nil); err != nil {
		log.Fatal(err)
	}
	if err := firewall.Detach(ctx, "i7f3a"); err != nil {
		log.Fatal(err)
	}
}

// With a gateway, the Profile also takes names and proxies.
func ExampleGateway() {
	gateway, err := egress.New(egress.Options{})
	if err != nil {
		log.Fatal(err)
	}
	firewall, err := nftables.New(nftables.Options{InterfacePrefix: "sbx", Gateway: gateway, GatewayPort: 15001, DNSPort: 15053})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", ":15001")
	if err != nil {
		log.Fatal(err)
	}
	if err := firewall.Install(context.Background()); err != nil {
		log.Fatal(err)
	}
	queries, err := net.ListenUDP("udp", &net.UDPAddr{Port: 15053})
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(gateway.ServeDNS(queries)) }()
	log.Fatal(gateway.Serve(listener))
}

func ExampleRender() {
	policy, err := network.E2B().Compile(network.Config{Egress: network.Egress{
		AllowOut: []string{"api.example.com", "203.0.113.0/24"}, DenyOut: []string{network.AllTraffic},
	}})
	if err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(nftables.Render(policy)) {
		if strings.Contains(line, "203.0.113") || strings.Contains(line, "redirect to") {
			fmt.Println(strings.TrimSpace(line))
		}
	}
	// Output:
	// 203.0.113.0-203.0.113.255,
	// tcp dport 80 redirect to :15001
	// tcp dport 443 redirect to :15001
}
