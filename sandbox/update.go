package sandbox

import (
	"context"
	"fmt"

	"github.com/e2bnet/e2bnet/network"
)

// UpdateOptions qualifies an update of the network.
type UpdateOptions struct {
	// Precondition, if set, sees the latest record on each attempt, and its
	// error ends the update with nothing changed.
	Precondition func(Sandbox) error
}

// UpdateNetwork validates u, stores it as the next generation, and applies it,
// even if ctx is cancelled meanwhile. Success means that the Runtime has taken
// this network or a later one. ErrNotApplied means that it is only stored.
func (s *Service) UpdateNetwork(ctx context.Context, ref Ref, u network.Update, o UpdateOptions) (Sandbox, error) {
	if err := s.profile.Validate(network.Config{AllowInternetAccess: u.AllowInternetAccess, Egress: u.Egress}); err != nil {
		return Sandbox{}, err
	}
	ctx, cancel := s.detach(ctx)
	defer cancel()
	stored, err := s.change(ctx, ref, func(sb *Sandbox) (err error) {
		if err := requireRunning(sb); err != nil {
			return err
		}
		if o.Precondition != nil {
			if err := o.Precondition(*sb); err != nil {
				return err
			}
		}
		sb.Network, err = sb.Network.Replace(u)
		sb.Generation++
		return err
	})
	if err != nil {
		return Sandbox{}, err
	}
	if err := s.apply(ctx, stored); err != nil {
		return Sandbox{}, err
	}
	stored.AppliedGeneration = stored.Generation
	return stored, nil
}

// apply runs outside the lock, so that a slow Runtime holds up no kill and no
// later update. The generation keeps the applies in order.
func (s *Service) apply(ctx context.Context, stored Sandbox) error {
	if err := s.runtime.ApplyNetwork(ctx, stored); err != nil {
		return s.applyFailed(ctx, stored, err)
	}
	// If this write fails, Reconcile merely applies the same network again.
	_, _ = s.changeFrom(ctx, stored, func(sb *Sandbox) error {
		if sb.State != Running || sb.Generation != stored.Generation || sb.AppliedGeneration == sb.Generation {
			return errUnchanged
		}
		sb.AppliedGeneration = sb.Generation
		return nil
	})
	return nil
}

// applyFailed tells a real failure from a sandbox that has moved on.
func (s *Service) applyFailed(ctx context.Context, stored Sandbox, cause error) error {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	latest, err := s.Get(ctx, own(stored.ID))
	switch {
	case isNotFound(err):
		return err
	case err == nil && (latest.State == Paused || latest.AppliedGeneration >= stored.Generation):
		return nil // a paused sandbox sends nothing, and resumes with the stored network
	}
	s.observe(ctx, EventApplyFailed, stored.ID, cause)
	return fmt.Errorf("sandbox %s: %w: %w", stored.ID, ErrNotApplied, cause)
}
