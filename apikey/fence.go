package apikey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	defaultTTL      = 10 * time.Minute
	defaultCapacity = 10_000
	// cleanupTimeout bounds the steps that continue after the caller's context ends.
	cleanupTimeout = time.Minute
)

// Fence prevents a key that is deleted during a create from leaving a sandbox
// behind. It remembers recent deletions as tombstones. A create in progress pins
// its key, so it sees a deletion even if the tombstone expires or is evicted.
//
// The zero value works for one process. Set the fields before the first use,
// and do not copy the Fence afterward.
type Fence struct {
	// TTL is how long a tombstone lasts. Zero means 10 minutes.
	TTL time.Duration
	// Capacity is how many tombstones are kept. Zero means 10,000.
	Capacity int
	// KeyExists, if set, queries the key store without a cache, and so detects
	// deletions by other processes, and expiry. An error fails the create.
	KeyExists func(ctx context.Context, keyID string) (bool, error)
	// OnRefuse, if set, is called each time that the Fence returns ErrRevoked.
	OnRefuse func(keyID string)

	mu         sync.Mutex
	tombstones map[string]struct{}
	expiries   []expiry // one for each tombstone, oldest first
	pins       map[string]*pin
}

type expiry struct {
	keyID string
	at    time.Time
}

type pin struct {
	holders int
	revoked bool
}

// Revoke records that a key was deleted. Call it only after the delete has succeeded.
func (f *Fence) Revoke(keyID string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.pins[keyID]; p != nil {
		p.revoked = true
	}
	if f.hasTombstone(keyID) {
		return
	}
	if f.tombstones == nil {
		f.tombstones = map[string]struct{}{}
	}
	for len(f.expiries) >= positiveOr(f.Capacity, defaultCapacity) {
		f.dropOldest()
	}
	f.tombstones[keyID] = struct{}{}
	f.expiries = append(f.expiries, expiry{keyID, time.Now().Add(positiveOr(f.TTL, defaultTTL))})
}

// Guard runs create unless the key has been deleted, and checks the key again
// afterward. If that check fails, Guard runs undo and returns the cause:
// ErrRevoked, or the error from KeyExists. The check and undo continue even if
// ctx is canceled. If create fails, it must clean up after itself.
//
// A crash between create and undo leaves the sandbox behind. Where that matters,
// mark the record as unfinished until the check has passed: see Pin.
func (f *Fence) Guard(ctx context.Context, keyID string, create, undo func(context.Context) error) error {
	confirm, release, err := f.Pin(keyID)
	if err != nil {
		return err
	}
	defer release()
	if err := create(ctx); err != nil {
		return err
	}
	if err = detached(ctx, confirm); err == nil {
		return nil
	}
	if undoErr := detached(ctx, undo); undoErr != nil {
		return errors.Join(err, fmt.Errorf("undo create: %w", undoErr))
	}
	return err
}

// Pin provides the steps of Guard separately, for a create that makes the second
// check itself before it marks its record as finished. Pin returns ErrRevoked if
// the key has a tombstone. Otherwise, confirm makes the second check, and the
// caller must call release when the create ends.
func (f *Fence) Pin(keyID string) (confirm func(context.Context) error, release func(), err error) {
	p := f.pin(keyID)
	if p == nil {
		return nil, nil, f.refuse(keyID)
	}
	confirm = func(ctx context.Context) error {
		exists := true
		var err error
		if f.KeyExists != nil {
			exists, err = f.KeyExists(ctx, keyID)
		}
		// Read the pin last, to see a deletion that happened during KeyExists.
		if f.isRevoked(p) || err == nil && !exists {
			return f.refuse(keyID)
		}
		if err != nil {
			return fmt.Errorf("check API key again: %w", err)
		}
		return nil
	}
	return confirm, sync.OnceFunc(func() { f.unpin(keyID, p) }), nil
}

// pin returns nil for a key that is known to be deleted.
func (f *Fence) pin(keyID string) *pin {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.pins[keyID]
	if f.hasTombstone(keyID) || p != nil && p.revoked {
		return nil
	}
	if p == nil {
		if f.pins == nil {
			f.pins = map[string]*pin{}
		}
		p = &pin{}
		f.pins[keyID] = p
	}
	p.holders++
	return p
}

func (f *Fence) unpin(keyID string, p *pin) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p.holders--; p.holders == 0 {
		delete(f.pins, keyID)
	}
}

func (f *Fence) isRevoked(p *pin) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return p.revoked
}

func (f *Fence) refuse(keyID string) error {
	if f.OnRefuse != nil {
		f.OnRefuse(keyID)
	}
	return ErrRevoked
}

// hasTombstone also drops expired tombstones, so no timer is needed.
func (f *Fence) hasTombstone(keyID string) bool {
	for len(f.expiries) > 0 && !time.Now().Before(f.expiries[0].at) {
		f.dropOldest()
	}
	_, ok := f.tombstones[keyID]
	return ok
}

func (f *Fence) dropOldest() {
	delete(f.tombstones, f.expiries[0].keyID)
	f.expiries[0] = expiry{}
	f.expiries = f.expiries[1:]
}

func detached(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	return step(ctx)
}

func positiveOr[T int | time.Duration](value, fallback T) T { return cmp.Or(max(value, 0), fallback) }
