package sandbox_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestARetryWinsAVersionConflictAndKeepsTheOtherWrite(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.beforeUpdates(1, func() { require.NoError(t, p.replica.SetTimeout(t.Context(), ref, time.Minute)) })
		require.NoError(t, deny(t.Context(), p.Service, ref, "1.1.1.1"))
		sb := p.get(ref)
		assert.Equal(t, []string{"1.1.1.1"}, sb.Network.Egress.DenyOut)
		assert.Equal(t, time.Now().Add(time.Minute).UTC(), sb.EndAt)
		assert.Equal(t, []sandbox.EventKind{sandbox.EventConflict}, p.events)
		p.requireInStep(sandbox.Running)
	})
}

func TestRetriesRunOutAndChangeNothing(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.beforeUpdates(100, func() { require.NoError(t, deny(t.Context(), p.replica, ref, "2.2.2.2")) })
		require.ErrorIs(t, deny(t.Context(), p.Service, ref, "1.1.1.1"), sandbox.ErrConflict)
		assert.Len(t, p.events, 5)
		assert.Equal(t, []string{"2.2.2.2"}, p.get(ref).Network.Egress.DenyOut)
		p.requireInStep(sandbox.Running)
	}, func(o *sandbox.Options) { o.Retry.Attempts = 5 })
}

func TestEachAttemptChecksTheStateAgain(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		paused, killed := p.create(), p.create()
		p.beforeUpdates(1, func() { require.NoError(t, p.replica.Pause(t.Context(), paused, sandbox.PauseOptions{})) })
		require.ErrorIs(t, deny(t.Context(), p.Service, paused, "1.1.1.1"), sandbox.ErrNotRunning)
		p.beforeUpdates(1, func() { require.NoError(t, p.replica.Kill(t.Context(), killed)) })
		require.ErrorIs(t, deny(t.Context(), p.Service, killed, "1.1.1.1"), sandbox.ErrNotFound)
		assert.Empty(t, p.get(paused).Network.Egress.DenyOut)
		p.requireInStep(sandbox.Paused)
	})
}

func TestADelayedApplyDoesNotUndoALaterOne(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.once(sandboxtest.CallApplyNetwork, func() error { return deny(t.Context(), p.Service, ref, "2.2.2.2") })
		require.NoError(t, deny(t.Context(), p.Service, ref, "1.1.1.1"))
		sb := p.get(ref)
		assert.Equal(t, []string{"2.2.2.2"}, sb.Network.Egress.DenyOut)
		assert.EqualValues(t, 3, sb.AppliedGeneration)
		p.requireInStep(sandbox.Running)
	})
}

func TestAStoredNetworkThatFailedToApplyIsRepaired(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.once(sandboxtest.CallApplyNetwork, fail)
		require.ErrorIs(t, deny(t.Context(), p.Service, ref, "1.1.1.1"), sandbox.ErrNotApplied)
		p.once(sandboxtest.CallApplyNetwork, fail)
		require.ErrorIs(t, p.Reconcile(t.Context()), errFault)
		p.reconcileAfter(0)
		p.requireInStep(sandbox.Running)
		p.reconcileAfter(0)
		assert.Equal(t, []sandbox.EventKind{sandbox.EventApplyFailed, sandbox.EventApplyFailed, sandbox.EventReapplied}, p.events)
	})
}

func TestAnApplyNeitherWakesNorRevivesASandbox(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		paused, killed := p.create(), p.create()
		p.once(sandboxtest.CallApplyNetwork, func() error { return p.Kill(t.Context(), killed) })
		require.ErrorIs(t, deny(t.Context(), p.Service, killed, "1.1.1.1"), sandbox.ErrNotFound)

		p.once(sandboxtest.CallApplyNetwork, func() error {
			require.NoError(t, p.pause(paused))
			return errFault
		})
		require.NoError(t, deny(t.Context(), p.Service, paused, "1.1.1.1"))
		require.NoError(t, p.resume(paused))
		p.requireInStep(sandbox.Running)
	})
}

func TestAnUpdateOutlivesItsRequest(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		ctx, hangUp := context.WithCancel(t.Context())
		p.beforeUpdates(1, hangUp)
		require.NoError(t, deny(ctx, p.Service, ref, "1.1.1.1"))
		p.requireInStep(sandbox.Running)
	})
}

func TestARefusedUpdateChangesNothingAndHoldsNoLock(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		before := p.get(ref)
		require.ErrorAs(t, deny(t.Context(), p.Service, ref, "a.com"), new(*network.ValidationError))
		require.ErrorIs(t, deny(t.Context(), p.Service, sandbox.Ref{Owner: "blue", ID: ref.ID}, "1.1.1.1"), sandbox.ErrNotFound)
		require.ErrorIs(t, deny(t.Context(), p.Service, sandbox.Ref{ID: ref.ID}, "1.1.1.1"), sandbox.ErrNotFound)
		_, err := p.UpdateNetwork(t.Context(), ref, network.Update{Ingress: network.Ingress{MaskRequestHost: "a"}}, sandbox.UpdateOptions{})
		require.ErrorContains(t, err, "maskRequestHost")
		_, err = p.UpdateNetwork(t.Context(), ref, network.Update{}, sandbox.UpdateOptions{Precondition: func(sandbox.Sandbox) error { return errFault }})
		require.ErrorIs(t, err, errFault)
		assert.Panics(t, func() {
			_, _ = p.UpdateNetwork(t.Context(), ref, network.Update{}, sandbox.UpdateOptions{Precondition: func(sandbox.Sandbox) error { panic("host") }})
		})
		assert.Equal(t, before, p.get(ref))
		assert.NoError(t, deny(t.Context(), p.Service, ref, "1.1.1.1"))
	})
}

func TestAWriterQueuedBehindAHungStoreGivesUp(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref, first := p.create(), make(chan error)
		p.store.Hook = func(hookstore.Call, func() error) error {
			time.Sleep(time.Hour)
			return errFault
		}
		go func() { first <- p.Kill(t.Context(), ref) }()
		synctest.Wait()
		start := time.Now()
		require.ErrorIs(t, deny(t.Context(), p.Service, ref, "1.1.1.1"), sandbox.ErrUnavailable)
		assert.Equal(t, time.Minute, time.Since(start))
		assert.ErrorIs(t, <-first, sandbox.ErrUnavailable)
	})
}

func TestRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := 0
		failing := func(context.Context) error {
			attempts++
			return errFault
		}
		require.Equal(t, errFault, sandbox.Retry{}.Do(t.Context(), failing))
		assert.Equal(t, 1, attempts)

		retry := sandbox.Retry{IsConflict: func(error) bool { return true }}
		attempts, start := 0, time.Now()
		err := retry.Do(t.Context(), failing)
		require.ErrorIs(t, err, sandbox.ErrConflict)
		require.ErrorIs(t, err, errFault)
		assert.Equal(t, 24, attempts)
		assert.Less(t, time.Since(start), 2*time.Second)

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		retry.Delay = time.Hour
		assert.ErrorIs(t, retry.Do(ctx, failing), context.DeadlineExceeded)
	})
}
