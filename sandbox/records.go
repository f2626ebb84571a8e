package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// All access to single records goes through this file, so that no operation can
// forget the owner, the format, the seal or the schedule.

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// anyOwner refers to a sandbox whose owner has been checked, or does not matter.
func anyOwner(id string) Ref { return Ref{ID: id, AnyOwner: true} }

// detach returns a context for work that must not stop halfway just because the
// client has disconnected.
func (s *Service) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
}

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

// loadAgain returns the latest record of a sandbox that the caller has read before.
// A later sandbox with its ID is ErrNotFound.
func (s *Service) loadAgain(ctx context.Context, held *Sandbox) (Sandbox, error) {
	load := s.load
	if held.stillSealed() {
		load = s.loadEvenIfDamaged
	}
	latest, err := load(ctx, anyOwner(held.ID))
	if err == nil && !latest.StartedAt.Equal(held.StartedAt) {
		return Sandbox{}, ErrNotFound
	}
	return latest, err
}

// save writes sb through the Store's Create or Update, and sets its Version.
func (s *Service) save(ctx context.Context, sb *Sandbox, write func(context.Context, Sandbox) (string, error)) error {
	sb.Format = latestFormat
	sb.schedule(now())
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

// write reads a record, decides on a change, and stores the result. It reads the
// ceiling only if the change needs it, and then holds no lock, so that a slow
// Options.Ceiling delays no kill or pause.
func (s *Service) write(ctx context.Context, ref Ref, c change, t *task) (Sandbox, error) {
	load := s.load
	switch c.(type) {
	case killChange, dueChange:
		load = s.loadEvenIfDamaged
	}
	sb, err := s.edit(ctx, ref.ID, func(ctx context.Context) (Sandbox, error) { return load(ctx, ref) }, t.deciding(c))
	if errors.Is(err, errNeedsCeiling) {
		done := t.job.calling()
		ceiling, ceilingErr := s.readCeiling(ctx, &sb)
		done()
		t.ceiling = &ceilingReading{ceiling, ceilingErr}
		edit := t.deciding(c)
		if err = edit(&sb); err == nil {
			sb, err = s.saveOrEdit(ctx, sb, edit)
		}
	}
	if err != nil && !errors.Is(err, errUnchanged) {
		return Sandbox{}, err
	}
	s.audit(ctx, &sb, t)
	return sb, nil
}

// deciding returns an edit that calls decide, each time with the facts that t has now.
func (t *task) deciding(c change) func(*Sandbox) error {
	f := t.facts
	return func(sb *Sandbox) error {
		f.now = now()
		decided, claimed, err := decide(*sb, c, f)
		if err == nil || errors.Is(err, errUnchanged) {
			*sb, t.facts, t.savedAt = decided, claimed, f.now
		}
		return err
	}
}

// edit changes the latest record and writes it back, again on each conflict. With an
// error of the change, it returns the record that it has read.
func (s *Service) edit(ctx context.Context, id string, load func(context.Context) (Sandbox, error), change func(*Sandbox) error) (sb Sandbox, err error) {
	attempt := func(ctx context.Context) (err error) {
		started := time.Now()
		if sb, err = load(ctx); err != nil {
			return err
		}
		if err := change(&sb); err != nil {
			return err
		}
		if err = s.save(ctx, &sb, s.store.Update); errors.Is(err, ErrConflict) {
			s.observe(ctx, EventConflict, id, started, nil)
		}
		return err
	}
	if err = s.queue.Do(ctx, id, func() error { return s.retry.Do(ctx, attempt) }); errors.Is(err, errUnchanged) {
		return sb, nil
	}
	return sb, queueError(err)
}

// editAgain is edit for a sandbox that the caller has read before.
func (s *Service) editAgain(ctx context.Context, held *Sandbox, change func(*Sandbox) error) (Sandbox, error) {
	return s.edit(ctx, held.ID, func(ctx context.Context) (Sandbox, error) { return s.loadAgain(ctx, held) }, change)
}

// saveOrEdit writes a record that has been changed already, which saves a read. If
// another write came first, it makes the change again.
func (s *Service) saveOrEdit(ctx context.Context, changed Sandbox, change func(*Sandbox) error) (Sandbox, error) {
	// In the queue, or this write would make the writers that wait there conflict.
	err := s.queue.Do(ctx, changed.ID, func() error { return s.save(ctx, &changed, s.store.Update) })
	if errors.Is(err, ErrConflict) {
		return s.editAgain(ctx, &changed, change)
	}
	return changed, queueError(err)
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
