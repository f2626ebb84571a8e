package e2bclient_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
)

func TestARestrictedKeyIsCreatedRenamedAndListed(t *testing.T) {
	admin, expiry := must(e2bclient.New(e2bclient.Options{})), time.Now().Add(time.Hour).In(time.FixedZone("", 19800))
	team := apikey.NewToken()
	key, err := admin.CreateKey(t.Context(), e2bclient.KeyOptions{Name: "job", Team: team, Scope: apikey.ScopeSandboxes, ExpiresAt: expiry})
	require.NoError(t, err)

	job := must(e2bclient.New(e2bclient.Options{APIKey: key.Token}))
	require.NoError(t, job.Kill(t.Context(), create(t, job, e2bclient.CreateOptions{})))
	require.ErrorIs(t, job.RenameKey(t.Context(), key.ID, "mine"), apikey.ErrForbidden)
	require.NoError(t, admin.RenameKey(t.Context(), key.ID, "nightly"))
	require.ErrorIs(t, admin.RenameKey(t.Context(), "missing", "x"), apikey.ErrNotFound)
	err = admin.RenameKey(t.Context(), key.Token.Reveal(), "x")
	require.ErrorContains(t, err, "give its ID")
	assert.NotContains(t, err.Error(), key.Token.Reveal())

	listed := must(admin.ListKeys(t.Context(), team))[0]
	assert.Equal(t, "nightly", listed.Name)
	assert.Equal(t, apikey.ScopeSandboxes, listed.Scope)
	assert.WithinDuration(t, expiry, listed.ExpiresAt, time.Microsecond)
}

func TestLastUsedMayBeNull(t *testing.T) {
	client, _ := scripted(reply{status: 200, body: `[{"id":"a","lastUsed":null},{"id":"b","lastUsed":"2030-01-31T12:00:00Z"}]`})
	keys := must(client.ListKeys(t.Context(), ""))
	assert.Zero(t, keys[0].LastUsed)
	assert.Equal(t, time.Date(2030, time.January, 31, 12, 0, 0, 0, time.UTC), keys[1].LastUsed)
}

func TestAKeyWhoseRestrictionWasIgnoredIsDeleted(t *testing.T) {
	for _, o := range []e2bclient.KeyOptions{{Scope: apikey.ScopeSandboxes}, {ExpiresAt: time.Now().Add(time.Hour)}} {
		for status, want := range map[int]string{204: "the server ignored", 403: "also delete the key"} {
			client, s := scripted(reply{status: 201, body: `{"id":"k1","key":"e2b_00"}`}, reply{status: status})
			key, err := client.CreateKey(t.Context(), o)
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, want)
			assert.Zero(t, key)
			require.Len(t, s.requests, 2)
			assert.Equal(t, "DELETE /api-keys/k1", s.requests[1].Method+" "+s.requests[1].URL.Path)
		}
	}
}
