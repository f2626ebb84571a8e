//go:build unix

package pgstores

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/sandbox"
)

// meter adds up the time that an idle Service spends in its stores.
type meter struct {
	sandbox.Store
	keys         *apikey.Service
	spent, ticks atomic.Int64
}

func (m *meter) add(started time.Time) { m.spent.Add(int64(time.Since(started))) }

func (m *meter) List(ctx context.Context, scan sandbox.Scan) iter.Seq2[sandbox.Sandbox, error] {
	return func(yield func(sandbox.Sandbox, error) bool) {
		defer m.add(time.Now())
		if !scan.DueBy.IsZero() {
			m.ticks.Add(1)
		}
		m.Store.List(ctx, scan)(yield)
	}
}

func (m *meter) Owners(ctx context.Context, after string, limit int) ([]string, error) {
	defer m.add(time.Now())
	return m.Store.Owners(ctx, after, limit)
}

func (m *meter) keyExists(ctx context.Context, id string) (bool, error) {
	defer m.add(time.Now())
	return m.keys.Exists(ctx, id)
}

// newMeter returns stores with n sandboxes, ten for each key.
func newMeter(b *testing.B, kind string, n int) *meter {
	store, keyStore := sandbox.NewMemoryStore(), apikey.NewMemoryStore()
	addSandboxes := func(ownerOf func(int) string) {
		for i := range n {
			_, err := store.Create(b.Context(), running(i, ownerOf(i)))
			require.NoError(b, err)
		}
	}
	if kind == "postgres" {
		db := newDB(b, "fsync=off")
		store, keyStore = newSandboxStore(b, db), newKeyStore(b, db)
		addSandboxes = func(ownerOf func(int) string) {
			fill(b, db, n, ownerOf)
			execute(b, db, "VACUUM ANALYZE")
		}
	}
	keys, err := apikey.NewService(apikey.Options{MaxKeysPerTeam: -1, Store: keyStore})
	require.NoError(b, err)
	owners := make([]string, n/10)
	for i := range owners {
		key, _, err := keys.Create(b.Context(), apikey.Spec{Team: "team"})
		require.NoError(b, err)
		owners[i] = key.ID
	}
	addSandboxes(func(i int) string { return owners[i%len(owners)] })
	return &meter{Store: store, keys: keys}
}

// BenchmarkIdleRun reports the time that Service.Run spends in its stores each second,
// with 1,000 sandboxes and with 100,000. Each iteration takes a real second.
func BenchmarkIdleRun(b *testing.B) {
	for _, kind := range []string{"memory", "postgres"} {
		b.Run(kind, func(b *testing.B) {
			meters := []*meter{newMeter(b, kind, 1000), newMeter(b, kind, 100_000)}
			var services sync.WaitGroup
			defer services.Wait()
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			for _, m := range meters {
				service, err := sandbox.NewService(sandbox.Options{
					Store: m, StoreEncrypts: true, Runtime: idleRuntime{}, KeyExists: m.keyExists,
					OnEvent: func(_ context.Context, e sandbox.Event) { b.Errorf("not idle: %s: %v", e.Kind, e.Err) },
				})
				require.NoError(b, err)
				services.Go(func() { _ = service.Run(ctx) })
				time.Sleep(400 * time.Millisecond) // so that their ticks do not overlap
				m.spent.Store(0)                   // the first tick opens connections
				m.ticks.Store(0)
			}
			for b.Loop() {
				time.Sleep(time.Second)
			}
			perTick := func(m *meter) float64 { return float64(m.spent.Load()) / 1e3 / float64(m.ticks.Load()) }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(perTick(meters[0]), "µs/1k")
			b.ReportMetric(perTick(meters[1]), "µs/100k")
			b.ReportMetric(perTick(meters[1])/perTick(meters[0]), "ratio")
		})
	}
}
