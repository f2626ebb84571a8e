package apikey

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// RecommendedMaxKeysPerTeam is a value for Options.MaxKeysPerTeam that is far
// above ordinary use.
const RecommendedMaxKeysPerTeam = 1000

// LimitError is the error of Create for a team that has too many keys.
type LimitError struct {
	// Limit is Options.MaxKeysPerTeam.
	Limit int
}

// Error names the limit. The text is safe to show to a client.
func (e *LimitError) Error() string {
	return fmt.Sprintf("the team has reached the limit of %d API keys; delete one first", e.Limit)
}

// insert adds a key if its team has room.
func (s *Service) insert(ctx context.Context, key Key) error {
	if s.maxKeysPerTeam > 0 {
		unlock, err := s.creating.lock(ctx, key.Team)
		if err != nil {
			return unavailable(err)
		}
		defer unlock()
		keys, err := s.store.List(ctx, key.Team)
		if err != nil {
			return unavailable(err)
		}
		if err := s.makeRoom(ctx, keys); err != nil {
			return err
		}
	}
	return unavailable(s.store.Create(ctx, key))
}

// makeRoom deletes as few of a team's expired keys as possible, earliest expiry
// first, so that the team can still see which keys expired recently.
func (s *Service) makeRoom(ctx context.Context, keys []Key) error {
	excess := len(keys) + 1 - s.maxKeysPerTeam
	if excess <= 0 {
		return nil
	}
	expired := slices.DeleteFunc(keys, func(k Key) bool { return !k.expired() })
	if len(expired) < excess {
		return &LimitError{Limit: s.maxKeysPerTeam}
	}
	slices.SortFunc(expired, func(a, b Key) int { return a.ExpiresAt.Compare(b.ExpiresAt) })
	for _, key := range expired[:excess] {
		if err := s.remove(ctx, "", key); err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

// teamLocks has one lock for each team, so that no team waits for another.
type teamLocks struct {
	mu     sync.Mutex
	byTeam map[string]*teamLock
}

type teamLock struct {
	held  chan struct{}
	users int // the holder and the waiters
}

func (l *teamLocks) lock(ctx context.Context, team string) (unlock func(), err error) {
	held := l.addUser(team, 1)
	select {
	case held <- struct{}{}:
		return func() { <-held; l.addUser(team, -1) }, nil
	case <-ctx.Done():
		l.addUser(team, -1)
		return nil, ctx.Err()
	}
}

func (l *teamLocks) addUser(team string, delta int) chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byTeam == nil {
		l.byTeam = map[string]*teamLock{}
	}
	lock := l.byTeam[team]
	if lock == nil {
		lock = &teamLock{held: make(chan struct{}, 1)}
		l.byTeam[team] = lock
	}
	if lock.users += delta; lock.users == 0 {
		delete(l.byTeam, team)
	}
	return lock.held
}
