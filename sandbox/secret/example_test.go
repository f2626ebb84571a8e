package secret_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func Example() {
	secrets, err := secret.NewService(secret.Options{
		Store:    secret.NewMemoryStore(),
		SealKeys: []network.Secret{network.NewSecret(rand.Text() + rand.Text())}, // with a database, load a key that you keep
	})
	if err != nil {
		log.Fatal(err)
	}
	teamOf := func(string) string { return "research" } // your Runtime learns this when it starts the sandbox

	var options egress.Options
	options.ResolvePlaceholder = func(ctx context.Context, sandboxID string, p network.Placeholder) (network.Secret, error) {
		return secrets.Resolve(ctx, teamOf(sandboxID), network.RequestHost(ctx), p)
	}

	// Tenants do this with POST /secrets.
	_, err = secrets.Create(context.Background(), "research", secret.Spec{
		Name: "API-Token", Value: network.NewSecret("sk-1234"), Metadata: map[string]string{secret.HostsKey: "api.example.com"},
	})
	if err != nil {
		log.Fatal(err)
	}
	// The gateway does this for each request.
	for _, host := range []string{"api.example.com", "other.example.net"} {
		ctx := network.WithRequestHost(context.Background(), host)
		value, err := options.ResolvePlaceholder(ctx, "sandbox1", network.Placeholder{Kind: network.PlaceholderSecret, Name: "api-token"})
		fmt.Printf("%q %v\n", value.Reveal(), err)
	}
	// Output:
	// "sk-1234" <nil>
	// "" the secret is not allowed for this host
}
