package sandboxtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/sandbox"
)

func byCursor(a, b sandbox.Sandbox) int { return a.Cursor().Compare(b.Cursor()) }

func idsOf(records []sandbox.Sandbox) []string {
	ids := make([]string, len(records))
	for i, sb := range records {
		ids[i] = sb.ID
	}
	return ids
}

// requireList requires a scan to yield what it selects of all that is stored.
func requireList(t *suite.T, store sandbox.Store, scan sandbox.Scan, stored ...sandbox.Sandbox) []sandbox.Sandbox {
	t.Helper()
	what := fmt.Sprintf("List %+v", scan)
	var got []sandbox.Sandbox
	for sb, err := range store.List(t.Ctx, scan) {
		t.Must(what, err)
		if got = append(got, sb); len(got) > len(stored) {
			break // it may never end
		}
	}
	if !scan.DueBy.IsZero() { // in any order
		slices.SortFunc(got, byCursor)
		slices.Reverse(got)
	}
	want := selected(scan, stored)
	if !slices.Equal(idsOf(got), idsOf(want)) {
		t.Fatalf("%s:\n got %q\nwant %q", what, idsOf(got), idsOf(want))
	}
	for i := range got {
		requireSame(t, what, got[i], want[i])
	}
	return got
}

// selected is what a Scan means.
func selected(scan sandbox.Scan, stored []sandbox.Sandbox) []sandbox.Sandbox {
	direction := -1
	if scan.OldestFirst {
		direction = 1
	}
	records := slices.DeleteFunc(slices.Clone(stored), func(sb sandbox.Sandbox) bool {
		return scan.Owner != "" && sb.Owner != scan.Owner ||
			!scan.After.IsZero() && direction*sb.Cursor().Compare(scan.After) <= 0 ||
			!scan.DueBy.IsZero() && (sb.DueAt.IsZero() || sb.DueAt.After(scan.DueBy))
	})
	slices.SortFunc(records, func(a, b sandbox.Sandbox) int { return direction * byCursor(a, b) })
	return records
}

// fill stores records of every state and of similar owners, out of order. Some
// started together, with IDs whose bytes and whose letters sort differently.
func fill(t *suite.T, store sandbox.Store) []sandbox.Sandbox {
	t.Helper()
	states := []sandbox.State{sandbox.Starting, sandbox.Running, sandbox.Pausing, sandbox.Paused, sandbox.Resuming, sandbox.Stopping}
	owners := []string{"team", "Team", "team", "team2"}
	var stored []sandbox.Sandbox
	for i, id := range []string{"m", "aa", "z", "B", "c", "a-c", "y", "ab", "d", "9", "x", "10"} {
		startedAt := at(5)
		if i%2 == 0 {
			startedAt = at(i * 7 % 12)
		}
		sb := plainRecord(id, owners[i/2%len(owners)], startedAt)
		sb.State = states[i%len(states)]
		stored = append(stored, create(t, store, sb))
	}
	return stored
}

func listsInOrder(t *suite.T, store sandbox.Store) {
	requireList(t, store, sandbox.Scan{})
	stored := fill(t, store)
	stored[0] = update(t, store, stored[0]) // which must not move it
	requireList(t, store, sandbox.Scan{}, stored...)
	requireList(t, store, sandbox.Scan{OldestFirst: true}, stored...)
}

func listsOneOwner(t *suite.T, store sandbox.Store) {
	stored := fill(t, store)
	for _, owner := range []string{"team", "Team", "team2", "team ", "tea%", "nobody"} {
		requireList(t, store, sandbox.Scan{Owner: owner}, stored...)
		requireList(t, store, sandbox.Scan{Owner: owner, OldestFirst: true}, stored...)
	}
}

func listsAfterACursor(t *suite.T, store sandbox.Store) {
	stored := fill(t, store)
	// A cursor's own record may have been deleted since the last page.
	cursors := []sandbox.Cursor{{StartedAt: at(5), ID: "a"}, {StartedAt: at(-1), ID: "a"}, {StartedAt: at(99), ID: "a"}}
	for _, sb := range stored {
		cursors = append(cursors, sb.Cursor())
	}
	for _, cursor := range cursors {
		for _, owner := range []string{"", "team"} {
			requireList(t, store, sandbox.Scan{Owner: owner, After: cursor}, stored...)
			requireList(t, store, sandbox.Scan{Owner: owner, After: cursor, OldestFirst: true}, stored...)
		}
	}
}

func listsWhatIsDue(t *suite.T, store sandbox.Store) {
	stored := fill(t, store)
	for _, never := range []int{0, 1} { // DueAt is set, moved and cleared
		for i := range stored {
			if stored[i].DueAt = at(100 + (i+never*5)%len(stored)); i%3 == never {
				stored[i].DueAt = time.Time{}
			}
			stored[i] = update(t, store, stored[i])
		}
		for by := 99; by <= 100+len(stored); by++ {
			requireList(t, store, sandbox.Scan{DueBy: at(by)}, stored...)
		}
	}
}

func listStopsWithItsCaller(t *suite.T, store sandbox.Store) {
	stored := fill(t, store)
	// Often enough to use up a pool, if each list leaks a connection.
	for range 120 {
		calls := 0
		store.List(t.Ctx, sandbox.Scan{})(func(_ sandbox.Sandbox, err error) bool {
			t.Must("List after others were left unfinished", err)
			calls++
			return false
		})
		if calls != 1 {
			t.Fatalf("List yielded %d records to a caller that stopped at the first", calls)
		}
	}
	requireList(t, store, sandbox.Scan{}, stored...)
}

func longListAllowsWrites(t *suite.T, store sandbox.Store) {
	// More than a likely batch, with ties wherever one ends.
	stored := make([]sandbox.Sandbox, 300)
	for i := range stored {
		sb := plainRecord(fmt.Sprintf("s%03d", i), "team", at(i/7))
		sb.DueAt = at(i / 7)
		stored[i] = create(t, store, sb)
	}
	for _, scan := range []sandbox.Scan{{}, {OldestFirst: true}, {Owner: "team"}, {DueBy: at(len(stored))}} {
		requireList(t, store, scan, stored...)
	}
	var seen []string
	for sb, err := range store.List(t.Ctx, sandbox.Scan{OldestFirst: true}) {
		t.Must("List", err)
		if seen = append(seen, sb.ID); len(seen)%10 == 1 {
			requireStored(t, store, "during List", sb)
			t.Must("Delete during List", store.Delete(t.Ctx, sb.ID))
		}
		if len(seen) > len(stored) {
			break
		}
	}
	if !slices.Equal(seen, idsOf(stored)) {
		t.Fatalf("List, while its caller deleted some of what it had yielded, gave %d of %d records: %q", len(seen), len(stored), seen)
	}
}
