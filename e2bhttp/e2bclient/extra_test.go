package e2bclient_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func someIAM() sandbox.IAM {
	return sandbox.IAM{Tokens: map[string]sandbox.IdentityToken{"aws": {Audience: "sts.example.com", Type: sandbox.TokenTypeJWTSVID}}}
}

func TestIAMReachesTheRecord(t *testing.T) {
	var started sandbox.Sandbox
	client := clientOf(t, newAPI(&sandboxtest.Runtime{Before: func(_ context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
		started = sb
		return nil
	}}))
	create(t, client, e2bclient.CreateOptions{IAM: someIAM()})
	assert.Equal(t, someIAM(), started.IAM)
}

func TestExtraFieldsAreSentInAFixedOrder(t *testing.T) {
	client, s := scripted(reply{status: 201, body: someSandbox})
	create(t, client, e2bclient.CreateOptions{Extra: map[string]network.Secret{
		"volumeMounts": network.NewSecret(`[]`), "mcp": network.NewSecret(`{"exa":{}}`), `a"b`: network.NewSecret(`1`), "iam": network.NewSecret(`{}`),
	}})
	assert.True(t, strings.HasSuffix(s.bodies[0], `"secure":true,"a\"b":1,"iam":{},"mcp":{"exa":{}},"volumeMounts":[]}`), s.bodies[0])
}

func TestAnExtraFieldCannotReplaceAnOption(t *testing.T) {
	client, s := scripted(reply{status: 201, body: someSandbox})
	for name, value := range map[string]string{
		"Network": `{}`, "envVars": `{}`, "iam": `{}`, "empty": ``, "text": `hunter2`, "mcp": `"hunter2","network":{}`,
	} {
		_, err := client.Create(t.Context(), e2bclient.CreateOptions{IAM: someIAM(), Extra: map[string]network.Secret{name: network.NewSecret(value)}})
		require.ErrorContains(t, err, `the extra field "`+name)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	assert.Empty(t, s.requests)
}
