// Package secrettest checks an implementation of [secret.Store].
package secrettest

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// TestStore checks the requirements documented on [secret.Store], each in a subtest.
// newStore is called for each subtest, and must return an empty Store.
func TestStore(t *testing.T, newStore func(*testing.T) secret.Store) {
	t.Helper()
	suite.Run(t, checks(), newStore)
}

func checks() []suite.Check[secret.Store] {
	return []suite.Check[secret.Store]{
		{Name: "KeepsEveryField", Run: keepsEveryField},
		{Name: "KeepsTeamsApart", Run: keepsTeamsApart},
		{Name: "UpdatesOnlyTheRecordThatWasRead", Run: updatesOnlyTheRecordThatWasRead},
		{Name: "OneWriterWins", Run: oneWriterWins},
		{Name: "FailureIsNotAbsence", Run: failureIsNotAbsence},
		{Name: "ListsEverything", Run: listsEverything},
		{Name: "SharesNoMemory", Run: sharesNoMemory},
	}
}

func newRecord(n int, team, name string) secret.Record {
	at := time.Date(2030, time.January, 2, 3, 4, 5, 123456000, time.UTC)
	return secret.Record{Format: 1, Team: team, Revision: 1, Sealed: []byte{0, 0xff, '\\', byte(n)}, Info: secret.Info{
		ID: fmt.Sprintf("sec_%026d", n), Name: name, Version: 1, Metadata: map[string]string{"env": "test"}, CreatedAt: at, UpdatedAt: at.Add(time.Hour),
	}}
}

func create(t *suite.T, store secret.Store, r secret.Record) secret.Record {
	t.Helper()
	t.Must(fmt.Sprintf("Create %s in team %.20q", r.Name, r.Team), store.Create(t.Ctx, r))
	return r
}

// next returns r after an update that writes sealed.
func next(r secret.Record, sealed string) secret.Record {
	r.Revision, r.Version, r.Sealed = r.Revision+1, r.Version+1, []byte(sealed)
	return r
}

func same(a, b secret.Record) bool {
	a.CreatedAt, a.UpdatedAt, b.CreatedAt, b.UpdatedAt = a.CreatedAt.UTC(), a.UpdatedAt.UTC(), b.CreatedAt.UTC(), b.UpdatedAt.UTC()
	return reflect.DeepEqual(a, b)
}

// requireTeam checks that a team has exactly these records, given in the order of their IDs.
func requireTeam(t *suite.T, store secret.Store, when, team string, want ...secret.Record) {
	t.Helper()
	listed, err := store.List(t.Ctx, team)
	t.Must("List "+when, err)
	slices.SortFunc(listed, func(a, b secret.Record) int { return strings.Compare(a.ID, b.ID) })
	if !slices.EqualFunc(listed, want, same) {
		t.Fatalf("List %.20q %s:\n got %d: %+v\nwant %d: %+v", team, when, len(listed), listed[:min(len(listed), 3)], len(want), want[:min(len(want), 3)])
	}
	for _, r := range want {
		for _, idOrName := range []string{r.ID, r.Name} {
			got, err := store.Get(t.Ctx, team, idOrName)
			if t.Must("Get "+idOrName+" "+when, err); !same(got, r) {
				t.Fatalf("Get %s %s:\n got %+v\nwant %+v", idOrName, when, got, r)
			}
		}
	}
}

func requireAbsent(t *suite.T, store secret.Store, team, idOrName string) {
	t.Helper()
	_, err := store.Get(t.Ctx, team, idOrName)
	t.MustBe(fmt.Sprintf("Get %q in team %.20q", idOrName, team), err, secret.ErrNotFound)
	t.MustBe(fmt.Sprintf("Delete %q in team %.20q", idOrName, team), store.Delete(t.Ctx, team, idOrName), secret.ErrNotFound)
}

func keepsEveryField(t *suite.T, store secret.Store) {
	r := newRecord(1, "o'team ü", strings.Repeat("n", 128))
	r.Metadata["it's"] = "\"quoted\" \\ 100% <b>ü😀\n\x00" // PostgreSQL's jsonb refuses the NUL
	r.Version = 1 << 40
	requireTeam(t, store, "after Create", r.Team, create(t, store, r))
	r = next(r, strings.Repeat("\xfe", 64<<10))
	r.Metadata, r.UpdatedAt = map[string]string{"other": ""}, r.UpdatedAt.Add(time.Microsecond)
	t.Must("Update", store.Update(t.Ctx, r))
	requireTeam(t, store, "after Update", r.Team, r)
}

func keepsTeamsApart(t *suite.T, store secret.Store) {
	ours := create(t, store, newRecord(0, "team", "a_b"))
	for _, name := range []string{"a-b", "a_", "%", ""} {
		requireAbsent(t, store, ours.Team, name)
	}
	for i, team := range []string{"Team", "team ", "te_m", "%", "team\x00", "team\xff", "team\xfe", strings.Repeat("t", 10000)} {
		requireAbsent(t, store, team, ours.ID)
		requireAbsent(t, store, team, ours.Name)
		stolen := next(ours, "stolen")
		stolen.Team = team
		t.MustBe("Update in another team", store.Update(t.Ctx, stolen), secret.ErrConflict)
		requireTeam(t, store, "with another team's name", team, create(t, store, newRecord(i+1, team, ours.Name)))
	}
	requireTeam(t, store, "after other teams' calls", ours.Team, ours)
}

func updatesOnlyTheRecordThatWasRead(t *suite.T, store secret.Store) {
	first := create(t, store, newRecord(1, "team", "token"))
	resealed := first
	resealed.Revision++
	t.Must("Update", store.Update(t.Ctx, resealed))
	t.MustBe("Update from an old Revision", store.Update(t.Ctx, next(first, "late")), secret.ErrConflict)
	requireTeam(t, store, "after a conflict", "team", resealed)

	t.Must("Delete by name", store.Delete(t.Ctx, "team", first.Name))
	t.MustBe("Update after Delete", store.Update(t.Ctx, next(resealed, "late")), secret.ErrConflict)
	requireAbsent(t, store, "team", first.ID)
	requireAbsent(t, store, "team", first.Name)

	second := create(t, store, newRecord(2, "team", first.Name))
	t.MustBe("Update of a deleted ID whose name is in use again", store.Update(t.Ctx, next(first, "late")), secret.ErrConflict)
	requireTeam(t, store, "after the name was reused", "team", second)
}

func oneWriterWins(t *suite.T, store secret.Store) {
	const writers = 8
	winner := t.OneWinner("Create", suite.Together(writers, func(i int) error {
		return store.Create(t.Ctx, newRecord(i, "team", "token"))
	}), secret.ErrExists)
	r := newRecord(winner, "team", "token")
	for range 10 {
		winner = t.OneWinner("Update", suite.Together(writers, func(i int) error {
			return store.Update(t.Ctx, next(r, fmt.Sprint(i)))
		}), secret.ErrConflict)
		r = next(r, fmt.Sprint(winner))
		requireTeam(t, store, "after concurrent writes", "team", r)
	}
	t.OneWinner("Delete", suite.Together(writers, func(int) error { return store.Delete(t.Ctx, "team", r.ID) }), secret.ErrNotFound)
}

func failureIsNotAbsence(t *suite.T, store secret.Store) {
	r := create(t, store, newRecord(1, "team", "token"))
	if _, err := store.Get(t.Ended(), r.Team, r.Name); errors.Is(err, secret.ErrNotFound) {
		t.Fatalf("Get with a canceled context reports that the record does not exist")
	}
	if listed, err := store.List(t.Ended(), r.Team); err == nil && len(listed) == 0 {
		t.Fatalf("List with a canceled context reports that the team has no records")
	}
	if teams, err := store.Teams(t.Ended()); err == nil && len(teams) == 0 {
		t.Fatalf("Teams with a canceled context reports that there are no teams")
	}
}

func listsEverything(t *suite.T, store secret.Store) {
	var records []secret.Record
	for i := range 120 {
		records = append(records, create(t, store, newRecord(i, "large", fmt.Sprint("name-", i))))
	}
	requireTeam(t, store, "of a large team", "large", records...)
	create(t, store, newRecord(200, "small\xff", "token"))
	t.Must("Delete by ID", store.Delete(t.Ctx, "gone", create(t, store, newRecord(201, "gone", "token")).ID))
	requireTeam(t, store, "of an empty team", "gone")
	teams, err := store.Teams(t.Ctx)
	t.Must("Teams", err)
	if want := []string{"large", "small\xff"}; !slices.Equal(slices.Sorted(slices.Values(teams)), want) {
		t.Fatalf("Teams: got %q, want %q", teams, want)
	}
}

func sharesNoMemory(t *suite.T, store secret.Store) {
	overwrite := func(r secret.Record) { clear(r.Metadata); clear(r.Sealed) }
	overwrite(create(t, store, newRecord(1, "team", "token")))
	got, err := store.Get(t.Ctx, "team", "token")
	t.Must("Get", err)
	overwrite(got)
	listed, err := store.List(t.Ctx, "team")
	t.Must("List", err)
	for _, r := range listed {
		overwrite(r)
	}
	requireTeam(t, store, "after the caller changed its copies", "team", newRecord(1, "team", "token"))

	updated := next(newRecord(1, "team", "token"), "new")
	t.Must("Update", store.Update(t.Ctx, updated))
	overwrite(updated)
	requireTeam(t, store, "after the caller changed an update", "team", next(newRecord(1, "team", "token"), "new"))
}
