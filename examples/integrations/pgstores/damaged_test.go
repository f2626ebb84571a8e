//go:build unix

package pgstores

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/sandbox"
)

// damagedRecords are values of the record column that no version wrote.
var damagedRecords = []string{``, `{"format":1,"id":`, `{}`, `null`, `[]`, `{"format":1,"startedAt":"hunter2","createdAt":"hunter2"}`}

func TestADamagedKeyHarmsOnlyItself(t *testing.T) {
	ctx, db := t.Context(), newDB(t)
	keys, err := apikey.NewService(apikey.Options{Store: newKeyStore(t, db), MaxKeysPerTeam: 3})
	require.NoError(t, err)
	good, _, err := keys.Create(ctx, apikey.Spec{Team: "red"})
	require.NoError(t, err)
	damage := func(record string) (id, token string) {
		key, token, err := keys.Create(ctx, apikey.Spec{Team: "red"})
		require.NoError(t, err)
		execute(t, db, "UPDATE e2bnet_api_keys SET record = $1 WHERE id = $2", []byte(record), []byte(key.ID))
		return key.ID, token
	}

	for _, record := range damagedRecords {
		id, token := damage(record)
		_, err = keys.Authenticate(ctx, token)
		require.ErrorIs(t, err, apikey.ErrUnreadable, record)
		assert.NotContains(t, err.Error(), "hunter2")
		exists, err := keys.Exists(ctx, id)
		require.NoError(t, err)
		assert.True(t, exists, "the key keeps its sandboxes")
		listed, err := keys.List(ctx, "red")
		require.NoError(t, err)
		assert.Equal(t, []string{id, good.ID}, []string{listed[0].ID, listed[1].ID})
		require.ErrorIs(t, keys.Delete(ctx, apikey.Key{Team: "blue"}, id), apikey.ErrForbidden)
		require.NoError(t, keys.Delete(ctx, good, id))
	}

	later, _ := damage(`{"format":99,"name":[]}`)
	assert.ErrorContains(t, keys.Delete(ctx, good, later), "upgrade")
}

func TestADamagedSandboxHarmsOnlyItself(t *testing.T) {
	ctx, db := t.Context(), newDB(t)
	store := newSandboxStore(t, db)
	service := newService(t, store)
	create := func(timeout time.Duration) sandbox.Sandbox {
		sb, err := service.Create(ctx, sandbox.Spec{Owner: "red", TemplateID: "base", Timeout: timeout})
		require.NoError(t, err)
		return sb
	}
	damage := func(record string, timeout time.Duration) sandbox.Sandbox {
		sb := create(timeout)
		execute(t, db, "UPDATE e2bnet_sandboxes SET record = $1 WHERE id = $2", []byte(record), []byte(sb.ID))
		return sb
	}
	requireStopped := func(sb sandbox.Sandbox) {
		stored, err := store.Get(ctx, sb.ID) // the record stays for a while, to reserve the ID
		require.NoError(t, err)
		require.True(t, stored.Recovery.Stopped)
	}
	good := create(time.Hour)

	for _, record := range damagedRecords {
		expired, killed := damage(record, time.Nanosecond), damage(record, time.Hour)
		require.NoError(t, service.Reconcile(ctx), record)
		requireStopped(expired)

		unreadable := map[sandbox.Cursor]bool{}
		for sb, err := range service.List(ctx, sandbox.Query{Owner: "red"}) {
			unreadable[sb.Cursor()] = err != nil
		}
		assert.Equal(t, map[sandbox.Cursor]bool{killed.Cursor(): true, good.Cursor(): false}, unreadable, record)
		_, err := service.Get(ctx, sandbox.Ref{Owner: "red", ID: killed.ID})
		require.ErrorIs(t, err, sandbox.ErrUnreadable, record)
		assert.NotContains(t, err.Error(), "hunter2")
		require.ErrorIs(t, service.Kill(ctx, sandbox.Ref{Owner: "blue", ID: killed.ID}), sandbox.ErrNotFound, record)
		require.NoError(t, service.Kill(ctx, sandbox.Ref{Owner: "red", ID: killed.ID}), record)
		requireStopped(killed)
	}

	later := damage(`{"format":99,"metadata":[]}`, time.Hour)
	assert.ErrorIs(t, service.Kill(ctx, sandbox.Ref{Owner: "red", ID: later.ID}), sandbox.ErrUnreadable)
}
