package nftables

import (
	"context"
	"math"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// A lock is a read-write lock that serves callers in order, and that a caller
// can stop waiting for.
type lock struct{ weights *semaphore.Weighted }

const exclusive, shared = math.MaxInt32, 1

func newLock() lock { return lock{semaphore.NewWeighted(exclusive)} }

// hold runs work with the lock held, in the mode exclusive or shared.
func (l lock) hold(ctx context.Context, mode int64, work func() error) error {
	if l.weights.Acquire(ctx, mode) != nil {
		return context.Cause(ctx)
	}
	defer l.weights.Release(mode)
	return work()
}

// together runs several of n jobs at once, so that they share transactions and
// searches. Each of those costs the kernel a walk over the whole table.
func together(n int, job func(i int)) {
	const atOnce = 64
	var jobs errgroup.Group
	jobs.SetLimit(atOnce)
	for i := range n {
		jobs.Go(func() error { job(i); return nil })
	}
	_ = jobs.Wait()
}

// A queue lets concurrent callers share one piece of work. It has no goroutine:
// one of the callers does the work for all who are waiting.
type queue[T any] struct {
	// run handles at least the first job, and returns how many it handled.
	run func(jobs []T) int

	worker chan struct{} // full while a caller is in run
	mu     sync.Mutex
	jobs   []T
	done   []chan struct{} // one for each job
}

func newQueue[T any](run func([]T) int) *queue[T] {
	return &queue[T]{run: run, worker: make(chan struct{}, 1)}
}

// do returns once the job has been handled.
func (q *queue[T]) do(job T) {
	done := make(chan struct{})
	q.mu.Lock()
	q.jobs, q.done = append(q.jobs, job), append(q.done, done)
	q.mu.Unlock()
	for {
		select {
		case <-done:
			return
		case q.worker <- struct{}{}:
			q.workUnless(done)
		}
	}
}

func (q *queue[T]) workUnless(done <-chan struct{}) {
	defer func() { <-q.worker }()
	select {
	case <-done:
		return
	default:
	}
	q.mu.Lock()
	jobs := q.jobs
	q.mu.Unlock()

	handled := q.run(jobs)

	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.done[:handled] {
		close(c)
	}
	clear(q.jobs[:handled])
	q.jobs, q.done = q.jobs[handled:], q.done[handled:]
}
