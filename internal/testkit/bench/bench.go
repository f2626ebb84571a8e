// Package bench compares speeds within one run.
package bench

import (
	"slices"
	"testing"
	"time"
)

// Interleave calls each contender in turn, for as long as b runs, and returns
// the median time of each in nanoseconds. Alternating lets a noisy machine slow
// all alike. A call should take about a millisecond or more.
func Interleave(b *testing.B, contenders ...func()) []float64 {
	samples := make([][]time.Duration, len(contenders))
	for b.Loop() {
		for i, contender := range contenders {
			start := time.Now()
			contender()
			samples[i] = append(samples[i], time.Since(start))
		}
	}
	b.ReportMetric(0, "ns/op") // the sum of all contenders means nothing
	medians := make([]float64, len(contenders))
	for i, times := range samples {
		slices.Sort(times)
		medians[i] = float64(times[len(times)/2])
	}
	return medians
}
