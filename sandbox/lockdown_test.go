package sandbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func autoPause(s *sandbox.Spec) { s.Lifecycle.AutoPause = true }

func TestAGuestThatFailsToPauseCanBeLockedDown(t *testing.T) {
	for name, stage := range map[string]func(*platform, sandbox.Ref) error{
		"at the timeout": func(p *platform, _ sandbox.Ref) error {
			p.fails(sandboxtest.CallPause)
			time.Sleep(time.Hour)
			return p.Reconcile(p.t.Context())
		},
		"on request": func(p *platform, ref sandbox.Ref) error {
			p.fails(sandboxtest.CallPause, sandboxtest.CallResume)
			return p.pause(ref)
		},
		"after a failed resume": func(p *platform, ref sandbox.Ref) error {
			require.NoError(p.t, p.pause(ref))
			p.fails(sandboxtest.CallPause, sandboxtest.CallResume)
			return p.resume(ref)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(t *testing.T, p *platform) {
				ref := p.create(autoPause)
				require.ErrorIs(t, stage(p, ref), errFault)
				require.NoError(t, deny(t.Context(), p.Service, ref, "1.1.1.1"))
				assert.Equal(t, []string{"1.1.1.1"}, p.enforced(ref))

				p.once(sandboxtest.CallApplyNetwork, fail)
				require.ErrorIs(t, deny(t.Context(), p.Service, ref, network.AllTraffic), sandbox.ErrNotApplied)
				require.ErrorIs(t, p.Reconcile(t.Context()), errFault)
				assert.Equal(t, []string{network.AllTraffic}, p.enforced(ref), "Reconcile applies it, though it cannot pause")

				p.fails()
				p.reconcileAfter(0)
				p.requireInStep(sandbox.Paused)
			})
		})
	}
}

func TestDuringAPauseOnlyALockDownIsAccepted(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.once(sandboxtest.CallPause, func() error {
			assert.ErrorIs(t, deny(t.Context(), p.Service, ref, "1.1.1.1"), sandbox.ErrNotRunning)
			assert.NoError(t, deny(t.Context(), p.Service, ref, network.AllTraffic))
			assert.Equal(t, []string{network.AllTraffic}, p.enforced(ref))
			return nil
		})
		require.NoError(t, p.pause(ref))
		p.requireInStep(sandbox.Paused)
		require.ErrorIs(t, deny(t.Context(), p.Service, ref, network.AllTraffic), sandbox.ErrNotRunning)
	})
}

// ignoresPaused takes no network while a guest is paused, as a Runtime may.
type ignoresPaused struct{ *sandboxtest.Runtime }

func (r ignoresPaused) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	if guest, _ := r.Guest(sb.ID); guest.Paused {
		return nil
	}
	return r.Runtime.ApplyNetwork(ctx, sb)
}

func TestALockDownDuringAResumeSucceedsOnlyOnceItIsInForce(t *testing.T) {
	for takes, want := range map[time.Duration]error{time.Second: nil, 30 * time.Second: sandbox.ErrNotApplied} {
		onPlatform(t, func(t *testing.T, p *platform) {
			ref, done := p.create(), make(chan struct{})
			require.NoError(t, p.pause(ref))
			p.once(sandboxtest.CallResume, func() error {
				go func() {
					defer close(done)
					assert.ErrorIs(t, deny(t.Context(), p.replica, ref, network.AllTraffic), want)
					assert.Equal(t, want == nil, p.enforced(ref) != nil)
				}()
				time.Sleep(takes)
				return nil
			})
			require.NoError(t, p.resume(ref))
			assert.Equal(t, []string{network.AllTraffic}, p.enforced(ref))
			<-done
			p.requireInStep(sandbox.Running)
		}, func(o *sandbox.Options) { o.Runtime = ignoresPaused{o.Runtime.(*sandboxtest.Runtime)} })
	}
}

func TestEachResumeHasItsOwnDiskOnlySetting(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		require.NoError(t, p.pause(ref))
		var diskOnly []bool
		p.runtime.Before = func(_ context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
			if diskOnly = append(diskOnly, sb.DiskOnly); len(diskOnly) <= 2 {
				return errFault
			}
			return nil
		}
		_, _, err := p.Resume(t.Context(), ref, sandbox.ResumeOptions{Timeout: time.Hour, DiskOnly: true})
		require.ErrorIs(t, err, errFault)
		p.reconcileAfter(0)
		require.NoError(t, p.resume(ref))
		assert.Equal(t, []bool{true, false, false, false}, diskOnly, "Resume, Pause, Pause and Resume")
	}, func(o *sandbox.Options) { o.SupportsDiskOnly = true })
}
