package sandbox_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// callsInFlight is the bound that Run's doc comment states.
const callsInFlight = 4096

// run starts Run, and returns a function that ends it.
func (p *platform) run() (stop func()) {
	ctx, cancel := context.WithCancel(p.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.ErrorIs(p.t, p.Run(ctx), context.Canceled) })
	return func() {
		cancel()
		running.Wait()
	}
}

// overlapPasses starts a Reconcile every second, as a host's own loop may.
func (p *platform) overlapPasses() (stop func()) {
	ctx, cancel := context.WithCancel(p.t.Context())
	var passes sync.WaitGroup
	passes.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			passes.Go(func() { _ = p.Reconcile(ctx) })
		}
	})
	return func() {
		cancel()
		passes.Wait()
	}
}

// gauge counts calls in flight, and remembers the most.
type gauge struct {
	mu        sync.Mutex
	now, most int
}

func (g *gauge) add(delta int) (most int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += delta
	g.most = max(g.most, g.now)
	return g.most
}

// hangs makes each call for a sandbox of the template "hung" wait.
func (p *platform) hangs(wait func(context.Context) error) *gauge {
	var calls gauge
	p.runtime.Before = func(ctx context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
		if sb.TemplateID != "hung" {
			return nil
		}
		calls.add(1)
		defer calls.add(-1)
		return wait(ctx)
	}
	return &calls
}

func untilDone(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (p *platform) isRunning(ref sandbox.Ref) bool {
	synctest.Wait()
	_, exists := p.runtime.Guest(ref.ID)
	return exists
}

func lasting(timeout time.Duration) func(*sandbox.Spec) {
	return func(s *sandbox.Spec) { s.Timeout = timeout }
}

func TestAThousandHungSandboxesDelayNoExpiryByMoreThanTwoTicks(t *testing.T) {
	const first = 1001 * time.Millisecond // just after a tick
	for name, c := range map[string]struct {
		owners  int
		applies bool
		start   func(*platform) func()
	}{
		"of the same owner":       {1, false, (*platform).run},
		"of many owners":          {1000, false, (*platform).run},
		"with hung applies":       {100, true, (*platform).run},
		"with overlapping passes": {100, false, (*platform).overlapPasses},
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(t *testing.T, p *platform) {
				p.fails(sandboxtest.CallApplyNetwork)
				for i := range 1000 {
					ref := p.create(lasting(first), func(s *sandbox.Spec) { s.TemplateID, s.Owner = "hung", fmt.Sprint(i%c.owners) })
					if c.applies {
						require.NoError(t, p.SetTimeout(t.Context(), ref, time.Hour))
						require.Error(t, deny(t.Context(), p.Service, ref, "1.1.1.1"))
					}
				}
				var healthy []sandbox.Ref
				for _, later := range []time.Duration{0, 3 * time.Second, 10 * time.Second} {
					healthy = append(healthy, p.create(lasting(first+later), func(s *sandbox.Spec) { s.Owner = "0" }))
				}
				deadlines := []time.Time{p.get(healthy[0]).EndAt, p.get(healthy[1]).EndAt, p.get(healthy[2]).EndAt}
				calls := p.hangs(untilDone)
				defer c.start(p)()
				for i, ref := range healthy {
					time.Sleep(time.Until(deadlines[i].Add(2 * time.Second)))
					assert.False(t, p.isRunning(ref), "healthy sandbox %d", i)
				}
				assert.LessOrEqual(t, calls.add(0), 2000, "one call for each sandbox, and one apply")
			})
		})
	}
}

func TestAnOwnerWhoseCallsIgnoreTheirContextLeavesRoomForOthers(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		for range 300 {
			p.create(lasting(time.Second), func(s *sandbox.Spec) { s.TemplateID, s.Owner = "hung", "blue" })
		}
		healthy, release := p.create(lasting(3*time.Second)), make(chan struct{})
		p.hangs(func(context.Context) error { <-release; return nil })
		defer p.run()()
		defer close(release)
		time.Sleep(4 * time.Second)
		assert.False(t, p.isRunning(healthy))
	})
}

func TestOwnersAreServedInTurn(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		for i := range 1000 {
			p.create(lasting(time.Millisecond), func(s *sandbox.Spec) { s.TemplateID, s.Owner = "hung", fmt.Sprint(i%2) })
		}
		last := p.create(lasting(time.Second))
		p.hangs(func(context.Context) error { time.Sleep(50 * time.Millisecond); return nil })
		time.Sleep(time.Second)
		defer p.run()()
		time.Sleep(60 * time.Millisecond)
		assert.False(t, p.isRunning(last), "it waited for more than one round of calls")
	})
}

func TestOnePassFinishesManySlowCalls(t *testing.T) {
	onPlatform(t, func(_ *testing.T, p *platform) {
		for range 200 {
			p.create(func(s *sandbox.Spec) { s.TemplateID = "hung" })
		}
		p.hangs(func(ctx context.Context) error {
			select {
			case <-time.After(3 * time.Second):
			case <-ctx.Done():
			}
			return ctx.Err()
		})
		p.reconcileAfter(time.Hour)
		p.requireInStep()
	})
}

func TestSlowCallsRunOnAndNoneIsCanceled(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		for range 500 {
			p.create(lasting(time.Second), func(s *sandbox.Spec) { s.TemplateID = "hung" })
		}
		var calls atomic.Int64
		p.hangs(func(ctx context.Context) error {
			calls.Add(1)
			select {
			case <-time.After(2 * time.Second):
			case <-ctx.Done():
			}
			return ctx.Err()
		})
		defer p.run()()
		time.Sleep(4 * time.Second)
		assert.Zero(t, len(p.runtime.Guests()))
		assert.EqualValues(t, 500, calls.Load())
	})
}

func TestCallsThatHangAreBounded(t *testing.T) {
	for owners, bound := range map[int]int{1: callsInFlight / 2, 3: callsInFlight} {
		onPlatform(t, func(t *testing.T, p *platform) {
			for i := range bound + 100 {
				p.create(lasting(time.Second), func(s *sandbox.Spec) { s.TemplateID, s.Owner = "hung", fmt.Sprint(i%owners) })
			}
			calls := p.hangs(untilDone)
			defer p.run()()
			time.Sleep(5 * time.Second)
			assert.Equal(t, bound, calls.add(0))
		}, limitedTo(sandbox.Limits{MaxSandboxesPerOwner: -1}))
	}
}

func TestWithNoOnEventFailuresAreLogged(t *testing.T) {
	var logged bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(lasting(time.Second))
		p.fails(sandboxtest.CallStop)
		stop := p.run()
		time.Sleep(2 * time.Second)
		stop()
		assert.Contains(t, logged.String(), ref.ID)
		assert.Contains(t, logged.String(), errFault.Error())
	}, func(o *sandbox.Options) { o.OnEvent = nil })
}

func TestRunBacksOffAndReportsFailures(t *testing.T) {
	for _, failing := range []sandboxtest.Call{sandboxtest.CallStop, sandboxtest.CallApplyNetwork} {
		onPlatform(t, func(t *testing.T, p *platform) {
			ref := p.create()
			var calls atomic.Int64
			var healed atomic.Bool
			p.runtime.Before = func(_ context.Context, call sandboxtest.Call, _ sandbox.Sandbox) error {
				if call != failing || healed.Load() {
					return nil
				}
				calls.Add(1)
				return errFault
			}
			if failing == sandboxtest.CallStop {
				require.Error(t, p.Kill(t.Context(), ref))
			} else {
				require.Error(t, deny(t.Context(), p.Service, ref, "1.1.1.1"))
			}
			stop := p.run()
			time.Sleep(5 * time.Minute)
			assert.InDelta(t, 19, calls.Load(), 7, "one attempt every 15 to 30 seconds, after a few quicker ones")
			healed.Store(true)
			time.Sleep(31 * time.Second)
			stop()
			assert.Contains(t, p.events, sandbox.EventReconcileFailed)
			assert.Contains(t, []sandbox.EventKind{sandbox.EventRecovered, sandbox.EventReapplied}, p.events[len(p.events)-1])
		})
	}
}

func TestAHungApplyIsClaimedAndDoesNotDelayItsOwnExpiry(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(lasting(10 * time.Second))
		p.fails(sandboxtest.CallApplyNetwork)
		require.Error(t, deny(t.Context(), p.Service, ref, "1.1.1.1"))
		var applies atomic.Int64
		p.runtime.Before = func(ctx context.Context, call sandboxtest.Call, _ sandbox.Sandbox) error {
			if call != sandboxtest.CallApplyNetwork {
				return nil
			}
			applies.Add(1)
			return untilDone(ctx)
		}
		stop := p.run()
		p.reconcileAfter(time.Second)
		time.Sleep(10 * time.Second)
		assert.False(t, p.isRunning(ref))
		assert.EqualValues(t, 1, applies.Load())
		start := time.Now()
		stop()
		assert.Zero(t, time.Since(start), "Run cancels its calls")
	})
}

func TestExpiryDoesNotWaitForTheKeySweep(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(ownedBy("key"), lasting(3*time.Second))
		defer p.run()()
		time.Sleep(4 * time.Second)
		assert.False(t, p.isRunning(ref))
	}, func(o *sandbox.Options) {
		o.KeyExists = func(ctx context.Context, _ string) (bool, error) { return false, untilDone(ctx) }
	})
}

func deletedKeysAreGone(checks *atomic.Int64) func(*sandbox.Options) {
	return func(o *sandbox.Options) {
		o.KeyExists = func(_ context.Context, keyID string) (bool, error) {
			checks.Add(1)
			return !strings.HasSuffix(keyID, "deleted"), nil
		}
	}
}

func TestTheKeySweepIsSpreadOutAndFindsEveryKey(t *testing.T) {
	var checks atomic.Int64
	onPlatform(t, func(t *testing.T, p *platform) {
		for i := range 250 {
			p.create(ownedBy(fmt.Sprint(i, map[bool]string{true: "deleted"}[i%50 == 0])))
		}
		defer p.run()()
		time.Sleep(time.Second / 2)
		assert.InDelta(t, 25, checks.Load(), 5)
		time.Sleep(10 * time.Second)
		assert.Len(t, p.runtime.Guests(), 245)
	}, deletedKeysAreGone(&checks))
}

func TestTheKeySweepDoesNotReadALargeTeamEverySecond(t *testing.T) {
	var checks atomic.Int64
	onPlatform(t, func(t *testing.T, p *platform) {
		for range 1000 {
			p.create(func(s *sandbox.Spec) { s.Owner = "team that looks deleted" })
		}
		p.Service = p.replica
		defer p.run()()
		time.Sleep(9500 * time.Millisecond)
		assert.EqualValues(t, 2, checks.Load())
	}, deletedKeysAreGone(&checks))
}

func TestKeyDeletedRemovesTheKeysSandboxesAtOnce(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		p.create(ownedBy("kept"))
		p.create(ownedBy("deleted"))
		stubborn := p.create(ownedBy("deleted"), func(s *sandbox.Spec) { s.TemplateID = "hung" })
		p.hangs(func(context.Context) error { return errFault })
		require.NoError(t, p.KeyDeleted(t.Context(), "kept"))
		require.ErrorIs(t, p.KeyDeleted(t.Context(), "deleted"), errFault)
		assert.Len(t, p.runtime.Guests(), 2)
		_, err := p.Get(t.Context(), stubborn)
		require.ErrorIs(t, err, sandbox.ErrNotFound)
		p.fails()
		p.reconcileAfter(0)
		p.requireInStep(sandbox.Running)
		assert.Equal(t, slices.Repeat([]sandbox.EventKind{sandbox.EventKeyGone}, 2), p.events)

		p.store.Hook = hookstore.Failing("", errFault)
		assert.NoError(t, p.another(func(o *sandbox.Options) { o.Store, o.KeyExists = p.store, nil }).KeyDeleted(t.Context(), "deleted"))
	}, deletedKeysAreGone(new(atomic.Int64)))
}
