package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/e2bnet/e2bnet/network"
)

// maxRefreshAttempts bounds the loops that repeat while something keeps changing.
const maxRefreshAttempts = 3

// errClosed is for a refresh that has finished by denying everything.
var errClosed = errors.New("all traffic is now denied")

// RefreshNetworks applies the current ceilings and presets to all running
// sandboxes. A paused sandbox gets them when it resumes. Call it after a ceiling
// or a preset has changed on every replica.
//
// It keeps to the bounds of Run, goes on after a failure, and returns what
// failed. Run applies a network that is only stored. A sandbox whose record or
// ceiling cannot be read keeps its network, so call RefreshNetworks again after
// such an error. If the Profile or the Runtime refuses a sandbox's new network,
// all of its outbound traffic is denied.
func (s *Service) RefreshNetworks(ctx context.Context) error {
	return s.pass(ctx, func(b *batch) {
		b.work, b.ownWork = s.refreshOne, true
		for sb, err := range s.List(ctx, Query{AnyOwner: true, States: []State{Running, Pausing, Resuming}}) {
			if err != nil {
				b.report(sb.ID, err)
			} else if s.mayNeedRefresh(&sb) {
				s.scheduler.submit(b, sb.ID, sb.Owner, 1) // among the retries, so that no expiry waits for these
			}
		}
	})
}

func (s *Service) mayNeedRefresh(sb *Sandbox) bool {
	return s.ceilingFunc != nil || sb.Requested != nil
}

func (s *Service) refreshOne(j *job) error {
	ctx, cancel := context.WithTimeout(j.batch.ctx, s.timeout)
	defer cancel()
	sb, err := s.Get(ctx, anyOwner(j.id))
	if err == nil {
		_, err = s.followCeiling(ctx, j, sb, nil)
	}
	if err == nil || isNotFound(err) && !errors.Is(err, ErrNotApplied) {
		return nil
	}
	return fmt.Errorf("refresh %s: %w", j.id, err)
}

// recheckCeiling follows each write that used a ceiling. If the ceiling changed
// between its reading and the write, RefreshNetworks may have passed sb already.
// That write sets Recovery.Recheck, so Run takes over after a failure or a crash.
func (s *Service) recheckCeiling(ctx context.Context, sb Sandbox, used *network.Config) Sandbox {
	if s.ceilingFunc != nil {
		ctx, cancel := s.detach(ctx)
		defer cancel()
		sb, _ = s.followCeiling(ctx, nil, sb, used)
	}
	return sb
}

// recheckInBackground does the work that Recovery.Recheck asks for.
func (s *Service) recheckInBackground(ctx context.Context, j *job, held Sandbox) error {
	sb, err := s.loadAgain(ctx, &held)
	switch {
	case err != nil, !sb.Recovery.Recheck:
	case s.ceilingFunc == nil && sb.storedNetwork().limited(): // only a request lifts a ceiling
		_, err = s.endRecheck(ctx, sb)
	default:
		if _, err = s.followCeiling(ctx, j, sb, nil); errors.Is(err, errClosed) {
			return nil
		}
	}
	return err
}

// endRecheck clears Recovery.Recheck. The ceiling must have been read after checked was stored.
func (s *Service) endRecheck(ctx context.Context, checked Sandbox) (Sandbox, error) {
	if !checked.Recovery.Recheck || checked.State != Running {
		return checked, nil
	}
	latest, err := s.changeFrom(ctx, checked, func(sb *Sandbox) error {
		if sb.State != Running || sb.Generation != checked.Generation || !sb.Recovery.Recheck {
			return errUnchanged
		}
		if sb.Recovery.Recheck = false; !sb.networkPending() {
			sb.Recovery.resetAttempts()
		}
		return nil
	})
	if err != nil || latest.Generation != checked.Generation {
		return checked, err
	}
	return latest, nil
}

// followCeiling refreshes sb until the ceiling that it last used is still the
// current one. used is the ceiling of sb's generation, or nil if that is unknown.
// It returns a record also with an error.
func (s *Service) followCeiling(ctx context.Context, j *job, sb Sandbox, used *network.Config) (Sandbox, error) {
	var failure error
	for range maxRefreshAttempts {
		ceiling, err := s.readCeiling(ctx, j, &sb)
		if err != nil {
			return sb, errors.Join(err, failure)
		}
		if used != nil && reflect.DeepEqual(*used, ceiling) {
			if failure == nil || errors.Is(failure, errClosed) {
				sb, err = s.endRecheck(ctx, sb)
			}
			return sb, cmp.Or(err, failure)
		}
		sb, failure = s.enforceCeiling(ctx, j, sb, ceiling)
		used = &ceiling
	}
	return sb, cmp.Or(failure, fmt.Errorf("%w: the ceiling keeps changing", ErrConflict))
}

// enforceCeiling puts the intersection in force, or else denies everything: a
// refusal restores an older network, which may be above the ceiling.
func (s *Service) enforceCeiling(ctx context.Context, j *job, sb Sandbox, ceiling network.Config) (Sandbox, error) {
	var err error
	for range maxRefreshAttempts { // the refusal may be of an owner's update that was in flight
		sb, err = s.replaceLists(ctx, j, sb, func(requested network.Config) (storedNetwork, error) { return s.underCeiling(requested, ceiling) })
		if !errors.Is(err, errWithdrawn) {
			break
		}
	}
	if !errors.Is(err, errWithdrawn) && !isRefusal(err) {
		return sb, err
	}
	closed := network.Problem{Field: "allowOut", Code: network.CodeNarrowed,
		Message: "cannot be enforced since the platform's ceiling or presets changed, so all traffic is denied; update the network"}
	sb, closeErr := s.replaceLists(ctx, j, sb, func(requested network.Config) (storedNetwork, error) {
		return withLists(requested, denyAll(requested).Egress, restricts(ceiling), []network.Problem{closed}), nil
	})
	return sb, cmp.Or(closeErr, fmt.Errorf("%w: %w", errClosed, err))
}

// replaceLists stores and applies what derive makes of the owner's network. It
// returns errWithdrawn if the Runtime has refused that.
func (s *Service) replaceLists(
	ctx context.Context, j *job, held Sandbox, derive func(requested network.Config) (storedNetwork, error),
) (Sandbox, error) {
	op := s.backgroundOperation(AuditNetwork, CauseCeiling)
	var before Sandbox
	stored, err := s.changeAgain(ctx, &held, func(sb *Sandbox) error {
		before = *sb
		switch {
		case !sb.visible():
			return ErrNotFound
		case sb.State == Paused:
			return errUnchanged
		}
		return sb.rederive(derive)
	})
	if err != nil {
		return held, err
	}
	if stored.State == Paused || stored.AppliedGeneration == stored.Generation {
		return stored, nil
	}
	if err = s.applyInAnyState(ctx, j, stored); err == nil || isRefusal(err) {
		var latest Sandbox
		if latest, err = s.loadAgain(ctx, &stored); err == nil && latest.withdrew(stored.origin()) {
			err = errWithdrawn
		} else if held = stored; err == nil && latest.Generation == stored.Generation {
			held = latest
		}
	}
	if stored.Generation > before.Generation {
		op.recordChange(ctx, &stored, before.Network, stored.Network, err)
	}
	return held, err
}

// rederive stores a new generation, or returns errUnchanged.
func (sb *Sandbox) rederive(derive func(requested network.Config) (storedNetwork, error)) error {
	next, err := derive(sb.RequestedNetwork())
	switch {
	case err != nil:
		return err
	case next.sameLists(sb.storedNetwork()):
		return errUnchanged
	}
	sb.Recovery.Recheck = true
	return sb.pushNetwork(next)
}

// refreshBeforeWaking gives a resuming record its current network. If it cannot,
// the record goes back to paused: the Runtime has not been called yet. It also
// returns the ceiling of that network, or nil if another caller stored the network.
func (s *Service) refreshBeforeWaking(ctx context.Context, held Sandbox) (Sandbox, *network.Config, error) {
	if !s.mayNeedRefresh(&held) {
		return held, nil, nil
	}
	op := s.backgroundOperation(AuditNetwork, CauseCeiling)
	ceiling, ceilingErr := s.readCeiling(ctx, nil, &held)
	var (
		cause     error
		rederived bool
		used      *network.Config
	)
	refreshed, err := s.finish(ctx, held, func(sb *Sandbox) {
		generation := sb.Generation
		// A later generation is a lock-down, or comes from another reading of the ceiling.
		if cause, used = ceilingErr, nil; cause == nil && sb.Generation == held.Generation {
			used = &ceiling
			cause = sb.rederive(func(requested network.Config) (storedNetwork, error) { return s.underCeiling(requested, ceiling) })
		}
		if errors.Is(cause, errUnchanged) {
			cause = nil
		} else if cause != nil {
			sb.State = Paused
		}
		rederived, sb.Recovery.Recheck = sb.Generation > generation, s.ceilingFunc != nil
	})
	var stale *network.ValidationError
	switch {
	case errors.Is(err, errOvertaken):
		return Sandbox{}, nil, fmt.Errorf("%w: %w", ErrConflict, err)
	case err != nil:
		s.abandon(ctx, nil, held)
		return Sandbox{}, nil, err
	case errors.As(cause, &stale):
		return Sandbox{}, nil, withResumeAdvice(stale)
	case cause == nil && rederived:
		op.recordChange(ctx, &refreshed, held.Network, refreshed.Network, nil)
	}
	return refreshed, used, cause
}
