package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// reconcileWorkers keeps one slow sandbox from holding up the rest.
const reconcileWorkers = 8

// Reconcile makes one pass over what is due. It kills or pauses sandboxes that
// have timed out, applies networks that are only stored, ends transitions that
// are past their deadline, and removes sandboxes whose owning key is gone.
//
// Call it about once a second, on any or all replicas. It goes on after a
// failure, returns what failed, and tries again on the next pass. A pass waits
// for the Runtime, so if that can hang, do not let one pass wait for the last:
// they may overlap.
func (s *Service) Reconcile(ctx context.Context) error {
	var failures failures
	if s.keyExists != nil {
		inParallel(ctx, s.keyless(ctx, &failures), &failures, s.removeKeyless)
	}
	var due []string
	for sb, err := range s.store.List(ctx, Scan{DueBy: now()}) {
		if failures.add(storeError(err)); err == nil {
			due = append(due, sb.ID)
		}
	}
	inParallel(ctx, due, &failures, s.reconcileOne)
	failures.add(ctx.Err())
	return failures.err()
}

// keyless returns the sandboxes whose key is gone. It asks about a key only
// after it has seen a sandbox of that key; in the other order, a key and its
// sandbox made in between would look like an orphan.
func (s *Service) keyless(ctx context.Context, failures *failures) []string {
	byKey := map[string][]string{}
	for sb, err := range s.store.List(ctx, Scan{}) {
		// A sandbox that is starting is its creator's to check.
		if failures.add(storeError(err)); err == nil && sb.KeyID == sb.Owner && sb.visible() {
			byKey[sb.KeyID] = append(byKey[sb.KeyID], sb.ID)
		}
	}
	var ids []string
	for keyID, owned := range byKey {
		if ctx.Err() != nil {
			break
		}
		if exists, err := s.keyExists(ctx, keyID); err != nil {
			failures.add(fmt.Errorf("check API key %s: %w", keyID, err))
		} else if !exists {
			ids = append(ids, owned...)
		}
	}
	return ids
}

func (s *Service) removeKeyless(ctx context.Context, id string) error {
	held, err := s.markStopping(ctx, own(id))
	if err == nil {
		err = s.retire(ctx, held)
	}
	return s.completed(ctx, EventKeyGone, id, err)
}

// reconcileOne claims the work with a write, so that only one replica does it.
// Applying a network needs no claim.
func (s *Service) reconcileOne(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	var work EventKind
	held, err := s.change(ctx, own(id), func(sb *Sandbox) error {
		if work = s.claim(sb); work == "" || work == EventReapplied {
			return errUnchanged
		}
		return nil
	})
	switch {
	case err != nil, work == "":
	case work == EventReapplied:
		err = s.apply(ctx, held)
	case held.State != Stopping:
		err = s.backToPaused(ctx, held)
	case work == EventExpired:
		err = s.retire(ctx, held)
	default:
		err = s.remove(ctx, held)
	}
	return s.completed(ctx, work, id, err)
}

// claim returns the work that is due, if any, and begins its transition.
func (s *Service) claim(sb *Sandbox) EventKind {
	expired := sb.State == Running && !sb.EndAt.After(now())
	switch {
	case expired && sb.Lifecycle.AutoPause:
		s.begin(sb, Pausing)
		sb.DiskOnly = sb.Lifecycle.DiskOnly
		return EventExpired
	case expired:
		s.begin(sb, Stopping)
		return EventExpired
	case sb.State == Running && sb.AppliedGeneration < sb.Generation:
		return EventReapplied
	case sb.State == Running, !sb.dueBy(now()):
		return ""
	case sb.State == Starting:
		s.begin(sb, Stopping)
	default:
		s.begin(sb, sb.State)
	}
	return EventRecovered
}

func (s *Service) completed(ctx context.Context, work EventKind, id string, err error) error {
	switch {
	case isNotFound(err) && !errors.Is(err, ErrNotApplied): // someone else removed it
		return nil
	case err != nil:
		return fmt.Errorf("reconcile %s: %w", id, err)
	case work != "":
		s.observe(ctx, work, id, nil)
	}
	return nil
}

func inParallel(ctx context.Context, ids []string, failures *failures, work func(context.Context, string) error) {
	var workers sync.WaitGroup
	defer workers.Wait()
	slots := make(chan struct{}, reconcileWorkers)
	for _, id := range ids {
		if slots <- struct{}{}; ctx.Err() != nil {
			return
		}
		workers.Go(func() {
			defer func() {
				// On this goroutine, the host could not recover its own panic.
				if cause := recover(); cause != nil {
					failures.add(fmt.Errorf("reconcile %s: panic: %v", id, cause))
				}
				<-slots
			}()
			failures.add(work(ctx, id))
		})
	}
}

// failures keeps the first few errors of a pass, and counts the rest.
type failures struct {
	mu      sync.Mutex
	first   []error
	omitted int
}

func (f *failures) add(err error) {
	const keep = 10
	if err == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.first) < keep {
		f.first = append(f.first, err)
	} else {
		f.omitted++
	}
}

func (f *failures) err() error {
	if f.omitted > 0 {
		return fmt.Errorf("%w\nand %d more", errors.Join(f.first...), f.omitted)
	}
	return errors.Join(f.first...)
}
