package kube

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// Work is a queue of objects to reconcile. Only one worker has a key at a time.
type Work[Key comparable] struct {
	workqueue.TypedRateLimitingInterface[Key]
}

// NewWork returns an empty queue.
func NewWork[Key comparable]() Work[Key] {
	return Work[Key]{workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[Key](50*time.Millisecond, 30*time.Second))}
}

// Run calls reconcile for each key that is added, until ctx ends. It logs a
// failure, and tries that key again after a delay that grows.
func (w Work[Key]) Run(ctx context.Context, reconcile func(context.Context, Key) error) {
	context.AfterFunc(ctx, w.ShutDown)
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for key, closed := w.Get(); !closed && ctx.Err() == nil; key, closed = w.Get() {
				if err := reconcile(ctx, key); err == nil {
					w.Forget(key)
				} else if ctx.Err() == nil {
					slog.Error("reconcile", "name", key, "err", err)
					w.AddRateLimited(key)
				}
				w.Done(key)
			}
		})
	}
	workers.Wait()
}

// Signal wakes the goroutines that wait for something to change. The zero value is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Notify makes each Await check its condition again.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Await returns when done reports true, or with an error when ctx ends.
func (s *Signal) Await(ctx context.Context, done func() bool) error {
	for {
		s.mu.Lock()
		if s.next == nil {
			s.next = make(chan struct{})
		}
		next := s.next
		s.mu.Unlock()
		if done() {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
