package apikey_test

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/suite"
)

// slowCreates runs a function before each Create.
type slowCreates struct {
	apikey.Store
	before func(apikey.Key)
}

func (s slowCreates) Create(ctx context.Context, key apikey.Key) error {
	s.before(key)
	return s.Store.Create(ctx, key)
}

func TestConcurrentCreatesStopAtTheTeamsLimit(t *testing.T) {
	store := slowCreates{apikey.NewMemoryStore(), func(apikey.Key) { runtime.Gosched() }}
	service, err := apikey.NewService(apikey.Options{Store: store, MaxKeysPerTeam: 3})
	require.NoError(t, err)
	errs := suite.Together(50, func(int) error {
		_, _, err := service.Create(t.Context(), apikey.Spec{Team: "red"})
		return err
	})
	var full *apikey.LimitError
	require.ErrorAs(t, errors.Join(errs...), &full)
	assert.ErrorContains(t, full, "limit of 3 API keys")
	keys, err := service.List(t.Context(), "red")
	require.NoError(t, err)
	require.Len(t, keys, 3)

	create(t, service, "blue")
	require.NoError(t, service.Delete(t.Context(), keys[0], keys[1].ID))
	create(t, service, "red")
}

func TestACreateThatHangsDelaysOnlyItsTeam(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		service, err := apikey.NewService(apikey.Options{MaxKeysPerTeam: 3, Store: slowCreates{apikey.NewMemoryStore(), func(key apikey.Key) {
			if key.Team == "red" {
				<-release
			}
		}}})
		require.NoError(t, err)
		go func() { _, _, _ = service.Create(t.Context(), apikey.Spec{Team: "red"}) }()
		synctest.Wait()

		create(t, service, "blue")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _, err = service.Create(ctx, apikey.Spec{Team: "red"})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestEachKeyCreatedOrDeletedIsAuditedWithoutItsSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []apikey.AuditEvent
		service, err := apikey.NewService(apikey.Options{
			Store: apikey.NewMemoryStore(), MaxKeysPerTeam: 1,
			OnAudit: func(_ context.Context, e apikey.AuditEvent) { events = append(events, e) },
		})
		require.NoError(t, err)
		key, token, err := service.Create(t.Context(), apikey.Spec{Team: "red", Name: "ci", Actor: "ada"})
		require.NoError(t, err)
		_, _, err = service.Create(t.Context(), apikey.Spec{Team: "red"})
		require.Error(t, err)
		require.Error(t, service.Delete(t.Context(), apikey.Key{ID: "eve", Team: "blue"}, key.ID))
		require.NoError(t, service.Delete(t.Context(), apikey.Key{ID: "bob", Team: "red"}, key.ID))

		assert.Empty(t, cmp.Diff([]apikey.AuditEvent{
			{Action: apikey.AuditCreate, Actor: "ada", Time: time.Now(), KeyID: key.ID, Team: "red", Name: "ci"},
			{Action: apikey.AuditDelete, Actor: "bob", Time: time.Now(), KeyID: key.ID, Team: "red", Name: "ci"},
		}, events))
		text, err := json.Marshal(events)
		require.NoError(t, err)
		assert.NotContains(t, string(text), token[4:])
		assert.NotContains(t, string(text), key.Hash)
	})
}

func TestOnlyMinusOneLiftsTheLimit(t *testing.T) {
	for limit, want := range map[int]int{0: apikey.RecommendedMaxKeysPerTeam, -1: apikey.RecommendedMaxKeysPerTeam + 1} {
		service := serviceOn(t, apikey.Options{MaxKeysPerTeam: limit})
		for range apikey.RecommendedMaxKeysPerTeam + 1 {
			_, _, _ = service.Create(t.Context(), apikey.Spec{Team: "red"})
		}
		require.Len(t, listRed(t, service), want)
	}
}
