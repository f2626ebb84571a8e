package apikey_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/apikey/apikeytest"
	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
)

var errDown = errors.New("store is down")

func newService(t *testing.T) (*apikey.Service, *hookstore.Keys) {
	store := &hookstore.Keys{Inner: apikey.NewMemoryStore()}
	service, err := apikey.NewService(apikey.Options{Store: store, AdminHash: apikey.Hash("admin-token")})
	require.NoError(t, err)
	return service, store
}

func create(t *testing.T, service *apikey.Service, team string) (apikey.Key, string) {
	key, token, err := service.Create(t.Context(), apikey.Spec{Team: team, Name: "ci"})
	require.NoError(t, err)
	return key, token
}

func hasTombstone(service *apikey.Service, id string) bool {
	_, release, err := service.Fence().Pin(id)
	if err == nil {
		release()
	}
	return err != nil
}

func TestTheMemoryStorePassesTheSuite(t *testing.T) {
	apikeytest.TestStore(t, func(*testing.T) apikey.Store { return apikey.NewMemoryStore() })
}

func TestAKeyHasE2BsFormatAndIsStoredAsAHash(t *testing.T) {
	service, store := newService(t)
	key, token := create(t, service, "red")
	assert.Regexp(t, `^e2b_[0-9a-f]{40}$`, token)
	assert.Regexp(t, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, key.ID)
	assert.Empty(t, cmp.Diff(apikey.Mask{First: token[4:6], Last: token[40:]}, key.Mask))
	stored, err := store.Get(t.Context(), key.ID)
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprint(stored), token[4:])

	found, err := service.Authenticate(t.Context(), " "+token+"\r\n")
	require.NoError(t, err)
	assert.Empty(t, cmp.Diff(key, found))
	for _, wrong := range []string{"", " ", apikey.NewToken(), key.Hash, key.ID} {
		_, err := service.Authenticate(t.Context(), wrong)
		assert.ErrorIs(t, err, apikey.ErrInvalid)
	}
}

func TestOnlyADeleteThatSucceededRecordsATombstone(t *testing.T) {
	service, store := newService(t)
	key, token := create(t, service, "red")
	stranger, _ := create(t, service, "blue")

	require.ErrorIs(t, service.Delete(t.Context(), stranger, key.ID), apikey.ErrForbidden)
	require.ErrorIs(t, service.Delete(t.Context(), key, "missing"), apikey.ErrNotFound)
	store.Hook = hookstore.Failing("Delete", errDown)
	require.ErrorIs(t, service.Delete(t.Context(), key, key.ID), apikey.ErrUnavailable)
	assert.False(t, hasTombstone(service, key.ID) || hasTombstone(service, "missing"))

	store.Hook = nil
	require.NoError(t, service.Delete(t.Context(), key, key.ID))
	assert.True(t, hasTombstone(service, key.ID))
	_, err := service.Authenticate(t.Context(), token)
	assert.ErrorIs(t, err, apikey.ErrInvalid)
}

func TestTheAdminKeyManagesEveryTeamAndStays(t *testing.T) {
	service, _ := newService(t)
	admin, err := service.Authenticate(t.Context(), "admin-token")
	require.NoError(t, err)
	red, _ := create(t, service, "red")
	colleague, _ := create(t, service, apikey.AdminTeam)

	require.ErrorIs(t, service.Delete(t.Context(), admin, admin.ID), apikey.ErrForbidden)
	require.ErrorIs(t, service.Delete(t.Context(), colleague, red.ID), apikey.ErrForbidden)
	require.NoError(t, service.Delete(t.Context(), admin, red.ID))
	keys, err := service.List(t.Context(), apikey.AdminTeam)
	require.NoError(t, err)
	assert.Empty(t, cmp.Diff([]apikey.Key{admin, colleague}, keys))
	for id, want := range map[string]bool{admin.ID: true, colleague.ID: true, red.ID: false} {
		exists, err := service.Exists(t.Context(), id)
		require.NoError(t, err)
		assert.Equal(t, want, exists)
	}
}

func TestAStoreThatIsDownIsNotABadKey(t *testing.T) {
	service, store := newService(t)
	key, token := create(t, service, "red")
	store.Hook = hookstore.Failing("", errDown)
	_, _, createErr := service.Create(t.Context(), apikey.Spec{Team: "red", Name: ""})
	_, authErr := service.Authenticate(t.Context(), token)
	_, existsErr := service.Exists(t.Context(), key.ID)
	_, listErr := service.List(t.Context(), "red")
	step := func(context.Context) error { return nil }
	for _, err := range []error{createErr, authErr, existsErr, listErr, service.Fence().Guard(t.Context(), key.ID, step, step)} {
		assert.ErrorIs(t, err, apikey.ErrUnavailable)
		assert.ErrorIs(t, err, errDown)
	}
}

func TestAKeyOfALaterFormatGrantsNoAccess(t *testing.T) {
	service, store := newService(t)
	require.NoError(t, store.Create(t.Context(), apikey.Key{Format: 2, ID: "new", Team: "red", Hash: apikey.Hash("token")}))
	_, err := service.Authenticate(t.Context(), "token")
	assert.ErrorContains(t, err, "upgrade")
}

func TestInvalidOptionsAreRejected(t *testing.T) {
	for want, options := range map[string]apikey.Options{
		"Store is nil":         {},
		"not the token":        {Store: apikey.NewMemoryStore(), AdminHash: apikey.NewToken()},
		"MaxKeysPerTeam is -2": {Store: apikey.NewMemoryStore(), MaxKeysPerTeam: -2},
		"empty token":          {Store: apikey.NewMemoryStore(), AdminHash: apikey.Hash(" ")},
	} {
		_, err := apikey.NewService(options)
		assert.ErrorContains(t, err, want)
	}
	service, _ := newService(t)
	_, _, err := service.Create(t.Context(), apikey.Spec{Team: "", Name: "ci"})
	assert.ErrorContains(t, err, "Spec.Team is empty")
}
