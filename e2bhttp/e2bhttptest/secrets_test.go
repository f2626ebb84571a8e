package e2bhttptest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func TestAPlatformWithoutSecretsConforms(t *testing.T) {
	for _, missing := range []int{401, 403, 404, 501} {
		report := run(t, mustServer(t, after(`/secrets`, func(x *exchange) { x.status = missing })).options())
		assert.Len(t, named(report, e2bhttptest.NotSupported), 4)
		assert.Empty(t, named(report, e2bhttptest.Fail))
	}
}

func TestOnlyTheTeamsOwnSecretsAreLeft(t *testing.T) {
	o := mustServer(t, nil).options()
	client, err := e2bclient.New(e2bclient.Options{APIURL: o.URL, APIKey: o.APIKey, HTTPClient: o.HTTPClient})
	require.NoError(t, err)
	own, err := client.CreateSecret(t.Context(), secret.Spec{Name: "own", Value: network.NewSecret("v")})
	require.NoError(t, err)
	assert.Empty(t, named(run(t, o), e2bhttptest.Fail))
	left, err := client.ListSecrets(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []secret.Info{own}, left)
}
