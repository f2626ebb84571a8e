package sandbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/e2bnet/e2bnet/network"
)

// PauseOptions qualifies a pause.
type PauseOptions struct {
	// DiskOnly drops the memory, so that the sandbox reboots on resume.
	DiskOnly bool
}

// errInTransition is not ErrConflict, which would be retried under the lock
// that the transition needs in order to end.
var errInTransition = errors.New("a pause or resume is in progress")

var errNoPauser = fmt.Errorf("this platform cannot pause sandboxes: %w", errors.ErrUnsupported)

func noDiskOnly(field string) error {
	return invalid(field, network.CodeUnsupported, "is false, and this platform always keeps the memory; leave it out")
}

// Pause pauses a running sandbox. It returns ErrNotRunning only if the sandbox
// is paused, and ErrConflict while another pause or resume is in progress.
func (s *Service) Pause(ctx context.Context, ref Ref, o PauseOptions) error {
	if s.pauser == nil {
		return errNoPauser
	}
	if o.DiskOnly && !s.diskOnly {
		return noDiskOnly("memory")
	}
	op := s.operation(ctx, AuditPause, ref.Owner)
	ctx, cancel := s.detach(ctx)
	defer cancel()
	held, err := s.change(ctx, ref, func(sb *Sandbox) error {
		if sb.State == Pausing || sb.State == Resuming {
			return errInTransition
		}
		if err := requireRunning(sb); err != nil {
			return err
		}
		s.begin(sb, Pausing)
		sb.DiskOnly = o.DiskOnly
		return nil
	})
	if errors.Is(err, errInTransition) {
		return fmt.Errorf("%w: %w", ErrConflict, err)
	} else if err != nil {
		return err
	}
	if err = s.pauser.Pause(ctx, held.forRuntime()); err != nil {
		s.undoPause(ctx, held)
		err = pauserError("pause", held.ID, err)
	} else {
		_, err = s.arrive(ctx, nil, held, Paused, func(*Sandbox) {})
	}
	op.record(ctx, &held, err)
	return err
}

// undoPause leaves the sandbox running if it can: a failed pause may have done
// any part of its work.
func (s *Service) undoPause(ctx context.Context, pausing Sandbox) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	// The write yields the latest network, and tells updates that the guest may wake.
	held, err := s.finish(ctx, pausing, func(sb *Sandbox) { s.begin(sb, Resuming) })
	if err != nil {
		s.abandon(ctx, nil, pausing)
		return
	}
	if _, err := s.wake(ctx, held, false, func(*Sandbox) {}); errors.As(err, new(wakeError)) {
		s.abandon(ctx, nil, held)
	}
}

// backToPaused ends a pausing or resuming record as paused, or hands it to
// Reconcile. That is right for both: no client was told that the sandbox runs.
func (s *Service) backToPaused(ctx context.Context, j *job, held Sandbox) error {
	if s.pauser == nil {
		return errNoPauser
	}
	callCtx, cancel := s.whileHeld(ctx, &held)
	defer cancel()
	switch err := j.call(callCtx, held, s.pauser.Pause); {
	case isNotFound(err):
		return s.removeLost(ctx, j, held)
	case err != nil:
		s.abandon(ctx, j, held)
		return pauserError("pause", held.ID, err)
	}
	_, err := s.arrive(ctx, j, held, Paused, func(*Sandbox) {})
	return err
}

// removeLost removes a sandbox that the Runtime no longer has.
func (s *Service) removeLost(ctx context.Context, j *job, held Sandbox) error {
	op := s.backgroundOperation(AuditKill, CauseLost)
	ctx, cancel := s.detach(ctx)
	defer cancel()
	stopping, err := s.finish(ctx, held, s.beginKill)
	if err != nil {
		return err
	}
	err = s.remove(ctx, j, stopping)
	op.record(ctx, &stopping, err)
	return err
}

// arrive records the state that the Runtime has just reached. If the record has
// changed meanwhile, the Runtime is made to follow the record.
func (s *Service) arrive(ctx context.Context, j *job, held Sandbox, reached State, edit func(*Sandbox)) (Sandbox, error) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	sb, err := s.finish(ctx, held, func(sb *Sandbox) {
		sb.State = reached
		sb.Recovery.resetAttempts()
		edit(sb)
	})
	switch {
	case err == nil:
		return sb, nil
	case isNotFound(err) && held.RequestHash == "":
		_ = j.call(ctx, held, s.runtime.Stop) // only in case it came back, which a Runtime must not allow
	case isNotFound(err): // the ID may belong to another sandbox by now
	case errors.Is(err, errOvertaken):
		err = fmt.Errorf("%w: %w", ErrConflict, errors.Join(err, s.realign(ctx, &held, reached)))
	default:
		s.abandon(ctx, j, held)
	}
	return Sandbox{}, err
}

// realign undoes a call that the Runtime completed after its deadline.
func (s *Service) realign(ctx context.Context, held *Sandbox, reached State) error {
	latest, err := s.loadAgain(ctx, held)
	switch {
	case err != nil:
	case latest.State == Paused && reached == Running:
		err = s.pauser.Pause(ctx, latest.forRuntime())
	case latest.State == Running && reached == Paused:
		latest.DiskOnly = held.DiskOnly // that of the late pause, not of an earlier resume
		_, err = s.pauser.Resume(ctx, latest.forRuntime())
	}
	return err
}
