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
// second, independently of the other work.
func (s *Service) Run(ctx context.Context) error {
	var unreadable cooldown
	b := &batch{ctx: ctx, continuous: true, work: s.reconcileOne, report: func(id string, err error) {
		if ctx.Err() == nil && (!errors.Is(err, ErrUnreadable) || unreadable.start(id)) {
			s.onEvent(ctx, Event{Kind: EventReconcileFailed, SandboxID: id, Err: err})
		}
	}}
	var sweeper sync.WaitGroup
	if s.keyExists != nil {
		sweep := keySweep{Service: s, batch: b}
		sweeper.Go(func() { s.everyTick(ctx, sweep.step) })
	}
	s.everyTick(ctx, func(listCtx context.Context) {
		upcoming := s.submitDue(listCtx, b, tick)
		slices.SortFunc(upcoming, func(a, b *job) int { return a.dueAt.Compare(b.dueAt) })
		for _, j := range upcoming {
			sleep(ctx, min(time.Until(j.dueAt), tick))
			s.scheduler.submit(j)
		}
	})
	sweeper.Wait()
	s.scheduler.wait(b)
	return ctx.Err()
}

// everyTick runs step now and then once a tick, each time within the Service's Timeout.
func (s *Service) everyTick(ctx context.Context, step func(context.Context)) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ctx.Err() == nil {
		stepCtx, cancel := context.WithTimeout(ctx, s.timeout)
		step(stepCtx)
		cancel()
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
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
