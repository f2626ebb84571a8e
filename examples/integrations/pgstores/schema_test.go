//go:build unix

package pgstores

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	keystore "github.com/e2bnet/e2bnet/apikey/pgstore"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/pgtest"
	"github.com/e2bnet/e2bnet/internal/postgres"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/pgstore"
)

type storePackage struct {
	table         string
	migrate, open func(context.Context, *sql.DB) error
	scripts       []string
}

func storePackages() []storePackage {
	return []storePackage{
		{"e2bnet_sandboxes", pgstore.Migrate, func(ctx context.Context, db *sql.DB) error {
			_, err := pgstore.New(ctx, db, pgstore.Options{Timeout: longTimeout})
			return err
		}, pgstore.Migrations()},
		{"e2bnet_api_keys", keystore.Migrate, func(ctx context.Context, db *sql.DB) error {
			_, err := keystore.New(ctx, db, keystore.Options{Timeout: longTimeout})
			return err
		}, keystore.Migrations()},
	}
}

// schemaOf leaves out the lines that pg_dump generates at random.
func schemaOf(t *testing.T, cluster *pgtest.Cluster, url string) string {
	t.Helper()
	return regexp.MustCompile(`(?m)^\\(un)?restrict .*$`).ReplaceAllString(cluster.Client(t, "pg_dump", url, "--schema-only"), "")
}

func migrated(t *testing.T, url string) *sql.DB {
	t.Helper()
	db := pgtest.Open(t, "pgx", url)
	for _, p := range storePackages() {
		require.NoError(t, p.migrate(t.Context(), db))
	}
	return db
}

func TestReplicasMigrateTogether(t *testing.T) {
	inEachSetup(t, func(t *testing.T, empty func(*testing.T) *sql.DB) {
		for range 3 {
			db, errs := empty(t), make([]error, 16)
			var replicas sync.WaitGroup
			for i := range errs {
				p := storePackages()[i%2]
				replicas.Go(func() { errs[i] = errors.Join(p.migrate(t.Context(), db), p.open(t.Context(), db)) })
			}
			replicas.Wait()
			require.NoError(t, errors.Join(errs...))
		}
	})
}

func TestOtherSchemaVersionsAreRefused(t *testing.T) {
	db := newDB(t)
	for _, p := range storePackages() {
		require.ErrorContains(t, p.open(t.Context(), db), "call Migrate")
		require.NoError(t, p.migrate(t.Context(), db))
		execute(t, db, "INSERT INTO "+p.table+"_migrations VALUES (1000)")
		want := fmt.Sprintf("the schema of %s is at version 1000, and this program knows up to %d; upgrade the program", p.table, len(p.scripts))
		require.ErrorContains(t, p.migrate(t.Context(), db), want)
		require.ErrorContains(t, p.open(t.Context(), db), want)
	}
}

func TestLaterStepsRunOnceAndAllOrNone(t *testing.T) {
	ctx, db := t.Context(), newDB(t)
	schema := func(steps ...string) postgres.Schema { return postgres.Schema{Table: "things", Steps: steps} }
	const create, insert = "CREATE TABLE things (n integer);", "INSERT INTO things VALUES (1);"
	require.NoError(t, schema(create).Migrate(ctx, db))
	require.ErrorContains(t, schema(create, insert, "SELECT 1/0;").Migrate(ctx, db), "version 3")
	_, err := postgres.Open(ctx, db, schema(create, insert), longTimeout)
	require.ErrorContains(t, err, "is at version 1, and this program needs 2")

	for range 2 {
		require.NoError(t, schema(create, insert).Migrate(ctx, db))
	}
	var rows int
	require.NoError(t, db.QueryRow("SELECT count(*) FROM things").Scan(&rows))
	require.Equal(t, 1, rows)
}

func TestPrintedMigrationsDoWhatMigrateDoes(t *testing.T) {
	cluster := pgtest.New(t)
	byHand, byMigrate := cluster.NewDatabase(t, ""), cluster.NewDatabase(t, "")
	for _, p := range storePackages() {
		for _, script := range p.scripts {
			cluster.Client(t, "psql", byHand, "--no-psqlrc", "--command", script)
		}
	}
	migrated(t, byMigrate)
	require.Equal(t, schemaOf(t, cluster, byMigrate), schemaOf(t, cluster, byHand))

	// The host's program then needs no permission to change the schema.
	execute(t, pgtest.Open(t, "pgx", byHand), `CREATE ROLE app; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
		GRANT SELECT, INSERT, UPDATE, DELETE ON e2bnet_sandboxes, e2bnet_api_keys TO app;
		GRANT SELECT ON e2bnet_sandboxes_migrations, e2bnet_api_keys_migrations TO app`)
	db := pgtest.Open(t, "pgx", byHand+"&role=app")
	_, err := db.Exec("CREATE TABLE forbidden ()")
	require.ErrorContains(t, err, "permission denied")
	_, err = newService(t, newSandboxStore(t, db)).Create(t.Context(), sandbox.Spec{Owner: "team", TemplateID: "base", Timeout: time.Hour})
	require.NoError(t, err)
	require.NoError(t, newKeyStore(t, db).Create(t.Context(), apikey.Key{ID: "id"}))
}

func TestTablesStayInTheirPrefixAndSchema(t *testing.T) {
	url := pgtest.New(t).NewDatabase(t, "")
	db := migrated(t, url)
	var others int
	require.NoError(t, db.QueryRow(
		`SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname NOT LIKE 'e2bnet\_%'`).Scan(&others))
	require.Zero(t, others)

	execute(t, db, "CREATE SCHEMA staging")
	for _, db := range []*sql.DB{db, pgtest.Open(t, "pgx", url+"&search_path=staging")} {
		_, err := newSandboxStore(t, db).Create(t.Context(), sandbox.Sandbox{ID: "same"})
		require.NoError(t, err)
	}
}

// testdata/schema1.sql stands for users' databases, and never changes.
func TestDatabaseOfSchema1Opens(t *testing.T) {
	ctx, cluster := t.Context(), pgtest.New(t)
	old, fresh := cluster.NewDatabase(t, ""), cluster.NewDatabase(t, "")
	cluster.Client(t, "psql", old, "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", "testdata/schema1.sql")
	db := migrated(t, old)
	migrated(t, fresh)
	require.Equal(t, schemaOf(t, cluster, fresh), schemaOf(t, cluster, old), "a released migration has changed")

	keys, err := apikey.NewService(apikey.Options{Store: newKeyStore(t, db)})
	require.NoError(t, err)
	key, err := keys.Authenticate(ctx, "e2b_0123456789abcdef0123456789abcdef01234567")
	require.NoError(t, err)
	listed, err := keys.List(ctx, "équipe")
	require.NoError(t, err)
	require.Len(t, listed, 1)
	listed[0].LastUsed = key.LastUsed
	require.Equal(t, key, listed[0])

	sandboxes := newService(t, newSandboxStore(t, db), "the seal key of the format 1 fixtures")
	ids := idsOf(t, sandboxes.List(ctx, sandbox.Query{Owner: key.Team}))
	require.Len(t, ids, 1)
	sb, err := sandboxes.Get(ctx, sandbox.Ref{Owner: key.Team, ID: ids[0]})
	require.NoError(t, err)
	require.Equal(t, "a\x00b", sb.Metadata["nul"])
	require.Equal(t, "proxy-password", sb.Network.Egress.Proxy.Password.Reveal())

	store := newSandboxStore(t, db)
	require.Empty(t, idsOf(t, store.List(ctx, sandbox.Scan{DueBy: sb.DueAt.Add(-time.Microsecond)})))
	require.Equal(t, ids, idsOf(t, store.List(ctx, sandbox.Scan{DueBy: sb.DueAt})))
	require.Empty(t, idsOf(t, store.List(ctx, sandbox.Scan{After: sb.Cursor()})))
	require.Empty(t, idsOf(t, store.List(ctx, sandbox.Scan{After: sb.Cursor(), OldestFirst: true})))
	_, err = store.Update(ctx, sb)
	require.NoError(t, err)
}
