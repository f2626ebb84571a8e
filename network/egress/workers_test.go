package egress

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestHungWorkDelaysNoOtherAndFewWorkersStayIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const jobs = 3 * maxIdleWorkers
		w := newWorkers()
		var started atomic.Int32
		for round := range int32(2) {
			release := make(chan struct{})
			for range jobs {
				w.run(func() { started.Add(1); <-release })
			}
			synctest.Wait()
			require.Equal(t, (round+1)*jobs, started.Load())
			require.Zero(t, w.idle.Load(), "idle workers get work first")

			close(release)
			synctest.Wait()
			require.LessOrEqual(t, w.idle.Load(), int32(maxIdleWorkers))
			require.Positive(t, w.idle.Load())
		}
		w.wait()
	})
}
