package flow

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// guaranteedBytes are each sandbox's whatever its neighbors hold.
	guaranteedBytes = 2 << 20
	// guaranteedSpareBytes keep a few of each sandbox's streams at full speed.
	guaranteedSpareBytes = 256 << 10
	// recheckEvery is how soon a waiter sees the memory that another sandbox has freed.
	recheckEvery = 100 * time.Millisecond
)

// memoryPool is Config.MaxBufferBytes.
type memoryPool struct {
	limit int64
	used  atomic.Int64
	spare atomic.Int64 // the part of used that TryTakeSpare gave
}

// Budget counts the bytes that one sandbox makes the gateway hold. A sandbox may hold
// no more than the node then has free. So one alone gets half of the node's memory,
// a second gets half of the rest, and there is always room for a modest neighbor.
type Budget struct {
	pool  *memoryPool
	used  atomic.Int64
	spare atomic.Int64  // not part of used
	turn  chan struct{} // has an element while a caller of Take is first in line
	freed chan struct{}
}

func (p *memoryPool) newBudget() *Budget {
	return &Budget{pool: p, turn: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

// TryTake takes n bytes, which the caller must give back, or returns false.
func (b *Budget) TryTake(n int) bool {
	own, total := b.used.Add(int64(n)), b.pool.used.Add(int64(n))
	if own <= guaranteedBytes || own <= b.pool.limit-total {
		return true
	}
	b.subtract(n)
	return false
}

// Take is TryTake, except that it waits until ctx ends. A caller that already holds
// bytes may be waiting for itself, so give ctx a deadline.
func (b *Budget) Take(ctx context.Context, n int) error {
	if b.TryTake(n) {
		return nil
	}
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for !b.TryTake(n) {
		select {
		case <-b.freed:
		case <-time.After(recheckEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Give returns n bytes.
func (b *Budget) Give(n int) {
	if b.subtract(n); len(b.turn) > 0 {
		select {
		case b.freed <- struct{}{}:
		default:
		}
	}
}

func (b *Budget) subtract(n int) {
	b.used.Add(-int64(n))
	b.pool.used.Add(-int64(n))
}

// TryTakeSpare is TryTake for bytes that only add speed. Give them back with GiveSpare.
// They have at most half of the node's memory, and are not counted as the sandbox's own,
// so that its downloads do not get its next connection refused.
func (b *Budget) TryTakeSpare(n int) bool {
	own, spare, total := b.spare.Add(int64(n)), b.pool.spare.Add(int64(n)), b.pool.used.Add(int64(n))
	if own <= guaranteedSpareBytes || own <= min(b.pool.limit/2-spare, b.pool.limit-total) {
		return true
	}
	b.GiveSpare(n)
	return false
}

// GiveSpare returns n bytes of TryTakeSpare.
func (b *Budget) GiveSpare(n int) {
	b.spare.Add(-int64(n))
	b.pool.spare.Add(-int64(n))
	b.pool.used.Add(-int64(n))
}

// Used returns the bytes that are taken, except for spare ones.
func (b *Budget) Used() int64 { return b.used.Load() }
