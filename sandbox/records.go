package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// This file is the Service's only way to single records, so that no operation
// can forget the owner, the format, the seal or the schedule.

// errUnchanged, from an edit, ends a change with success and no write.
var errUnchanged = errors.New("nothing to write")

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

func endAfter(timeout time.Duration) time.Time { return now().Add(timeout).Truncate(time.Microsecond) }

// own refers to a sandbox whose owner has been checked, or does not matter.
func own(id string) Ref { return Ref{ID: id, AnyOwner: true} }

// load returns a record in any state.
func (s *Service) load(ctx context.Context, ref Ref) (Sandbox, error) {
	sb, err := s.store.Get(ctx, ref.ID)
	if err != nil {
		return Sandbox{}, storeError(err)
	}
	if !ref.AnyOwner && sb.Owner != ref.Owner {
		return Sandbox{}, ErrNotFound
	}
	if err := s.open(&sb); err != nil {
		return Sandbox{}, err
	}
	return sb, nil
}

func (s *Service) open(sb *Sandbox) error {
	// Writing back a later format would drop what this version does not know.
	if sb.Format > format {
		return fmt.Errorf("%w: %s has format %d, and this version reads up to %d; upgrade", ErrUnreadable, sb.ID, sb.Format, format)
	}
	return s.sealer.open(sb)
}

// save writes sb through the Store's Create or Update, and sets its Version.
func (s *Service) save(ctx context.Context, sb *Sandbox, write func(context.Context, Sandbox) (string, error)) error {
	sb.Format = format
	sb.schedule()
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

// schedule sets DueAt in the lasting states. A transition keeps its deadline there.
func (sb *Sandbox) schedule() {
	switch {
	case sb.State == Paused:
		sb.DueAt = time.Time{}
	case sb.State == Running && sb.AppliedGeneration < sb.Generation:
		sb.DueAt = now() // applying twice is harmless, so a repair need not wait
	case sb.State == Running:
		sb.DueAt = sb.EndAt
	}
}

// change edits the latest record and writes it back, again on each conflict.
func (s *Service) change(ctx context.Context, ref Ref, edit func(*Sandbox) error) (sb Sandbox, err error) {
	attempt := func(ctx context.Context) (err error) {
		if sb, err = s.load(ctx, ref); err != nil {
			return err
		}
		if err := edit(&sb); err != nil {
			return err
		}
		if err = s.save(ctx, &sb, s.store.Update); errors.Is(err, ErrConflict) {
			s.observe(ctx, EventConflict, ref.ID, nil)
		}
		return err
	}
	err = s.queue.Do(ctx, ref.ID, func() error { return s.retry.Do(ctx, attempt) })
	if err != nil && !errors.Is(err, errUnchanged) {
		return Sandbox{}, overdue(err)
	}
	return sb, nil
}

// overdue blames the Store for time that ran out in the queue of writers.
func overdue(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return storeError(err)
	}
	return err
}

// changeFrom is change for a caller that holds a recent copy of the record. It
// saves a read when that copy is still the latest.
func (s *Service) changeFrom(ctx context.Context, held Sandbox, edit func(*Sandbox) error) (Sandbox, error) {
	if edit(&held) == nil {
		// In the queue, or this write would make those who wait there conflict.
		err := s.queue.Do(ctx, held.ID, func() error { return s.save(ctx, &held, s.store.Update) })
		if !errors.Is(err, ErrConflict) {
			return held, overdue(err)
		}
	}
	return s.change(ctx, own(held.ID), edit)
}

// storeError marks a Store's failures, and passes its answers.
func storeError(err error) error {
	for _, answer := range []error{nil, ErrNotFound, ErrExists, ErrConflict, ErrUnreadable, ErrUnavailable} {
		if errors.Is(err, answer) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
