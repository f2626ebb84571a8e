package apikey_test

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
)

// testdata/format1/key.json stands for keys in users' databases. It never
// changes: a later format gets a folder of its own.

const format1Token = "e2b_0123456789abcdef0123456789abcdef01234567"

func authenticateFormat1(t *testing.T, change func(*apikey.Key)) (key apikey.Key, text string, err error) {
	t.Helper()
	data, err := os.ReadFile("testdata/format1/key.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &key))
	change(&key)
	store := apikey.NewMemoryStore()
	require.NoError(t, store.Create(t.Context(), key))
	service, err := apikey.NewService(apikey.Options{Store: store})
	require.NoError(t, err)
	key, err = service.Authenticate(t.Context(), format1Token)
	return key, string(data), err
}

func TestFormat1KeyAuthenticates(t *testing.T) {
	key, text, err := authenticateFormat1(t, func(*apikey.Key) {})
	require.NoError(t, err)
	require.Empty(t, cmp.Diff(apikey.Key{
		Format: 1, ID: "5f0c1d9e-7a42-4b6c-9d13-2e8f6a4b0c75", Team: "équipe", Name: "ci\x00鍵",
		Hash: apikey.Hash(format1Token), Mask: apikey.Mask{First: "01", Last: "4567"},
		CreatedAt: time.Date(2026, time.March, 4, 5, 6, 7, 123456000, time.UTC),
	}, key))

	written, err := json.Marshal(key)
	require.NoError(t, err)
	require.JSONEq(t, text, string(written), "replicas of an earlier version read what this one writes")
}

func TestKeyOfALaterFormatIsNeitherAcceptedNorCalledInvalid(t *testing.T) {
	_, _, err := authenticateFormat1(t, func(key *apikey.Key) { key.Format = 1000 })
	require.ErrorContains(t, err, "upgrade")
	require.NotErrorIs(t, err, apikey.ErrInvalid)
}
