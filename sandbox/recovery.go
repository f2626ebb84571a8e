package sandbox

import (
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// Recovery is the Service's own bookkeeping about unfinished work. A Store
// keeps it with the rest of the record, and a Runtime is not given it.
type Recovery struct {
	// Failures counts the failed attempts at the work that is pending.
	Failures int `json:"failures,omitzero"`
	// RetryAt is when any replica may take up that work: the end of a claim, or of
	// the delay after a failure.
	RetryAt time.Time `json:"retryAt,omitzero"`

	// RestoredFrom is the generation in which the owner wrote the network, if that
	// is an earlier one.
	RestoredFrom int64 `json:"restoredFrom,omitzero"`
	// Awaited says that the request that wrote the network may still be waiting for
	// the Runtime, and would withdraw the network if that refuses it.
	Awaited bool `json:"awaited,omitzero"`
	// Fallbacks is for updates that overlap. For each one that was refused after a
	// later one had been stored, it holds the JSON of the network from before.
	Fallbacks map[int64]network.Secret `json:"fallbacks,omitzero"`
	// Closed says that all traffic is denied because the network cannot be enforced.
	Closed bool `json:"closed,omitzero"`
	// Refused says that the Runtime refused to resume with the stored network.
	Refused bool `json:"refused,omitzero"`
	// Recheck says that RefreshNetworks may have missed this network, so it must
	// be compared with the current ceiling and presets.
	Recheck bool `json:"recheck,omitzero"`

	// ReservedUntil is when the ID of a stopping sandbox may be used again.
	ReservedUntil time.Time `json:"reservedUntil,omitzero"`
	// Stopped says that the Runtime has stopped the sandbox, and the record only
	// reserves the ID.
	Stopped bool `json:"stopped,omitzero"`
	// KeyGone says that the sandbox is stopping because its key was deleted.
	KeyGone bool `json:"keyGone,omitzero"`
}

func (r *Recovery) resetAttempts() { r.Failures, r.RetryAt = 0, time.Time{} }

// schedule sets DueAt to the earliest reason for Run to look at the record.
func (sb *Sandbox) schedule(now time.Time) {
	r := &sb.Recovery
	switch {
	case sb.inTransition():
		sb.DueAt = r.RetryAt
	case sb.State == Paused:
		sb.DueAt = time.Time{}
	case !sb.unapplied() && !r.Recheck:
		r.resetAttempts()
		sb.DueAt = sb.EndAt
	case sb.overdue(now): // applying twice is harmless, so a repair need not wait
		sb.DueAt = earliest(sb.EndAt, now)
	default:
		sb.DueAt = earliest(sb.EndAt, r.RetryAt)
	}
	if sb.visible() {
		sb.DueAt = earliest(sb.DueAt, sb.storedNetwork().nextExpiry())
	}
}

// earliest takes a zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (sb *Sandbox) inTransition() bool        { return sb.State != Running && sb.State != Paused }
func (sb *Sandbox) unapplied() bool           { return sb.AppliedGeneration < sb.Generation }
func (sb *Sandbox) dueBy(t time.Time) bool    { return !sb.DueAt.IsZero() && !sb.DueAt.After(t) }
func (sb *Sandbox) overdue(t time.Time) bool  { return !sb.Recovery.RetryAt.After(t) }
func (sb *Sandbox) timedOut(t time.Time) bool { return sb.State == Running && !sb.EndAt.After(t) }

// mayBeWaking reports whether a call of Pauser.Resume may be in flight.
func (sb *Sandbox) mayBeWaking(now time.Time) bool {
	return sb.State == Resuming && sb.Recovery.Failures == 0 && !sb.overdue(now)
}

// reserveID keeps the record until the deadline of its transition, so that no
// call for this sandbox reaches the next one with its ID. A random ID is never
// used again, and needs no reservation.
func (sb *Sandbox) reserveID() {
	if sb.RequestHash != "" {
		sb.Recovery.ReservedUntil = sb.Recovery.RetryAt
	}
}
