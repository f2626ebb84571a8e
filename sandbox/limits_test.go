package sandbox_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func limitedTo(limits sandbox.Limits) func(*sandbox.Options) {
	return func(o *sandbox.Options) { o.Limits = limits }
}

func requireOverLimit(t *testing.T, err error, message string) {
	t.Helper()
	var invalid *network.ValidationError
	require.ErrorAs(t, err, &invalid)
	assert.Equal(t, network.CodeLimit, invalid.Problems[0].Code)
	assert.ErrorContains(t, invalid, message)
}

func (p *platform) tryCreate(edit func(*sandbox.Spec)) error {
	spec := baseSpec()
	edit(&spec)
	_, err := p.Create(p.t.Context(), spec)
	return err
}

func withMetadata(metadata map[string]string) func(*sandbox.Spec) {
	return func(s *sandbox.Spec) { s.Metadata = metadata }
}

func TestARefusalNamesTheLimit(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		requireOverLimit(t, p.tryCreate(withMetadata(map[string]string{"a": "", "b": "", "c": ""})), "metadata: has 3 entries, and the limit is 2")
		requireOverLimit(t, p.tryCreate(withMetadata(map[string]string{"é": "1234567"})), "metadata: has 9 bytes of keys and values, and the limit is 8")
		ref := p.create(withMetadata(map[string]string{"a": "123", "b": "123"}))

		const tooLong = time.Hour + time.Second
		_, _, resumed := p.Resume(t.Context(), ref, sandbox.ResumeOptions{Timeout: tooLong})
		for _, err := range []error{
			p.tryCreate(lasting(tooLong)), p.SetTimeout(t.Context(), ref, tooLong), p.ExtendTimeout(t.Context(), ref, tooLong), resumed,
		} {
			requireOverLimit(t, err, "timeout: is 1h0m1s, and the limit is 1h0m0s; give at most 3600 seconds")
		}
		assert.Equal(t, time.Hour, time.Until(p.get(ref).EndAt))
		p.requireInStep(sandbox.Running)
	}, limitedTo(sandbox.Limits{MaxMetadataBytes: 8, MaxMetadataEntries: 2, MaxTimeout: time.Hour}))
}

func TestZeroLimitsAreTheRecommendedOnesAndMinusOneIsNone(t *testing.T) {
	entries := map[string]string{}
	for i := range 257 {
		entries[strconv.Itoa(i)] = ""
	}
	excesses := map[string]func(*sandbox.Spec){
		"is 720h0m0s":    lasting(68 * 365 * 24 * time.Hour),
		"limit is 32768": withMetadata(map[string]string{"a": strings.Repeat("x", 900_000)}),
		"limit is 256":   withMetadata(entries),
		"limit of 2000":  func(*sandbox.Spec) {},
	}
	onPlatform(t, func(t *testing.T, p *platform) {
		for range 2000 {
			p.create()
		}
		for message, excess := range excesses {
			requireOverLimit(t, p.tryCreate(excess), message)
		}
		p.Service = p.another(limitedTo(sandbox.Limits{MaxMetadataBytes: -1, MaxMetadataEntries: -1, MaxSandboxesPerOwner: -1, MaxTimeout: -1}))
		for _, excess := range excesses {
			require.NoError(t, p.tryCreate(excess))
		}
	})
}

func TestAWrappedStoreIsNotListedToCountSandboxes(t *testing.T) {
	onPlatform(t, func(_ *testing.T, p *platform) {
		p.store.Hook = hookstore.Failing("List", errFault)
		p.Service = p.another(func(o *sandbox.Options) { o.Store = struct{ sandbox.Store }{p.store} })
		p.create()
	}, limitedTo(sandbox.RecommendedLimits()))
}

func TestAnOwnersSandboxesAreCountedUntilTheyStop(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		require.NoError(t, p.pause(p.create()))
		ref := p.create(repeatable)
		requireOverLimit(t, p.tryCreate(inSlot), "limit of 2 sandboxes")
		require.NoError(t, p.tryCreate(repeatable), "a repeated create needs no room")
		p.create(ownedBy("blue"))

		p.once(sandboxtest.CallStop, fail)
		require.Error(t, p.Kill(t.Context(), ref))
		requireOverLimit(t, p.tryCreate(inSlot), "limit of 2 sandboxes")
		p.reconcileAfter(0)
		p.create()
	}, limitedTo(sandbox.Limits{MaxSandboxesPerOwner: 2}))
}

func TestParallelCreatesFillTheLimitExactlyAndAreNotSerialized(t *testing.T) {
	for _, limit := range []int{20, 1000} {
		onPlatform(t, func(t *testing.T, p *platform) {
			p.store.Hook = func(_ hookstore.Call, do func() error) error {
				time.Sleep(time.Millisecond)
				defer time.Sleep(time.Millisecond)
				return do()
			}
			var clients sync.WaitGroup
			start := time.Now()
			for i := range 50 {
				clients.Go(func() {
					time.Sleep(time.Duration(i) * 100 * time.Microsecond)
					_ = p.tryCreate(func(*sandbox.Spec) {})
				})
			}
			clients.Wait()
			assert.Len(t, p.runtime.Guests(), min(limit, 50))
			if limit > 50 {
				assert.Less(t, time.Since(start), 12*time.Millisecond, "on the fake clock")
			}
		}, limitedTo(sandbox.Limits{MaxSandboxesPerOwner: limit}))
	}
}

// BenchmarkIdleSecond does the work of one tick of Run in each iteration.
func BenchmarkIdleSecond(b *testing.B) {
	for _, sandboxes := range []int{1000, 100_000} {
		service := withSandboxes(b, sandboxes, sandbox.Limits{})
		b.Run(fmt.Sprint(sandboxes, "-sandboxes"), func(b *testing.B) {
			second := service.IdleSecond(b.Context())
			b.ReportAllocs()
			for b.Loop() {
				second()
			}
		})
	}
}

func BenchmarkCreateUnderALimit(b *testing.B) {
	for _, limit := range []int{-1, 1 << 30} {
		service := withSandboxes(b, 10_000, sandbox.Limits{MaxSandboxesPerOwner: limit})
		b.Run(fmt.Sprint("limit-", limit), func(b *testing.B) {
			for b.Loop() {
				_, err := service.Create(b.Context(), baseSpec())
				require.NoError(b, err)
			}
		})
	}
}

// withSandboxes returns a Service with n sandboxes, ten for each key.
func withSandboxes(b *testing.B, n int, limits sandbox.Limits) *sandbox.Service {
	keys := map[string]bool{}
	service, err := sandbox.NewService(sandbox.Options{
		Store: sandbox.NewMemoryStore(), Runtime: &sandboxtest.Runtime{}, Limits: limits,
		KeyExists: func(_ context.Context, keyID string) (bool, error) { return keys[keyID], nil },
	})
	require.NoError(b, err)
	for i := range n {
		spec := baseSpec()
		ownedBy(fmt.Sprint("key-", i/10))(&spec)
		keys[spec.KeyID] = true
		_, err := service.Create(b.Context(), spec)
		require.NoError(b, err)
	}
	return service
}
