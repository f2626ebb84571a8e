package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// ResumeOptions qualifies a resume.
type ResumeOptions struct {
	// Timeout is how long the sandbox then runs.
	Timeout time.Duration
	// DiskOnly reboots a paused sandbox from its disk. It applies to this call only.
	DiskOnly bool
	// OnlyIfPaused makes a running sandbox an error: ErrNotPaused.
	OnlyIfPaused bool
}

// Resume makes a sandbox run for at least o.Timeout. It wakes a paused one, with
// its network in force, and reports that it did. For a running one it only ever
// extends the timeout. It waits for a pause or resume that is in progress.
//
// If the stored network is no longer valid, the error is a
// *network.ValidationError, and UpdateNetwork accepts the paused sandbox.
func (s *Service) Resume(ctx context.Context, ref Ref, o ResumeOptions) (sb Sandbox, woke bool, err error) {
	if err := s.checkTimeout(o.Timeout); err != nil {
		return Sandbox{}, false, err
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
	op := s.operation(ctx, AuditResume, ref.Owner)
	ctx, cancel := s.detach(ctx)
	defer cancel()
	held, err := s.change(ctx, ref, func(sb *Sandbox) error { return s.beginResume(sb, o) })
	if err != nil || held.State == Running {
		return held, false, err
	}
	held, ceiling, err := s.refreshBeforeWaking(ctx, held)
	if err != nil {
		return Sandbox{}, false, err
	}
	// The record keeps the pause's DiskOnly until this resume has succeeded.
	running, err := s.wake(ctx, held, held.DiskOnly || o.DiskOnly, func(sb *Sandbox) { sb.EndAt = endAfter(o.Timeout) })
	if failed := (wakeError{}); errors.As(err, &failed) {
		err = s.resumeFailed(ctx, held, failed.error)
	}
	if op.record(ctx, &held, err); err != nil {
		return Sandbox{}, false, err
	}
	if running.Generation != held.Generation {
		ceiling = nil
	}
	return s.recheckCeiling(ctx, running, ceiling), true, nil
}

func (s *Service) beginResume(sb *Sandbox, o ResumeOptions) error {
	switch {
	case !sb.visible():
		return ErrNotFound
	case sb.State == Running && o.OnlyIfPaused:
		return ErrNotPaused
	case sb.State == Running:
		return sb.extend(o.Timeout)
	case sb.State != Paused:
		return errInTransition
	case s.pauser == nil:
		return errNoPauser
	case o.DiskOnly && !s.diskOnly:
		return noDiskOnly("memory")
	}
	s.begin(sb, Resuming)
	return nil
}

// wakeError marks a failure of Pauser.Resume, which leaves the transition open.
type wakeError struct{ error }

// wake resumes a guest and records it as running.
func (s *Service) wake(ctx context.Context, held Sandbox, diskOnly bool, edit func(*Sandbox)) (Sandbox, error) {
	given := held.forRuntime()
	given.DiskOnly = diskOnly
	instance, err := s.pauser.Resume(ctx, given)
	if err != nil {
		return Sandbox{}, wakeError{err}
	}
	ctx, cancel := s.detach(ctx)
	defer cancel()
	running, err := s.arrive(ctx, nil, held, Running, func(sb *Sandbox) {
		sb.Instance, sb.DiskOnly, sb.Recovery.Refused = instance, diskOnly, false
		sb.confirm(&held)
		edit(sb)
	})
	if err == nil && running.AppliedGeneration < running.Generation {
		_ = s.apply(ctx, nil, running) // an update came meanwhile; if this fails, Reconcile applies it
	}
	return running, err
}

// resumeFailed leaves the sandbox paused, and returns the error for the client.
func (s *Service) resumeFailed(ctx context.Context, held Sandbox, cause error) error {
	markCtx, cancel := s.detach(ctx)
	defer cancel()
	marked, err := s.finish(markCtx, held, func(sb *Sandbox) {
		sb.Recovery.Failures++
		sb.Recovery.Refused = sb.Generation == held.Generation && (sb.Recovery.Refused || isRefusal(cause))
	})
	switch {
	case err == nil:
		_ = s.backToPaused(ctx, nil, marked) // or else Reconcile does it
	case !isNotFound(err) && !errors.Is(err, errOvertaken):
		_ = s.backToPaused(ctx, nil, held)
	}

	var stale *network.ValidationError
	if errors.As(cause, &stale) {
		return withResumeAdvice(stale)
	}
	if !isNotFound(cause) && !errors.Is(cause, ErrUnavailable) && errors.As(s.profile.Validate(held.Network), &stale) {
		return fmt.Errorf("%w: %s", withResumeAdvice(stale), cause.Error())
	}
	return pauserError("resume", held.ID, cause)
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
