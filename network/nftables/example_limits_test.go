package nftables_test

import (
	"context"
	"log"

	"github.com/e2bnet/e2bnet/network/nftables"
)

// Limits keep one sandbox from using up the node. This needs Linux and CAP_NET_ADMIN.
func ExampleOptions_limits() {
	firewall, err := nftables.New(nftables.Options{
		InterfacePrefix:        "sbx",
		MaxFlows:               8192,
		MaxFlowsPerSecond:      2000,
		MaxDNSQueriesPerSecond: 500,
		MaxBytesPerSecond:      1 << 30,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := firewall.Install(context.Background()); err != nil {
		log.Fatal(err)
	}
	defer firewall.Close() // the rules stay in force
}
