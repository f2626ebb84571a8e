// Command node runs a Firewall for tests, which build it against the last release.
// It reads one JSON request a line, and prints the seconds that each call took.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/netip"
	"os"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
)

type request struct {
	Interface string
	Addrs     []netip.Addr // attaches the sandbox, if set
	Policy    network.Config
}

func main() {
	ctx := context.Background()
	firewall, err := nftables.New(nftables.Options{InterfacePrefix: "guest", Masquerade: true})
	check(err)
	check(firewall.Install(ctx))
	for input, generation := json.NewDecoder(os.Stdin), int64(1); input.More(); generation++ {
		var r request
		check(input.Decode(&r))
		policy, err := network.E2B().Compile(r.Policy)
		check(err)
		start := time.Now()
		if r.Addrs != nil {
			check(firewall.Attach(ctx, nftables.Sandbox{ID: r.Interface, Interface: r.Interface, Addrs: r.Addrs, Policy: policy}))
		} else {
			check(firewall.Apply(ctx, r.Interface, generation, policy))
		}
		fmt.Println(time.Since(start).Seconds())
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
