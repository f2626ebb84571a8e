package sandbox_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// requireIdle checks that nothing is due before the sandbox's timeout.
func (p *platform) requireIdle(ref sandbox.Ref) {
	p.t.Helper()
	sb := p.stored(ref)
	require.Equal(p.t, sb.EndAt, sb.DueAt)
}

// Each operation reads the old ceiling, writes after RefreshNetworks has ended,
// and then cannot read the ceiling again.
func TestReconcileFindsANetworkThatARefreshMissed(t *testing.T) {
	for name, operation := range map[string]func(*platform, func()) sandbox.Ref{
		"create": func(p *platform, arm func()) sandbox.Ref {
			arm()
			return p.create()
		},
		"update": func(p *platform, arm func()) sandbox.Ref {
			ref := p.create(withEgress(only("a.example")))
			p.requireIdle(ref)
			arm()
			require.NoError(p.t, p.update(ref, network.Egress{}))
			return ref
		},
	} {
		t.Run(name, func(t *testing.T) {
			underCeiling(t, func(t *testing.T, p *platform, o *operator) {
				ref := operation(p, func() {
					o.after = func(ctx context.Context, _ sandbox.Sandbox) error {
						o.after = nil
						o.set("a.example")
						require.NoError(t, p.replica.RefreshNetworks(ctx))
						o.after = hang
						return nil
					}
				})
				o.after = nil
				p.reconcileAfter(time.Second)
				assert.Equal(t, []string{"a"}, p.reachable(ref))
				p.requireIdle(ref)
			})
		})
	}
}

func TestALateRefusalRestoresNothingAboveTheCeiling(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		ref := p.create()
		p.runtime.Before = func(_ context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
			if len(sb.Network.Egress.AllowOut) == 1 {
				return &network.ValidationError{}
			}
			return nil
		}
		p.once(sandboxtest.CallApplyNetwork, fail)
		o.set("a.example")
		require.ErrorIs(t, p.RefreshNetworks(t.Context()), sandbox.ErrNotApplied)
		p.reconcileAfter(time.Second)
		assert.Empty(t, p.reachable(ref))
		assert.Zero(t, p.get(ref).RequestedNetwork())
		p.requireIdle(ref)
	})
}

func TestAnUpdateDuringAnOutageOfTheCeilingIsCompletedAfterIt(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		o.ceiling = network.Egress{}
		ref := p.create(withEgress(only("a.example")))
		var reads atomic.Int64
		o.after = func(context.Context, sandbox.Sandbox) error {
			reads.Add(1)
			return errFault
		}
		require.NoError(t, p.update(ref, network.Egress{DenyOut: []string{"198.51.100.1"}}))
		stop := p.run()
		time.Sleep(time.Minute)
		stop()
		assert.NotContains(t, p.reachable(ref), "b")
		assert.Less(t, reads.Load(), int64(12), "Run backs off")

		o.after = nil
		p.reconcileAfter(time.Minute)
		assert.Equal(t, []string{"a", "b", "c"}, p.reachable(ref))
		p.requireIdle(ref)
	})
}

func TestReconcileOnAReplicaWithNoCeilingLiftsNone(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, _ *operator) {
		ref := p.create()
		p.rewrite(ref, func(sb *sandbox.Sandbox) { sb.Recovery.Recheck, sb.DueAt = true, time.Now() })
		require.NoError(t, p.another(func(o *sandbox.Options) { o.Ceiling = nil }).Reconcile(t.Context()))
		assert.Equal(t, []string{"a", "b"}, p.reachable(ref))
		p.requireIdle(ref)
	})
}

func TestAGuestThatFailsToPauseIsStillRechecked(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		ref := p.create(lasting(time.Second), func(s *sandbox.Spec) { s.Lifecycle.AutoPause = true })
		p.rewrite(ref, func(sb *sandbox.Sandbox) { sb.Recovery.Recheck = true })
		o.set("a.example")
		p.fails(sandboxtest.CallPause)
		time.Sleep(time.Second)
		require.ErrorIs(t, p.Reconcile(t.Context()), errFault)
		assert.Equal(t, []string{"a"}, p.reachable(ref))

		p.fails()
		p.reconcileAfter(time.Second)
		p.requireInStep(sandbox.Paused)
	})
}

func TestAResumeThatEndsBeforeItWakesTheGuestIsNoSuccess(t *testing.T) {
	for want, interfere := range map[error]func(*platform, sandbox.Ref){
		sandbox.ErrUnavailable: func(p *platform, _ sandbox.Ref) { p.store.Hook = hookstore.Failing("Update", errFault) },
		sandbox.ErrNotFound:    func(p *platform, ref sandbox.Ref) { require.NoError(p.t, p.replica.Kill(p.t.Context(), ref)) },
	} {
		underCeiling(t, func(t *testing.T, p *platform, o *operator) {
			ref, calls := p.create(), 0
			require.NoError(t, p.pause(ref))
			o.after = func(context.Context, sandbox.Sandbox) error {
				if calls++; calls == 2 {
					interfere(p, ref)
				}
				return nil
			}
			assert.ErrorIs(t, p.resume(ref), want)
		})
	}
}
