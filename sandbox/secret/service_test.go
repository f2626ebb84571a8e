package secret_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func TestBadOptionsAreRefused(t *testing.T) {
	store, keys := secret.NewMemoryStore(), secretkit.Keys("a")
	for field, o := range map[string]secret.Options{
		"Store":             {SealKeys: keys},
		"SealKeys is empty": {Store: store},
		"SealKeys[1]":       {Store: store, SealKeys: append(keys, network.NewSecret("short"))},
		"MaxPerTeam":        {Store: store, SealKeys: keys, MaxPerTeam: -1},
		"MaxValueBytes":     {Store: store, SealKeys: keys, MaxValueBytes: -1},
	} {
		assert.ErrorContains(t, errOf(secret.NewService(o)), "Options."+field)
	}
}

func entries(n, valueBytes int) secret.Spec {
	s := spec("a", "v")
	s.Metadata = map[string]string{}
	for i := range n {
		s.Metadata[fmt.Sprintf("%02d", i)] = strings.Repeat("m", valueBytes)
	}
	return s
}

func withMetadata(key, value string) secret.Spec {
	s := spec("a", "v")
	s.Metadata = map[string]string{key: value}
	return s
}

func TestBadInputNamesItsCauseAndChangesNothing(t *testing.T) {
	const hidden = "HIDDEN"
	r := newReplica(t, newStore())
	before := r.create(spec("a", "old"))
	for _, c := range []struct {
		spec secret.Spec
		want string
	}{
		{spec(" ", "v"), "name: is missing"},
		{spec("Bearer "+hidden, "token"), "name: has the character ' '"},
		{spec("\u212a", "v"), `name: has the character '\u212a'`}, // its lower case is an ASCII k
		{spec("SEC_a", "v"), `name: starts with "sec_"`},
		{spec(strings.Repeat("n", 129), "v"), "name: has 129 characters"},
		{spec("a", ""), "value: is missing"},
		{spec("a", hidden+"\r\n"), "trim it"},
		{spec("a", "\ufeff"+hidden), "byte order mark"},
		{spec("a", hidden+"\r\nX-Other: 1"), "control character"},
		{spec("a", hidden+"\ufffd"), "replacement character"},
		{spec("a", hidden+"\x00"), "control character"},
		{spec("a", hidden+strings.Repeat("v", 8187)), "value: has 8193 bytes"},
		{entries(33, 1), "has 33 entries"},
		{entries(1, 1025), "has 1025 bytes"},
		{entries(8, 1023), "more than 8192 bytes"},
		{withMetadata(strings.Repeat("k", 129), ""), "the key has 129 bytes"},
		{withMetadata("k", "\xff"), "UTF-8"},
		{withMetadata("e2bnet.host", host), `write "e2bnet.hosts"`},
		{withMetadata(" E2BNET_Hosts", host), `write "e2bnet.hosts"`},
		{withMetadata("hosts", host), `write "e2bnet.hosts"`},
		{withMetadata("e2b.hosts", host), `write "e2bnet.hosts"`},
		{withMetadata("allowedHosts", "https://"+host), `write "e2bnet.hosts"`},
		{withMetadata("e2bent.hosts", host), `write "e2bnet.hosts"`},
		{withMetadata("e2bnet/hots", host), `write "e2bnet.hosts"`},
		{withMetadata("domains", "*.example.org"), `write "e2bnet.hosts"`},
		{limited("a", "v", "a.com, *.com"), `"*.com" covers anyone`},
		{limited("a", "v", "*.CO.UK"), `"*.co.uk" covers anyone`},
		{limited("a", "v", " , "), "is empty"},
		{limited("a", "v", "a.com, https://user:"+hidden+"@b.com"), "entry 2 has a scheme"},
		{limited("a", "v", "a.com:443"), "entry 1 has a scheme, port"},
		{limited("a", "v", "a.com b.com"), `"a.com b.com" is not a name`},
		{limited("a", "v", "*a.com"), "is not a name"},
		{limited("a", "v", "203.0.113.7"), "is not a name"},
	} {
		errs := []error{errOf(r.Create(t.Context(), team, c.spec))}
		if c.spec.Name == "a" {
			errs = append(errs, errOf(r.Update(t.Context(), team, c.spec)))
		}
		for _, err := range errs {
			require.ErrorAs(t, err, new(*network.ValidationError), c.want)
			assert.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), hidden)
		}
	}
	list, err := r.List(t.Context(), team)
	require.NoError(t, err)
	assert.Equal(t, []secret.Info{before}, list)

	r.update(entries(32, 254)) // exactly at the limits
	r.update(entries(1, 1024))
	for key, value := range map[string]string{"host": "runner-3", "ghost": host, "hostname": host, "domain": "billing", "e2bTemplate": "base"} {
		r.update(withMetadata(key, value))
	}
	r.create(spec(" "+strings.Repeat("N", 128)+"\n", strings.Repeat("v", 8192)))
	assert.Len(t, r.value(strings.Repeat("n", 128)), 8192)
}

// leakyStore ignores the team that it is asked for.
type leakyStore struct{ secret.Store }

func (s leakyStore) Get(ctx context.Context, _, idOrName string) (secret.Record, error) {
	return s.Store.Get(ctx, team, idOrName)
}

func (s leakyStore) List(ctx context.Context, _ string) ([]secret.Record, error) {
	return s.Store.List(ctx, team)
}

func TestAnotherTeamCannotUseOrDetectASecret(t *testing.T) {
	for _, store := range []secret.Store{newStore(), leakyStore{newStore()}} {
		ctx, r := t.Context(), newReplica(t, store)
		info := r.create(limited("token", "ours", host))
		require.Equal(t, "ours", r.value("token"))
		for _, idOrName := range []string{info.ID, info.Name} {
			assert.Equal(t, secret.ErrNotFound, errOf(r.Get(ctx, "blue", idOrName)))
			assert.Equal(t, secret.ErrNotFound, errOf(r.Update(ctx, "blue", spec(idOrName, "theirs"))))
			assert.Equal(t, secret.ErrNotFound, r.Delete(ctx, "blue", idOrName))
			assert.Equal(t, network.ErrSecretMissing, r.resolveErr("blue", host, idOrName))
			assert.Equal(t, network.ErrSecretMissing, r.resolveErr("blue", "other.example.com", idOrName))
		}
		list, err := r.List(ctx, "blue")
		require.NoError(t, err)
		assert.Empty(t, list)
		assert.ErrorContains(t, r.resolveErr("", host, "token"), "the team is empty")
		assert.Equal(t, "ours", r.value("token"))
	}
}

func TestConcurrentCreatesStopAtTheLimit(t *testing.T) {
	ctx, service := t.Context(), secretkit.New(secret.Options{MaxPerTeam: 1})
	errs := suite.Together(8, func(i int) error { return errOf(service.Create(ctx, team, spec(fmt.Sprint("n", i), "v"))) })
	name := fmt.Sprint("n", (&suite.T{TB: t}).OneWinner("Create", errs, secret.ErrLimit))
	require.ErrorIs(t, errOf(service.Create(ctx, team, spec(name, "v"))), secret.ErrExists)
	require.NoError(t, errOf(service.Create(ctx, "blue", spec(name, "v"))))
	require.NoError(t, service.Delete(ctx, team, name))
	require.NoError(t, errOf(service.Create(ctx, team, spec("other", "v"))))
}

func TestUpdatesOnTwoReplicasGetDistinctVersions(t *testing.T) {
	store := newStore()
	a, b := newReplica(t, store), newReplica(t, store)
	a.create(spec("token", "first"))
	var inner secret.Info
	store.once(func() { inner = b.update(limited("token", "inner", host)) })
	outer := a.update(spec("token", "outer"))
	assert.Equal(t, []int64{2, 3}, []int64{inner.Version, outer.Version})
	assert.Equal(t, inner.Metadata, outer.Metadata)
	assert.Equal(t, "outer", b.value("token"))

	store.once(func() { require.NoError(t, b.Delete(t.Context(), team, "token")) })
	assert.ErrorIs(t, errOf(a.Update(t.Context(), team, spec("token", "late"))), secret.ErrNotFound)
}

func TestResealRotatesTheKeyAndNothingElse(t *testing.T) {
	ctx, store := t.Context(), newStore()
	old, both := newReplica(t, store, "old"), newReplica(t, store, "new", "old")
	kept := old.create(limited("kept", "one", host))
	require.NoError(t, errOf(old.Create(ctx, "blue", spec("kept", "two"))))
	lost := newReplica(t, store, "lost").create(spec("lost", "three"))
	assert.ErrorIs(t, newReplica(t, store, "new").resolveErr(team, host, "kept"), secret.ErrUnreadable)

	err := both.Reseal(ctx)
	require.ErrorIs(t, err, secret.ErrUnreadable)
	require.ErrorContains(t, err, lost.ID+" is sealed with a key that is not in Options.SealKeys")
	rotated := newReplica(t, store, "new")
	assert.Equal(t, "one", rotated.value("kept"))
	assert.NoError(t, rotated.resolveErr("blue", host, "kept"))

	require.NoError(t, both.Delete(ctx, team, "lost"))
	require.NoError(t, both.Reseal(ctx))
	list, err := rotated.List(ctx, team)
	require.NoError(t, err)
	assert.Equal(t, []secret.Info{kept}, list)
}

func TestResealDoesNotUndoAConcurrentUpdate(t *testing.T) {
	store := newStore()
	old := newReplica(t, store, "old", "new")
	old.create(spec("token", "first"))
	store.once(func() { old.update(spec("token", "second")) })
	require.NoError(t, newReplica(t, store, "new", "old").Reseal(t.Context()))
	assert.Equal(t, "second", newReplica(t, store, "new").value("token"))
}
