package flow

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachSandboxLeavesRoomForTheNext(t *testing.T) {
	const megabyte = 1 << 20
	pool := &memoryPool{limit: 64 * megabyte}
	var shares []int64
	for range 7 {
		b := pool.newBudget()
		for b.TryTake(megabyte) {
		}
		shares = append(shares, b.Used()/megabyte)
	}
	assert.Equal(t, []int64{32, 16, 8, 4, 2, 2, 2}, shares)
}

func TestTakeWaitsForMemoryThatAnySandboxFrees(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 4 * guaranteedBytes
		pool := &memoryPool{limit: 2 * size}
		own, other := pool.newBudget(), pool.newBudget()
		for _, holder := range []*Budget{other, own} {
			require.True(t, holder.TryTake(size))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			require.ErrorIs(t, own.Take(ctx, size), context.DeadlineExceeded)
			cancel()
			time.AfterFunc(time.Second, func() { holder.Give(size) })
			require.NoError(t, own.Take(t.Context(), size))
			own.Give(size)
		}
		assert.Zero(t, pool.used.Load())
	})
}

func TestSpareMemoryLeavesHalfOfTheNodes(t *testing.T) {
	const megabyte = 1 << 20
	pool := &memoryPool{limit: 64 * megabyte}
	first := pool.newBudget()
	for _, b := range []*Budget{first, pool.newBudget(), pool.newBudget(), pool.newBudget(), pool.newBudget(), pool.newBudget()} {
		for b.TryTakeSpare(megabyte) {
		}
	}
	assert.EqualValues(t, 31*megabyte, pool.used.Load())
	assert.True(t, first.TryTake(16*megabyte))
}
