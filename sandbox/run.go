package sandbox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// tick is how often Run looks for work.
	tick       = time.Second
	maxBackoff = 30 * time.Second
)

// Run does the work of [Service.Reconcile] until ctx ends. It then cancels its calls,
// waits for them, and returns ctx's error. Run it on any or all replicas. It reports
// failures as EventReconcileFailed: see Options.OnEvent.
//
// Once a second, Run reads the records that will be due within that second, and starts
// on each at its time. A replica claims a record before it works on it. Failed work is
// tried again after a delay that doubles from 1 to 30 seconds.
//
// A Service works on 256 sandboxes at a time, for Run, Reconcile, RefreshNetworks and
// KeyDeleted together, and serves owners in turn. A call that takes more than 100 ms
// gives up its slot, and runs on until Options.Timeout. At most 4,096 calls are in
// flight, and 2,048 for one owner; retries start only below half of each. So 1,000 calls
// that hang delay other work by less than a second.
//
// Where keys own sandboxes, Run also checks Options.KeyChecksPerSecond keys each
// second, independently of the other work. With Options.SealKeys, it begins by reading
// every record once, 250 a second, and seals those that were stored in plain text.
func (s *Service) Run(ctx context.Context) error {
	var unreadable cooldown
	b := &batch{ctx: ctx, continuous: true, work: s.reconcileOne, report: func(id string, err error) {
		if ctx.Err() == nil && (!errors.Is(err, ErrUnreadable) || unreadable.start(id)) {
			s.onEvent(ctx, Event{Kind: EventReconcileFailed, SandboxID: id, Err: err})
		}
	}}
	var sweepers sync.WaitGroup
	if len(s.sealer.ring) > 0 {
		sweepers.Go(func() { s.sealPlainRecords(b) })
	}
	if s.keyExists != nil {
		sweep := keySweep{Service: s, batch: b}
		sweepers.Go(func() {
			s.repeat(ctx, func(ctx context.Context) time.Duration {
				sweep.step(ctx)
				return tick
			})
		})
	}
	s.repeat(ctx, func(ctx context.Context) time.Duration { return s.submitOnTime(ctx, b) })
	sweepers.Wait()
	s.scheduler.wait(b)
	return ctx.Err()
}

// submitOnTime submits the work that is due before Run looks again, and returns how
// long that is. A record shows only its next expiry, so Run looks sooner after one.
func (s *Service) submitOnTime(ctx context.Context, b *batch) (period time.Duration) {
	started := now()
	upcoming, expiring := s.submitDue(ctx, b, tick)
	if period = tick; expiring {
		period = tick / 4
	}
	slices.SortFunc(upcoming, func(a, b *job) int { return a.dueAt.Compare(b.dueAt) })
	for _, j := range upcoming {
		if j.dueAt.Sub(started) > period {
			break
		}
		sleep(b.ctx, min(time.Until(j.dueAt), period))
		s.scheduler.submit(j)
	}
	return period
}

// repeat runs step within the Service's Timeout, and again after the period that it returns.
func (s *Service) repeat(ctx context.Context, step func(context.Context) (period time.Duration)) {
	for ctx.Err() == nil {
		started := time.Now()
		stepCtx, cancel := context.WithTimeout(ctx, s.timeout)
		period := step(stepCtx)
		cancel()
		sleep(ctx, period-time.Since(started))
	}
}

// cooldown keeps a record that cannot be claimed from being reported on every tick.
type cooldown struct {
	mu    sync.Mutex
	ids   map[string]bool
	until time.Time
}

// start reports whether id has not been seen for a while.
func (c *cooldown) start(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !time.Now().Before(c.until) {
		c.ids, c.until = map[string]bool{}, time.Now().Add(maxBackoff)
	}
	seen := c.ids[id]
	c.ids[id] = true
	return !seen
}
