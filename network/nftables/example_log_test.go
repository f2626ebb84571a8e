package nftables_test

import (
	"context"
	"fmt"
	"log"

	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// The kernel's decisions go to each sandbox's log. This needs Linux and CAP_NET_ADMIN.
func ExampleFirewall_RunLog() {
	ctx := context.Background()
	recorder := new(connlog.Recorder)
	firewall, err := nftables.New(nftables.Options{InterfacePrefix: "sbx", ConnectionLog: recorder})
	if err != nil {
		log.Fatal(err)
	}
	if err := firewall.Install(ctx); err != nil {
		log.Fatal(err)
	}
	defer firewall.Close() // this also ends RunLog
	go func() {
		if err := firewall.RunLog(ctx); err != nil {
			log.Print(err)
		}
	}()

	// Later, for a sandbox that is attached:
	rows, err := firewall.ReadLog(ctx, "sandbox-1")
	if err != nil {
		log.Print(err)
	}
	for _, row := range rows.Filter(connlog.Denied).Entries {
		fmt.Println(row)
	}
}
