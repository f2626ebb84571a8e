package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// change is one of the types below: what a request or a job wants of a record.
type change interface {
	edit(sb *Sandbox, f *facts) error
}

// errUnchanged ends a change with success and no write.
var errUnchanged = errors.New("nothing to write")

// errInTransition is not ErrConflict, which would be retried under the lock
// that the transition needs in order to end.
var errInTransition = errors.New("a pause or resume is in progress")

// decide returns the record to store for a change, and the claim that storing it
// gives the caller. With errUnchanged, sb stays as it is.
func decide(sb Sandbox, c change, f facts) (Sandbox, facts, error) {
	switch c.(type) {
	case createChange, discardChange, dueChange, releaseChange:
	default:
		if !sb.visible() {
			return sb, f, ErrNotFound
		}
	}
	err := c.edit(&sb, &f)
	return sb, f, err
}

// createChange completes a new record.
type createChange struct{ spec *Spec }

func (c createChange) edit(sb *Sandbox, f *facts) error {
	admission, err := f.admit(func(ceiling network.Config) (network.Admission, error) {
		return f.profile.AdmitCreate(sb.Network, ceiling, f.now)
	})
	if err != nil {
		return err
	}
	sb.setNetwork(admitted(admission), 0)
	sb.StartedAt, sb.EndAt, sb.Recovery.Recheck = f.now, f.after(c.spec.Timeout), f.hasCeiling
	f.claim = claim{spec: c.spec, update: &storedUpdate{admission: admission}, derived: sb.Generation, rechecks: maxRechecks}
	f.begin(sb, Starting)
	return nil
}

// discardChange starts the removal of a sandbox whose create has failed.
type discardChange struct {
	instance Instance
	// keepIfRunning is set if a repeat of the create may have returned the sandbox.
	keepIfRunning bool
}

// errCommitted is for a create whose last write failed, but has landed.
var errCommitted = errors.New("the sandbox is recorded as running")

func (c discardChange) edit(sb *Sandbox, f *facts) error {
	switch {
	case sb.State == Starting: // no one else has called the Runtime, so the ID is free at once
		f.begin(sb, Stopping)
	case c.keepIfRunning && sb.AppliedGeneration > 0:
		return errCommitted
	default:
		f.beginKill(sb)
	}
	sb.Instance, sb.AppliedGeneration, sb.Recovery.Stopped = c.instance, 0, false
	return nil
}

// updateChange is a PUT or a PATCH of the network.
type updateChange struct {
	update       network.Update
	precondition func(Sandbox) error
}

func (c updateChange) edit(sb *Sandbox, f *facts) error {
	if !c.allowedIn(sb, f) {
		return requireRunning(sb)
	}
	if c.precondition != nil {
		if err := c.precondition(sb.asOf(f.now)); err != nil {
			return err
		}
	}
	previous := sb.storedNetwork()
	admission, exact, err := c.admit(previous, f)
	if err := cmp.Or(err, sb.IAM.checkRules("rules", admission.Requested.Egress.Rules)); err != nil {
		return err
	}
	following := admitted(admission)
	f.claim.update = &storedUpdate{admission: admission, previous: previous, previousApplied: !sb.unapplied()}
	// Another request may yet withdraw its network, so only a write makes it this client's too.
	withdrawable := sb.Recovery.Awaited || sb.Recovery.Closed
	if c.update.Patch != nil && !withdrawable && (sb.State == Paused || !sb.unapplied()) && previous.equal(following) {
		return errUnchanged
	}
	sb.setNetwork(following, 0)
	sb.Recovery.Awaited, sb.Recovery.Refused = sb.State != Paused, false
	sb.Recovery.Recheck = f.hasCeiling && !admission.Requested.DeniesAll()
	f.claim.update.generation, f.claim.apply = sb.Generation, sb.Generation
	if exact {
		f.claim.derived, f.claim.rechecks = sb.Generation, maxRechecks
	}
	return nil
}

func (c updateChange) allowedIn(sb *Sandbox, f *facts) bool {
	switch {
	case sb.State == Running, c.update.Patch != nil:
		return true
	case sb.State == Paused: // or else it could never resume
		return sb.Recovery.Refused || f.profile.Validate(sb.RequestedNetwork()) != nil
	}
	return sb.Recovery.Failures > 0 || sb.overdue(f.now) || c.update.LocksDown() // the guest may be running
}

// admit judges the update under the ceiling. Without one that it can use, the lists
// in force stand in, and the result is not exact. A lock-down waits for no ceiling.
func (c updateChange) admit(before storedNetwork, f *facts) (admission network.Admission, exact bool, err error) {
	if !f.hasCeiling || !c.update.LocksDown() {
		admission, err = f.admit(func(ceiling network.Config) (network.Admission, error) {
			return f.profile.Admit(before.requested(), c.update, ceiling, f.now)
		})
		if !errors.Is(err, errNoCeiling) {
			return admission, true, err
		}
	}
	admission, stricterErr := f.profile.AdmitStricter(before.requested(), before.Expire(f.now), c.update, f.now)
	if err != nil && errors.Is(stricterErr, network.ErrNotStricter) {
		return admission, false, err
	}
	if admission.Limited = before.limited(); admission.Limited && admission.Requested.DeniesAll() {
		admission.Enforced = denyAll(admission.Enforced)
	}
	return admission, false, stricterErr
}

// refreshChange follows a new ceiling or new presets.
type refreshChange struct{}

func (refreshChange) edit(sb *Sandbox, f *facts) error {
	if sb.State == Paused { // it follows them when it resumes
		return errUnchanged
	}
	generation := sb.Generation
	if err := f.rederiveOrClose(sb); err != nil {
		return err
	}
	if sb.Generation == generation && !sb.unapplied() {
		return errUnchanged
	}
	f.claim.apply, f.claim.rechecks = sb.Generation, maxRechecks
	return nil
}

type pauseChange struct{ PauseOptions }

func (c pauseChange) edit(sb *Sandbox, f *facts) error {
	if sb.State == Pausing || sb.State == Resuming {
		return errInTransition
	}
	if err := requireRunning(sb); err != nil {
		return err
	}
	f.begin(sb, Pausing)
	sb.DiskOnly, f.claim.undo = c.DiskOnly, true
	return nil
}

type resumeChange struct{ ResumeOptions }

func (c resumeChange) edit(sb *Sandbox, f *facts) error {
	switch {
	case sb.State == Running && c.OnlyIfPaused:
		return ErrNotPaused
	case sb.State == Running:
		return timeoutChange{timeout: c.Timeout, onlyLater: true}.edit(sb, f)
	case sb.State != Paused:
		return errInTransition
	case !f.canPause:
		return errNoPauser
	case c.DiskOnly && !f.diskOnly:
		return noDiskOnly("memory")
	}
	if f.mayNeedRefresh(sb) {
		var stale *network.ValidationError
		if err := f.rederive(sb); errors.As(err, &stale) {
			return withResumeAdvice(stale)
		} else if err != nil {
			return err
		}
	}
	f.begin(sb, Resuming)
	sb.Recovery.Recheck = f.hasCeiling
	f.claim.wake, f.claim.resume, f.claim.rechecks = true, &c.ResumeOptions, maxRechecks
	return nil
}

type timeoutChange struct {
	timeout   time.Duration
	onlyLater bool
}

func (c timeoutChange) edit(sb *Sandbox, f *facts) error {
	if err := requireRunning(sb); err != nil {
		return err
	}
	end := f.after(c.timeout)
	if c.onlyLater && !end.After(sb.EndAt) {
		return errUnchanged
	}
	sb.EndAt = end
	return nil
}

type killChange struct {
	// keyGone leaves the sandbox for a job to stop.
	keyGone bool
}

func (c killChange) edit(sb *Sandbox, f *facts) error {
	if f.beginKill(sb); c.keyGone {
		sb.Recovery.KeyGone, sb.Recovery.RetryAt, f.claim.state = true, f.now, ""
	}
	return nil
}

// beginKill starts the removal of a sandbox for which calls may be in flight.
func (f *facts) beginKill(sb *Sandbox) {
	if sb.damaged() {
		sb.RequestHash = unrepeatable // the ID may be one that is used again
	}
	f.begin(sb, Stopping)
	sb.reserveID()
	sb.Recovery.Fallbacks = nil
}

// dueChange claims the work that is due, so that only one replica does it.
type dueChange struct{}

var errStillSealed = fmt.Errorf("%w: its sealed secrets are damaged, or Options.SealKeys lacks their key; add that key", ErrUnreadable)

func (dueChange) edit(sb *Sandbox, f *facts) error {
	f.claim.rechecks = maxRechecks
	switch {
	case sb.timedOut(f.now) && sb.Lifecycle.AutoPause:
		f.begin(sb, Pausing)
		sb.DiskOnly, f.event = sb.Lifecycle.DiskOnly, EventExpired
	case sb.timedOut(f.now), sb.damaged() && sb.dueBy(f.now):
		f.beginKill(sb)
		f.event = EventExpired
	case !sb.dueBy(f.now):
		return errUnchanged
	case !sb.visible():
		f.begin(sb, Stopping)
		if sb.Recovery.Stopped { // freeing an ID is routine
			break
		}
		if f.event = EventRecovered; sb.Recovery.KeyGone {
			f.event = EventKeyGone
		}
	case sb.inTransition() && sb.overdue(f.now):
		f.begin(sb, sb.State)
		sb.Recovery.Failures = max(sb.Recovery.Failures, 1) // the holder may have crashed
		f.event, f.claim.apply = EventRecovered, sb.Generation
	case sb.stillSealed():
		return errStillSealed
	case sb.State == Running:
		if sb.unapplied() {
			f.event = EventReapplied
		}
		f.expire(sb)
		sb.Recovery.RetryAt, f.claim.apply = f.after(f.lease), sb.Generation
	default:
		f.expire(sb)
	}
	return nil
}

// releaseChange gives up a transition whose result could not be stored.
type releaseChange struct{}

func (releaseChange) edit(sb *Sandbox, f *facts) error {
	if !f.holds(sb) {
		return errUnchanged
	}
	f.release(sb)
	return nil
}

func requireRunning(sb *Sandbox) error {
	if sb.State != Running {
		return fmt.Errorf("sandbox %s is %s: %w", sb.ID, sb.State, ErrNotRunning)
	}
	return nil
}
