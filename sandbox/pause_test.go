package sandbox_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestResumeWakesOrOnlyExtends(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		resume := func(timeout, wantLeft time.Duration, wantWoke bool) {
			sb, woke, err := p.Resume(t.Context(), ref, sandbox.ResumeOptions{Timeout: timeout})
			require.NoError(t, err)
			assert.Equal(t, wantLeft, time.Until(sb.EndAt))
			assert.Equal(t, wantWoke, woke)
		}
		resume(time.Minute, time.Hour, false)
		resume(2*time.Hour, 2*time.Hour, false)
		_, _, err := p.Resume(t.Context(), ref, sandbox.ResumeOptions{OnlyIfPaused: true})
		require.ErrorIs(t, err, sandbox.ErrNotPaused)

		require.NoError(t, p.pause(ref))
		require.ErrorIs(t, p.pause(ref), sandbox.ErrNotRunning)
		require.ErrorIs(t, p.SetTimeout(t.Context(), ref, time.Minute), sandbox.ErrNotRunning)
		p.reconcileAfter(24 * time.Hour)
		p.requireInStep(sandbox.Paused)
		resume(time.Minute, time.Minute, true)
		p.requireInStep(sandbox.Running)
	})
}

func TestDuringAPauseAnotherIsAConflictAndAResumeWaits(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref, resumed := p.create(), make(chan error)
		p.once(sandboxtest.CallPause, func() error {
			assert.ErrorIs(t, p.pause(ref), sandbox.ErrConflict)
			assert.ErrorIs(t, p.resume(ref), sandbox.ErrConflict, "it does not wait for ever")
			go func() { resumed <- p.resume(ref) }()
			time.Sleep(time.Second)
			return nil
		})
		require.NoError(t, p.pause(ref))
		require.NoError(t, <-resumed)
		p.requireInStep(sandbox.Running)
	})
}

func TestAFailedPauseOrResumeEndsInStep(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.once(sandboxtest.CallPause, fail)
		require.ErrorIs(t, p.pause(ref), errFault)
		p.requireInStep(sandbox.Running)

		p.once(sandboxtest.CallPause, fail)
		p.once(sandboxtest.CallResume, fail)
		require.ErrorIs(t, p.pause(ref), errFault)
		p.reconcileAfter(0)
		p.requireInStep(sandbox.Paused)

		p.once(sandboxtest.CallResume, fail)
		require.ErrorIs(t, p.resume(ref), errFault)
		p.requireInStep(sandbox.Paused)

		p.once(sandboxtest.CallResume, fail)
		p.once(sandboxtest.CallPause, fail)
		require.ErrorIs(t, p.resume(ref), errFault)
		p.reconcileAfter(0)
		p.requireInStep(sandbox.Paused)

		p.once(sandboxtest.CallResume, func() error {
			p.store.Hook = hookstore.Failing("", errFault)
			return nil
		})
		require.ErrorIs(t, p.resume(ref), sandbox.ErrUnavailable)
		p.reconcileAfter(lease)
		p.requireInStep(sandbox.Paused)
	})
}

func TestASandboxThatTheRuntimeLostIsRemovedOnResume(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		require.NoError(t, p.pause(ref))
		require.NoError(t, p.runtime.Stop(t.Context(), p.get(ref)))
		require.ErrorIs(t, p.resume(ref), sandbox.ErrNotFound)
		p.requireInStep()
	})
}

func TestAKillBeatsAPause(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		early, late := p.create(), p.create()
		p.once(sandboxtest.CallPause, func() error { return p.replica.Kill(t.Context(), early) })
		require.ErrorIs(t, p.pause(early), sandbox.ErrNotFound)
		p.once(sandboxtest.CallPause, func() error {
			p.beforeUpdates(1, func() { require.NoError(t, p.replica.Kill(t.Context(), late)) })
			return nil
		})
		require.ErrorIs(t, p.pause(late), sandbox.ErrNotFound)
		p.requireInStep()
	})
}

// tardy carries out one call only after Reconcile has taken over.
type tardy struct {
	*sandboxtest.Runtime
	meanwhile func()
}

func (r *tardy) Resume(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	r.meanwhile()
	return r.Runtime.Resume(context.WithoutCancel(ctx), sb)
}

func TestAResumeThatLandsAfterItsDeadlineIsUndone(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		require.NoError(t, p.pause(ref))
		slow := p.another(func(o *sandbox.Options) { o.Pauser = &tardy{p.runtime, func() { p.reconcileAfter(lease) }} })
		_, _, err := slow.Resume(t.Context(), ref, sandbox.ResumeOptions{Timeout: time.Hour})
		require.ErrorIs(t, err, sandbox.ErrConflict)
		p.requireInStep(sandbox.Paused)
	})
}

func TestWhatThePlatformCannotDoIsRefused(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		plain := p.another(func(o *sandbox.Options) { o.Pauser = nil })
		require.ErrorIs(t, plain.Pause(t.Context(), ref, sandbox.PauseOptions{}), errors.ErrUnsupported)
		require.ErrorContains(t, p.Pause(t.Context(), ref, sandbox.PauseOptions{DiskOnly: true}), "memory:")
		require.ErrorContains(t, p.SetTimeout(t.Context(), ref, -1), "timeout:")
		require.NoError(t, p.pause(ref))
		_, _, err := plain.Resume(t.Context(), ref, sandbox.ResumeOptions{})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		_, _, err = p.Resume(t.Context(), ref, sandbox.ResumeOptions{DiskOnly: true})
		require.ErrorContains(t, err, "memory:")
		_, _, err = p.Resume(t.Context(), ref, sandbox.ResumeOptions{Timeout: -1})
		require.ErrorContains(t, err, "timeout:")
		p.requireInStep(sandbox.Paused)
	})
}

func TestExtendTimeoutNeverShortensOrWakes(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		require.NoError(t, p.ExtendTimeout(t.Context(), ref, time.Minute))
		assert.Equal(t, time.Hour, time.Until(p.get(ref).EndAt))
		require.NoError(t, p.ExtendTimeout(t.Context(), ref, 2*time.Hour))
		assert.Equal(t, 2*time.Hour, time.Until(p.get(ref).EndAt))
		require.ErrorContains(t, p.ExtendTimeout(t.Context(), ref, -1), "timeout:")
		require.ErrorIs(t, p.ExtendTimeout(t.Context(), sandbox.Ref{Owner: "blue", ID: ref.ID}, time.Hour), sandbox.ErrNotFound)
		require.NoError(t, p.pause(ref))
		require.ErrorIs(t, p.ExtendTimeout(t.Context(), ref, 3*time.Hour), sandbox.ErrNotRunning)
		p.requireInStep(sandbox.Paused)
	})
}
