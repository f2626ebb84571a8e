package dial

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

const (
	// AttemptDelay is the Connection Attempt Delay of RFC 8305 (Happy Eyeballs).
	AttemptDelay = 250 * time.Millisecond
	// maxAttempts bounds the attempts that one race has in flight.
	maxAttempts = 4
	// attemptTimeout is how long an attempt may run while one of these bounds
	// keeps the next attempt waiting.
	attemptTimeout = 3 * time.Second
)

// attempt is one way to connect. It must return soon after ctx ends.
type attempt func(ctx context.Context) (Link, error)

// raceAddresses races one attempt for each address, in order.
func (f dialing) raceAddresses(ctx context.Context, addrs []netip.Addr, dial func(context.Context, netip.Addr) (Link, error)) (Link, error) {
	attempts := make([]attempt, len(addrs))
	for i, addr := range addrs {
		attempts[i] = func(ctx context.Context) (Link, error) { return dial(ctx, addr) }
	}
	return f.race(ctx, attempts...)
}

// race returns the first link that an attempt makes. It starts the next attempt
// when one fails or AttemptDelay has passed, and closes the links that lose.
// The error is a denial only if every attempt was denied.
func (f dialing) race(ctx context.Context, attempts ...attempt) (Link, error) {
	if len(attempts) == 1 {
		return attempts[0](ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &racer{flow: f.Flow, waiting: attempts, outcomes: make(chan *runningAttempt, len(attempts))}
	defer r.discardLosers()
	tick := time.NewTicker(AttemptDelay)
	defer tick.Stop()

	var failed *runningAttempt
	for r.startNext(ctx); len(r.running) > 0; r.startNext(ctx) {
		tick.Reset(AttemptDelay)
		select {
		case <-tick.C:
		case a := <-r.outcomes:
			r.remove(a)
			if a.err == nil {
				return a.link, nil
			}
			if failed == nil || relevance(a.err) > relevance(failed.err) {
				failed = a
			}
		}
	}
	return failed.link, failed.err
}

// errNoAlternative is the error of a fallback, which never hides that of the main attempt.
var errNoAlternative = errors.New("the name has no other address that can be reached")

// relevance ranks the errors of a race's attempts.
func relevance(err error) int {
	switch {
	case errors.Is(err, errNoAlternative):
		return 0
	case flow.AsDenial(err) != nil:
		return 1
	}
	return 2
}

// racer is the state of one race.
type racer struct {
	flow     *flow.Flow
	waiting  []attempt
	running  []*runningAttempt // oldest first; all but one count against the sandbox's ExtraAttempts
	outcomes chan *runningAttempt
	started  bool
}

type runningAttempt struct {
	began  time.Time
	cancel context.CancelFunc
	link   Link
	err    error
}

// startNext starts a waiting attempt. If a bound prevents that, it cancels the
// oldest attempt once that has had its time.
func (r *racer) startNext(ctx context.Context) {
	if len(r.waiting) == 0 || r.started && ctx.Err() != nil {
		return
	}
	if len(r.running) >= maxAttempts || len(r.running) > 0 && !r.flow.Sandbox.ExtraAttempts.Take() {
		if oldest := r.running[0]; time.Since(oldest.began) >= attemptTimeout {
			oldest.cancel()
		}
		return
	}
	next, a := r.waiting[0], &runningAttempt{began: time.Now(), err: flow.ErrPanicked}
	r.waiting, r.running, r.started = r.waiting[1:], append(r.running, a), true
	ctx, a.cancel = context.WithCancel(ctx)
	r.flow.Background(func() {
		defer func() { r.outcomes <- a }()
		a.link, a.err = next(ctx)
	})
}

func (r *racer) remove(a *runningAttempt) {
	a.cancel()
	r.running = slices.DeleteFunc(r.running, func(other *runningAttempt) bool { return other == a })
	if len(r.running) > 0 {
		r.flow.Sandbox.ExtraAttempts.Give()
	}
}

// discardLosers does not wait, so a Dialer that is slow to give up cannot delay
// the winner.
func (r *racer) discardLosers() {
	if len(r.running) == 0 {
		return
	}
	r.flow.Background(func() {
		for len(r.running) > 0 {
			a := <-r.outcomes
			if a.err == nil {
				r.flow.Release(a.link.Conn)
			}
			r.remove(a)
		}
	})
}
