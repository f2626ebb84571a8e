// Package suite runs named checks on an implementation of an interface, and
// proves that the checks can fail.
package suite

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"
)

// checkTimeout turns a call that waits forever, as on a leaked connection, into an error.
const checkTimeout = 3 * time.Minute

// Check is one requirement of an implementation.
type Check[S any] struct {
	Name string
	Run  func(*T, S)
}

// T is a test with a deadline.
type T struct {
	testing.TB
	Ctx context.Context
}

// Must ends the check if err is not nil.
func (t *T) Must(what string, err error) {
	t.Helper()
	t.MustBe(what, err, nil)
}

// MustBe ends the check unless err is want.
func (t *T) MustBe(what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: got error %v, want %v", what, err, want)
	}
}

// OneWinner returns the index of the only nil error. All the others must wrap lost.
func (t *T) OneWinner(what string, errs []error, lost error) int {
	t.Helper()
	var winners []int
	for i, err := range errs {
		if err == nil {
			winners = append(winners, i)
		} else {
			t.MustBe(what, err, lost)
		}
	}
	if len(winners) != 1 {
		t.Fatalf("%s: %d of %d succeeded, want 1", what, len(winners), len(errs))
	}
	return winners[0]
}

// Ended returns a context that has been canceled.
func (t *T) Ended() context.Context {
	ctx, cancel := context.WithCancel(t.Ctx)
	cancel()
	return ctx
}

// Together makes n calls at the same time, and returns their errors.
func Together(n int, call func(i int) error) []error {
	errs, start := make([]error, n), make(chan struct{})
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			<-start
			errs[i] = call(i)
		})
	}
	close(start)
	calls.Wait()
	return errs
}

// Run runs each check as a subtest, one at a time, on a subject of its own.
func Run[S any](t *testing.T, checks []Check[S], newSubject func(*testing.T) S) {
	t.Helper()
	for _, check := range checks {
		t.Run(check.Name, func(t *testing.T) { check.run(t, newSubject(t)) })
	}
}

func (c Check[S]) run(t testing.TB, subject S) {
	ctx, cancel := context.WithTimeout(t.Context(), checkTimeout)
	defer cancel()
	c.Run(&T{TB: t, Ctx: ctx}, subject)
}

// Prove fails unless the check that caughtBy names for each fault fails on a
// subject with that fault, and every check is named.
func Prove[S any, F ~string](t *testing.T, checks []Check[S], caughtBy map[F]string, newBroken func(F) S) {
	t.Helper()
	proved := 0
	for _, check := range checks {
		before := proved
		for fault, name := range caughtBy {
			if name != check.Name {
				continue
			}
			proved++
			t.Run(string(fault), func(t *testing.T) {
				r := &recorder{TB: t}
				var done sync.WaitGroup
				done.Go(func() { check.run(r, newBroken(fault)) })
				done.Wait()
				if r.failure == "" {
					t.Fatalf("%s passes", check.Name)
				}
				t.Log(r.failure)
			})
		}
		if proved == before {
			t.Errorf("no fault shows that %s can fail", check.Name)
		}
	}
	if proved != len(caughtBy) {
		t.Errorf("%d faults name no check", len(caughtBy)-proved)
	}
}

// recorder keeps a failure from the test that expects it.
type recorder struct {
	testing.TB
	failure string
}

func (r *recorder) Errorf(format string, args ...any) { r.failure = fmt.Sprintf(format, args...) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}
