package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// errWithdrawn is for an update that another caller has taken out of the record,
// because the Runtime refused it.
var errWithdrawn = errors.New("the runtime refused the network")

// apply runs outside the lock, so that a slow Runtime delays no kill and no
// later update. The generation keeps the applies in order. ctx must have begun
// before stored was read, so that it ends before the ID can be used again.
func (s *Service) apply(ctx context.Context, j *job, stored Sandbox) error {
	started := time.Now()
	cause := j.call(ctx, stored, s.runtime.ApplyNetwork)
	ctx, cancel := s.detach(ctx)
	defer cancel()
	switch {
	case cause == nil:
		return s.applied(ctx, stored)
	case isRefusal(cause):
		s.observe(ctx, EventApplyFailed, stored.ID, started, cause)
		return s.refused(ctx, j, stored, cause)
	}
	latest, err := s.loadAgain(ctx, &stored)
	switch {
	case isNotFound(err):
		return err
	case err == nil && latest.withdrew(stored.origin()):
		return errWithdrawn
	case err == nil && (latest.State == Paused || latest.AppliedGeneration >= stored.Generation):
		return nil // a paused sandbox sends nothing, and resumes with the stored network
	}
	s.observe(ctx, EventApplyFailed, stored.ID, started, cause)
	return fmt.Errorf("sandbox %s: %w: %w", stored.ID, ErrNotApplied, cause)
}

// applied records a successful ApplyNetwork. The Runtime also returns nil when a
// later generation is in force, and that generation may have restored an older
// network. So only the record can tell whether the update has succeeded.
func (s *Service) applied(ctx context.Context, stored Sandbox) error {
	_, err := s.changeFrom(ctx, stored, func(sb *Sandbox) error {
		switch {
		case sb.withdrew(stored.origin()):
			return errWithdrawn
		case stored.State != Running || sb.State != Running || sb.AppliedGeneration >= stored.Generation:
			return errUnchanged
		}
		sb.confirm(&stored)
		return nil
	})
	if err == nil || errors.Is(err, errWithdrawn) {
		return err
	}
	// The write is not needed: Reconcile merely applies the same network again.
	switch latest, err := s.loadAgain(ctx, &stored); {
	case isNotFound(err):
		return nil
	case err == nil && latest.withdrew(stored.origin()):
		return errWithdrawn
	default:
		return err
	}
}

// refused withdraws a network that the Runtime has refused, and applies the one
// that takes its place. A client gets the refusal. A job gets only what is left
// to repair.
func (s *Service) refused(ctx context.Context, j *job, stored Sandbox, refusal error) error {
	op := s.backgroundOperation(AuditNetwork, CauseRefused)
	var generation int64
	latest, err := s.changeAgain(ctx, &stored, func(sb *Sandbox) error {
		if !sb.visible() {
			return ErrNotFound
		}
		generation = sb.Generation
		err := sb.withdraw(&stored, s.profile)
		if sb.Generation > generation { // the restored network may predate the ceiling
			sb.Recovery.Recheck = s.mayNeedRefresh(sb)
		}
		return err
	})
	switch {
	case err != nil:
	case latest.Generation > generation:
		if latest.State != Paused {
			err = s.apply(ctx, j, latest)
		}
		op.recordChange(ctx, &latest, stored.RequestedNetwork(), latest.RequestedNetwork(), err)
	case latest.origin() == stored.origin(): // an earlier call has put it in force
		return nil
	}
	if j != nil {
		return err
	}
	return refusal
}

// isRefusal reports whether a Runtime's error blames the request, and will not
// go away by itself.
func isRefusal(err error) bool {
	var (
		invalid *network.ValidationError
		own     interface{ IsRefusal() bool }
	)
	switch {
	case errors.Is(err, ErrNotApplied):
		return false
	case errors.As(err, &own):
		return own.IsRefusal()
	}
	return errors.As(err, &invalid)
}
