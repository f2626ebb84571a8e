package apikey_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/suite"
)

// countedUpdates counts the calls of Update, which wait for their context if hang is set.
type countedUpdates struct {
	apikey.Store
	calls atomic.Int32
	hang  bool
}

func (s *countedUpdates) Update(ctx context.Context, id string, change func(*apikey.Key) error) (apikey.Key, error) {
	if s.calls.Add(1); s.hang {
		<-ctx.Done()
		return apikey.Key{}, ctx.Err()
	}
	return s.Store.Update(ctx, id, change)
}

func TestLastUsedCostsOneWriteAMinuteAcrossReplicas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &countedUpdates{Store: apikey.NewMemoryStore()}
		replicas := []*apikey.Service{serviceOn(t, apikey.Options{Store: store}), serviceOn(t, apikey.Options{Store: store})}
		key, token := createFrom(t, replicas[0], apikey.Spec{})
		assert.Zero(t, key.LastUsed)
		for i := range 6000 {
			_, err := replicas[i%2].Authenticate(t.Context(), token)
			require.NoError(t, err)
			require.WithinDuration(t, time.Now(), listRed(t, replicas[0])[0].LastUsed, time.Minute)
			time.Sleep(100 * time.Millisecond)
		}
		assert.EqualValues(t, 10, store.calls.Load())
		assert.Equal(t, 1, listRed(t, replicas[0])[0].Format)
	})
}

func TestAHungWriteDelaysOneRequestAndFailsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &countedUpdates{Store: apikey.NewMemoryStore(), hang: true}
		service, start := serviceOn(t, apikey.Options{Store: store}), time.Now()
		_, token := createFrom(t, service, apikey.Spec{})
		for range 2 {
			require.NoError(t, errors.Join(suite.Together(50, func(int) error {
				_, err := service.Authenticate(t.Context(), token)
				return err
			})...))
		}
		assert.EqualValues(t, 1, store.calls.Load())
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestRenameChangesOnlyTheName(t *testing.T) {
	var last apikey.AuditEvent
	service := serviceOn(t, apikey.Options{OnAudit: func(_ context.Context, e apikey.AuditEvent) { last = e }})
	caller := apikey.Key{ID: "caller", Team: "red"}
	for _, spec := range []apikey.Spec{{}, {Scope: apikey.ScopeSandboxes, ExpiresAt: time.Now().Add(time.Hour)}} {
		want, _ := createFrom(t, service, spec)
		want.Name = "deploy"
		got, err := service.Rename(t.Context(), caller, want.ID, "deploy")
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, apikey.AuditEvent{
			Action: apikey.AuditRename, Actor: "caller", Time: last.Time, KeyID: want.ID, Team: "red", Name: "deploy",
			Scope: want.Scope, ExpiresAt: want.ExpiresAt,
		}, last)

		_, err = service.Rename(t.Context(), apikey.Key{Team: "blue"}, want.ID, "stolen")
		require.ErrorIs(t, err, apikey.ErrForbidden)
		require.NotErrorIs(t, err, apikey.ErrUnavailable)
		assert.Contains(t, listRed(t, service), want)
	}
	_, err := service.Rename(t.Context(), caller, "missing", "x")
	require.ErrorIs(t, err, apikey.ErrNotFound)
	_, err = service.Rename(t.Context(), apikey.Key{ID: apikey.AdminID}, apikey.AdminID, "x")
	require.ErrorIs(t, err, apikey.ErrForbidden)
}
