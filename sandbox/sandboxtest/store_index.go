package sandboxtest

import (
	"fmt"
	"slices"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/sandbox"
)

func countsAnOwnersRecords(t *suite.T, store sandbox.Store) {
	requireCount := func(when string, want int) {
		t.Helper()
		for n := max(want, 1); n <= want+1; n++ {
			got, err := store.OwnsAtLeast(t.Ctx, "team", n)
			t.Must("OwnsAtLeast", err)
			if got != (n <= want) {
				t.Fatalf("%s: OwnsAtLeast %d is %t, with %d records that count", when, n, got, want)
			}
		}
	}
	requireCount("in an empty Store", 0)
	create(t, store, plainRecord("other", "Team", at(0)))
	var last sandbox.Sandbox
	for i, state := range []sandbox.State{sandbox.Starting, sandbox.Paused, sandbox.Stopping} {
		last = plainRecord(string(state), "team", at(i))
		last.State, last.Metadata = state, map[string]string{"stopped": `"stopped":true`}
		last = create(t, store, last)
	}
	requireCount("after Create", 3)
	last.Recovery.Stopped = true
	update(t, store, last)
	requireCount("after a sandbox has stopped", 2)
	t.Must("Delete", store.Delete(t.Ctx, last.ID))
	t.Must("Delete", store.Delete(t.Ctx, string(sandbox.Paused)))
	requireCount("after Delete", 1)
}

func pagesThroughOwners(t *suite.T, store sandbox.Store) {
	want := []string{"Team", "a", "b", awkwardText, "team"}
	for i, owner := range slices.Concat(want, want) {
		create(t, store, plainRecord(fmt.Sprint(i), owner, at(i)))
	}
	const limit = 2
	var got []string
	for after := ""; len(got) <= len(want); {
		page, err := store.Owners(t.Ctx, after, limit)
		t.Must("Owners", err)
		if got = append(got, page...); len(page) != limit {
			break
		}
		after = page[limit-1]
		for _, i := range []int{slices.Index(want, after), slices.Index(want, after) + len(want)} {
			t.Must("Delete", store.Delete(t.Ctx, fmt.Sprint(i))) // the next page starts after an owner that is gone
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("Owners, %d at a time: got %q, want %q", limit, got, want)
	}
}
