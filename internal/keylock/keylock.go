// Package keylock serializes work by ID, so that no ID waits for another.
package keylock

import (
	"context"
	"sync"
)

// Set has one lock for each ID that is in use. The zero value is ready.
type Set struct {
	mu   sync.Mutex
	byID map[string]*lock
}

type lock struct {
	held  chan struct{}
	users int // the holder, and those that wait
}

// Do calls work once no other call for id is running, or returns ctx's error
// if that ends first. work must not call Do for the same id.
func (s *Set) Do(ctx context.Context, id string, work func() error) error {
	l := s.join(id)
	defer s.leave(id, l)
	select {
	case l.held <- struct{}{}:
	default: // only now, because Done allocates
		select {
		case l.held <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-l.held }()
	return work()
}

func (s *Set) join(id string) *lock {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.byID[id]
	if l == nil {
		if s.byID == nil {
			s.byID = map[string]*lock{}
		}
		l = &lock{held: make(chan struct{}, 1)}
		s.byID[id] = l
	}
	l.users++
	return l
}

func (s *Set) leave(id string, l *lock) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.users--; l.users == 0 {
		delete(s.byID, id)
	}
}
