package apikeytest

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/suite"
)

func appendToName(key *apikey.Key) error {
	key.Name += "+"
	return nil
}

func updateKeepsEveryField(t *suite.T, store apikey.Store) {
	other := create(t, store, newKey(2, "team"))
	want := newKey(1, "team")
	want.Format, want.Scope, want.ExpiresAt = 2, apikey.ScopeSandboxes, want.CreatedAt.Add(time.Hour)
	requireStored(t, store, "after Create", create(t, store, want))

	want.Name, want.LastUsed = "new \x00 name ü", want.CreatedAt.Add(time.Minute)
	got, err := store.Update(t.Ctx, want.ID, func(key *apikey.Key) error {
		key.Name, key.LastUsed = want.Name, want.LastUsed
		return nil
	})
	t.Must("Update", err)
	if !same(got, want) {
		t.Fatalf("Update:\n got %+v\nwant %+v", got, want)
	}
	requireStored(t, store, "after Update", want)
	requireList(t, store, "team", want, other)
}

func refusedUpdateChangesNothing(t *suite.T, store apikey.Store) {
	key, errRefused := create(t, store, newKey(1, "team")), errors.New("refused")
	_, err := store.Update(t.Ctx, key.ID, func(key *apikey.Key) error { return errors.Join(appendToName(key), errRefused) })
	t.MustBe("Update whose change fails", err, errRefused)
	_, err = store.Update(t.Ctx, "missing", appendToName)
	t.MustBe("Update of a missing key", err, apikey.ErrNotFound)
	requireStored(t, store, "after refused Updates", key)
}

// slowly leaves time for another call between an Update's read and its write.
func slowly(key *apikey.Key) error {
	time.Sleep(5 * time.Millisecond)
	return appendToName(key)
}

func noUpdateIsLost(t *suite.T, store apikey.Store) {
	const racers = 8
	key := create(t, store, newKey(1, "team"))
	t.Must("concurrent Updates", errors.Join(suite.Together(racers, func(int) error {
		_, err := store.Update(t.Ctx, key.ID, slowly)
		return err
	})...))
	key.Name += strings.Repeat("+", racers)
	requireStored(t, store, fmt.Sprint("after ", racers, " concurrent Updates"), key)
}

func updateRestoresNoDeletedKey(t *suite.T, store apikey.Store) {
	key := create(t, store, newKey(1, "team"))
	read := make(chan struct{}, 1)
	errs := suite.Together(2, func(i int) error {
		if i == 0 {
			<-read
			return store.Delete(t.Ctx, key.ID)
		}
		defer close(read)
		_, err := store.Update(t.Ctx, key.ID, func(key *apikey.Key) error {
			select {
			case read <- struct{}{}:
			default:
			}
			return slowly(key)
		})
		return err
	})
	t.Must("Delete during an Update", errs[0])
	if errs[1] != nil {
		t.MustBe("Update during a Delete", errs[1], apikey.ErrNotFound)
	}
	requireAbsent(t, store, "after a Delete during an Update", key.ID, key.Hash)
}
