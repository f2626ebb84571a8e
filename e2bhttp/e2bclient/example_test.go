package e2bclient_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// In this package's tests, E2B_API_URL names a server on loopback.
func Example() {
	ctx := context.Background()
	client, err := e2bclient.New(e2bclient.Options{}) // from E2B_API_KEY and E2B_API_URL
	if err != nil {
		log.Fatal(err)
	}
	sb, err := client.Create(ctx, e2bclient.CreateOptions{Network: network.Config{Egress: e2bclient.AllowOnly("api.example.com")}})
	if err != nil {
		log.Fatal(err)
	}

	err = client.EditNetwork(ctx, sb.ID, func(u *network.Update) error {
		u.AllowOut = append(u.AllowOut, "*.example.org")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}

	verdict, err := client.Explain(ctx, sb.ID, network.Destination{Host: "www.example.org", Addr: netip.MustParseAddrPort("203.0.113.7:443")})
	fmt.Println(verdict.Decision, err)
	fmt.Println(client.Kill(ctx, sb.ID))
	fmt.Println(errors.Is(client.Kill(ctx, sb.ID), sandbox.ErrNotFound))
	// Output:
	// {true allowOut *.example.org} <nil>
	// <nil>
	// true
}

// Allow PyPI while a job installs its packages, and then close it again.
func ExampleClient_Allow() {
	ctx := context.Background()
	client, err := e2bclient.New(e2bclient.Options{})
	if err != nil {
		log.Fatal(err)
	}
	sb, err := client.Create(ctx, e2bclient.CreateOptions{Network: network.Config{Egress: e2bclient.AllowOnly("api.example.com")}})
	if err != nil {
		log.Fatal(err)
	}

	if err := client.Allow(ctx, sb.ID, "pypi.org", "files.pythonhosted.org"); err != nil {
		log.Fatal(err)
	}
	if err := client.Revoke(ctx, sb.ID, "pypi.org", "files.pythonhosted.org"); err != nil {
		log.Fatal(err)
	}

	info, err := client.Get(ctx, sb.ID)
	fmt.Println(info.Network.Egress.AllowOut, info.NetworkStatus, err)
	// Output: [api.example.com] enforced <nil>
}

func ExampleClient_List() {
	ctx, job := context.Background(), map[string]string{"job": "nightly"}
	client, err := e2bclient.New(e2bclient.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := client.Create(ctx, e2bclient.CreateOptions{Metadata: job}); err != nil {
		log.Fatal(err)
	}

	for sb, err := range client.List(ctx, e2bclient.ListOptions{Metadata: job}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(sb.State, client.Kill(ctx, sb.ID))
	}
	// Output: running <nil>
}
