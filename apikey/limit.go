package apikey

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// RecommendedMaxKeysPerTeam is the default of Options.MaxKeysPerTeam. It is far
// above ordinary use.
const RecommendedMaxKeysPerTeam = 1000

const noLimit = -1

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
	if s.maxKeysPerTeam == noLimit {
		return unavailable(s.store.Create(ctx, key))
	}
	err := s.creating.Do(ctx, key.Team, func() error {
		keys, err := s.store.List(ctx, key.Team)
		if err != nil {
			return err
		}
		if err := s.makeRoom(ctx, keys); err != nil {
			return err
		}
		return s.store.Create(ctx, key)
	})
	if errors.As(err, new(*LimitError)) {
		return err
	}
	return unavailable(err)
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
