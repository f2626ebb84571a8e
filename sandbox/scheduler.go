package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// The bounds that the doc comment of Run states.
const (
	firstAttemptSlots, firstAttemptSlotsPerOwner = 192, 128
	retrySlots, retrySlotsPerOwner               = 64, 48

	// firstPatience is how long a first attempt may keep other work waiting. It
	// is four times as long at each later level, and unlimited at maxLevel.
	firstPatience = 100 * time.Millisecond
	maxLevel      = 5
	maxBackoff    = 30 * time.Second
)

// scheduler runs jobs with bounded concurrency. It has goroutines only while it
// has jobs.
//
// A bound alone would let hung calls fill every slot, and nothing tells a hung
// call from a slow one in advance. So while jobs wait, the scheduler interrupts
// the calls that have used up their patience. Those come back as retries, which
// have more patience, and slots of their own.
type scheduler struct {
	mu            sync.Mutex
	firstAttempts pool
	retries       pool
	queued        map[jobKey]bool
	watchdog      *time.Timer // set while jobs wait
}

func newScheduler() *scheduler {
	return &scheduler{
		firstAttempts: pool{slots: firstAttemptSlots, slotsPerOwner: firstAttemptSlotsPerOwner, runningByOwner: map[string]int{}},
		retries:       pool{slots: retrySlots, slotsPerOwner: retrySlotsPerOwner, runningByOwner: map[string]int{}},
		queued:        map[jobKey]bool{},
	}
}

// submit adds a job to b, unless the same job is waiting already. A job that has
// started needs no such check: it claims its record, which is then not due.
func (s *scheduler) submit(b *batch, id, owner string, failures int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := jobKey{id: id, level: levelOf(failures)}
	if b.ownWork {
		key.ownBatch = b
	}
	if s.queued[key] || b.ctx.Err() != nil {
		return
	}
	s.queued[key] = true
	b.jobs.Add(1)
	p := &s.retries
	if key.level == 0 {
		p = &s.firstAttempts
	}
	p.waiting[key.level].push(&job{jobKey: key, owner: owner, batch: b})
	s.dispatch(p)
}

// wait returns when the jobs of b have ended. Once b's context ends, the jobs
// that have not started are dropped.
func (s *scheduler) wait(b *batch) {
	dropped := make(chan struct{})
	stop := context.AfterFunc(b.ctx, func() {
		defer close(dropped)
		s.drop(b)
	})
	b.jobs.Wait()
	if !stop() {
		<-dropped
	}
}

func (s *scheduler) drop(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range []*pool{&s.firstAttempts, &s.retries} {
		for level := range p.waiting {
			for _, j := range p.waiting[level].removeBatch(b) {
				delete(s.queued, j.jobKey)
				b.jobs.Done()
			}
		}
	}
	s.watch()
}

// dispatch fills the free slots of p. The caller holds the lock.
func (s *scheduler) dispatch(p *pool) {
	for j := p.start(); j != nil; j = p.start() {
		delete(s.queued, j.jobKey)
		go s.run(p, j)
	}
	s.watch()
}

func (s *scheduler) run(p *pool, j *job) {
	b := j.batch
	defer b.jobs.Done()
	defer func() {
		// On this goroutine, the host could not recover its own panic.
		if cause := recover(); cause != nil {
			b.report(j.id, fmt.Errorf("reconcile %s: panic: %v", j.id, cause))
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		p.end(j)
		s.dispatch(p)
	}()
	switch err := b.work(j); {
	case errors.Is(err, errInterrupted) && !b.continuous: // a single pass has no later tick
		s.submit(b, j.id, j.owner, j.level+1)
	case err != nil:
		b.report(j.id, err)
	}
}

// watch runs the watchdog for as long as jobs wait. The caller holds the lock.
func (s *scheduler) watch() {
	switch waiting := len(s.queued) > 0; {
	case waiting && s.watchdog == nil:
		s.watchdog = time.AfterFunc(firstPatience/4, s.makeRoom)
	case !waiting && s.watchdog != nil:
		s.watchdog.Stop()
		s.watchdog = nil
	}
}

func (s *scheduler) makeRoom() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.firstAttempts.makeRoom()
	s.retries.makeRoom()
	if s.watchdog != nil {
		s.watchdog.Reset(firstPatience / 4)
	}
}

// pool is a set of slots, and the jobs that wait for one.
type pool struct {
	slots, slotsPerOwner int
	waiting              [maxLevel + 1]roundRobin
	running              []*job // oldest first
	runningByOwner       map[string]int
}

func (p *pool) hasRoomFor(owner string) bool { return p.runningByOwner[owner] < p.slotsPerOwner }

// start gives a slot to the waiting job with the fewest failures, if it can.
func (p *pool) start() *job {
	for level := 0; level <= maxLevel && len(p.running) < p.slots; level++ {
		if j := p.waiting[level].pop(p.hasRoomFor); j != nil {
			p.running = append(p.running, j)
			p.runningByOwner[j.owner]++
			return j
		}
	}
	return nil
}

func (p *pool) end(j *job) {
	i := slices.Index(p.running, j)
	p.running = slices.Delete(p.running, i, i+1)
	if p.runningByOwner[j.owner]--; p.runningByOwner[j.owner] == 0 {
		delete(p.runningByOwner, j.owner)
	}
}

// makeRoom interrupts at most one call for each waiting job.
func (p *pool) makeRoom() {
	type candidate struct {
		*job
		age time.Duration
	}
	var candidates []candidate
	ending := 0 // interrupted jobs that will soon free their slots
	for _, j := range p.running {
		switch callStarted, interruptedAt := j.progress(); {
		case time.Since(interruptedAt) < firstPatience:
			ending++
		case interruptedAt.IsZero() && !callStarted.IsZero():
			candidates = append(candidates, candidate{j, time.Since(callStarted)})
		}
	}
	for level := range p.waiting {
		for _, waiter := range p.waiting[level].peek(p.slots, p.slotsPerOwner) {
			if ending > 0 {
				ending--
				continue
			}
			i := slices.IndexFunc(candidates, func(c candidate) bool {
				level := min(c.level, waiter.level)
				return level < maxLevel && c.age >= firstPatience<<(2*level) && (c.owner == waiter.owner || p.hasRoomFor(waiter.owner))
			})
			if i >= 0 {
				candidates[i].interrupt()
				candidates = slices.Delete(candidates, i, i+1)
			}
		}
	}
}
