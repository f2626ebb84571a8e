package apikey

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// lastUsedInterval is how old LastUsed must be before it is stored again.
	lastUsedInterval = time.Minute
	// lastUsedTimeout bounds the delay that the write adds to a request.
	lastUsedTimeout = time.Second
)

// Rename changes a key's name on behalf of caller, and returns the key. It returns
// ErrForbidden as Delete does.
func (s *Service) Rename(ctx context.Context, caller Key, id, name string) (Key, error) {
	if id == AdminID {
		return Key{}, fmt.Errorf("the admin key cannot be renamed: %w", ErrForbidden)
	}
	var refusal error
	key, err := s.store.Update(ctx, id, func(key *Key) error {
		if refusal = caller.checkMayChange(*key); refusal == nil {
			key.Name = name
		}
		return refusal
	})
	if refusal != nil {
		return Key{}, refusal
	}
	if err != nil {
		return Key{}, unavailable(err)
	}
	s.audit(ctx, AuditRename, caller.ID, key)
	return key, nil
}

var errAlreadyRecorded = errors.New("another replica has stored LastUsed")

// recordUse stores LastUsed if it is out of date. A failure is ignored, because a
// Store that can only read must still authenticate.
func (s *Service) recordUse(ctx context.Context, key Key) {
	now := time.Now()
	isRecent := func(k *Key) bool { return now.Sub(k.LastUsed) < lastUsedInterval }
	if isRecent(&key) || !s.uses.add(key.ID, now) {
		return
	}
	// Not canceled with the request, or a client could hide its use by disconnecting.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastUsedTimeout)
	defer cancel()
	_, _ = s.store.Update(ctx, key.ID, func(stored *Key) error {
		if isRecent(stored) {
			return errAlreadyRecorded
		}
		stored.LastUsed = storedTime(now)
		return stored.checkFormat()
	})
}

// recentUses holds the keys whose LastUsed this process has tried to store in the
// current interval. Without it, every request would wait for a write that is slow
// or that keeps failing.
type recentUses struct {
	mu    sync.Mutex
	since time.Time
	ids   map[string]bool
}

// add reports whether id is new in this interval.
func (r *recentUses) add(id string, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.since) >= lastUsedInterval {
		r.since, r.ids = now, map[string]bool{}
	}
	isNew := !r.ids[id]
	r.ids[id] = true
	return isNew
}
