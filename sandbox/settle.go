package sandbox

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

// result is how a step has ended.
type result struct {
	step step
	err  error
	on   snapshot

	instance Instance       // of a start or a resume
	ceiling  network.Config // of a recheck
	// unanswered says that a call of a failed stop may still reach the node.
	unanswered bool
}

// snapshot is what settle needs of the record that a step was taken for.
type snapshot struct {
	state              State
	generation, origin int64
	closed, diskOnly   bool
}

func (sb *Sandbox) snapshot() snapshot {
	return snapshot{sb.State, sb.Generation, sb.origin(), sb.Recovery.Closed, sb.DiskOnly}
}

// errOvertaken is for a transition that Reconcile has taken over.
var errOvertaken = fmt.Errorf("%w: the transition was taken over", ErrConflict)

// settle records a result. sb is the step's record or any later one, so that
// a write that loses to another can settle the same result again.
func settle(sb Sandbox, r result, f facts) (Sandbox, facts) {
	switch {
	case r.step == stepStart || r.step == stepConfirm:
		f.settleCreate(&sb, r)
	case r.step == stepStop || r.step == stepDelete:
		f.settleStop(&sb, r)
	case !sb.visible():
		if r.err != nil && r.step == stepApply && f.isOwnUpdate(r) || r.step == stepPause || r.step == stepResume {
			f.fail(ErrNotFound)
		}
	case errors.Is(r.err, ErrGone):
		f.lose(&sb)
	case r.step == stepExpire:
		if f.expire(&sb); sb.origin() == r.on.origin { // another caller may have dropped the entries first
			f.claim.apply = sb.Generation
		}
	case r.step == stepApply:
		f.settleApply(&sb, r)
	case r.step == stepRecheck:
		f.settleRecheck(&sb, r)
	case !f.holds(&sb):
		f.settleLate(&sb, r)
	case r.step == stepPause:
		f.settlePause(&sb, r)
	default:
		f.settleResume(&sb, r)
	}
	return sb, f
}

// finish fails a caller that has lost its work between two steps, before its call of the Runtime.
func (f *facts) finish(sb *Sandbox) {
	switch u := f.claim.update; {
	case f.claim.wake && !sb.visible():
		f.fail(ErrNotFound)
	case f.claim.wake:
		f.fail(errOvertaken)
	case u != nil && u.generation > sb.AppliedGeneration && !f.claim.called && sb.visible() && sb.State != Paused:
		f.fail(fmt.Errorf("sandbox %s: %w", sb.ID, ErrNotApplied))
	}
}

// settleCreate leaves a failed create as it is, for Create to discard.
func (f *facts) settleCreate(sb *Sandbox, r result) {
	if r.step == stepStart && r.err == nil {
		f.claim.instance, f.claim.started = r.instance, true
	}
	switch {
	case r.err != nil && r.step == stepStart:
		f.fail(runtimeError("start", sb.ID, r.err))
	case r.err != nil:
		f.fail(r.err)
	case !f.holds(sb):
		f.fail(fmt.Errorf("sandbox %s was removed while it started", sb.ID))
	case r.step == stepConfirm:
		f.arrive(sb, Running)
		sb.Instance, sb.AppliedGeneration, sb.EndAt = f.claim.instance, sb.Generation, f.after(f.claim.spec.Timeout)
		f.claim.confirmed = true
		f.expire(sb)
	}
	if f.verdict != nil {
		f.claim.state = ""
	}
}

func (f *facts) settleStop(sb *Sandbox, r result) {
	switch {
	case r.err != nil && r.step == stepStop:
		f.fail(runtimeError("stop", sb.ID, r.err))
	case r.err != nil:
		f.fail(storeError(r.err))
	}
	switch {
	case !f.holds(sb):
	case r.step == stepDelete && (r.err == nil || sb.RequestHash != ""):
		f.claim.state = "" // a Delete that may yet arrive gets until the deadline, if the ID can be used again
	case r.err != nil:
		// A failed create keeps its ID only if it must, because the client will repeat it.
		if sb.AppliedGeneration > 0 || r.unanswered {
			sb.reserveID()
		}
		f.release(sb)
	case sb.Recovery.ReservedUntil.After(f.now):
		sb.Recovery, f.claim.state = Recovery{Stopped: true, ReservedUntil: sb.Recovery.ReservedUntil, RetryAt: sb.Recovery.ReservedUntil}, ""
		// No limit counts such records, so an owner could otherwise fill the Store with them.
		sb.Metadata, sb.IAM, sb.Requested, sb.Network = nil, IAM{}, nil, denyAll(sb.Network)
	default:
		sb.Recovery.Stopped = true
	}
}

// lose removes a sandbox that the Runtime no longer has.
func (f *facts) lose(sb *Sandbox) {
	f.beginKill(sb)
	f.audits = append(f.audits, pendingAudit{action: AuditKill, cause: CauseLost, generation: sb.Generation})
	if f.event = ""; !f.background {
		f.fail(fmt.Errorf("sandbox %s has lost its guest: %w", sb.ID, ErrNotFound))
	}
}

// isOwnUpdate reports whether the result decides the response to the caller's update.
func (f *facts) isOwnUpdate(r result) bool {
	return f.claim.update != nil && f.verdict == nil && f.claim.update.generation == r.on.origin && !r.on.closed
}

// settleApply restores an earlier network only for the request that replaced it, which
// has not answered its client yet. Any other caller must assume that the client was
// told "stored", and that the earlier network allows more.
func (f *facts) settleApply(sb *Sandbox, r result) {
	f.claim.apply, f.claim.called = 0, true
	own, refused, current := f.isOwnUpdate(r), isRefusal(r.err), sb.origin() == r.on.origin
	switch taken := sb.AppliedGeneration >= r.on.generation; {
	case own && current && sb.Recovery.Closed: // another caller has heard the refusal
		if !refused {
			r.err = invalid("", network.CodeUnsupported, "the platform refused to enforce this network; change it")
		}
		f.withdraw(sb, r.err)
	case own && refused && (!taken || !current):
		f.withdraw(sb, r.err)
	case r.err == nil && r.on.state == Running && sb.State == Running, refused && f.isStillInForce(sb):
		sb.confirm(r.on)
	case r.err == nil, taken, sb.State == Paused: // a paused guest resumes with the stored network
	case refused && sb.Generation != r.on.generation:
	case refused && sb.Recovery.Awaited && sb.Recovery.Failures == 0: // give its request a moment to hear the refusal too
		f.postpone(sb, r)
		f.event = ""
	case refused && f.close(sb, CauseRefused, r.err):
	default:
		if f.postpone(sb, r); own && current {
			sb.Recovery.Awaited = false
		}
		if own || f.background && !f.holds(sb) {
			f.fail(fmt.Errorf("sandbox %s: %w: %w", sb.ID, ErrNotApplied, r.err))
		}
	}
}

// isStillInForce reports whether sb has the network that was in force before the
// caller's own update was refused. A refusal changes nothing.
func (f *facts) isStillInForce(sb *Sandbox) bool {
	u := f.claim.update
	return u != nil && u.previousApplied && sb.Generation == u.generation+1 && sb.origin() == u.previous.Origin &&
		f.profile.Validate(sb.Network) == nil
}

// postpone leaves the network of a failed step to Run, unless a later one has its own caller.
func (f *facts) postpone(sb *Sandbox, r result) {
	if sb.Generation == r.on.generation && sb.State == Running { // in a transition, the failures are the transition's
		f.release(sb)
	}
}

// settleRecheck compares the ceiling with the one that the stored network was made
// from. If it changed before that write, RefreshNetworks may have missed the record.
func (f *facts) settleRecheck(sb *Sandbox, r result) {
	unchanged := f.claim.derived == sb.Generation && f.ceiling != nil && reflect.DeepEqual(f.ceiling.config, r.ceiling)
	f.ceiling = &ceilingReading{r.ceiling, r.err}
	f.claim.rechecks--
	switch {
	case sb.Generation != r.on.generation || sb.State == Paused:
		f.claim.rechecks = 0
	case r.err == nil && unchanged, !f.hasCeiling && sb.storedNetwork().limited(): // Run lifts no ceiling
		sb.Recovery.Recheck = false
	default:
		sb.Recovery.Recheck = false // until a new generation sets it again
		if err := f.rederiveOrClose(sb); err != nil {
			sb.Recovery.Recheck, f.claim.rechecks = true, 0
			f.postpone(sb, r)
			f.failInBackground(err)
		}
	}
}

// settleLate undoes a pause or resume that the Runtime completed after its deadline.
func (f *facts) settleLate(sb *Sandbox, r result) {
	f.fail(errOvertaken)
	f.claim = claim{}
	switch {
	case r.err != nil:
	case r.step == stepResume && sb.State == Paused:
		f.begin(sb, Pausing)
	case r.step == stepPause && sb.State == Running:
		f.begin(sb, Resuming)
		sb.DiskOnly, f.claim.wake = r.on.diskOnly, true
	}
}

func (f *facts) settlePause(sb *Sandbox, r result) {
	switch {
	case r.err == nil:
		f.arrive(sb, Paused)
	case f.claim.undo: // a failed pause may have done any part of its work
		f.fail(pauserError("pause", sb.ID, r.err))
		f.begin(sb, Resuming)
		f.claim.undo, f.claim.wake = false, true
	case isNotFound(r.err):
		f.lose(sb)
	default:
		f.fail(pauserError("pause", sb.ID, r.err))
		f.release(sb)
	}
}

func (f *facts) settleResume(sb *Sandbox, r result) {
	f.claim.wake, f.claim.apply = false, 0
	if r.err != nil {
		f.fail(f.resumeError(sb, r.err))
		f.begin(sb, Resuming)
		f.claim.rechecks = 0
		sb.Recovery.Failures++
		sb.Recovery.Refused = sb.Generation == r.on.generation && (sb.Recovery.Refused || isRefusal(r.err))
		return
	}
	f.arrive(sb, Running)
	sb.Instance, sb.DiskOnly, sb.Recovery.Refused = r.instance, f.wakesFromDisk(sb), false
	if sb.confirm(r.on); f.claim.resume != nil {
		sb.EndAt = f.after(f.claim.resume.Timeout)
	}
	f.expire(sb)
	f.claim.apply = sb.Generation // in case an update came meanwhile
}

// wakesFromDisk is not stored until the resume has succeeded, because it applies to one call.
func (f *facts) wakesFromDisk(sb *Sandbox) bool {
	return sb.DiskOnly || f.claim.resume != nil && f.claim.resume.DiskOnly
}

func (f *facts) resumeError(sb *Sandbox, cause error) error {
	var stale *network.ValidationError
	switch {
	case errors.As(cause, &stale):
		return withResumeAdvice(stale)
	case !isNotFound(cause) && !errors.Is(cause, ErrUnavailable) && errors.As(f.profile.Validate(sb.Network), &stale):
		return fmt.Errorf("%w: %s", withResumeAdvice(stale), cause.Error())
	}
	return pauserError("resume", sb.ID, cause)
}

// withResumeAdvice explains problems that are in the stored network, and not in
// the client's request.
func withResumeAdvice(stale *network.ValidationError) error {
	advice := network.Problem{Field: "network", Code: network.CodeUnsupported,
		Message: "the platform no longer accepts the sandbox's stored network; update the network while the sandbox is paused, and then resume it"}
	if slices.ContainsFunc(stale.Problems, func(p network.Problem) bool { return p.Field == "allowPublicTraffic" }) {
		advice.Message += `; the update must also set "allowPublicTraffic": true, which makes the sandbox's URLs public`
	}
	explained := *stale
	explained.Problems = append(slices.Clone(stale.Problems), advice)
	return fmt.Errorf("%w: %w", ErrRuntime, &explained)
}
