package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	defaultAttempts = 24
	defaultDelay    = 2 * time.Millisecond
	maxDoublings    = 7
)

// Retry repeats a read-change-write that lost a compare-and-swap, on records of
// any type. The zero value is ready to use.
type Retry struct {
	// Attempts is the most tries, the first included. Zero means 24.
	Attempts int
	// Delay is the longest first pause. It doubles up to 128 times that, and
	// each pause is a random part of it. Zero means 2 ms.
	Delay time.Duration
	// IsConflict recognizes a store's own conflict errors, besides ErrConflict.
	IsConflict func(error) bool
}

// Do calls attempt until it returns something other than a conflict. Each
// attempt must read the record and check its state again; side effects belong
// after Do. When the attempts run out, the error wraps ErrConflict and the last
// conflict.
func (r Retry) Do(ctx context.Context, attempt func(context.Context) error) error {
	attempts, delay := r.Attempts, r.Delay
	if attempts <= 0 {
		attempts = defaultAttempts
	}
	if delay <= 0 {
		delay = defaultDelay
	}
	for n := 1; ; n++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := attempt(ctx)
		if err == nil || !r.isConflict(err) {
			return err
		}
		if n == attempts {
			return fmt.Errorf("%w: gave up after %d attempts: %w", ErrConflict, n, err)
		}
		// Only every second conflict pauses. A writer sees the conflict just as
		// the other commits, which is its best moment: after a pause it would
		// mostly read while a busy writer's next commit is in progress.
		if n%2 == 0 {
			sleep(ctx, rand.N(delay<<min(n/2-1, maxDoublings)))
		}
	}
}

func (r Retry) isConflict(err error) bool {
	return errors.Is(err, ErrConflict) || r.IsConflict != nil && r.IsConflict(err)
}

// sleep ends early if ctx does.
func sleep(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}
