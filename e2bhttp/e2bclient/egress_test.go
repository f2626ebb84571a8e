package e2bclient_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func ExampleWithHeader() {
	ctx := context.Background()
	client, err := e2bclient.New(e2bclient.Options{})
	if err != nil {
		log.Fatal(err)
	}
	egress := e2bclient.AllowOnly("api.example.com")
	egress = e2bclient.WithHeader(egress, "api.example.com", "Authorization", "Bearer "+e2bclient.SecretPlaceholder("api-key"))
	sb, err := client.Create(ctx, e2bclient.CreateOptions{Network: network.Config{Egress: egress}})
	if err != nil {
		log.Fatal(err)
	}

	// Later, cut the sandbox off.
	fmt.Println(client.UpdateNetwork(ctx, sb.ID, network.Update{Egress: e2bclient.BlockAll()}))
	// Output: <nil>
}

func TestAllowOnlyAndBlockAllDenyEverythingElse(t *testing.T) {
	client := clientOf(t, newAPI(&sandboxtest.Runtime{}))
	id := create(t, client, e2bclient.CreateOptions{Network: network.Config{Egress: e2bclient.AllowOnly("api.example.com", "198.51.100.0/24")}})
	allowed := func(host, addr string) bool {
		return must(client.Explain(t.Context(), id, network.Destination{Host: host, Addr: netip.MustParseAddrPort(addr)})).Allowed
	}
	assert.True(t, allowed("api.example.com", "203.0.113.7:443"))
	assert.True(t, allowed("", "198.51.100.7:22"))
	assert.False(t, allowed("other.example.com", "203.0.113.7:443"))

	require.NoError(t, client.UpdateNetwork(t.Context(), id, network.Update{Egress: e2bclient.BlockAll()}))
	for _, addr := range []string{"203.0.113.7:443", "198.51.100.7:22", "[2001:db8::7]:443", "8.8.8.8:53"} {
		assert.False(t, allowed("api.example.com", addr), addr)
	}
}

func TestWithHeaderKeepsOneRuleForAHostAndLeavesItsArgumentAlone(t *testing.T) {
	first := e2bclient.WithHeader(network.Egress{Rules: map[string][]network.Rule{"a.example": {{}}}}, "a.example", "X-Key", "old")
	second := e2bclient.WithHeader(first, " A.example", "x-key", e2bclient.SecretPlaceholder("key"))
	second = e2bclient.WithHeader(second, "a.example", "X-Identity", e2bclient.IdentityPlaceholder("aws"))
	second = e2bclient.WithHeader(second, "*.b.example", "X-Key", "b")

	require.NoError(t, network.E2B().Validate(network.Config{Egress: second}))
	assert.JSONEq(t, `{"a.example":[{"transform":{"headers":{"X-Key":"old"}}}]}`, string(must(json.Marshal(first.Rules))))
	assert.JSONEq(t, `{
		"a.example":   [{"transform":{"headers":{"X-Key":"${e2b.secrets.key}","X-Identity":"${e2b.identity.tokens.aws}"}}}],
		"*.b.example": [{"transform":{"headers":{"X-Key":"b"}}}]}`, string(must(json.Marshal(second.Rules))))
}
