package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// All access to single records goes through this file, so that no operation can
// forget the owner, the format, the seal or the schedule.

// errUnchanged, from an edit, ends a change with success and no write.
var errUnchanged = errors.New("nothing to write")

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

func endAfter(timeout time.Duration) time.Time { return now().Add(timeout).Truncate(time.Microsecond) }

// anyOwner refers to a sandbox whose owner has been checked, or does not matter.
func anyOwner(id string) Ref { return Ref{ID: id, AnyOwner: true} }

// read returns a record in any state. With ErrUnreadable, it returns the part
// that could be read.
func (s *Service) read(ctx context.Context, ref Ref) (Sandbox, error) {
	sb, err := s.store.Get(ctx, ref.ID)
	err = checkStored(&sb, err)
	ownerKnown := err == nil || sb.Owner != ""
	if !ref.AnyOwner && ownerKnown && sb.Owner != ref.Owner {
		return Sandbox{}, ErrNotFound
	}
	if err == nil {
		err = s.sealer.open(&sb)
	}
	return sb, err
}

// load returns a whole record, in any state.
func (s *Service) load(ctx context.Context, ref Ref) (Sandbox, error) {
	switch sb, err := s.read(ctx, ref); {
	case err == nil:
		return sb, nil
	case !sb.visible():
		return Sandbox{}, ErrNotFound
	default:
		return Sandbox{}, err
	}
}

// loadEvenIfDamaged is load for work that needs no secrets: killing and pausing.
func (s *Service) loadEvenIfDamaged(ctx context.Context, ref Ref) (Sandbox, error) {
	sb, err := s.read(ctx, ref)
	if err != nil && !sb.removable() {
		return Sandbox{}, err
	}
	return sb, nil
}

// loadAgain returns the latest record of a sandbox that is still visible.
func (s *Service) loadAgain(ctx context.Context, held *Sandbox) (Sandbox, error) {
	latest, err := s.Get(ctx, anyOwner(held.ID))
	if err == nil && !latest.sameLife(held) {
		return Sandbox{}, ErrNotFound
	}
	return latest, err
}

// sameLife tells a sandbox from a later one with its ID.
func (sb *Sandbox) sameLife(other *Sandbox) bool { return sb.StartedAt.Equal(other.StartedAt) }

// save writes sb through the Store's Create or Update, and sets its Version.
func (s *Service) save(ctx context.Context, sb *Sandbox, write func(context.Context, Sandbox) (string, error)) error {
	sb.schedule()
	if !sb.stillSealed() { // or else the format and the sealed bytes stay as they are
		sb.Format = lowestFormat(sb)
	}
	stored := *sb
	if err := s.sealer.seal(&stored); err != nil {
		return fmt.Errorf("seal sandbox %s: %w", sb.ID, err)
	}
	version, err := write(ctx, stored)
	if err != nil {
		return storeError(err)
	}
	sb.Version = version
	return nil
}

// schedule sets DueAt in the stable states. A transition keeps its deadline there.
func (sb *Sandbox) schedule() {
	switch sb.State {
	case Paused:
		sb.DueAt = time.Time{}
	case Running:
		sb.DueAt = sb.EndAt
		applyAt := now() // applying twice is harmless, so a repair need not wait
		if sb.Recovery.RetryAt.After(applyAt) {
			applyAt = sb.Recovery.RetryAt
		}
		if sb.networkPending() && applyAt.Before(sb.EndAt) {
			sb.DueAt = applyAt
		}
	}
}

// networkPending reports whether the network still has to be applied or rechecked.
func (sb *Sandbox) networkPending() bool {
	return sb.AppliedGeneration < sb.Generation || sb.Recovery.Recheck
}

func (sb *Sandbox) dueBy(t time.Time) bool { return !sb.DueAt.IsZero() && !sb.DueAt.After(t) }

// change edits the latest record and writes it back, again on each conflict.
func (s *Service) change(ctx context.Context, ref Ref, edit func(*Sandbox) error) (Sandbox, error) {
	return s.changeWith(ctx, s.load, ref, edit)
}

func (s *Service) changeEvenIfDamaged(ctx context.Context, ref Ref, edit func(*Sandbox) error) (Sandbox, error) {
	return s.changeWith(ctx, s.loadEvenIfDamaged, ref, edit)
}

func (s *Service) changeWith(
	ctx context.Context, load func(context.Context, Ref) (Sandbox, error), ref Ref, edit func(*Sandbox) error,
) (sb Sandbox, err error) {
	attempt := func(ctx context.Context) (err error) {
		started := time.Now()
		if sb, err = load(ctx, ref); err != nil {
			return err
		}
		if err := edit(&sb); err != nil {
			return err
		}
		if err = s.save(ctx, &sb, s.store.Update); errors.Is(err, ErrConflict) {
			s.observe(ctx, EventConflict, ref.ID, started, nil)
		}
		return err
	}
	err = s.queue.Do(ctx, ref.ID, func() error { return s.retry.Do(ctx, attempt) })
	if err != nil && !errors.Is(err, errUnchanged) {
		return Sandbox{}, queueError(err)
	}
	return sb, nil
}

// changeAgain is change for a sandbox that the caller has read before. A later
// sandbox with its ID is ErrNotFound.
func (s *Service) changeAgain(ctx context.Context, held *Sandbox, edit func(*Sandbox) error) (Sandbox, error) {
	load := s.load
	if held.stillSealed() {
		load = s.loadEvenIfDamaged
	}
	return s.changeWith(ctx, load, anyOwner(held.ID), func(sb *Sandbox) error {
		if !sb.sameLife(held) {
			return ErrNotFound
		}
		return edit(sb)
	})
}

// changeFrom is changeAgain, but saves a read when held is still the latest.
func (s *Service) changeFrom(ctx context.Context, held Sandbox, edit func(*Sandbox) error) (Sandbox, error) {
	if edit(&held) == nil {
		// In the queue, or this write would make the writers that wait there conflict.
		err := s.queue.Do(ctx, held.ID, func() error { return s.save(ctx, &held, s.store.Update) })
		if !errors.Is(err, ErrConflict) {
			return held, queueError(err)
		}
	}
	return s.changeAgain(ctx, &held, edit)
}

// queueError blames the Store for time that ran out in the queue of writers.
func queueError(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return storeError(err)
	}
	return err
}

// storeError marks a Store's failures, and passes on its expected results.
func storeError(err error) error {
	for _, expected := range []error{nil, ErrNotFound, ErrExists, ErrConflict, ErrUnreadable, ErrUnavailable} {
		if errors.Is(err, expected) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
