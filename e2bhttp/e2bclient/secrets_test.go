package e2bclient_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func ExampleClient_CreateSecret() {
	ctx := context.Background()
	client, err := e2bclient.New(e2bclient.Options{})
	if err != nil {
		log.Fatal(err)
	}
	// Header rules can now say "Bearer ${e2b.secrets.api-token}".
	info, err := client.CreateSecret(ctx, secret.Spec{
		Name: "api-token", Value: network.NewSecret("sk-1234"), Metadata: map[string]string{secret.HostsKey: "api.example.com"},
	})
	if err != nil {
		log.Fatal(err)
	}
	info, err = client.UpdateSecret(ctx, secret.Spec{Name: info.ID, Value: network.NewSecret("sk-5678")})
	fmt.Println(info.Name, info.Version, info.Metadata, err)
	fmt.Println(client.DeleteSecret(ctx, "api-token"))
	// Output:
	// api-token 2 map[e2bnet.hosts:api.example.com] <nil>
	// <nil>
}

func TestSecretCallsReturnThePackagesErrors(t *testing.T) {
	ctx, client := t.Context(), clientOf(t, newAPI(&sandboxtest.Runtime{}))
	spec := secret.Spec{Name: "Token", Value: network.NewSecret("v"), Metadata: map[string]string{"a": "1"}}
	_, err := client.UpdateSecret(ctx, spec)
	require.ErrorIs(t, err, secret.ErrNotFound)
	require.ErrorIs(t, client.DeleteSecret(ctx, "token"), secret.ErrNotFound)
	created := must(client.CreateSecret(ctx, spec))
	_, err = client.CreateSecret(ctx, spec)
	require.ErrorIs(t, err, secret.ErrExists)
	assert.Equal(t, created, must(client.GetSecret(ctx, "token")))
	assert.Equal(t, []secret.Info{created}, must(client.ListSecrets(ctx)))

	spec.Metadata = map[string]string{}
	assert.Empty(t, must(client.UpdateSecret(ctx, spec)).Metadata)
	spec.Value = network.NewSecret("\xff")
	_, err = client.UpdateSecret(ctx, spec)
	require.ErrorContains(t, err, "UTF-8")
}

func TestListSecretsFollowsPagesButNotALoop(t *testing.T) {
	first := reply{status: 200, header: "X-Next-Token: a+b", body: `[{"secretID":"sec_1"}]`}
	client, s := scripted(first, reply{status: 200, body: `[{"secretID":"sec_2"}]`})
	assert.Equal(t, []secret.Info{{ID: "sec_1"}, {ID: "sec_2"}}, must(client.ListSecrets(t.Context())))
	assert.Equal(t, "a+b", s.requests[1].URL.Query().Get("nextToken"))

	client, _ = scripted(first)
	_, err := client.ListSecrets(t.Context())
	require.ErrorContains(t, err, "same X-Next-Token")
}

func TestASecretsUpdateThatMayHaveRunIsNotRepeated(t *testing.T) {
	client, s := scripted(reply{status: 503})
	_, err := client.UpdateSecret(t.Context(), secret.Spec{Name: "token", Value: network.NewSecret("v")})
	require.ErrorIs(t, err, secret.ErrUnavailable)
	assert.Len(t, s.requests, 1)
}
