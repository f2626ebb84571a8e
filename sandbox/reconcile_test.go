package sandbox_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestATimeoutKillsOrPausesOnceOnAnyReplica(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		p.create()
		paused := p.create(func(s *sandbox.Spec) { s.Lifecycle = sandbox.Lifecycle{AutoPause: true, DiskOnly: true} })
		require.NoError(t, p.SetTimeout(t.Context(), p.create(), 2*time.Hour))
		p.reconcileAfter(time.Hour - time.Second)
		p.requireInStep(sandbox.Running, sandbox.Running, sandbox.Running)

		time.Sleep(time.Second)
		var replicas sync.WaitGroup
		for _, service := range []*sandbox.Service{p.Service, p.replica} {
			replicas.Go(func() { assert.NoError(t, service.Reconcile(t.Context())) })
		}
		replicas.Wait()
		p.requireInStep(sandbox.Paused, sandbox.Running)
		assert.True(t, p.get(paused).DiskOnly)
		counts := map[sandbox.EventKind]int{}
		for _, kind := range p.events {
			counts[kind]++
		}
		assert.Equal(t, 2, counts[sandbox.EventExpired])
	}, func(o *sandbox.Options) { o.SupportsDiskOnly = true })
}

func TestAKillThatFailsIsFinishedByReconcile(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.once(sandboxtest.CallStop, fail)
		require.ErrorIs(t, p.Kill(t.Context(), ref), errFault)
		require.ErrorIs(t, p.resume(ref), sandbox.ErrNotFound)
		require.ErrorIs(t, p.pause(ref), sandbox.ErrNotFound)
		p.once(sandboxtest.CallStop, func() error { panic("host") })
		require.ErrorContains(t, p.Reconcile(t.Context()), "panic: host")
		p.reconcileAfter(lease)
		p.requireInStep()
	})
}

func ownedBy(keyID string) func(*sandbox.Spec) {
	return func(s *sandbox.Spec) { s.Owner, s.KeyID = keyID, keyID }
}

func TestReconcileRemovesOnlyTheSandboxesOfAKeyThatIsSurelyGone(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		for _, keyID := range []string{"kept", "gone", "unknown"} {
			p.create(ownedBy(keyID))
		}
		p.create(func(s *sandbox.Spec) { s.KeyID = "gone" }) // a team's
		require.NoError(t, p.pause(p.create(ownedBy("gone"))))
		assert.True(t, p.OwnedByKeys())
		require.ErrorIs(t, p.Reconcile(t.Context()), errFault)
		p.requireInStep(sandbox.Running, sandbox.Running, sandbox.Running)
		assert.Equal(t, []sandbox.EventKind{sandbox.EventKeyGone, sandbox.EventKeyGone}, p.events)
	}, func(o *sandbox.Options) {
		o.KeyExists = func(_ context.Context, keyID string) (bool, error) {
			if keyID == "unknown" {
				return false, errFault
			}
			return keyID == "kept", nil
		}
	})
}

func TestReconcileSparesAKeyMadeDuringItsPass(t *testing.T) {
	keys := map[string]bool{}
	onPlatform(t, func(t *testing.T, p *platform) {
		p.store.Hook = func(_ hookstore.Call, do func() error) error {
			p.store.Hook, keys["new"] = nil, true
			p.create(ownedBy("new"))
			return do()
		}
		require.NoError(t, p.Reconcile(t.Context()))
		p.requireInStep(sandbox.Running)
	}, func(o *sandbox.Options) {
		o.KeyExists = func(_ context.Context, keyID string) (bool, error) { return keys[keyID], nil }
	})
}

func TestReconcileReapsNothingWhileTheStoreIsDown(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		for range 12 {
			p.create()
		}
		time.Sleep(time.Hour)
		p.store.Hook = hookstore.Failing("", errFault)
		require.ErrorIs(t, p.Reconcile(t.Context()), sandbox.ErrUnavailable)
		p.store.Hook = hookstore.Failing("Update", errFault)
		require.ErrorContains(t, p.Reconcile(t.Context()), "and 2 more")
		assert.Len(t, p.runtime.Guests(), 12)
		p.reconcileAfter(0)
		p.requireInStep()
	})
}

func TestAGuestThatIsGoneForGoodIsRemoved(t *testing.T) {
	for name, notice := range map[string]func(*platform, sandbox.Ref) error{
		"an update": func(p *platform, ref sandbox.Ref) error { return deny(p.t.Context(), p.Service, ref, "1.1.1.1") },
		"a pause":   (*platform).pause,
		"Reconcile": func(p *platform, ref sandbox.Ref) error {
			p.once(sandboxtest.CallApplyNetwork, func() error { return sandbox.ErrNotFound }) // which may pass
			require.ErrorIs(p.t, deny(p.t.Context(), p.Service, ref, "1.1.1.1"), sandbox.ErrNotApplied)
			p.reconcileAfter(0)
			_, err := p.Get(p.t.Context(), ref)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			var audit []sandbox.AuditEvent
			onPlatform(t, func(t *testing.T, p *platform) {
				ref := p.create()
				p.runtime.Before = func(_ context.Context, call sandboxtest.Call, _ sandbox.Sandbox) error {
					if call == sandboxtest.CallStop || call == sandboxtest.CallStart {
						return nil
					}
					return fmt.Errorf("node 7: %w", sandbox.ErrGone)
				}
				err := notice(p, ref)
				require.ErrorIs(t, err, sandbox.ErrNotFound)
				require.NotErrorIs(t, err, sandbox.ErrNotApplied)
				p.requireInStep()
				assert.True(t, slices.ContainsFunc(audit, func(e sandbox.AuditEvent) bool { return e.Cause == sandbox.CauseLost }))
				p.create()
			}, limitedTo(sandbox.Limits{MaxSandboxesPerOwner: 1}), auditedInto(&audit))
		})
	}
}
