package e2bclient_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
)

// Run a job once with every name allowed, take the suggestion, preview it, and apply it.
func ExampleClient_SuggestNetwork() {
	ctx := context.Background()
	client, err := e2bclient.New(e2bclient.Options{})
	if err != nil {
		log.Fatal(err)
	}
	egress := network.Egress{AllowOut: []string{"*"}, DenyOut: []string{network.AllTraffic}}
	sb, err := client.Create(ctx, e2bclient.CreateOptions{Network: network.Config{Egress: egress}})
	if err != nil {
		log.Fatal(err)
	}
	runJob(client, sb.ID)

	suggestion, err := client.SuggestNetwork(ctx, sb.ID)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(suggestion.AllowOut, suggestion.Denied) // never apply Denied unread

	egress.AllowOut = slices.DeleteFunc(suggestion.AllowOut, func(entry string) bool { return entry == "telemetry.example.com" })
	changes, err := client.PreviewNetwork(ctx, sb.ID, network.Update{Egress: egress})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(changes.NewlyDenied)

	fmt.Println(client.UpdateNetwork(ctx, sb.ID, network.Update{Egress: egress}))
	// Output:
	// [pypi.org telemetry.example.com] [203.0.113.9]
	// [allowed tcp telemetry.example.com:443 (allowOut: *) x1]
	// <nil>
}
