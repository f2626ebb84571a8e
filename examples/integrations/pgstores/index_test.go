//go:build unix

package pgstores

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// running returns the i-th of many sandboxes that started long ago.
func running(i int, owner string) sandbox.Sandbox {
	end := time.Date(2200, 1, 1, 0, 0, i, 0, time.UTC)
	return sandbox.Sandbox{
		Format: 1, ID: fmt.Sprintf("%020d", i), Owner: owner, TemplateID: "base", State: sandbox.Running,
		Metadata: map[string]string{"user": "someone"}, Generation: 1, AppliedGeneration: 1,
		Network:   network.Config{Egress: network.Egress{AllowOut: []string{"api.example.com"}, DenyOut: []string{network.AllTraffic}}},
		StartedAt: time.Unix(int64(i), 0).UTC(), EndAt: end, DueAt: end,
	}
}

// fill adds running sandboxes far faster than a Create for each would.
func fill(t testing.TB, db *sql.DB, n int, ownerOf func(i int) string) {
	t.Helper()
	ids, owners, records := make([][]byte, n), make([][]byte, n), make([][]byte, n)
	starts, dues := make([]int64, n), make([]int64, n)
	for i := range n {
		sb := running(i, ownerOf(i))
		record, err := json.Marshal(sb)
		require.NoError(t, err)
		ids[i], owners[i], records[i] = []byte(sb.ID), []byte(sb.Owner), record
		starts[i], dues[i] = sb.StartedAt.UnixMicro(), sb.DueAt.UnixMicro()
	}
	execute(t, db, `INSERT INTO e2bnet_sandboxes (id, owner, started_at, due_at, record, version)
		SELECT *, 'first' FROM unnest($1::bytea[], $2::bytea[], $3::bigint[], $4::bigint[], $5::bytea[])`, ids, owners, starts, dues, records)
}

// rowsRead returns how many of a table's rows PostgreSQL reads for work. The db
// must have one connection.
func rowsRead(t *testing.T, db *sql.DB, table string, work func()) int {
	t.Helper()
	total := func() (n int) {
		execute(t, db, "SELECT pg_stat_force_next_flush()")
		require.NoError(t, db.QueryRow("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = $1", table).Scan(&n))
		return n
	}
	before := total()
	work()
	return total() - before
}

// Owners have very different sizes. Each plan that PostgreSQL may choose for a prepared
// statement is tried, with and without statistics.
func TestListingAndReconcileReadFewRows(t *testing.T) {
	const sandboxes, few = 20_000, 200
	for name, ownerOf := range map[string]func(int) string{
		"one owner of all": func(int) string { return "big" },
		"one among many":   func(i int) string { return []string{"big", fmt.Sprint(i)}[i%2] },
	} {
		t.Run(name, func(t *testing.T) {
			db := newDB(t, "autovacuum=off", "max_parallel_workers_per_gather=0")
			db.SetMaxOpenConns(1)
			store := newSandboxStore(t, db)
			service := newService(t, store)
			fill(t, db, sandboxes, ownerOf)
			middle := running(sandboxes/2, "").Cursor()

			for _, setup := range []string{
				"SET plan_cache_mode = force_custom_plan", "SET plan_cache_mode = force_generic_plan",
				"ANALYZE", "SET plan_cache_mode = force_custom_plan",
			} {
				execute(t, db, setup)
				for _, q := range []sandbox.Query{
					{Owner: "big"}, {Owner: "big", After: middle}, {Owner: "big", OldestFirst: true}, {Owner: "1"}, {Owner: "new"},
					{AnyOwner: true}, {AnyOwner: true, OldestFirst: true, After: middle},
				} {
					var listed int
					read := rowsRead(t, db, "e2bnet_sandboxes", func() { listed = page(t, service, q) })
					require.GreaterOrEqual(t, read, listed, "the count of rows does not work")
					require.Less(t, read, few, "after %s: %+v", setup, q)
				}
				read := rowsRead(t, db, "e2bnet_sandboxes", func() { require.NoError(t, service.Reconcile(t.Context())) })
				require.Less(t, read, few, "after %s: Reconcile", setup)

				read = rowsRead(t, db, "e2bnet_sandboxes", func() {
					for owner, want := range map[string]bool{"big": true, "1": false, "new": false} {
						full, err := store.OwnsAtLeast(t.Context(), owner, 50)
						require.NoError(t, err)
						require.Equal(t, want, full, owner)
					}
					for _, after := range []string{"", "big"} {
						_, err := store.Owners(t.Context(), after, 25)
						require.NoError(t, err)
					}
				})
				require.Less(t, read, few, "after %s: owners", setup)
			}
		})
	}
}

func TestKeysAreFoundByIndex(t *testing.T) {
	db := newDB(t, "autovacuum=off")
	db.SetMaxOpenConns(1)
	store := newKeyStore(t, db)
	execute(t, db, `INSERT INTO e2bnet_api_keys SELECT n::text::bytea, n::text::bytea, n::text::bytea,
		json_build_object('hash', n::text)::text::bytea FROM generate_series(1, 20000) n`)
	require.Equal(t, 3, rowsRead(t, db, "e2bnet_api_keys", func() {
		_, err := store.Get(t.Context(), "7")
		require.NoError(t, err)
		_, err = store.GetByHash(t.Context(), "7")
		require.NoError(t, err)
		_, err = store.List(t.Context(), "7")
		require.NoError(t, err)
	}))
}

// page reads what the API reads for a page of 100, which is one more.
func page(t testing.TB, service *sandbox.Service, q sandbox.Query) (listed int) {
	for _, err := range service.List(t.Context(), q) {
		if err != nil {
			t.Fatal(err)
		}
		if listed++; listed > 100 {
			break
		}
	}
	return listed
}
