package flow

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestHungWorkDelaysNoOtherAndIdleWorkersEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, began := newWorkers(), time.Now()
		var started atomic.Int32
		for _, jobs := range []int32{100, 300} { // the second round has both old and new workers
			release := make(chan struct{})
			for range jobs {
				w.run(func() { started.Add(1); <-release })
			}
			synctest.Wait()
			require.Equal(t, jobs, started.Swap(0))
			close(release)
			synctest.Wait()
		}
		w.running.Wait()
		require.Equal(t, workerIdleTime, time.Since(began))

		w.run(func() {})
		w.wait()
		require.Equal(t, workerIdleTime, time.Since(began), "stopping does not wait for idle workers")
	})
}
