package sandbox

import (
	"context"
	"log/slog"
	"time"
)

// Event is something that an operator may want to count or log.
type Event struct {
	Kind      EventKind
	SandboxID string
	// Err is the cause of a failure, and otherwise nil.
	Err error
	// Duration is how long the work took: the write that lost, the apply that
	// failed, or the piece of Reconcile's work. It is zero for EventReconcileFailed.
	Duration time.Duration
}

// EventKind names a kind of Event. Later versions may add more.
type EventKind string

// Events of any operation.
const (
	EventConflict    EventKind = "conflict"     // a write lost to another process's
	EventApplyFailed EventKind = "apply_failed" // the Runtime did not take a network
)

// Events of Run and Reconcile, one for each piece of work that they complete.
const (
	EventExpired   EventKind = "expired"   // killed or paused on timeout
	EventReapplied EventKind = "reapplied" // an unapplied network was applied
	EventRecovered EventKind = "recovered" // an overdue transition was ended
	EventKeyGone   EventKind = "key_gone"  // removed because its key was deleted
)

// EventReconcileFailed reports a failure of Run, which Reconcile would return.
// Its SandboxID is empty unless the failure is about one sandbox.
const EventReconcileFailed EventKind = "reconcile_failed"

func (s *Service) observe(ctx context.Context, kind EventKind, id string, started time.Time, err error) {
	s.onEvent(ctx, Event{Kind: kind, SandboxID: id, Err: err, Duration: time.Since(started)})
}

func logFailure(ctx context.Context, e Event) {
	if e.Err != nil {
		slog.WarnContext(ctx, "sandbox: "+string(e.Kind), "sandbox", e.SandboxID, "err", e.Err)
	}
}
