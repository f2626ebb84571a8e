package openapi

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/apitest"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func TestSecretsFitTheSpec(t *testing.T) {
	v := newValidator(t, apitest.New(t, &sandboxtest.Runtime{}, nil))
	client, ctx := v.client(t, exampletest.AdminKey), t.Context()
	plain := secret.Spec{Name: "plain", Value: network.NewSecret("v")}
	for _, spec := range []secret.Spec{plain, {Name: "Other", Value: plain.Value, Metadata: map[string]string{"a": "1"}}} {
		require.NoError(t, errors.Join(errOf(client.CreateSecret(ctx, spec)), errOf(client.UpdateSecret(ctx, spec)), errOf(client.GetSecret(ctx, spec.Name))))
	}
	require.Error(t, errOf(client.CreateSecret(ctx, plain)))
	v.send(t, http.MethodGet, "/secrets?limit=1", "")
	require.NoError(t, errors.Join(errOf(client.ListSecrets(ctx)), client.DeleteSecret(ctx, "plain")))
	require.Error(t, errOf(client.GetSecret(ctx, "plain")))

	require.NoError(t, errors.Join(v.violations...))
	assert.Empty(t, v.beyond)
	assert.Equal(t, []string{
		"DELETE /secrets/{secretID} 204", "GET /secrets 200", "GET /secrets/{secretID} 200", "GET /secrets/{secretID} 404",
		"POST /secrets 201", "POST /secrets 409", "POST /secrets/{secretID} 200",
	}, slices.Sorted(maps.Keys(v.checked)))
}
