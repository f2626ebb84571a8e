package apikey_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
)

func serviceOn(t *testing.T, o apikey.Options) *apikey.Service {
	if o.Store == nil {
		o.Store = apikey.NewMemoryStore()
	}
	service, err := apikey.NewService(o)
	require.NoError(t, err)
	return service
}

func createFrom(t *testing.T, service *apikey.Service, spec apikey.Spec) (apikey.Key, string) {
	t.Helper()
	spec.Team = "red"
	key, token, err := service.Create(t.Context(), spec)
	require.NoError(t, err)
	return key, token
}

func listRed(t *testing.T, service *apikey.Service) []apikey.Key {
	keys, err := service.List(t.Context(), "red")
	require.NoError(t, err)
	return keys
}

func TestAnExpiredKeyCountsAsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := serviceOn(t, apikey.Options{})
		key, token := createFrom(t, service, apikey.Spec{ExpiresAt: time.Now().Add(time.Hour)})
		time.Sleep(time.Hour - time.Microsecond)
		_, err := service.Authenticate(t.Context(), token)
		require.NoError(t, err)

		undone := false
		err = service.Fence().Guard(t.Context(), key.ID,
			func(context.Context) error { time.Sleep(time.Microsecond); return nil },
			func(context.Context) error { undone = true; return nil })
		require.ErrorIs(t, err, apikey.ErrRevoked)
		assert.True(t, undone)
		_, err = service.Authenticate(t.Context(), token)
		require.ErrorIs(t, err, apikey.ErrInvalid)
		exists, err := service.Exists(t.Context(), key.ID)
		require.NoError(t, err)
		assert.False(t, exists)

		require.Len(t, listRed(t, service), 1, "its team can see what happened")
		require.NoError(t, service.Delete(t.Context(), apikey.Key{Team: "red"}, key.ID))
	})
}

func TestNoKeyOutlivesItsExpiryThroughAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := serviceOn(t, apikey.Options{})
		parent, _ := createFrom(t, service, apikey.Spec{ExpiresAt: time.Now().Add(time.Hour)})
		child, _ := createFrom(t, service, apikey.Spec{Caller: &parent})
		assert.Equal(t, parent.ExpiresAt, child.ExpiresAt)
		assert.Equal(t, 2, child.Format)
		createFrom(t, service, apikey.Spec{Caller: &child, ExpiresAt: child.ExpiresAt})

		_, _, err := service.Create(t.Context(), apikey.Spec{Team: "red", Caller: &child, ExpiresAt: child.ExpiresAt.Add(time.Microsecond)})
		require.ErrorContains(t, err, "give 2000-01-01T01:00:00Z or earlier")
		time.Sleep(time.Hour)
		_, _, err = service.Create(t.Context(), apikey.Spec{Team: "red", Caller: &child})
		require.ErrorIs(t, err, apikey.ErrInvalid)
		assert.Len(t, listRed(t, service), 3)
	})
}

func TestAKeyWithAScopeManagesNoKeys(t *testing.T) {
	service := serviceOn(t, apikey.Options{})
	scoped, _ := createFrom(t, service, apikey.Spec{Scope: apikey.ScopeSandboxes})
	_, _, createErr := service.Create(t.Context(), apikey.Spec{Team: "red", Caller: &scoped, Scope: apikey.ScopeSandboxes})
	_, renameErr := service.Rename(t.Context(), scoped, scoped.ID, "mine")
	for _, err := range []error{createErr, renameErr, service.Delete(t.Context(), scoped, scoped.ID)} {
		assert.ErrorIs(t, err, apikey.ErrForbidden)
	}
	assert.Equal(t, []apikey.Key{scoped}, listRed(t, service))
}

func TestExpiredKeysMakeRoomAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var deleted []string
		service := serviceOn(t, apikey.Options{MaxKeysPerTeam: 2, OnAudit: func(_ context.Context, e apikey.AuditEvent) {
			if e.Action == apikey.AuditDelete {
				deleted = append(deleted, e.Name)
			}
		}})
		requireFull := func() {
			_, _, err := service.Create(t.Context(), apikey.Spec{Team: "red"})
			require.ErrorAs(t, err, new(*apikey.LimitError))
		}
		createFrom(t, service, apikey.Spec{Name: "late", ExpiresAt: time.Now().Add(2 * time.Hour)})
		createFrom(t, service, apikey.Spec{Name: "early", ExpiresAt: time.Now().Add(time.Hour)})
		requireFull()
		time.Sleep(2 * time.Hour)
		createFrom(t, service, apikey.Spec{})
		assert.Equal(t, []string{"early"}, deleted)
		createFrom(t, service, apikey.Spec{})
		requireFull()
		assert.Equal(t, []string{"early", "late"}, deleted)
		assert.Len(t, listRed(t, service), 2)
	})
}

// fixedColumns keeps only the fields of the first release.
type fixedColumns struct{ apikey.Store }

func (s fixedColumns) Create(ctx context.Context, key apikey.Key) error {
	key.Scope, key.ExpiresAt = "", time.Time{}
	return s.Store.Create(ctx, key)
}

func TestAStoreThatDropsARestrictionIssuesNoKey(t *testing.T) {
	service := serviceOn(t, apikey.Options{Store: fixedColumns{apikey.NewMemoryStore()}})
	for _, spec := range []apikey.Spec{{Team: "red", Scope: apikey.ScopeSandboxes}, {Team: "red", ExpiresAt: time.Now().Add(time.Hour)}} {
		_, token, err := service.Create(t.Context(), spec)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.Empty(t, token)
	}
	assert.Empty(t, listRed(t, service))
	createFrom(t, service, apikey.Spec{})
}

// The fixture stands for keys in users' databases, and never changes.
func TestFormat2KeyKeepsItsRestrictions(t *testing.T) {
	text, err := os.ReadFile("testdata/format2/key.json")
	require.NoError(t, err)
	var stored apikey.Key
	require.NoError(t, json.Unmarshal(text, &stored))
	written, err := json.Marshal(stored)
	require.NoError(t, err)
	require.JSONEq(t, string(text), string(written))

	synctest.Test(t, func(t *testing.T) {
		store := apikey.NewMemoryStore()
		require.NoError(t, store.Create(t.Context(), stored))
		service := serviceOn(t, apikey.Options{Store: store})
		key, err := service.Authenticate(t.Context(), format1Token)
		require.NoError(t, err)
		assert.Equal(t, apikey.ScopeSandboxes, key.Scope)
		time.Sleep(time.Until(time.Date(2027, time.March, 4, 5, 6, 7, 654321000, time.UTC)))
		_, err = service.Authenticate(t.Context(), format1Token)
		require.ErrorIs(t, err, apikey.ErrInvalid)
	})
}

func TestAnUnknownRestrictionGrantsNoAccessAndRemovesNoSandbox(t *testing.T) {
	for _, key := range []apikey.Key{{Format: 2, Scope: "read"}, {Format: 3, ExpiresAt: time.Unix(1, 0)}} {
		key.ID, key.Team, key.Hash = "new", "red", apikey.Hash("token")
		store := apikey.NewMemoryStore()
		require.NoError(t, store.Create(t.Context(), key))
		service := serviceOn(t, apikey.Options{Store: store})
		_, err := service.Authenticate(t.Context(), "token")
		require.ErrorContains(t, err, "upgrade")
		exists, err := service.Exists(t.Context(), key.ID)
		require.NoError(t, err)
		assert.True(t, exists)
	}
}
