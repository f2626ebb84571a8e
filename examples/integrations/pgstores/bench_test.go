//go:build unix

package pgstores

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/pgtest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// interleave runs two functions alternately, and returns the mean time of each in µs.
func interleave(b *testing.B, first, second func()) (firstMicros, secondMicros float64) {
	var spent [2]time.Duration
	work := [2]func(){first, second}
	for round := 0; b.Loop(); round++ {
		for _, i := range [2]int{round % 2, 1 - round%2} {
			started := time.Now()
			work[i]()
			spent[i] += time.Since(started)
		}
	}
	b.ReportMetric(0, "ns/op") // the sum of both means nothing
	return spent[0].Seconds() * 1e6 / float64(b.N), spent[1].Seconds() * 1e6 / float64(b.N)
}

// One update is a read and two writes: the new network, and that it is applied.
const (
	directRead  = "SELECT id, owner, started_at, due_at, version, record FROM e2bnet_sandboxes WHERE id = $1"
	directWrite = "UPDATE e2bnet_sandboxes SET due_at = $1, version = $2, record = $3, stopped = $4 WHERE id = $5 AND version = $6"
)

// updateDirectly sends the SQL of an update and does nothing else: it neither
// validates, decodes nor encodes, and sets no time limit.
func updateDirectly(db *sql.DB, id []byte) error {
	var owner, record []byte
	var startedAt, dueAt int64
	var version string
	if err := db.QueryRow(directRead, id).Scan(new([]byte), &owner, &startedAt, &dueAt, &version, &record); err != nil {
		return err
	}
	for _, due := range []int64{time.Now().UnixMicro(), dueAt} {
		next := fmt.Sprintf("%026d", time.Now().UnixNano())
		result, err := db.Exec(directWrite, due, next, record, false, id, version)
		if err != nil {
			return err
		}
		if n, _ := result.RowsAffected(); n != 1 {
			return sandbox.ErrConflict
		}
		version = next
	}
	return nil
}

func updateThrough(service *sandbox.Service, id string) error {
	update := network.Update{Egress: network.Egress{AllowOut: []string{"api.example.com"}, DenyOut: []string{network.AllTraffic}}}
	_, err := service.UpdateNetwork(context.Background(), sandbox.Ref{Owner: "team", ID: id}, update, sandbox.UpdateOptions{})
	return err
}

func oneTeam(int) string { return "team" }

type statementLog struct{ statements []string }

func (l *statementLog) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	l.statements = append(l.statements, data.SQL)
	return ctx
}

func (*statementLog) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestTheBenchmarkComparesTheSameSQL(t *testing.T) {
	config, err := pgx.ParseConfig(pgtest.New(t).NewDatabase(t, ""))
	require.NoError(t, err)
	var log statementLog
	config.Tracer = &log
	db := stdlib.OpenDB(*config)
	defer db.Close()
	service := newService(t, newSandboxStore(t, db))
	fill(t, db, 1, oneTeam)
	id := running(0, "team").ID

	log.statements = nil
	require.NoError(t, updateThrough(service, id))
	require.NoError(t, updateDirectly(db, []byte(id)))
	require.Equal(t, slices.Repeat([]string{directRead, directWrite, directWrite}, 2), log.statements)
}

// BenchmarkUpdate reports Service.UpdateNetwork's rate as a share of its SQL's.
// Each writer has a sandbox of its own. With fsync off, no wait for the disk
// hides the library's work.
func BenchmarkUpdate(b *testing.B) {
	const each = 20
	for _, fsync := range []string{"fsync=on", "fsync=off"} {
		for _, writers := range []int{1, 8} {
			b.Run(fmt.Sprint("postgres/", fsync, "/writers=", writers), func(b *testing.B) {
				db := newDB(b, fsync)
				service := newService(b, newSandboxStore(b, db))
				fill(b, db, 1000, oneTeam)
				round := func(update func(id string) error) func() {
					return func() {
						var writing sync.WaitGroup
						for w := range writers {
							id := running(w, "team").ID
							writing.Go(func() {
								for range each {
									if err := update(id); err != nil {
										b.Error(err)
									}
								}
							})
						}
						writing.Wait()
					}
				}
				library, direct := interleave(b,
					round(func(id string) error { return updateThrough(service, id) }),
					round(func(id string) error { return updateDirectly(db, []byte(id)) }))
				b.ReportMetric(float64(writers*each)*1e6/library, "updates/s")
				b.ReportMetric(float64(writers*each)*1e6/direct, "direct/s")
				b.ReportMetric(direct/library, "ratio")
			})
		}
	}
	b.Run("memory", func(b *testing.B) {
		service, id := newService(b, filledMemory(b, 1000)), running(0, "team").ID
		for b.Loop() {
			require.NoError(b, updateThrough(service, id))
		}
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "updates/s")
	})
}

// fourTeams gives each team more than two pages even among 1,000.
func fourTeams(i int) string { return []string{"team", "b", "c", "d"}[i%4] }

func filledMemory(b *testing.B, n int) sandbox.Store {
	store := sandbox.NewMemoryStore()
	for i := range n {
		_, err := store.Create(b.Context(), running(i, fourTeams(i)))
		require.NoError(b, err)
	}
	return store
}

func filledPostgres(b *testing.B, n int) sandbox.Store {
	db := newDB(b, "fsync=on")
	store := newSandboxStore(b, db)
	fill(b, db, n, fourTeams)
	execute(b, db, "VACUUM ANALYZE") // or else autovacuum does it during the measurement
	return store
}

// BenchmarkScale reports costs among 100,000 sandboxes as multiples of those
// among 1,000. Teams own the sandboxes.
func BenchmarkScale(b *testing.B) {
	const few, many = 1000, 100_000
	fullPage := func(b *testing.B, service *sandbox.Service, after sandbox.Cursor) {
		if listed := page(b, service, sandbox.Query{Owner: "team", After: after}); listed <= 100 {
			b.Fatalf("the page has %d sandboxes", listed)
		}
	}
	for _, store := range []struct {
		name   string
		filled func(*testing.B, int) sandbox.Store
	}{{"memory", filledMemory}, {"postgres", filledPostgres}} {
		b.Run(store.name, func(b *testing.B) {
			small, large := newService(b, store.filled(b, few)), newService(b, store.filled(b, many))
			compare := func(name string, work func(b *testing.B, service *sandbox.Service, size int)) {
				b.Run(name, func(b *testing.B) {
					amongFew, amongMany := interleave(b, func() { work(b, small, few) }, func() { work(b, large, many) })
					b.ReportMetric(amongFew, "µs/1k")
					b.ReportMetric(amongMany, "µs/100k")
					b.ReportMetric(amongMany/amongFew, "ratio")
				})
			}
			compare("first_page", func(b *testing.B, s *sandbox.Service, _ int) { fullPage(b, s, sandbox.Cursor{}) })
			compare("middle_page", func(b *testing.B, s *sandbox.Service, size int) { fullPage(b, s, running(size*3/5, "").Cursor()) })
			compare("idle_reconcile", func(b *testing.B, s *sandbox.Service, _ int) {
				if err := s.Reconcile(b.Context()); err != nil {
					b.Fatal(err)
				}
			})
		})
	}
}
