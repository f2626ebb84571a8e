package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// errOvertaken is for a transition that a kill or Reconcile has taken over.
var errOvertaken = errors.New("the transition was taken over")

// detach returns a context for one step that must not stop halfway just because
// the client has disconnected.
func (s *Service) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
}

// whileHeld is detach for a step that must also end with held's transition.
// After that deadline the ID may belong to another sandbox.
func (s *Service) whileHeld(ctx context.Context, held *Sandbox) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), min(s.timeout, time.Until(held.DueAt)))
}

// leaseEnd is the deadline of a claim made now. The lease leaves time for two
// steps: the Runtime's work, and then recording or undoing it.
func (s *Service) leaseEnd() time.Time { return endAfter(2 * s.timeout) }

// begin enters a transition, or renews the claim on the current one.
func (s *Service) begin(sb *Sandbox, transition State) {
	if sb.State != transition {
		sb.Recovery.resetAttempts()
	}
	sb.State, sb.DueAt = transition, s.leaseEnd()
}

// finish edits a record if it is still in the transition that held began. The
// deadline tells that transition from a later one of the same kind.
func (s *Service) finish(ctx context.Context, held Sandbox, edit func(*Sandbox)) (Sandbox, error) {
	return s.changeFrom(ctx, held, func(sb *Sandbox) error {
		switch {
		case sb.State == held.State && sb.DueAt.Equal(held.DueAt):
			edit(sb)
			return nil
		case sb.State == Stopping:
			return ErrNotFound
		default:
			return errOvertaken
		}
	})
}

// abandon hands a failed transition to Reconcile. If even that fails, the
// deadline does the same later.
func (s *Service) abandon(ctx context.Context, j *job, held Sandbox) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	_, _ = s.finish(ctx, held, func(sb *Sandbox) {
		sb.Recovery.ReservedUntil = held.Recovery.ReservedUntil
		sb.Recovery.Failures++
		sb.DueAt = j.retryAt(sb.Recovery.Failures)
	})
}

// requireRunning is the check that an edit makes again on each attempt.
func requireRunning(sb *Sandbox) error {
	switch {
	case !sb.visible():
		return ErrNotFound
	case sb.State != Running:
		return fmt.Errorf("sandbox %s is %s: %w", sb.ID, sb.State, ErrNotRunning)
	}
	return nil
}
