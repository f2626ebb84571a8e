//go:build unix

package pgstores

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/pgtest"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/pgstore"
)

// A read and a delete have the same arguments. If a pooler mixes up two clients'
// statements, the ID of one client's read deletes a row.
func TestConcurrentReadsAndDeletesLoseNoRow(t *testing.T) {
	const workers, rows = 8, 1000
	inSetups(t, pooledSetups(), func(t *testing.T, empty func(*testing.T) *sql.DB) {
		ctx, db := t.Context(), empty(t)
		sandboxes, keys := newSandboxStore(t, db), newKeyStore(t, db)
		inParallel := func(work func(id string) error) error {
			errs := make([]error, workers)
			var running sync.WaitGroup
			for w := range workers {
				running.Go(func() {
					for i := w; i < rows; i += workers {
						if err := work(fmt.Sprint(i)); err != nil {
							errs[w] = err
						}
					}
				})
			}
			running.Wait()
			return errors.Join(errs...)
		}

		execute(t, db, fmt.Sprintf(`
			INSERT INTO e2bnet_sandboxes SELECT n::text::bytea, '', n, NULL, 'first', '{}' FROM generate_series(0, %[1]d) n;
			INSERT INTO e2bnet_api_keys SELECT n::text::bytea, n::text::bytea, '', '{}' FROM generate_series(0, %[1]d) n`, rows-1))
		err := inParallel(func(id string) error {
			sb, getErr := sandboxes.Get(ctx, id)
			deleteErr := sandboxes.Delete(ctx, "absent")
			key, keyErr := keys.Get(ctx, id)
			if err := keys.Delete(ctx, "absent"); !errors.Is(err, apikey.ErrNotFound) || sb.ID != id || key.ID != id {
				return errors.Join(fmt.Errorf("asked for %s, got sandbox %q and key %q", id, sb.ID, key.ID), err, getErr, keyErr)
			}
			return deleteErr
		})
		for _, table := range []string{"e2bnet_sandboxes", "e2bnet_api_keys"} {
			// Exec with no arguments is safe behind a pooler, with every driver.
			result, err := db.Exec("SELECT id FROM " + table)
			require.NoError(t, err)
			remaining, _ := result.RowsAffected()
			require.EqualValues(t, rows, remaining, table)
		}
		require.NoError(t, err)
	})
}

func TestPgxKeepsItsStatementCacheOnADirectConnection(t *testing.T) {
	db := newDB(t)
	db.SetMaxOpenConns(1)
	require.NoError(t, newSandboxStore(t, db).Delete(t.Context(), "absent"))
	var prepared int
	require.NoError(t, db.QueryRow("SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'DELETE%'").Scan(&prepared))
	require.Equal(t, 1, prepared)
}

// A pooler that is added while the program runs also loses prepared statements.
func TestStoreRecoversFromLostPreparedStatements(t *testing.T) {
	db := newDB(t)
	db.SetMaxOpenConns(1)
	store := newSandboxStore(t, db)
	for range 3 {
		require.NoError(t, store.Delete(t.Context(), "absent"))
		execute(t, db, "DEALLOCATE ALL")
	}
}

// wrappedPgx hides pgx from the stores, as tracing libraries do.
type wrappedPgx struct{}

type wrappedConn struct {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

func (wrappedPgx) Open(url string) (driver.Conn, error) {
	opened, err := stdlib.GetDefaultDriver().Open(url)
	if err != nil {
		return nil, err
	}
	conn := opened.(*stdlib.Conn)
	return wrappedConn{conn, conn, conn, conn}, nil
}

func init() { sql.Register("wrapped pgx", wrappedPgx{}) }

func TestWrappedPgxBehindAPoolerFailsAtStartupWithAFixThatWorks(t *testing.T) {
	const fix = "default_query_exec_mode=exec"
	cluster := pgtest.New(t)
	direct := cluster.NewDatabase(t, "")
	pooled := cluster.PgBouncer(t)(direct)
	migrated(t, direct)

	_, err := pgstore.New(t.Context(), pgtest.Open(t, "wrapped pgx", pooled), pgstore.Options{Timeout: longTimeout})
	require.ErrorContains(t, err, fix)
	for _, url := range []string{direct, pooled + "&" + fix} {
		store := newSandboxStore(t, pgtest.Open(t, "wrapped pgx", url))
		_, err := store.Get(t.Context(), "absent")
		require.ErrorIs(t, err, sandbox.ErrNotFound)
	}
}
