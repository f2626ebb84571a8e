package sandbox_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func someIAM() sandbox.IAM {
	return sandbox.IAM{Tokens: map[string]sandbox.IdentityToken{"aws": {Audience: "sts.example.com", Type: sandbox.TokenTypeJWTSVID}}}
}

func TestIAMReachesEveryCallOfTheRuntime(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		var calls []sandboxtest.Call
		p.runtime.Before = func(_ context.Context, call sandboxtest.Call, sb sandbox.Sandbox) error {
			assert.Equal(t, someIAM(), sb.IAM, call)
			calls = append(calls, call)
			return nil
		}
		ref := p.create(func(s *sandbox.Spec) { s.IAM = someIAM() })
		require.NoError(t, deny(t.Context(), p.replica, ref, "203.0.113.0/24"))
		require.NoError(t, p.pause(ref))
		require.NoError(t, p.resume(ref))
		assert.Subset(t, calls, []sandboxtest.Call{sandboxtest.CallStart, sandboxtest.CallApplyNetwork, sandboxtest.CallResume})
		assert.Equal(t, someIAM(), p.get(ref).IAM)
	}, sealedWith("a"))
}

func TestFormat2IAMOpensAndResolvesOnlyItsTokens(t *testing.T) {
	iam := openFixture(t, "format2/iam.json").IAM
	token, err := iam.Token(network.Placeholder{Kind: network.PlaceholderIdentityToken, Name: "aws"})
	require.NoError(t, err)
	assert.Equal(t, someIAM().Tokens["aws"], token)
	for _, p := range []network.Placeholder{{Kind: network.PlaceholderIdentityToken, Name: "AWS"}, {Kind: network.PlaceholderSecret, Name: "aws"}} {
		_, err := iam.Token(p)
		assert.ErrorIs(t, err, network.ErrSecretMissing)
	}
}
