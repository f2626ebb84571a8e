//go:build unix

package pgstores

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/pgtest"
	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
	secretstore "github.com/e2bnet/e2bnet/sandbox/secret/pgstore"
	"github.com/e2bnet/e2bnet/sandbox/secret/secrettest"
)

func newSecretStore(t testing.TB, db *sql.DB) secret.Store {
	t.Helper()
	require.NoError(t, secretstore.Migrate(t.Context(), db))
	store, err := secretstore.New(t.Context(), db, secretstore.Options{Timeout: longTimeout})
	require.NoError(t, err)
	return store
}

// newSecrets returns a Service with an empty cache.
func newSecrets(store secret.Store, sealKeys ...string) *secret.Service {
	return secretkit.New(secret.Options{Store: store, SealKeys: secretkit.Keys(sealKeys...)})
}

func TestSecretStorePassesTheSuite(t *testing.T) {
	inEachSetup(t, func(t *testing.T, empty func(*testing.T) *sql.DB) {
		secrettest.TestStore(t, func(t *testing.T) secret.Store { return newSecretStore(t, empty(t)) })
	})
}

// testdata/secrets1.sql stands for users' databases, and never changes.
func TestSecretsOfSchema1OpenAndAreResealed(t *testing.T) {
	ctx, cluster := t.Context(), pgtest.New(t)
	old, fresh := cluster.NewDatabase(t, ""), cluster.NewDatabase(t, "")
	cluster.Client(t, "psql", old, "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", "testdata/secrets1.sql")
	store := newSecretStore(t, pgtest.Open(t, "pgx", old))
	newSecretStore(t, pgtest.Open(t, "pgx", fresh))
	require.Equal(t, schemaOf(t, cluster, fresh), schemaOf(t, cluster, old), "a released migration has changed")

	require.NoError(t, newSecrets(store, "new", "the seal key of the format 1 fixtures").Reseal(ctx))
	value, err := newSecrets(store, "new").Resolve(ctx, "red", "api.example.com", secretkit.Placeholder("token"))
	require.NoError(t, err)
	require.Equal(t, "fixture-value", value.Reveal())
}

func TestADamagedSecretIsListedNeverSentAndDeleted(t *testing.T) {
	ctx, db := t.Context(), newDB(t)
	secrets := newSecrets(newSecretStore(t, db))
	created, err := secrets.Create(ctx, "red", secret.Spec{Name: "token", Value: network.NewSecret("v")})
	require.NoError(t, err)
	execute(t, db, "UPDATE e2bnet_secrets SET record = substr(record, 1, 40)")

	_, err = secrets.Resolve(ctx, "red", "api.example.com", secretkit.Placeholder("token"))
	require.ErrorIs(t, err, secret.ErrUnreadable)
	listed, err := secrets.List(ctx, "red")
	require.NoError(t, err)
	require.Equal(t, []secret.Info{{ID: created.ID, Name: "token"}}, listed)
	require.NoError(t, secrets.Delete(ctx, "red", "token"))
}
