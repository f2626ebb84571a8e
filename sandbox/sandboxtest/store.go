package sandboxtest

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/sandbox"
)

// TestStore checks the requirements documented on [sandbox.Store], each in a subtest.
// newStore is called for each, and must return an empty Store.
func TestStore(t *testing.T, newStore func(*testing.T) sandbox.Store) {
	t.Helper()
	suite.Run(t, storeChecks(), newStore)
}

func storeChecks() []suite.Check[sandbox.Store] {
	return []suite.Check[sandbox.Store]{
		{Name: "KeepsEveryField", Run: keepsEveryField},
		{Name: "SharesNoMemory", Run: sharesNoMemory},
		{Name: "MatchesIDsExactly", Run: matchesIDsExactly},
		{Name: "FailureIsNotAbsence", Run: failureIsNotAbsence},
		{Name: "OneCreateWins", Run: oneCreateWins},
		{Name: "UpdateNeedsLatestVersion", Run: updateNeedsLatestVersion},
		{Name: "OneUpdateWins", Run: oneUpdateWins},
		{Name: "NeverRepeatsAVersion", Run: neverRepeatsAVersion},
		{Name: "DeleteIsFinal", Run: deleteIsFinal},
		{Name: "ListsInOrder", Run: listsInOrder},
		{Name: "ListsOneOwner", Run: listsOneOwner},
		{Name: "ListsAfterACursor", Run: listsAfterACursor},
		{Name: "ListsWhatIsDue", Run: listsWhatIsDue},
		{Name: "ListStopsWithItsCaller", Run: listStopsWithItsCaller},
		{Name: "LongListAllowsWrites", Run: longListAllowsWrites},
		{Name: "CountsAnOwnersRecords", Run: countsAnOwnersRecords},
		{Name: "PagesThroughOwners", Run: pagesThroughOwners},
	}
}

// Races are a matter of luck, so each is run several times.
const racers, rounds = 8, 10

func create(t *suite.T, store sandbox.Store, sb sandbox.Sandbox) sandbox.Sandbox {
	t.Helper()
	var err error
	sb.Version, err = store.Create(t.Ctx, sb.Clone())
	t.Must(fmt.Sprintf("Create %q", sb.ID), err)
	return sb
}

func update(t *suite.T, store sandbox.Store, sb sandbox.Sandbox) sandbox.Sandbox {
	t.Helper()
	var err error
	sb.Version, err = store.Update(t.Ctx, sb.Clone())
	t.Must(fmt.Sprintf("Update %q with its latest Version", sb.ID), err)
	return sb
}

func requireStored(t *suite.T, store sandbox.Store, when string, want sandbox.Sandbox) sandbox.Sandbox {
	t.Helper()
	got, err := store.Get(t.Ctx, want.ID)
	t.Must("Get "+when, err)
	requireSame(t, "Get "+when, got, want)
	return got
}

func keepsEveryField(t *suite.T, store sandbox.Store) {
	full := create(t, store, fullRecord("a"))
	requireStored(t, store, "after Create", full)
	requireList(t, store, sandbox.Scan{}, full)

	cleared := plainRecord(full.ID, full.Owner, full.StartedAt)
	cleared.Version = full.Version
	cleared = update(t, store, cleared)
	requireStored(t, store, "after an Update that clears fields", cleared)

	full.Version, full.Format = cleared.Version, 99 // a later format is for the Service to refuse
	requireStored(t, store, "after an Update that sets fields", update(t, store, full))
}

func sharesNoMemory(t *suite.T, store sandbox.Store) {
	want, given := fullRecord("a"), fullRecord("a")
	var err error
	want.Version, err = store.Create(t.Ctx, given)
	t.Must("Create", err)
	requireSame(t, "the record given to Create", given, fullRecord("a"))
	scribble(given)
	scribble(requireStored(t, store, "after a change to the record given to Create", want))
	requireStored(t, store, "after a change to the record from Get", want)
	for _, scan := range []sandbox.Scan{{}, {DueBy: want.DueAt}} {
		scribble(requireList(t, store, scan, want)[0])
		requireStored(t, store, "after a change to the record from List", want)
	}

	given = want.Clone()
	want.Version, err = store.Update(t.Ctx, given)
	t.Must("Update", err)
	scribble(given)
	requireStored(t, store, "after a change to the record given to Update", want)
}

func matchesIDsExactly(t *suite.T, store sandbox.Store) {
	var stored []sandbox.Sandbox
	for _, id := range []string{"abc", "ABC", "a-b", "a'b"} {
		stored = append(stored, create(t, store, plainRecord(id, "team", at(0))))
	}
	// An ID comes from a URL, so it may hold any bytes.
	for _, id := range []string{"", "ab", "abc ", "Abc", "a%", "a_c", "' OR ''='", "abc\x00", "\xff"} {
		_, err := store.Get(t.Ctx, id)
		t.MustBe(fmt.Sprintf("Get %q, which was never stored", id), err, sandbox.ErrNotFound)
		t.Must(fmt.Sprintf("Delete %q, which was never stored", id), store.Delete(t.Ctx, id))
	}
	for _, sb := range stored {
		requireStored(t, store, "among similar IDs", sb)
	}
}

func failureIsNotAbsence(t *suite.T, store sandbox.Store) {
	sb := create(t, store, plainRecord("a", "team", at(0)))
	if _, err := store.Get(t.Ended(), sb.ID); errors.Is(err, sandbox.ErrNotFound) {
		t.Fatalf("Get with a canceled context says that a record does not exist")
	}
	if _, err := store.Update(t.Ended(), sb); errors.Is(err, sandbox.ErrNotFound) {
		t.Fatalf("Update with a canceled context says that a record does not exist")
	}
	for range store.List(t.Ended(), sandbox.Scan{}) {
		return
	}
	t.Fatalf("List with a canceled context yields neither its record nor an error")
}

func oneCreateWins(t *suite.T, store sandbox.Store) {
	for round := range rounds {
		records := make([]sandbox.Sandbox, racers)
		errs := suite.Together(racers, func(i int) (err error) {
			records[i] = plainRecord("s"+strconv.Itoa(round), "team"+strconv.Itoa(i), at(i))
			records[i].Version, err = store.Create(t.Ctx, records[i])
			return err
		})
		winner := t.OneWinner("Creates of one ID", errs, sandbox.ErrExists)
		requireStored(t, store, "after Creates of one ID", records[winner])
	}
}

func updateNeedsLatestVersion(t *suite.T, store sandbox.Store) {
	first := create(t, store, plainRecord("a", "team", at(0)))
	requireStored(t, store, "after Create", first)
	second := first
	second.Generation++
	second = update(t, store, second)
	for _, version := range []string{first.Version, ""} {
		stale := first
		stale.Version, stale.State = version, sandbox.Paused
		_, err := store.Update(t.Ctx, stale)
		t.MustBe(fmt.Sprintf("Update with Version %q when %q is the latest", version, second.Version), err, sandbox.ErrConflict)
		requireStored(t, store, "after a refused Update", second)
	}
}

func oneUpdateWins(t *suite.T, store sandbox.Store) {
	latest := create(t, store, plainRecord("a", "team", at(0)))
	for range rounds {
		records := make([]sandbox.Sandbox, racers)
		errs := suite.Together(racers, func(i int) (err error) {
			records[i] = latest
			records[i].Generation += int64(i + 1)
			records[i].Version, err = store.Update(t.Ctx, records[i])
			return err
		})
		latest = records[t.OneWinner("Updates with one Version", errs, sandbox.ErrConflict)]
		requireStored(t, store, "after Updates with one Version", latest)
	}
}

func neverRepeatsAVersion(t *suite.T, store sandbox.Store) {
	sb, seen := plainRecord("a", "team", at(0)), map[string]bool{}
	for range 3 {
		// The content stays the same, and Create is given the last life's Version.
		for _, write := range []func(*suite.T, sandbox.Store, sandbox.Sandbox) sandbox.Sandbox{create, update, update} {
			if sb = write(t, store, sb); seen[sb.Version] {
				t.Fatalf("Version %q was used twice for one ID; a late writer could overwrite a newer record", sb.Version)
			}
			seen[sb.Version] = true
		}
		t.Must("Delete", store.Delete(t.Ctx, sb.ID))
	}
}

func deleteIsFinal(t *suite.T, store sandbox.Store) {
	gone, kept := create(t, store, fullRecord("a")), create(t, store, fullRecord("b"))
	requireStored(t, store, "after Create", gone)
	t.Must("Deletes of one ID", errors.Join(suite.Together(racers, func(int) error { return store.Delete(t.Ctx, gone.ID) })...))
	_, err := store.Update(t.Ctx, gone)
	t.MustBe("Update after Delete", err, sandbox.ErrNotFound)
	_, err = store.Get(t.Ctx, gone.ID)
	t.MustBe("Get after Delete", err, sandbox.ErrNotFound)
	for _, scan := range []sandbox.Scan{{}, {Owner: kept.Owner}, {DueBy: kept.DueAt}} {
		requireList(t, store, scan, kept)
	}
}
