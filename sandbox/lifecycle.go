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
	// DiskOnly drops the memory, so that the sandbox reboots on resume.
	DiskOnly bool
}

// Pause pauses a running sandbox. It returns ErrNotRunning only if the sandbox
// is paused, and ErrConflict while another pause or resume is in progress. After
// a failure, it tries to leave the sandbox running.
func (s *Service) Pause(ctx context.Context, ref Ref, o PauseOptions) error {
	switch {
	case !s.canPause:
		return errNoPauser
	case o.DiskOnly && !s.diskOnly:
		return noDiskOnly("memory")
	}
	_, _, err := s.transition(ctx, ref, pauseChange{o}, AuditPause)
	if errors.Is(err, errInTransition) {
		return fmt.Errorf("%w: %w", ErrConflict, err)
	}
	return err
}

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
	if err := s.limits.checkTimeout(o.Timeout); err != nil {
		return Sandbox{}, false, err
	}
	const longestPoll, longestWait = 250 * time.Millisecond, 30 * time.Second
	giveUp := time.Now().Add(min(s.timeout, longestWait))
	for poll := time.Millisecond; ; poll = min(2*poll, longestPoll) {
		sb, woke, err = s.transition(ctx, ref, resumeChange{o}, AuditResume)
		if !errors.Is(err, errInTransition) {
			return sb.asOf(now()), woke, err
		}
		if sleep(ctx, poll); ctx.Err() != nil || time.Now().After(giveUp) {
			return Sandbox{}, false, fmt.Errorf("%w: %w", ErrConflict, err)
		}
	}
}

// Kill removes a sandbox, running or paused. Once it is recorded as stopping it
// is ErrNotFound to everyone. If the Runtime then fails to stop it, the Service
// tries to deny all its traffic, and Reconcile goes on.
//
// Kill also removes a sandbox whose record is damaged or sealed with a missing
// key, but not one of a later format.
func (s *Service) Kill(ctx context.Context, ref Ref) error {
	_, _, err := s.transition(ctx, ref, killChange{}, AuditKill)
	return err
}

// transition stores a change, and carries out the transition that it begins, if any.
func (s *Service) transition(ctx context.Context, ref Ref, c change, action AuditAction) (sb Sandbox, began bool, err error) {
	op, t := s.operation(ctx, action, ref.Owner), s.newTask(nil)
	stored, err := s.writeDetached(ctx, ref, c, t)
	if err != nil || !t.holds(&stored) {
		return stored, false, err
	}
	sb, err = s.sync(ctx, stored, t)
	if op.record(ctx, &stored, err); err != nil {
		return Sandbox{}, false, err
	}
	return sb, true, nil
}

// writeDetached is write for a request that goes on if its client disconnects.
func (s *Service) writeDetached(ctx context.Context, ref Ref, c change, t *task) (Sandbox, error) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	return s.write(ctx, ref, c, t)
}

// SetTimeout makes a running sandbox end after timeout, sooner or later than before.
func (s *Service) SetTimeout(ctx context.Context, ref Ref, timeout time.Duration) error {
	return s.changeTimeout(ctx, ref, timeoutChange{timeout: timeout})
}

// ExtendTimeout makes a running sandbox run for at least timeout from now. It
// never shortens the timeout, and returns ErrNotRunning for a paused sandbox.
func (s *Service) ExtendTimeout(ctx context.Context, ref Ref, timeout time.Duration) error {
	return s.changeTimeout(ctx, ref, timeoutChange{timeout: timeout, onlyLater: true})
}

func (s *Service) changeTimeout(ctx context.Context, ref Ref, c timeoutChange) error {
	if err := s.limits.checkTimeout(c.timeout); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	_, err := s.write(ctx, ref, c, s.newTask(nil))
	return err
}

var errNoPauser = fmt.Errorf("this platform cannot pause sandboxes: %w", errors.ErrUnsupported)

// noPauser stands in for a missing Options.Pauser. Another replica may have one.
type noPauser struct{}

func (noPauser) Pause(context.Context, Sandbox) error { return errNoPauser }

func (noPauser) Resume(context.Context, Sandbox) (Instance, error) { return Instance{}, errNoPauser }

func noDiskOnly(field string) error {
	return invalid(field, network.CodeUnsupported, "is false, and this platform always keeps the memory; leave it out")
}
