package sandbox

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// The bounds that the doc comment of Run states.
const (
	slots                    = 256
	slowCall                 = 100 * time.Millisecond
	maxJobs, maxJobsPerOwner = 4096, 2048
)

// job is one attempt at the work on a sandbox.
type job struct {
	jobKey
	owner string
	dueAt time.Time
	retry bool
	batch *batch

	scheduler *scheduler
	hasSlot   bool
}

// jobKey names a sandbox and a reason. Each has one job at a time, so a hung call is
// not repeated, and does not hold up its sandbox's timeout either.
type jobKey struct {
	id                string
	state             State
	timedOut, expired bool
	refresh           *batch
}

// batch is the jobs of one call of Run, Reconcile, KeyDeleted or RefreshNetworks.
type batch struct {
	ctx context.Context
	// continuous is set for Run, which backs off, and cancels all its calls when ctx ends.
	continuous bool
	work       func(*job) error
	report     func(id string, err error)
	jobs       sync.WaitGroup
}

// scheduler runs jobs with bounded concurrency. It has goroutines only while it
// has jobs.
//
// The slots bound the load on the Store. Nothing tells a hung call from a slow one, so
// neither is canceled: both give up their slot, and count against a far higher bound.
type scheduler struct {
	mu                     sync.Mutex
	firstAttempts, retries roundRobin
	known                  map[jobKey]bool // waiting or running
	usedSlots, running     int
	runningByOwner         map[string]int
}

func newScheduler() *scheduler {
	return &scheduler{known: map[jobKey]bool{}, runningByOwner: map[string]int{}}
}

func (s *scheduler) submit(j *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known[j.jobKey] || j.batch.ctx.Err() != nil {
		return
	}
	s.known[j.jobKey], j.scheduler = true, s
	j.batch.jobs.Add(1)
	if j.retry {
		s.retries.push(j)
	} else {
		s.firstAttempts.push(j)
	}
	s.dispatch()
}

// dispatch fills the free slots. The caller holds the lock.
func (s *scheduler) dispatch() {
	for s.usedSlots < slots && s.running < maxJobs {
		j := s.firstAttempts.pop(func(owner string) bool { return s.runningByOwner[owner] < maxJobsPerOwner })
		if j == nil && s.running < maxJobs/2 {
			j = s.retries.pop(func(owner string) bool { return s.runningByOwner[owner] < maxJobsPerOwner/2 })
		}
		if j == nil {
			return
		}
		j.hasSlot = true
		s.usedSlots++
		s.running++
		s.runningByOwner[j.owner]++
		go s.run(j)
	}
}

func (s *scheduler) run(j *job) {
	defer j.batch.jobs.Done()
	defer func() {
		// On this goroutine, the host could not recover its own panic.
		if cause := recover(); cause != nil {
			j.batch.report(j.id, fmt.Errorf("reconcile %s: panic: %v", j.id, cause))
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.known, j.jobKey)
		s.running--
		if s.runningByOwner[j.owner]--; s.runningByOwner[j.owner] == 0 {
			delete(s.runningByOwner, j.owner)
		}
		s.freeSlot(j)
	}()
	if err := j.batch.work(j); err != nil {
		j.batch.report(j.id, err)
	}
}

// freeSlot needs the lock.
func (s *scheduler) freeSlot(j *job) {
	if j.hasSlot {
		j.hasSlot = false
		s.usedSlots--
	}
	s.dispatch()
}

// calling marks the start of a call to the host, and done marks its end. A request
// has a nil job.
func (j *job) calling() (done func()) {
	if j == nil {
		return func() {}
	}
	timer := time.AfterFunc(slowCall, func() {
		j.scheduler.mu.Lock()
		defer j.scheduler.mu.Unlock()
		j.scheduler.freeSlot(j)
	})
	return func() { timer.Stop() }
}

// wait returns when the jobs of b have ended. Once b's context ends, the jobs
// that have not started are dropped.
func (s *scheduler) wait(b *batch) {
	dropped := make(chan struct{})
	stop := context.AfterFunc(b.ctx, func() {
		defer close(dropped)
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, j := range append(s.firstAttempts.removeBatch(b), s.retries.removeBatch(b)...) {
			delete(s.known, j.jobKey)
			b.jobs.Done()
		}
	})
	b.jobs.Wait()
	if !stop() {
		<-dropped
	}
}
