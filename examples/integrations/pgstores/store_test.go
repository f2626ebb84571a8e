//go:build unix

package pgstores

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	_ "github.com/lib/pq" // registers "postgres"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/apikey/apikeytest"
	keystore "github.com/e2bnet/e2bnet/apikey/pgstore"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/pgtest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/pgstore"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// longTimeout keeps a loaded machine from failing tests that are not about time.
const longTimeout = time.Minute

func newSandboxStore(t testing.TB, db *sql.DB) sandbox.Store {
	t.Helper()
	require.NoError(t, pgstore.Migrate(t.Context(), db))
	store, err := pgstore.New(t.Context(), db, pgstore.Options{Timeout: longTimeout})
	require.NoError(t, err)
	return store
}

func newKeyStore(t testing.TB, db *sql.DB) apikey.Store {
	t.Helper()
	require.NoError(t, keystore.Migrate(t.Context(), db))
	store, err := keystore.New(t.Context(), db, keystore.Options{Timeout: longTimeout})
	require.NoError(t, err)
	return store
}

func newDB(t testing.TB, settings ...string) *sql.DB {
	t.Helper()
	return pgtest.Open(t, "pgx", pgtest.New(t, settings...).NewDatabase(t, ""))
}

func execute(t testing.TB, db *sql.DB, statement string, args ...any) {
	t.Helper()
	_, err := db.Exec(statement, args...)
	require.NoError(t, err)
}

// idleRuntime does nothing, so that only the Service and its Store are at work.
type idleRuntime struct{}

func (idleRuntime) Start(context.Context, sandbox.Sandbox, sandbox.Spec) (sandbox.Instance, error) {
	return sandbox.Instance{}, nil
}
func (idleRuntime) ApplyNetwork(context.Context, sandbox.Sandbox) error { return nil }
func (idleRuntime) Stop(context.Context, sandbox.Sandbox) error         { return nil }

// newService derives a seal key from each name.
func newService(t testing.TB, store sandbox.Store, sealKeys ...string) *sandbox.Service {
	t.Helper()
	o := sandbox.Options{Store: store, StoreEncrypts: len(sealKeys) == 0, Runtime: idleRuntime{}, Profile: network.E2B()}
	o.Limits = sandbox.Limits{MaxMetadataBytes: -1, MaxMetadataEntries: -1, MaxSandboxesPerOwner: -1}
	for _, name := range sealKeys {
		o.SealKeys = append(o.SealKeys, network.NewSecret(fmt.Sprintf("%-32s", name)))
	}
	service, err := sandbox.NewService(o)
	require.NoError(t, err)
	return service
}

func idsOf(t testing.TB, list iter.Seq2[sandbox.Sandbox, error]) (ids []string) {
	t.Helper()
	for sb, err := range list {
		require.NoError(t, err)
		ids = append(ids, sb.ID)
	}
	return ids
}

// setup is a driver, a mode and a database that a host may have.
type setup struct {
	name, driver, database, parameters string
	connections                        int
	pooled                             bool
}

func pooledSetups() []setup {
	setups := []setup{
		{name: "pq", driver: "postgres"},
		{name: "pq binary_parameters", driver: "postgres", parameters: "&binary_parameters=yes"},
		{name: "pgx", driver: "pgx"},
		{name: "wrapped pgx", driver: "wrapped pgx", parameters: "&default_query_exec_mode=describe_exec"},
	}
	for _, mode := range []string{"cache_describe", "describe_exec", "exec", "simple_protocol"} {
		setups = append(setups, setup{name: "pgx " + mode, driver: "pgx", parameters: "&default_query_exec_mode=" + mode})
	}
	for i := range setups {
		setups[i].name += " behind PgBouncer"
		setups[i].pooled = true
	}
	return setups
}

// inEachSetup runs a test on direct connections, and on each driver's default
// mode behind PgBouncer.
func inEachSetup(t *testing.T, test func(t *testing.T, empty func(*testing.T) *sql.DB)) {
	inSetups(t, []setup{
		{name: "pgx", driver: "pgx"},
		{name: "pq", driver: "postgres"},
		{name: "simple protocol", driver: "pgx", parameters: "&default_query_exec_mode=simple_protocol"},
		{name: "serializable", driver: "pgx", parameters: "&default_transaction_isolation=serializable"},
		{name: "one connection", driver: "pgx", connections: 1},
		{name: "Latin-1 in Swedish order", driver: "pgx", database: "ENCODING LATIN1 LOCALE_PROVIDER icu ICU_LOCALE 'sv'"},
		{name: "pgx behind PgBouncer", driver: "pgx", pooled: true},
		{name: "pq behind PgBouncer", driver: "postgres", pooled: true},
	}, test)
}

// inSetups runs a test in each of the setups. Each call of empty drops all tables.
func inSetups(t *testing.T, setups []setup, test func(t *testing.T, empty func(*testing.T) *sql.DB)) {
	cluster := pgtest.New(t)
	for _, setup := range setups {
		t.Run(setup.name, func(t *testing.T) {
			url := cluster.NewDatabase(t, setup.database) + setup.parameters
			if setup.pooled {
				url = cluster.PgBouncer(t)(url)
			}
			db := pgtest.Open(t, setup.driver, url)
			db.SetMaxOpenConns(cmp.Or(setup.connections, 16))
			test(t, func(t *testing.T) *sql.DB {
				execute(t, db, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
				return db
			})
		})
	}
}

func TestStoresPassTheSuites(t *testing.T) {
	inEachSetup(t, func(t *testing.T, empty func(*testing.T) *sql.DB) {
		t.Run("sandboxes", func(t *testing.T) {
			sandboxtest.TestStore(t, func(t *testing.T) sandbox.Store { return newSandboxStore(t, empty(t)) })
		})
		t.Run("keys", func(t *testing.T) {
			apikeytest.TestStore(t, func(t *testing.T) apikey.Store { return newKeyStore(t, empty(t)) })
		})
	})
}

func TestAnyTextComesBackTheSame(t *testing.T) {
	var long strings.Builder // too long for an index entry, even when compressed
	for range 1000 {
		long.WriteString(apikey.NewToken())
	}
	texts := []string{"a\x00b", "a", "A", "é", "e\u0301", "名前🔑", `'); DROP TABLE e2bnet_sandboxes; --`, `\x41`, `\u0000`, "%", "$1", long.String()}

	inEachSetup(t, func(t *testing.T, empty func(*testing.T) *sql.DB) {
		ctx, db := t.Context(), empty(t)
		sandboxes := newService(t, newSandboxStore(t, db))
		keys, err := apikey.NewService(apikey.Options{Store: newKeyStore(t, db)})
		require.NoError(t, err)

		// An owner or team comes from the host's login, and need not be UTF-8.
		for i, owner := range append([]string{"\xff", "\xfe"}, texts...) {
			text := texts[i%len(texts)]
			_, err = sandboxes.Get(ctx, sandbox.Ref{Owner: owner, ID: owner})
			require.ErrorIs(t, err, sandbox.ErrNotFound)
			created, err := sandboxes.Create(ctx, sandbox.Spec{
				Owner: owner, TemplateID: text, Metadata: map[string]string{text: text}, Timeout: time.Hour,
			})
			require.NoError(t, err)
			got, err := sandboxes.Get(ctx, sandbox.Ref{Owner: owner, ID: created.ID})
			require.NoError(t, err)
			require.Equal(t, created, got)
			require.Equal(t, []string{created.ID}, idsOf(t, sandboxes.List(ctx, sandbox.Query{Owner: owner})))

			require.ErrorIs(t, keys.Delete(ctx, apikey.Key{Team: owner}, owner), apikey.ErrNotFound)
			key, _, err := keys.Create(ctx, apikey.Spec{Team: owner, Name: text})
			require.NoError(t, err)
			listed, err := keys.List(ctx, owner)
			require.NoError(t, err)
			require.Equal(t, []apikey.Key{key}, listed)
		}
	})
}

// Cursors come from clients, so any time and any bytes may be in one.
func TestOrderIsThatOfCursorCompare(t *testing.T) {
	ids := []string{"a", "B", "a\x00", "z", "å", "ä", "\xff", "-"}
	times := []time.Time{time.UnixMicro(-1), time.UnixMicro(0), time.UnixMicro(1)}
	odd := []time.Time{{}, time.Unix(0, -1), time.Unix(0, 1), time.Unix(0, 999), time.Unix(math.MaxInt64/2, 1), time.Unix(math.MinInt64/2, 0)}

	inEachSetup(t, func(t *testing.T, empty func(*testing.T) *sql.DB) {
		store, memory := newSandboxStore(t, empty(t)), sandbox.NewMemoryStore()
		for i, at := range times {
			for _, id := range ids {
				for _, s := range []sandbox.Store{store, memory} {
					_, err := s.Create(t.Context(), sandbox.Sandbox{ID: fmt.Sprint(id, i), Owner: "team", StartedAt: at, DueAt: at})
					require.NoError(t, err)
				}
			}
		}
		for _, at := range slices.Concat(times, odd) {
			for _, id := range []string{"", "a1", "a\x00", "ä", "\xff\xff"} {
				after := sandbox.Cursor{StartedAt: at, ID: id}
				for _, scan := range []sandbox.Scan{{After: after}, {After: after, OldestFirst: true, Owner: "team"}} {
					require.Equal(t, idsOf(t, memory.List(t.Context(), scan)), idsOf(t, store.List(t.Context(), scan)), "%+v", scan)
				}
			}
			due := sandbox.Scan{DueBy: at}
			require.ElementsMatch(t, idsOf(t, memory.List(t.Context(), due)), idsOf(t, store.List(t.Context(), due)), "%+v", due)
		}
	})
}

func TestLongestIDIsStoredAndALongerOneRefused(t *testing.T) {
	store := newSandboxStore(t, newDB(t))
	var id string
	for len(id) <= 2048 {
		id += apikey.NewToken()
	}
	_, err := store.Create(t.Context(), sandbox.Sandbox{ID: id[:2048], DueAt: time.Now()})
	require.NoError(t, err)
	_, err = store.Create(t.Context(), sandbox.Sandbox{ID: id[:2049]})
	require.ErrorContains(t, err, "has 2049 bytes; give at most 2048")
}

func TestDamagedRecordHidesNoOther(t *testing.T) {
	db := newDB(t)
	store := newSandboxStore(t, db)
	for _, id := range []string{"a", "b", "c"} {
		_, err := store.Create(t.Context(), sandbox.Sandbox{ID: id})
		require.NoError(t, err)
	}
	execute(t, db, `UPDATE e2bnet_sandboxes SET record = '{"startedAt": "hunter2"}' WHERE id = 'b'`)

	_, err := store.Get(t.Context(), "b")
	require.ErrorIs(t, err, sandbox.ErrUnreadable)
	require.NotContains(t, err.Error(), "hunter2")
	var seen []string
	for sb, err := range store.List(t.Context(), sandbox.Scan{}) {
		seen = append(seen, fmt.Sprint(sb.ID, " ", err != nil))
	}
	require.Equal(t, []string{"c false", "b true", "a false"}, seen)
}

func TestRotatingTheSealKey(t *testing.T) {
	ctx, store := t.Context(), newSandboxStore(t, newDB(t))
	proxy := &network.Proxy{Address: "proxy.example.com:1080", Username: "user", Password: network.NewSecret("hunter2")}
	var refs []sandbox.Ref
	for i := range 300 { // several batches, unencrypted and encrypted with the old key
		sb, err := newService(t, store, []string{"old"}[:i%2]...).Create(ctx, sandbox.Spec{
			Owner: "team", TemplateID: "base", Timeout: time.Hour, Network: network.Config{Egress: network.Egress{Proxy: proxy}},
		})
		require.NoError(t, err)
		refs = append(refs, sandbox.Ref{Owner: sb.Owner, ID: sb.ID})
	}
	before, err := store.Get(ctx, refs[1].ID)
	require.NoError(t, err)
	_, err = newService(t, store, "new").UpdateNetwork(ctx, refs[1], network.Update{}, sandbox.UpdateOptions{})
	require.ErrorIs(t, err, sandbox.ErrUnreadable)
	after, err := store.Get(ctx, refs[1].ID)
	require.NoError(t, err)
	require.Equal(t, before, after, "a wrong key changes nothing")

	require.NoError(t, newService(t, store, "new", "old").Reseal(ctx))
	for _, ref := range refs {
		sb, err := newService(t, store, "new").Get(ctx, ref)
		require.NoError(t, err)
		require.Equal(t, proxy, sb.Network.Egress.Proxy)
		_, err = newService(t, store, "old").Get(ctx, ref)
		require.ErrorIs(t, err, sandbox.ErrUnreadable)
	}
}
