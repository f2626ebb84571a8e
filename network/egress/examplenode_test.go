package egress_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/e2bnet/e2bnet/network/egress"
)

// On a node with many sandboxes, keep file descriptors for the API, and cache lookups.
func ExampleNodeConnectionLimit() {
	gateway, err := egress.New(egress.Options{MaxNodeConnections: egress.NodeConnectionLimit(), CacheLookups: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(gateway.Attach("sandbox1", []netip.Addr{netip.MustParseAddr("192.0.2.2")}))
	// Output: <nil>
}
