package egress

import (
	"sync"
	"sync/atomic"
)

// maxIdleWorkers bounds the goroutines that wait for work. It does not limit those that have work.
const maxIdleWorkers = 64

// workers runs functions on goroutines that it uses again. A new goroutine's stack
// must grow several times to dial, which lowers the rate of new connections.
type workers struct {
	running  sync.WaitGroup
	idle     atomic.Int32
	handOver chan func()
	stopped  chan struct{}
}

func newWorkers() *workers {
	return &workers{handOver: make(chan func()), stopped: make(chan struct{})}
}

// run starts work at once.
func (w *workers) run(work func()) {
	select {
	case w.handOver <- work:
	default:
		w.running.Go(func() {
			for ; work != nil; work = w.next() {
				work()
			}
		})
	}
}

// next returns nil if the goroutine is not needed.
func (w *workers) next() func() {
	defer w.idle.Add(-1)
	if w.idle.Add(1) > maxIdleWorkers {
		return nil
	}
	select {
	case work := <-w.handOver:
		return work
	case <-w.stopped:
		return nil
	}
}

// wait returns when all work has ended, including the work that it starts.
func (w *workers) wait() {
	close(w.stopped)
	w.running.Wait()
}
