package sandbox

import (
	"context"
	"sync"
)

// Queue lines up the writers of each record in one process, which leaves
// [Retry] only other processes to contend with. Left to retries alone, much of
// a crowd of writers would run out of attempts. The zero value is ready; do not
// copy it after use.
type Queue struct {
	mu   sync.Mutex
	byID map[string]*line
}

type line struct {
	turn  chan struct{}
	users int // the one whose turn it is, and those who wait
}

// Do calls write once no other call for id is running, or returns ctx's error
// if that ends first. write must not call Do for the same id.
func (q *Queue) Do(ctx context.Context, id string, write func() error) error {
	l := q.join(id)
	defer q.leave(id, l)
	select {
	case l.turn <- struct{}{}:
	default: // only now, because Done allocates
		select {
		case l.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-l.turn }()
	return write()
}

func (q *Queue) join(id string) *line {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.byID[id]
	if l == nil {
		if q.byID == nil {
			q.byID = map[string]*line{}
		}
		l = &line{turn: make(chan struct{}, 1)}
		q.byID[id] = l
	}
	l.users++
	return l
}

func (q *Queue) leave(id string, l *line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l.users--; l.users == 0 {
		delete(q.byID, id)
	}
}
