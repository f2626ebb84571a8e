package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// task is one caller's work on one sandbox.
type task struct {
	facts
	job *job // nil for a request
	// savedAt is a time before the caller's latest write. A call that ends within the
	// Service's Timeout of it cannot reach a later sandbox with the same ID.
	savedAt time.Time
}

func (s *Service) newTask(j *job) *task {
	t := &task{facts: facts{platform: &s.platform, background: j != nil}, job: j}
	if j != nil && j.batch.continuous { // a host that calls Reconcile sets the pace itself
		t.backoff = 0.5 + rand.Float64()/2
	}
	return t
}

// sync makes the Runtime follow sb, as far as the caller's claim goes. It holds no
// lock during a call, so a slow Runtime delays no kill and no later update.
func (s *Service) sync(ctx context.Context, sb Sandbox, t *task) (Sandbox, error) {
	for t.now = now(); next(&sb, &t.facts) != stepNone; t.now = now() {
		saved, before := sb, t.facts
		var results []result
		for st := next(&sb, &t.facts); ; {
			r := s.perform(ctx, st, sb, t)
			results, t.now = append(results, r), now()
			sb, t.facts = settle(sb, r, t.facts)
			// Steps share a write, until one needs to be announced by a write.
			st = next(&sb, &t.facts)
			if st == stepNone || st.callsRuntime() || sb.State != saved.State || sb.Generation != saved.Generation {
				break
			}
		}
		if last := results[len(results)-1]; sb.State == Starting || last.step == stepDelete && last.err == nil {
			break // a failed create, or no record
		}
		settled, err := s.saveResults(ctx, sb, results, before, t)
		if err != nil {
			s.giveUp(ctx, &saved, &sb, before, t, err)
			break
		}
		sb = settled
	}
	t.finish(&sb)
	return sb, t.verdict
}

// saveResults writes sb. If another write came first, it settles the results on that one.
func (s *Service) saveResults(ctx context.Context, sb Sandbox, results []result, before facts, t *task) (Sandbox, error) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	settleAgain := func(latest *Sandbox) error {
		was := *latest
		t.facts, t.savedAt = before, now()
		t.now = t.savedAt
		for _, r := range results {
			*latest, t.facts = settle(*latest, r, t.facts)
		}
		if latest.sameProgress(&was) {
			return errUnchanged
		}
		return nil
	}
	t.savedAt = t.now
	saved, err := s.saveOrEdit(ctx, sb, settleAgain)
	if isNotFound(err) {
		saved, err = sb, nil
		saved.State, saved.Recovery = Stopping, Recovery{} // as it was, shortly before
		_ = settleAgain(&saved)
	}
	if err == nil {
		s.audit(ctx, &saved, t)
	}
	return saved, err
}

// sameProgress compares the fields that every change by settle touches.
func (sb *Sandbox) sameProgress(other *Sandbox) bool {
	a, b := &sb.Recovery, &other.Recovery
	return sb.State == other.State && sb.Generation == other.Generation && sb.AppliedGeneration == other.AppliedGeneration &&
		a.Failures == b.Failures && a.RetryAt.Equal(b.RetryAt) && len(a.Fallbacks) == len(b.Fallbacks) &&
		a.Awaited == b.Awaited && a.Recheck == b.Recheck && a.Stopped == b.Stopped
}

// giveUp follows a write that has failed. The record is due, so Run goes on from there.
func (s *Service) giveUp(ctx context.Context, saved, unsaved *Sandbox, before facts, t *task, cause error) {
	withdrew := t.verdict != nil && unsaved.Generation != saved.Generation
	switch {
	case before.verdict != nil:
	case t.verdict != nil && (withdrew || unsaved.State != saved.State):
		t.verdict = fmt.Errorf("%w, after: %s", cause, t.verdict.Error())
	case t.background || t.claim.wake || unsaved.State != saved.State:
		t.fail(cause)
	}
	if before.holds(saved) && saved.State != Starting { // or else Run would wait for the lease to end
		ctx, cancel := s.detach(ctx)
		defer cancel()
		_, _ = s.editAgain(ctx, saved, (&task{facts: before}).deciding(releaseChange{}))
	}
}

// perform takes one step.
func (s *Service) perform(ctx context.Context, st step, sb Sandbox, t *task) result {
	r, given := result{step: st, on: sb.snapshot()}, sb.forRuntime()
	limit := s.timeout
	if t.holds(&sb) {
		limit = min(limit, time.Until(t.claim.until))
	} else if st == stepApply {
		limit -= time.Since(t.savedAt)
	}
	callCtx, cancel := context.WithTimeout(t.parent(ctx, st), limit)
	defer cancel()
	if r.err = callCtx.Err(); r.err != nil { // after the deadline, the ID may belong to another sandbox
		r.unanswered = true
		return r
	}
	if st != stepDelete {
		defer t.job.calling()()
	}
	switch st {
	case stepStart:
		spec := *t.claim.spec
		spec.Network = sb.Network
		r.instance, r.err = s.runtime.Start(callCtx, given, spec)
	case stepConfirm:
		if confirm := t.claim.spec.Confirm; confirm != nil {
			r.err = confirm(callCtx)
		}
	case stepApply:
		started := time.Now()
		if r.err = s.runtime.ApplyNetwork(callCtx, given); r.err != nil {
			s.observe(ctx, EventApplyFailed, sb.ID, started, r.err)
		}
		if sb.mayBeWaking(t.now) && !isRefusal(r.err) && !errors.Is(r.err, ErrGone) {
			r.err = s.awaitWaking(callCtx, &sb)
		}
	case stepRecheck:
		r.ceiling, r.err = s.readCeiling(callCtx, &sb)
	case stepPause:
		r.err = s.pauser.Pause(callCtx, given)
	case stepResume:
		given.DiskOnly = t.wakesFromDisk(&sb)
		r.instance, r.err = s.pauser.Resume(callCtx, given)
	case stepStop:
		if err := s.runtime.Stop(callCtx, given); err != nil && !isNotFound(err) && !errors.Is(err, ErrGone) {
			cutOffErr := s.cutOff(t.parent(ctx, st), given, t.claim.until)
			r.err, r.unanswered = err, mayStillArrive(err) || mayStillArrive(cutOffErr)
		}
	case stepDelete:
		r.err = s.store.Delete(callCtx, sb.ID)
	}
	return r
}

// parent returns the context of a step. Most steps go on when the client disconnects.
func (t *task) parent(ctx context.Context, st step) context.Context {
	if st == stepStart || t.job != nil && (t.job.batch.continuous || st == stepApply || st == stepRecheck) {
		return ctx
	}
	return context.WithoutCancel(ctx)
}

// awaitWaking waits for the caller that is resuming sb to apply its network. A Runtime
// may ignore ApplyNetwork for a paused guest, and then wake it with an older network.
func (s *Service) awaitWaking(ctx context.Context, sb *Sandbox) error {
	const poll, longestWait = 20 * time.Millisecond, 2 * time.Second
	for giveUp := time.Now().Add(longestWait); ctx.Err() == nil && time.Now().Before(giveUp); sleep(ctx, poll) {
		switch latest, err := s.loadAgain(ctx, sb); {
		case isNotFound(err):
			return err
		case err == nil && (latest.State == Paused || latest.AppliedGeneration >= sb.Generation):
			return nil
		}
	}
	return errInTransition
}

// cutOff denies all traffic to a guest that did not stop. Its owner no longer
// sees the sandbox, and so cannot do that.
func (s *Service) cutOff(ctx context.Context, sb Sandbox, deadline time.Time) error {
	const (
		longestWait        = 5 * time.Second
		aboveAnyGeneration = 1 << 52 // more updates than a sandbox gets, and exact in a float64
	)
	ctx, cancel := context.WithTimeout(ctx, min(longestWait, time.Until(deadline)))
	defer cancel()
	if err := ctx.Err(); err != nil {
		return err
	}
	if sb.Generation == 0 { // the record was damaged, so its generation and ingress settings are lost
		sb.Generation = aboveAnyGeneration
		if s.profile.Features&network.FeaturePrivateIngress != 0 {
			sb.Network.Ingress.AllowPublicTraffic = new(bool)
		}
	}
	sb.setNetwork(storedNetwork{Config: denyAll(sb.Network)}, 0)
	return s.runtime.ApplyNetwork(ctx, sb)
}

// mayStillArrive reports whether a call ended with no response from the Runtime's node.
func mayStillArrive(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, ErrUnavailable)
}
