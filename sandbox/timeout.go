package sandbox

import (
	"context"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// SetTimeout makes a running sandbox end after timeout, sooner or later than before.
func (s *Service) SetTimeout(ctx context.Context, ref Ref, timeout time.Duration) error {
	return s.changeTimeout(ctx, ref, timeout, func(sb *Sandbox) error {
		sb.EndAt = endAfter(timeout)
		return nil
	})
}

// ExtendTimeout makes a running sandbox run for at least timeout from now. It
// never shortens the timeout, and returns ErrNotRunning for a paused sandbox.
func (s *Service) ExtendTimeout(ctx context.Context, ref Ref, timeout time.Duration) error {
	return s.changeTimeout(ctx, ref, timeout, func(sb *Sandbox) error { return sb.extend(timeout) })
}

func (s *Service) changeTimeout(ctx context.Context, ref Ref, timeout time.Duration, edit func(*Sandbox) error) error {
	if err := s.checkTimeout(timeout); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	_, err := s.change(ctx, ref, func(sb *Sandbox) error {
		if err := requireRunning(sb); err != nil {
			return err
		}
		return edit(sb)
	})
	return err
}

func (s *Service) checkTimeout(timeout time.Duration) error {
	switch longest := s.limits.MaxTimeout; {
	case timeout < 0:
		return invalid("timeout", network.CodeInvalid, "%v is negative; give the time from now", timeout)
	case longest > 0 && timeout > longest:
		return invalid("timeout", network.CodeLimit,
			"is %v, and the limit is %v; give at most %d seconds, and extend the timeout later", timeout, longest, longest/time.Second)
	}
	return nil
}

// extend moves EndAt later, or returns errUnchanged.
func (sb *Sandbox) extend(timeout time.Duration) error {
	end := endAfter(timeout)
	if !end.After(sb.EndAt) {
		return errUnchanged
	}
	sb.EndAt = end
	return nil
}
