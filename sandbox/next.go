package sandbox

// step is one piece of work between two records.
type step string

const (
	stepNone    step = ""
	stepStart   step = "start"
	stepConfirm step = "confirm"
	stepExpire  step = "expire"
	stepApply   step = "apply"
	stepRecheck step = "recheck"
	stepPause   step = "pause"
	stepResume  step = "resume"
	stepStop    step = "stop"
	stepDelete  step = "delete"
)

// callsRuntime reports whether a write must announce the step.
func (s step) callsRuntime() bool {
	return s != stepConfirm && s != stepExpire && s != stepRecheck && s != stepDelete
}

// next returns what the caller has to do for sb. It never does another caller's work:
// whatever is left makes the record due.
func next(sb *Sandbox, f *facts) step {
	holds := f.holds(sb)
	// A network is never enforced without its secrets.
	live := sb.visible() && sb.State != Paused && !sb.stillSealed()
	wake := holds && sb.State == Resuming && f.claim.wake && live
	apply := live && f.claim.apply == sb.Generation && sb.unapplied()
	recheck := live && f.claim.rechecks > 0 && sb.Recovery.Recheck

	switch {
	case holds && sb.State == Starting && !f.claim.started:
		return stepStart
	case holds && sb.State == Starting:
		return stepConfirm
	case holds && sb.State == Stopping && sb.Recovery.Stopped && !sb.Recovery.ReservedUntil.After(f.now):
		return stepDelete
	case holds && sb.State == Stopping:
		return stepStop
	case (wake || apply) && sb.storedNetwork().expiredBy(f.now):
		return stepExpire
	case wake && recheck:
		return stepRecheck
	case wake:
		return stepResume
	case apply: // before a pause, which may fail again and leave the guest running
		return stepApply
	case holds: // also ends a failed resume: no client was told that the sandbox runs
		return stepPause
	case recheck:
		return stepRecheck
	}
	return stepNone
}
