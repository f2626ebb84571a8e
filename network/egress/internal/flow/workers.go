package flow

import (
	"sync"
	"time"
)

// workerIdleTime is how long a goroutine waits for more work.
const workerIdleTime = 50 * time.Millisecond

// workers runs functions on goroutines that it uses again. A new goroutine's stack
// must grow several times to dial, which lowers the rate of new connections.
type workers struct {
	running  sync.WaitGroup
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
		w.running.Go(func() { w.serve(work) })
	}
}

func (w *workers) serve(work func()) {
	work()
	for idle := time.NewTimer(workerIdleTime); ; idle.Reset(workerIdleTime) {
		select {
		case work = <-w.handOver:
			work()
		case <-idle.C:
			return
		case <-w.stopped:
			return
		}
	}
}

// wait returns when all work has ended, including the work that it starts.
func (w *workers) wait() {
	close(w.stopped)
	w.running.Wait()
}
