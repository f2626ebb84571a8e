package sandbox

import (
	"context"

	"github.com/e2bnet/e2bnet/internal/keylock"
)

// Queue serializes the writers of each record in one process, which leaves
// [Retry] only other processes to contend with. Left to retries alone, many of
// a large number of writers would run out of attempts. The zero value is ready; do not
// copy it after use.
type Queue struct {
	locks keylock.Set
}

// Do calls write once no other call for id is running, or returns ctx's error
// if that ends first. write must not call Do for the same id.
func (q *Queue) Do(ctx context.Context, id string, write func() error) error {
	return q.locks.Do(ctx, id, write)
}
