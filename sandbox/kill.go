package sandbox

import "context"

// Kill removes a sandbox, running or paused. Once it is recorded as stopping it
// is ErrNotFound to everyone, and if the Runtime then fails, Reconcile goes on.
func (s *Service) Kill(ctx context.Context, ref Ref) error {
	held, err := s.markStopping(ctx, ref)
	if err != nil {
		return err
	}
	return s.retire(ctx, held)
}

func (s *Service) markStopping(ctx context.Context, ref Ref) (Sandbox, error) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	return s.change(ctx, ref, func(sb *Sandbox) error {
		if !sb.visible() {
			return ErrNotFound
		}
		s.begin(sb, Stopping)
		return nil
	})
}

// retire ends a sandbox that has run. If its ID may be asked for again, the record
// stays until its deadline, so that the ID does not come back to life while
// calls for the old sandbox may still be under way.
func (s *Service) retire(ctx context.Context, stopping Sandbox) error {
	if stopping.RequestHash != "" {
		return s.stop(ctx, stopping)
	}
	return s.remove(ctx, stopping)
}

// remove deletes the record last: it is the only way to find the sandbox.
func (s *Service) remove(ctx context.Context, stopping Sandbox) error {
	if err := s.stop(ctx, stopping); err != nil {
		return err
	}
	ctx, cancel := s.detach(ctx)
	defer cancel()
	if err := s.store.Delete(ctx, stopping.ID); err != nil {
		// A repeat could reuse the ID, so a Delete that may yet land gets until the deadline.
		if stopping.RequestHash == "" {
			s.abandon(ctx, stopping)
		}
		return storeError(err)
	}
	return nil
}

func (s *Service) stop(ctx context.Context, stopping Sandbox) error {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	if err := s.runtime.Stop(ctx, stopping); err != nil && !isNotFound(err) {
		s.abandon(ctx, stopping)
		return runtimeError("stop", stopping.ID, err)
	}
	return nil
}
