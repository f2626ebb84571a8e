package apikey

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func succeed(context.Context) error { return nil }

func never(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		t.Error("a step ran that must not")
		return nil
	}
}

func TestATombstonedKeyIsRefusedBeforeTheCreate(t *testing.T) {
	var refused []string
	fence := Fence{OnRefuse: func(keyID string) { refused = append(refused, keyID) }}
	fence.Revoke("gone")
	fence.Revoke("gone")
	require.ErrorIs(t, fence.Guard(t.Context(), "gone", never(t), never(t)), ErrRevoked)
	require.NoError(t, fence.Guard(t.Context(), "kept", succeed, never(t)))
	assert.Equal(t, []string{"gone"}, refused)
	assert.Len(t, fence.expiries, 1)
}

func TestNothingHidesADeletionFromACreateInFlight(t *testing.T) {
	for name, hide := range map[string]func(*Fence, context.CancelFunc){
		"plain":   func(*Fence, context.CancelFunc) {},
		"hung up": func(_ *Fence, hangUp context.CancelFunc) { hangUp() },
		"expired": func(f *Fence, _ context.CancelFunc) { time.Sleep(time.Hour); f.Revoke("other") },
		"evicted": func(f *Fence, _ context.CancelFunc) { f.Revoke("a"); f.Revoke("b") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fence, undone := &Fence{Capacity: 2}, false
				ctx, hangUp := context.WithCancel(t.Context())
				defer hangUp()
				err := fence.Guard(ctx, "key", func(ctx context.Context) error {
					fence.Revoke("key")
					hide(fence, hangUp)
					assert.ErrorIs(t, fence.Guard(ctx, "key", never(t), never(t)), ErrRevoked)
					return nil
				}, func(ctx context.Context) error {
					undone = ctx.Err() == nil
					return nil
				})
				require.ErrorIs(t, err, ErrRevoked)
				assert.True(t, undone)
				assert.Empty(t, fence.pins)
			})
		})
	}
}

func TestTheSecondCheckAsksTheStore(t *testing.T) {
	down, stuck := errors.New("store is down"), errors.New("cannot undo")
	undo := func(context.Context) error { return stuck }

	fence := &Fence{KeyExists: func(context.Context, string) (bool, error) { return false, nil }}
	err := fence.Guard(t.Context(), "key", succeed, undo)
	require.ErrorIs(t, err, ErrRevoked)
	require.ErrorIs(t, err, stuck)

	fence = &Fence{KeyExists: func(context.Context, string) (bool, error) { return false, down }}
	err = fence.Guard(t.Context(), "key", succeed, undo)
	require.ErrorIs(t, err, down)
	require.ErrorIs(t, err, stuck)
	assert.NotErrorIs(t, err, ErrRevoked)
}

func TestAFailedOrPanickingCreateLeavesNoPin(t *testing.T) {
	var fence Fence
	failure := errors.New("no room")
	require.ErrorIs(t, fence.Guard(t.Context(), "key", func(context.Context) error { return failure }, never(t)), failure)
	assert.Panics(t, func() { _ = fence.Guard(t.Context(), "key", func(context.Context) error { panic("host") }, never(t)) })
	assert.Empty(t, fence.pins)
}

func TestATombstoneExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fence := Fence{TTL: time.Minute}
		fence.Revoke("key")
		time.Sleep(time.Minute - 1)
		require.ErrorIs(t, fence.Guard(t.Context(), "key", succeed, succeed), ErrRevoked)
		time.Sleep(time.Nanosecond)
		require.NoError(t, fence.Guard(t.Context(), "key", succeed, succeed))
		assert.Empty(t, fence.tombstones)
	})
}

func TestAMillionDeletionsStayWithinTheBound(t *testing.T) {
	var fence Fence
	for i := range 1_000_000 {
		fence.Revoke(strconv.Itoa(i))
	}
	assert.Len(t, fence.tombstones, defaultCapacity)
	assert.Less(t, cap(fence.expiries), 2*defaultCapacity)
	assert.ErrorIs(t, fence.Guard(t.Context(), "999999", never(t), never(t)), ErrRevoked)
}
