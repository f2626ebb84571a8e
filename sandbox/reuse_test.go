package sandbox_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func inSlot(s *sandbox.Spec) { s.ID = "slot" }

func (p *platform) requireSlotTaken() {
	p.t.Helper()
	spec := baseSpec()
	inSlot(&spec)
	_, err := p.replica.Create(p.t.Context(), spec)
	require.ErrorIs(p.t, err, sandbox.ErrExists)
}

func TestAKilledIDStaysTakenForItsWholeLeaseWhateverFails(t *testing.T) {
	for name, stage := range map[string]func(*platform, sandbox.Ref){
		"a kill's Stop fails": func(p *platform, ref sandbox.Ref) {
			p.once(sandboxtest.CallStop, fail)
			require.Error(p.t, p.Kill(p.t.Context(), ref))
		},
		"an expiry's Stop fails": func(p *platform, _ sandbox.Ref) {
			p.once(sandboxtest.CallStop, fail)
			time.Sleep(time.Hour)
			require.Error(p.t, p.Reconcile(p.t.Context()))
		},
		"Stop fails for longer than a lease": func(p *platform, ref sandbox.Ref) {
			p.fails(sandboxtest.CallStop)
			require.Error(p.t, p.Kill(p.t.Context(), ref))
			time.Sleep(2 * lease)
			require.Error(p.t, p.Reconcile(p.t.Context()))
			p.fails()
		},
		"a failed create's Stop times out": func(p *platform, ref sandbox.Ref) {
			require.NoError(p.t, p.Kill(p.t.Context(), ref))
			p.reconcileAfter(lease)
			p.once(sandboxtest.CallStart, fail)
			p.once(sandboxtest.CallStop, func() error { return context.DeadlineExceeded })
			spec := baseSpec()
			inSlot(&spec)
			_, err := p.Create(p.t.Context(), spec)
			require.ErrorIs(p.t, err, errFault)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(t *testing.T, p *platform) {
				stage(p, p.create(inSlot))
				p.reconcileAfter(time.Second)
				assert.Empty(t, p.runtime.Guests(), "the guest stops at once")
				p.requireSlotTaken()
				p.reconcileAfter(lease - 2*time.Second)
				p.requireSlotTaken()
				p.reconcileAfter(time.Second)
				p.create(inSlot)
				p.requireInStep(sandbox.Running)
			})
		})
	}
}

func TestACleanKillIsNotReportedAsRecovered(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		require.NoError(t, p.Kill(t.Context(), p.create(repeatable)))
		p.fails(sandboxtest.CallStop) // there is no second Stop either
		p.reconcileAfter(lease)
		p.requireInStep()
		assert.Empty(t, p.events)
	})
}

func TestAStalledCallerSparesTheNextSandboxWithItsID(t *testing.T) {
	nextLife := func(p *platform) {
		p.reconcileAfter(lease)
		p.reconcileAfter(lease)
		spec := baseSpec()
		inSlot(&spec)
		_, err := p.replica.Create(p.t.Context(), spec)
		require.NoError(p.t, err)
	}
	t.Run("kill", func(t *testing.T) {
		onPlatform(t, func(t *testing.T, p *platform) {
			ref := p.create(inSlot)
			p.store.Hook = func(_ hookstore.Call, do func() error) error {
				err := do()
				if stored, _ := p.store.Inner.Get(t.Context(), ref.ID); stored.State == sandbox.Stopping {
					p.store.Hook = nil
					nextLife(p)
				}
				return err
			}
			_ = p.Kill(t.Context(), ref)
			p.requireInStep(sandbox.Running)
		})
	})
	t.Run("reconcile", func(t *testing.T) {
		onPlatform(t, func(t *testing.T, p *platform) {
			p.once(sandboxtest.CallStart, func() error { panic("crash") })
			require.Panics(t, func() { p.create(inSlot) })
			time.Sleep(lease)
			stalled := p.another(func(o *sandbox.Options) { o.Runtime = stallsAfterStop{p.runtime, func() { nextLife(p) }} })
			_ = stalled.Reconcile(t.Context())
			p.requireInStep(sandbox.Running)
		})
	})
}

type stallsAfterStop struct {
	*sandboxtest.Runtime
	meanwhile func()
}

func (r stallsAfterStop) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	defer r.meanwhile()
	return r.Runtime.Stop(ctx, sb)
}

func TestACreateThatARepeatHasReturnedIsKept(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		spec := baseSpec()
		repeatable(&spec)
		p.store.Hook = func(call hookstore.Call, do func() error) error {
			if err := do(); call.Sandbox.State != sandbox.Running {
				return err
			}
			_, err := p.replica.Create(t.Context(), spec)
			require.NoError(t, err)
			return errFault // the response to the commit is lost
		}
		_, err := p.Create(t.Context(), spec)
		require.NoError(t, err)
		p.requireInStep(sandbox.Running)
	})
}

func TestAGuestThatDoesNotStopLosesItsNetwork(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.fails(sandboxtest.CallStop)
		require.ErrorIs(t, p.Kill(t.Context(), ref), errFault)
		assert.Equal(t, []string{network.AllTraffic}, p.enforced(ref))
	})
}

// Such records do not count against the owner's limit, so any number can exist for a lease.
func TestARecordThatOnlyReservesItsIDIsSmall(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(repeatable, withMetadata(map[string]string{"large": strings.Repeat("x", 30<<10)}), func(s *sandbox.Spec) {
			s.Network.Egress.DenyOut = slices.Repeat([]string{"198.51.100.1"}, 200)
			s.IAM.Tokens = map[string]sandbox.IdentityToken{"aws": {Audience: strings.Repeat("x", 4096), Type: sandbox.TokenTypeJWTSVID}}
		})
		require.NoError(t, p.Kill(t.Context(), ref))
		text, err := json.Marshal(p.stored(ref))
		require.NoError(t, err)
		assert.Less(t, len(text), 1024)
	})
}

func TestTheNextSandboxWithAnIDGetsANewTrafficToken(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		private := func(s *sandbox.Spec) { s.Network.Ingress.AllowPublicTraffic = new(bool) }
		token := func(ref sandbox.Ref) string {
			return p.get(ref).Network.Ingress.TrafficToken(network.NewSecret("key"), ref.ID).Reveal()
		}
		ref := p.create(repeatable, private)
		first := token(ref)
		require.NoError(t, deny(t.Context(), p.Service, ref, "1.1.1.1"))
		require.NoError(t, p.pause(ref))
		require.NoError(t, p.resume(ref))
		assert.Equal(t, first, token(p.create(repeatable, private)), "a repeat finds the same sandbox")

		require.NoError(t, p.Kill(t.Context(), ref))
		p.reconcileAfter(lease)
		assert.NotEqual(t, first, token(p.create(repeatable, private)))
	})
}
