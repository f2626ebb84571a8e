package sandbox

import (
	"context"
	"errors"
	"sync"
	"time"
)

// tick is how often Run looks for work.
const tick = time.Second

// Run does the work of [Service.Reconcile] once a second until ctx ends. It then
// cancels its calls, waits for them, and returns ctx's error. Run it on any or
// all replicas. It reports failures to Options.OnEvent as EventReconcileFailed.
//
// A replica claims a record before it works on it. Failed work is tried again
// after a delay that doubles from 1 to 30 seconds.
//
// A Service has at most 256 calls of the Runtime in flight for Run, Reconcile
// and KeyDeleted together: 192 first attempts and 64 retries. Owners are served
// in turn, and no owner gets all the slots. While work is waiting for a slot, a
// first attempt is canceled after 100 ms, and each retry after four times as
// long as the attempt before. So 1,000 calls that hang delay other work by less
// than a second, provided that they return when their context ends.
//
// Where keys own sandboxes, Run also checks Options.KeyChecksPerSecond keys each
// second, independently of the other work.
func (s *Service) Run(ctx context.Context) error {
	var unreadable cooldown
	b := &batch{ctx: ctx, continuous: true, work: s.reconcileOne, report: func(id string, err error) {
		if s.onEvent != nil && ctx.Err() == nil && (!errors.Is(err, ErrUnreadable) || unreadable.start(id)) {
			s.onEvent(ctx, Event{Kind: EventReconcileFailed, SandboxID: id, Err: err})
		}
	}}
	var sweeper sync.WaitGroup
	if s.keyExists != nil {
		sweep := keySweep{Service: s, batch: b}
		sweeper.Go(func() { s.everyTick(ctx, sweep.step) })
	}
	s.everyTick(ctx, func(ctx context.Context) { s.submitDue(ctx, b) })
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
