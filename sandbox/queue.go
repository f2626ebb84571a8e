package sandbox

import (
	"context"
	"sync"
)

// Queue serializes the writers of each record in one process, which leaves
// [Retry] only other processes to contend with. Left to retries alone, many of
// a large number of writers would run out of attempts. The zero value is ready; do not
// copy it after use.
type Queue struct {
	mu   sync.Mutex
	byID map[string]*writerLock
}

type writerLock struct {
	held  chan struct{}
	users int // the current writer, and those that wait
}

// Do calls write once no other call for id is running, or returns ctx's error
// if that ends first. write must not call Do for the same id.
func (q *Queue) Do(ctx context.Context, id string, write func() error) error {
	l := q.join(id)
	defer q.leave(id, l)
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
	return write()
}

func (q *Queue) join(id string) *writerLock {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.byID[id]
	if l == nil {
		if q.byID == nil {
			q.byID = map[string]*writerLock{}
		}
		l = &writerLock{held: make(chan struct{}, 1)}
		q.byID[id] = l
	}
	l.users++
	return l
}

func (q *Queue) leave(id string, l *writerLock) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l.users--; l.users == 0 {
		delete(q.byID, id)
	}
}
