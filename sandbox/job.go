package sandbox

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"
)

// errInterrupted is for a call that was canceled to make room for other work.
var errInterrupted = errors.New("interrupted to make room for other work")

// job is one attempt at the work that is due on a sandbox. Code that serves both
// requests and jobs takes a *job, which is nil for a request.
type job struct {
	jobKey
	owner string
	batch *batch

	mu            sync.Mutex
	cancelCall    context.CancelFunc // set during a call of the Runtime
	callStarted   time.Time
	interruptedAt time.Time
}

type jobKey struct {
	id string
	// level is the number of attempts that have failed, up to maxLevel.
	level int
	// ownBatch is set for a batch with ownWork.
	ownBatch *batch
}

func levelOf(failures int) int { return min(max(failures, 0), maxLevel) }

// call makes a call of the Runtime that the scheduler may interrupt.
func (j *job) call(ctx context.Context, sb Sandbox, method func(context.Context, Sandbox) error) error {
	if err := ctx.Err(); err != nil {
		return err // after the deadline, the ID may belong to another sandbox
	}
	if j == nil {
		return method(ctx, sb.forRuntime())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if j.batch.continuous {
		defer context.AfterFunc(j.batch.ctx, cancel)()
	}
	if j.interrupted() {
		return errInterrupted
	}
	j.setCall(cancel)
	defer j.setCall(nil)
	err := method(ctx, sb.forRuntime())
	if err != nil && j.interrupted() {
		return errors.Join(errInterrupted, err)
	}
	return err
}

func (j *job) setCall(cancel context.CancelFunc) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cancelCall, j.callStarted = cancel, time.Now()
}

// progress returns when the current call started, and when the job was
// interrupted. Either may be zero.
func (j *job) progress() (callStarted, interruptedAt time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.cancelCall == nil {
		return time.Time{}, j.interruptedAt
	}
	return j.callStarted, j.interruptedAt
}

func (j *job) interrupted() bool {
	_, at := j.progress()
	return !at.IsZero()
}

func (j *job) interrupt() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.cancelCall != nil {
		j.interruptedAt = time.Now()
		j.cancelCall()
	}
}

// retryAt returns when to try failed work again. Only Run backs off: a host
// that calls Reconcile sets the pace itself.
func (j *job) retryAt(failures int) time.Time {
	if j == nil || !j.batch.continuous {
		return now()
	}
	longest := min(tick<<levelOf(failures-1), maxBackoff)
	return endAfter(longest/2 + rand.N(longest/2))
}

// batch is the jobs of one call of Run, Reconcile, KeyDeleted or RefreshNetworks.
type batch struct {
	ctx context.Context
	// continuous is set for Run, which backs off, and cancels its calls when ctx ends.
	continuous bool
	// ownWork is set if another batch's job for the same sandbox cannot stand in.
	ownWork bool
	work    func(*job) error
	report  func(id string, err error)
	jobs    sync.WaitGroup
}
