package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Reconcile makes one pass over what is due. It kills or pauses sandboxes that
// have timed out, applies networks that are only stored, ends transitions that
// are past their deadline, and removes sandboxes whose owning key is gone.
//
// Most hosts use [Service.Run] instead. Otherwise call Reconcile about once a
// second, on any or all replicas. It goes on after a failure, returns what
// failed, and tries again on the next pass. Each pass checks every key that owns
// a sandbox. A pass waits for the Runtime, so if that can hang, let passes
// overlap: together they keep to the bounds of Run.
func (s *Service) Reconcile(ctx context.Context) error {
	return s.pass(ctx, func(b *batch) {
		s.submitDue(ctx, b)
		if s.keyExists != nil {
			(&keySweep{Service: s, batch: b}).all(ctx)
		}
	})
}

// pass waits for the jobs that submit adds to a batch, and returns their errors.
func (s *Service) pass(ctx context.Context, submit func(*batch)) error {
	var failures failures
	b := &batch{ctx: ctx, work: s.reconcileOne, report: func(_ string, err error) { failures.add(err) }}
	submit(b)
	s.scheduler.wait(b)
	failures.add(ctx.Err())
	return failures.err()
}

func (s *Service) submitDue(ctx context.Context, b *batch) {
	for sb, err := range s.store.List(ctx, Scan{DueBy: now()}) {
		switch err = checkStored(&sb, err); {
		case err != nil && !sb.removable():
			b.report(sb.ID, err)
		case sb.expired(): // earlier failures were those of other work
			s.scheduler.submit(b, sb.ID, sb.Owner, 0)
		default:
			s.scheduler.submit(b, sb.ID, sb.Owner, sb.Recovery.Failures)
		}
	}
}

func (sb *Sandbox) expired() bool { return sb.State == Running && !sb.EndAt.After(now()) }

// reconcileOne claims the work with a write, so that only one replica does it.
func (s *Service) reconcileOne(j *job) error {
	ctx, cancel := context.WithTimeout(j.batch.ctx, s.timeout)
	defer cancel()
	started := time.Now()
	var work EventKind
	held, err := s.changeEvenIfDamaged(ctx, anyOwner(j.id), func(sb *Sandbox) (err error) {
		work, err = s.claim(sb)
		return err
	})
	if err == nil {
		err = s.perform(ctx, j, held, work)
	}
	switch {
	case errors.Is(err, errNotDue), errors.Is(err, errWithdrawn):
		return nil
	case isNotFound(err) && !errors.Is(err, ErrNotApplied): // someone else removed it
		return nil
	case err != nil:
		return fmt.Errorf("reconcile %s: %w", j.id, err)
	case work != "":
		s.observe(ctx, work, j.id, started, nil)
	}
	return nil
}

var errNotDue = errors.New("no work is due")

// claim takes the work that is due, and returns the event that will report it.
// Rechecking a network and freeing an ID are routine, and have no event.
func (s *Service) claim(sb *Sandbox) (EventKind, error) {
	switch {
	case sb.expired() && sb.Lifecycle.AutoPause:
		s.begin(sb, Pausing)
		sb.DiskOnly = sb.Lifecycle.DiskOnly
		return EventExpired, nil
	case sb.expired(), sb.damaged() && sb.dueBy(now()):
		s.beginKill(sb)
		return EventExpired, nil
	case !sb.dueBy(now()), sb.State == Running && !sb.networkPending():
		return "", errNotDue
	case sb.State == Running && sb.stillSealed():
		return "", s.sealer.open(sb) // never apply a network without its secrets
	case sb.State == Running:
		if sb.Recovery.RetryAt = s.leaseEnd(); sb.AppliedGeneration >= sb.Generation {
			return "", nil
		}
		return EventReapplied, nil
	case sb.State == Pausing, sb.State == Resuming:
		s.begin(sb, sb.State)
		sb.Recovery.Failures = max(sb.Recovery.Failures, 1) // the holder may have crashed
		return EventRecovered, nil
	}
	s.begin(sb, Stopping)
	switch {
	case sb.Recovery.Stopped:
		return "", nil
	case sb.Recovery.KeyGone:
		return EventKeyGone, nil
	}
	return EventRecovered, nil
}

// perform does the work that has been claimed.
func (s *Service) perform(ctx context.Context, j *job, held Sandbox, work EventKind) error {
	switch held.State {
	case Running:
		return s.reapply(ctx, j, held)
	case Stopping:
		op := s.backgroundOperation(AuditKill, CauseTimeout)
		err := s.remove(ctx, j, held)
		if work == EventExpired {
			op.record(ctx, &held, err)
		}
		return err
	}
	op := s.backgroundOperation(AuditPause, CauseTimeout)
	if work == EventRecovered {
		op.cause = CauseRecovery
		if held.AppliedGeneration < held.Generation && !held.stillSealed() {
			_ = s.apply(ctx, j, held) // the guest may be running, and may not pause this time either
		}
	}
	err := s.backToPaused(ctx, j, held)
	if work == EventExpired || err == nil {
		op.record(ctx, &held, err)
	}
	if err != nil && s.mayNeedRefresh(&held) { // only now, so that the ceiling delays no pause
		ctx, cancel := context.WithTimeout(j.batch.ctx, s.timeout)
		defer cancel()
		_ = s.recheckInBackground(ctx, j, held) // the next attempt repeats it
	}
	return err
}

// reapply applies and rechecks a stored network, and releases the claim if that fails.
func (s *Service) reapply(ctx context.Context, j *job, held Sandbox) (err error) {
	if held.AppliedGeneration < held.Generation {
		err = s.apply(ctx, j, held)
	}
	if err == nil && (held.Recovery.Recheck || s.mayNeedRefresh(&held)) { // a refusal sets Recheck too
		err = s.recheckInBackground(ctx, j, held)
	}
	if err == nil {
		return nil
	}
	ctx, cancel := s.detach(ctx)
	defer cancel()
	_, _ = s.changeFrom(ctx, held, func(sb *Sandbox) error {
		laterUpdate := sb.Generation != held.Generation && sb.AppliedGeneration < sb.Generation
		if sb.State != Running || laterUpdate || !sb.networkPending() {
			return errUnchanged
		}
		sb.Recovery.Failures = held.Recovery.Failures + 1
		sb.Recovery.RetryAt = j.retryAt(sb.Recovery.Failures)
		return nil
	})
	return err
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
