package sandbox

import (
	"context"
	"sync"
)

// locks queues the writers of each ID in this process. Left to retries alone,
// most of a crowd of writers would run out of attempts.
type locks struct {
	mu   sync.Mutex
	byID map[string]*idLock
}

type idLock struct {
	held  chan struct{}
	users int // the holder and those who wait
}

// do runs f while it holds the lock of id, or gives up when ctx ends.
func (l *locks) do(ctx context.Context, id string, f func() error) error {
	lock := l.join(id)
	defer l.leave(id, lock)
	select {
	case lock.held <- struct{}{}:
	default: // only now, because Done allocates
		select {
		case lock.held <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-lock.held }()
	return f()
}

func (l *locks) join(id string) *idLock {
	l.mu.Lock()
	defer l.mu.Unlock()
	lock := l.byID[id]
	if lock == nil {
		if l.byID == nil {
			l.byID = map[string]*idLock{}
		}
		lock = &idLock{held: make(chan struct{}, 1)}
		l.byID[id] = lock
	}
	lock.users++
	return lock
}

func (l *locks) leave(id string, lock *idLock) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lock.users--; lock.users == 0 {
		delete(l.byID, id)
	}
}
