// Package apikeytest checks an implementation of [apikey.Store].
package apikeytest

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/suite"
)

// TestStore checks the requirements documented on [apikey.Store], each in a subtest.
// newStore is called for each subtest, and must return an empty Store.
func TestStore(t *testing.T, newStore func(*testing.T) apikey.Store) {
	t.Helper()
	suite.Run(t, checks(), newStore)
}

func checks() []suite.Check[apikey.Store] {
	return []suite.Check[apikey.Store]{
		{Name: "KeepsEveryField", Run: keepsEveryField},
		{Name: "RefusesATakenIDOrHash", Run: refusesATakenIDOrHash},
		{Name: "OneCreateAndOneDeleteWin", Run: oneCreateAndOneDeleteWin},
		{Name: "MatchesExactly", Run: matchesExactly},
		{Name: "FailureIsNotAbsence", Run: failureIsNotAbsence},
		{Name: "DeleteIsSeenAtOnce", Run: deleteIsSeenAtOnce},
		{Name: "ListsOneTeam", Run: listsOneTeam},
		{Name: "ListSharesNoMemory", Run: listSharesNoMemory},
		{Name: "UpdateKeepsEveryField", Run: updateKeepsEveryField},
		{Name: "RefusedUpdateChangesNothing", Run: refusedUpdateChangesNothing},
		{Name: "NoUpdateIsLost", Run: noUpdateIsLost},
		{Name: "UpdateRestoresNoDeletedKey", Run: updateRestoresNoDeletedKey},
	}
}

func newKey(n int, team string) apikey.Key {
	return apikey.Key{
		Format: 1, ID: fmt.Sprintf("abcdef00-0000-4000-8000-%012d", n), Team: team, Name: fmt.Sprint("key ", n),
		Hash: apikey.Hash(fmt.Sprint("token ", n)), Mask: apikey.Mask{First: "0a", Last: "00ff"},
		CreatedAt: time.Date(2030, time.January, 2, 3, 4, 5, 123456000, time.UTC),
	}
}

func create(t *suite.T, store apikey.Store, key apikey.Key) apikey.Key {
	t.Helper()
	t.Must("Create "+key.ID, store.Create(t.Ctx, key))
	return key
}

func same(a, b apikey.Key) bool {
	a.CreatedAt, b.CreatedAt = a.CreatedAt.UTC(), b.CreatedAt.UTC()
	a.ExpiresAt, b.ExpiresAt = a.ExpiresAt.UTC(), b.ExpiresAt.UTC()
	a.LastUsed, b.LastUsed = a.LastUsed.UTC(), b.LastUsed.UTC()
	return reflect.DeepEqual(a, b)
}

func requireStored(t *suite.T, store apikey.Store, when string, want apikey.Key) {
	t.Helper()
	byID, err := store.Get(t.Ctx, want.ID)
	t.Must("Get "+when, err)
	byHash, err := store.GetByHash(t.Ctx, want.Hash)
	t.Must("GetByHash "+when, err)
	if !same(byID, want) || !same(byHash, want) {
		t.Fatalf("%s:\n      Get %+v\nGetByHash %+v\n     want %+v", when, byID, byHash, want)
	}
}

func requireAbsent(t *suite.T, store apikey.Store, when, id, hash string) {
	t.Helper()
	_, err := store.Get(t.Ctx, id)
	t.MustBe(fmt.Sprintf("Get %q %s", id, when), err, apikey.ErrNotFound)
	_, err = store.GetByHash(t.Ctx, hash)
	t.MustBe(fmt.Sprintf("GetByHash %q %s", hash, when), err, apikey.ErrNotFound)
	t.MustBe(fmt.Sprintf("Delete %q %s", id, when), store.Delete(t.Ctx, id), apikey.ErrNotFound)
}

// requireList takes the keys in the order of their IDs.
func requireList(t *suite.T, store apikey.Store, team string, want ...apikey.Key) []apikey.Key {
	t.Helper()
	got, err := store.List(t.Ctx, team)
	t.Must(fmt.Sprintf("List %q", team), err)
	sorted := slices.SortedFunc(slices.Values(got), func(a, b apikey.Key) int { return strings.Compare(a.ID, b.ID) })
	if !slices.EqualFunc(sorted, want, same) {
		t.Fatalf("List %q:\n got %d: %+v\nwant %d: %+v", team, len(got), sorted[:min(len(got), 3)], len(want), want[:min(len(want), 3)])
	}
	return got
}

func keepsEveryField(t *suite.T, store apikey.Store) {
	key := newKey(1, "o'team ü")
	key.Name = "it's \"quoted\" \\ 100% <b>ü😀\n\x00" // PostgreSQL's jsonb refuses the NUL
	key.Format = 99                                  // a later format is rejected by the Service, not the Store
	requireStored(t, store, "after Create", create(t, store, key))
	requireList(t, store, key.Team, key)
}

func refusesATakenIDOrHash(t *suite.T, store apikey.Store) {
	first := create(t, store, newKey(1, "team"))
	sameID, sameHash := newKey(2, "other"), newKey(3, "other")
	sameID.ID, sameHash.Hash = first.ID, first.Hash
	t.MustBe("Create with a taken ID", store.Create(t.Ctx, sameID), apikey.ErrExists)
	t.MustBe("Create with a taken Hash", store.Create(t.Ctx, sameHash), apikey.ErrExists)
	requireStored(t, store, "after refused Creates", first)
	requireAbsent(t, store, "after refused Creates", sameHash.ID, sameID.Hash)
	requireList(t, store, "other")
}

func oneCreateAndOneDeleteWin(t *suite.T, store apikey.Store) {
	const racers, rounds = 8, 10
	for round := range rounds {
		keys := make([]apikey.Key, racers)
		errs := suite.Together(racers, func(i int) error {
			keys[i] = newKey(round*racers+i, "team")
			keys[i].Hash = newKey(round, "").Hash
			return store.Create(t.Ctx, keys[i])
		})
		winner := keys[t.OneWinner("Creates of one Hash", errs, apikey.ErrExists)]
		requireStored(t, store, "after Creates of one Hash", winner)
		errs = suite.Together(racers, func(int) error { return store.Delete(t.Ctx, winner.ID) })
		t.OneWinner("Deletes of one key", errs, apikey.ErrNotFound)
	}
}

func matchesExactly(t *suite.T, store apikey.Store) {
	key := create(t, store, newKey(1, "team"))
	const when = "that was never stored"
	requireAbsent(t, store, when, key.Hash, key.ID)
	requireAbsent(t, store, when, key.ID[:8], key.Hash[:8])
	// An ID comes from a URL, so it may hold any bytes, and need not be a UUID.
	for _, text := range []string{"", "%", "' OR ''='", "a\x00", "\xff"} {
		requireAbsent(t, store, when, text, text)
	}
	requireStored(t, store, "after Deletes of other IDs", key)
}

// The Service removes a key's sandboxes when the Store reports that the key is gone.
func failureIsNotAbsence(t *suite.T, store apikey.Store) {
	key := create(t, store, newKey(1, "team"))
	_, getErr := store.Get(t.Ended(), key.ID)
	_, hashErr := store.GetByHash(t.Ended(), key.Hash)
	keys, listErr := store.List(t.Ended(), key.Team)
	if errors.Is(errors.Join(getErr, hashErr, store.Delete(t.Ended(), key.ID)), apikey.ErrNotFound) || listErr == nil && len(keys) == 0 {
		t.Fatalf("a call with a canceled context says that a key does not exist")
	}
}

func deleteIsSeenAtOnce(t *suite.T, store apikey.Store) {
	gone, kept := newKey(1, "team"), create(t, store, newKey(2, "team"))
	requireAbsent(t, store, "before Create", gone.ID, gone.Hash) // fills a cache, if there is one
	requireStored(t, store, "after Create", create(t, store, gone))
	requireList(t, store, "team", gone, kept)
	t.Must("Delete", store.Delete(t.Ctx, gone.ID))
	requireAbsent(t, store, "after Delete", gone.ID, gone.Hash)
	requireList(t, store, "team", kept)
}

func listsOneTeam(t *suite.T, store apikey.Store) {
	keys := make([]apikey.Key, 120) // more than a likely page
	for i := range keys {
		keys[i] = create(t, store, newKey(i, "team"))
	}
	upper, longer := create(t, store, newKey(200, "Team")), create(t, store, newKey(201, "team2"))
	requireList(t, store, "team", keys...)
	requireList(t, store, upper.Team, upper)
	requireList(t, store, longer.Team, longer)
	for _, team := range []string{"", "tea%", "team ", "nobody"} {
		requireList(t, store, team)
	}
}

// The Service sorts the list in place.
func listSharesNoMemory(t *suite.T, store apikey.Store) {
	key := create(t, store, newKey(1, "team"))
	clear(requireList(t, store, "team", key))
	requireList(t, store, "team", key)
}
