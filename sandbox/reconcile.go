package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Reconcile makes one pass over what is due. It kills or pauses sandboxes that
// have timed out, removes entries that have expired, applies networks that are only
// stored, ends transitions that are past their deadline, and removes sandboxes whose
// owning key is gone.
//
// Most hosts use [Service.Run] instead. Otherwise call Reconcile about once a
// second, on any or all replicas. It goes on after a failure, returns what
// failed, and tries again on the next pass. Each pass checks every key that owns
// a sandbox. A pass waits for the Runtime, so if that can hang, let passes
// overlap: together they keep to the bounds of Run.
func (s *Service) Reconcile(ctx context.Context) error {
	return s.pass(ctx, s.reconcileOne, func(b *batch) {
		s.submitDue(ctx, b, 0)
		if s.keyExists != nil {
			(&keySweep{Service: s, batch: b}).all(ctx)
		}
	})
}

// pass waits for the jobs that submit adds to a batch, and returns their errors.
func (s *Service) pass(ctx context.Context, work func(*job) error, submit func(*batch)) error {
	var failures failures
	b := &batch{ctx: ctx, work: work, report: func(_ string, err error) { failures.add(err) }}
	submit(b)
	s.scheduler.wait(b)
	failures.add(ctx.Err())
	return failures.err()
}

// submitDue submits a job for each record that is due. It returns those that will be
// due within lookahead, and whether any of either kind is due for an entry that expires.
func (s *Service) submitDue(ctx context.Context, b *batch, lookahead time.Duration) (upcoming []*job, expiring bool) {
	at := now()
	for sb, err := range s.store.List(ctx, Scan{DueBy: at.Add(lookahead)}) {
		if err = checkStored(&sb, err); err != nil && !sb.removable() {
			b.report(sb.ID, err)
			continue
		}
		j := dueJob(&sb, at, b)
		if expiring = expiring || j.expired; sb.dueBy(at) {
			s.scheduler.submit(j)
		} else {
			upcoming = append(upcoming, j)
		}
	}
	return upcoming, expiring
}

func dueJob(sb *Sandbox, at time.Time, b *batch) *job {
	if sb.DueAt.After(at) {
		at = sb.DueAt
	}
	j := &job{jobKey: jobKey{id: sb.ID, state: sb.State}, owner: sb.Owner, dueAt: at, batch: b}
	j.timedOut, j.expired = sb.timedOut(at), sb.storedNetwork().expiredBy(at)
	j.retry = sb.Recovery.Failures > 0 && !j.timedOut && !j.expired // or else the failures are of other work
	return j
}

func (s *Service) reconcileOne(j *job) error {
	ctx, started, t := j.batch.ctx, time.Now(), s.newTask(j)
	held, err := s.writeInBackground(dueChange{}, t)
	if err != nil {
		return jobError("reconcile", j, err)
	}
	op, work := s.backgroundOperation(AuditPause, CauseTimeout), t.event
	if _, err = s.sync(ctx, held, t); errors.Is(err, errClosed) { // reported as a failed apply, and audited
		err = nil
	}
	switch {
	case work == EventExpired && held.State == Stopping:
		op.action = AuditKill
		op.record(ctx, &held, err)
	case work == EventExpired:
		op.record(ctx, &held, err)
	case t.event == EventRecovered && held.State != Stopping && err == nil:
		op.cause = CauseRecovery
		op.record(ctx, &held, nil)
	}
	if err == nil && t.event != "" {
		s.observe(ctx, t.event, j.id, started, nil)
	}
	return jobError("reconcile", j, err)
}

func (s *Service) writeInBackground(c change, t *task) (Sandbox, error) {
	ctx, cancel := context.WithTimeout(t.job.batch.ctx, s.timeout)
	defer cancel()
	return s.write(ctx, anyOwner(t.job.id), c, t)
}

// jobError is nil for a sandbox that someone else has removed.
func jobError(verb string, j *job, err error) error {
	if err == nil || isNotFound(err) && !errors.Is(err, ErrNotApplied) {
		return nil
	}
	return fmt.Errorf("%s %s: %w", verb, j.id, err)
}

// failures keeps the first few errors of a pass, and counts the rest.
type failures struct {
	mu      sync.Mutex
	first   []error
	omitted int
}

func (f *failures) add(err error) {
	const keep = 10
	if err == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.first) < keep {
		f.first = append(f.first, err)
	} else {
		f.omitted++
	}
}

func (f *failures) err() error {
	if f.omitted > 0 {
		return fmt.Errorf("%w\nand %d more", errors.Join(f.first...), f.omitted)
	}
	return errors.Join(f.first...)
}
