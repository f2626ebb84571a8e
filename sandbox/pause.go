package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// PauseOptions qualifies a pause.
type PauseOptions struct {
	_ [0]func() // not comparable, so that it can gain any kind of field

	// DiskOnly drops the memory, so that the sandbox boots afresh on resume.
	DiskOnly bool
}

// ResumeOptions qualifies a resume.
type ResumeOptions struct {
	_ [0]func() // not comparable, so that it can gain any kind of field

	// Timeout is how long the sandbox then runs.
	Timeout time.Duration
	// DiskOnly boots a paused sandbox afresh from its disk.
	DiskOnly bool
	// OnlyIfPaused makes a running sandbox an error: ErrNotPaused.
	OnlyIfPaused bool
}

// errInTransition is not ErrConflict, which would be retried under the lock
// that the transition needs in order to end.
var errInTransition = errors.New("a pause or resume is under way")

var errNoPauser = fmt.Errorf("this platform cannot pause sandboxes: %w", errors.ErrUnsupported)

func noDiskOnly(field string) error {
	return invalid(field, network.CodeUnsupported, "is false, and this platform always keeps the memory; leave it out")
}

// Pause pauses a running sandbox. It returns ErrNotRunning only if the sandbox
// is paused, and ErrConflict while another pause or resume is under way.
func (s *Service) Pause(ctx context.Context, ref Ref, o PauseOptions) error {
	if s.pauser == nil {
		return errNoPauser
	}
	if o.DiskOnly && !s.diskOnly {
		return noDiskOnly("memory")
	}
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
	if err := s.pauser.Pause(ctx, held); err != nil {
		s.undoPause(ctx, held)
		return pauserError("pause", held.ID, err)
	}
	_, err = s.arrive(ctx, held, Paused, func(*Sandbox) {})
	return err
}

// undoPause leaves the sandbox running if it can: a failed pause may have got
// any part of the way.
func (s *Service) undoPause(ctx context.Context, held Sandbox) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	held.DiskOnly = false
	instance, err := s.pauser.Resume(ctx, held)
	if err != nil {
		s.abandon(ctx, held)
		return
	}
	_, _ = s.arrive(ctx, held, Running, func(sb *Sandbox) { sb.Instance, sb.DiskOnly = instance, false })
}

// Resume makes a sandbox run for at least o.Timeout. It wakes a paused one, with
// its network in force, and reports that it did. For a running one it only ever
// extends the timeout. It waits for a pause or resume that is under way.
func (s *Service) Resume(ctx context.Context, ref Ref, o ResumeOptions) (sb Sandbox, woke bool, err error) {
	if o.Timeout < 0 {
		return Sandbox{}, false, invalid("timeout", network.CodeInvalid, "%v is negative; give the time from now", o.Timeout)
	}
	const longestPoll, longestWait = 250 * time.Millisecond, 30 * time.Second
	giveUp := time.Now().Add(min(s.timeout, longestWait))
	for poll := time.Millisecond; ; poll = min(2*poll, longestPoll) {
		sb, woke, err = s.tryResume(ctx, ref, o)
		if !errors.Is(err, errInTransition) {
			return sb, woke, err
		}
		if sleep(ctx, poll); ctx.Err() != nil || time.Now().After(giveUp) {
			return Sandbox{}, false, fmt.Errorf("%w: %w", ErrConflict, err)
		}
	}
}

func (s *Service) tryResume(ctx context.Context, ref Ref, o ResumeOptions) (Sandbox, bool, error) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	held, err := s.change(ctx, ref, func(sb *Sandbox) error { return s.beginResume(sb, o) })
	if err != nil || held.State == Running {
		return held, false, err
	}
	instance, err := s.pauser.Resume(ctx, held)
	if err != nil {
		_ = s.backToPaused(ctx, held) // or else Reconcile does it
		return Sandbox{}, false, pauserError("resume", held.ID, err)
	}
	running, err := s.arrive(ctx, held, Running, func(sb *Sandbox) {
		sb.Instance, sb.AppliedGeneration, sb.EndAt = instance, held.Generation, endAfter(o.Timeout)
	})
	return running, err == nil, err
}

func (s *Service) beginResume(sb *Sandbox, o ResumeOptions) error {
	switch end := endAfter(o.Timeout); {
	case !sb.visible():
		return ErrNotFound
	case sb.State == Running && o.OnlyIfPaused:
		return ErrNotPaused
	case sb.State == Running && end.After(sb.EndAt):
		sb.EndAt = end
		return nil
	case sb.State == Running:
		return errUnchanged
	case sb.State != Paused:
		return errInTransition
	case s.pauser == nil:
		return errNoPauser
	case o.DiskOnly && !s.diskOnly:
		return noDiskOnly("memory")
	}
	s.begin(sb, Resuming)
	sb.DiskOnly = sb.DiskOnly || o.DiskOnly
	return nil
}

// backToPaused ends a pausing or resuming record as paused, or hands it to
// Reconcile. That is right for both: no client was told that the sandbox runs.
func (s *Service) backToPaused(ctx context.Context, held Sandbox) error {
	if s.pauser == nil {
		return errNoPauser
	}
	ctx, cancel := s.detach(ctx)
	defer cancel()
	switch err := s.pauser.Pause(ctx, held); {
	case isNotFound(err): // the Runtime has lost it, so there is nothing to keep
		stopping, err := s.finish(ctx, held, func(sb *Sandbox) { s.begin(sb, Stopping) })
		if err != nil {
			return err
		}
		return s.retire(ctx, stopping)
	case err != nil:
		s.abandon(ctx, held)
		return pauserError("pause", held.ID, err)
	}
	_, err := s.arrive(ctx, held, Paused, func(*Sandbox) {})
	return err
}

// arrive records the state that the Runtime has just reached. If the record has
// moved on meanwhile, it is the Runtime that gives way.
func (s *Service) arrive(ctx context.Context, held Sandbox, reached State, edit func(*Sandbox)) (Sandbox, error) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	sb, err := s.finish(ctx, held, func(sb *Sandbox) {
		sb.State = reached
		edit(sb)
	})
	switch {
	case err == nil:
		return sb, nil
	case isNotFound(err):
		_ = s.runtime.Stop(ctx, held) // only in case it came back, which a Runtime must not allow
	case errors.Is(err, errOvertaken):
		err = fmt.Errorf("%w: %w", ErrConflict, errors.Join(err, s.realign(ctx, held.ID, reached)))
	default:
		s.abandon(ctx, held)
	}
	return Sandbox{}, err
}

// realign undoes a call that the Runtime carried out after its deadline.
func (s *Service) realign(ctx context.Context, id string, reached State) error {
	latest, err := s.load(ctx, own(id))
	switch {
	case err != nil:
	case latest.State == Paused && reached == Running:
		err = s.pauser.Pause(ctx, latest)
	case latest.State == Running && reached == Paused:
		_, err = s.pauser.Resume(ctx, latest)
	}
	return err
}
