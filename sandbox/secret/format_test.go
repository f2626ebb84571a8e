package secret_test

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

const fixtureKey = "the seal key of the format 1 fixtures"

// testdata/format1 stands for users' data, and never changes.
func readFixture(t *testing.T) (r secret.Record, text string) {
	data, err := os.ReadFile("testdata/format1/secret.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &r))
	return r, string(data)
}

func replicaWith(t *testing.T, r secret.Record) replica {
	store := newStore()
	require.NoError(t, store.Create(t.Context(), r))
	return newReplica(t, store, fixtureKey)
}

func TestFormat1Opens(t *testing.T) {
	record, text := readFixture(t)
	written, err := json.Marshal(record)
	require.NoError(t, err)
	assert.JSONEq(t, text, string(written))

	r := replicaWith(t, record)
	assert.Equal(t, "fixture-value", r.value("token"))
	assert.Equal(t, network.ErrSecretRefused, r.resolveErr(team, "example.net", "token"))
	assert.EqualValues(t, 3, r.update(spec("token", "next")).Version)
}

func TestAnEditedRecordIsNeverSentAndCanBeDeleted(t *testing.T) {
	for name, edit := range map[string]func(*secret.Record){
		"another team":   func(r *secret.Record) { r.Team = "blue" },
		"another ID":     func(r *secret.Record) { r.ID = "sec_other" },
		"another name":   func(r *secret.Record) { r.Name = "other" },
		"no hosts":       func(r *secret.Record) { r.Metadata = nil },
		"a changed byte": func(r *secret.Record) { r.Sealed[30]++ },
		"truncated":      func(r *secret.Record) { r.Sealed = r.Sealed[:10] },
		"damaged":        func(r *secret.Record) { r.Sealed = nil },
		"a later format": func(r *secret.Record) { r.Format++ },
	} {
		record, _ := readFixture(t)
		edit(&record)
		r := replicaWith(t, record)
		assert.ErrorIs(t, r.resolveErr(record.Team, host, record.Name), secret.ErrUnreadable, name)
		// An update that kept the metadata would seal the edit with the new value.
		assert.ErrorIs(t, errOf(r.Update(t.Context(), record.Team, spec(record.Name, "v"))), secret.ErrUnreadable, name)
		unbound := spec(record.Name, "v")
		unbound.Metadata = map[string]string{"rotated": "today"}
		assert.ErrorIs(t, errOf(r.Update(t.Context(), record.Team, unbound)), secret.ErrUnreadable, name)
		if record.Sealed == nil || record.Format > 1 { // an update could drop a restriction
			assert.ErrorIs(t, errOf(r.Update(t.Context(), team, limited("token", "v", host))), secret.ErrUnreadable, name)
		}
		assert.NoError(t, r.Delete(t.Context(), record.Team, record.ID), name)
	}
}

func TestAnUpdateWithHostsRepairsASecretWhoseKeyIsLost(t *testing.T) {
	store := newStore()
	newReplica(t, store, "lost").create(limited("token", "old", host))
	r := newReplica(t, store, "new")
	r.update(limited("token", "next", host))
	assert.Equal(t, "next", r.value("token"))
}
