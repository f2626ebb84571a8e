//go:build unix

package main

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/sandbox"
)

func TestWritersOnTwoReplicasAllSucceedAndNeverMix(t *testing.T) {
	const writers, each = 64, 10
	d := newDeployment(t)
	replicas := []*replica{d.start(t), d.start(t)}
	id := replicas[0].create(t, admin, policy(0).json()).SandboxID

	var writing sync.WaitGroup
	for w := range writers {
		writing.Go(func() {
			for i := range each {
				a := replicas[w%2].call(admin, "PUT /sandboxes/"+id+"/network", policy(1+w*each+i).json())
				assert.Equal(t, 204, a.status, a.body)
			}
		})
	}
	done := make(chan struct{})
	go func() { writing.Wait(); close(done) }()
	defer writing.Wait()

	// A generation means one whole policy, in the record and in the runtime.
	seen := map[string][]string{}
	requireWhole := func(generation string, allowOut, denyOut []string) {
		require.Len(t, allowOut, 1)
		require.Equal(t, []string{strings.Replace(allowOut[0], ":a:", ":d:", 1)}, denyOut)
		if earlier, ok := seen[generation]; ok {
			require.Equal(t, earlier, allowOut)
		}
		seen[generation] = allowOut
	}
	for i, last := 0, false; !last; i++ {
		select {
		case <-done:
			last = true
		default:
		}
		a, guest := replicas[i%2].call(admin, "GET /sandboxes/"+id, "").must(t, 200), replicas[i%2].guests(t)[0]
		stored := decode[view](t, a).Network
		requireWhole(a.header.Get("Etag"), stored.AllowOut, stored.DenyOut)
		requireWhole(e2bhttp.ETag(guest.Generation), guest.AllowOut, guest.DenyOut)
		if last {
			require.EqualValues(t, 1+writers*each, guest.Generation)
			require.Equal(t, e2bhttp.ETag(guest.Generation), a.header.Get("Etag"))
		}
	}
}

func TestKeyDeletedThroughOneReplicaIsRefusedByTheOther(t *testing.T) {
	d := newDeployment(t)
	a, b := d.start(t), d.start(t)
	kept := b.create(t, a.newKey(t).Key, "{}")
	for range 20 {
		key := a.newKey(t)
		b.create(t, key.Key, "{}")
		a.call(admin, "DELETE /api-keys/"+key.ID, "").must(t, 204)
		b.call(key.Key, "GET /v2/sandboxes", "").must(t, 401)
	}
	await(t, "the deleted keys' sandboxes to go", func() bool { return len(d.records(t)) == 1 })
	require.Equal(t, []serve.Guest{{SandboxID: kept.SandboxID, Generation: 1, AllowOut: []string{}, DenyOut: []string{}}}, b.guests(t))
}

func TestCreateInFlightWhenItsKeyGoesOnTheOtherReplica(t *testing.T) {
	for _, ownership := range []string{"key", "team"} {
		t.Run(ownership, func(t *testing.T) {
			d := newDeployment(t)
			a, b := d.start(t, "-ownership", ownership), d.start(t, "-ownership", ownership)
			key := a.newKey(t)

			// The lock holds the create inside the runtime's Start.
			lock, err := d.db.BeginTx(t.Context(), nil)
			require.NoError(t, err)
			_, err = lock.Exec("LOCK e2bnet_pgserver_guests")
			require.NoError(t, err)
			created := make(chan answer, 1)
			go func() { created <- b.call(key.Key, "POST /sandboxes", createBody("{}")) }()
			await(t, "the create to begin", func() bool {
				return slices.ContainsFunc(d.records(t), func(sb sandbox.Sandbox) bool { return sb.State == sandbox.Starting })
			})
			a.call(admin, "DELETE /api-keys/"+key.ID, "").must(t, 204)
			require.NoError(t, lock.Commit())

			require.Contains(t, (<-created).must(t, 401).body, "api_key_deleted")
			require.Empty(t, d.records(t))
			require.Empty(t, a.guests(t))
		})
	}
}

func TestReplicasAgreeOnTokensAndRepeatedCreates(t *testing.T) {
	d := newDeployment(t)
	a, b := d.start(t), d.start(t)
	body := createBody(`{"allowPublicTraffic":false}`)
	created := decode[view](t, a.call(admin, "POST /sandboxes", body, "Idempotency-Key", "once").must(t, 201))
	require.NotEmpty(t, created.TrafficAccessToken)
	require.Equal(t, created, decode[view](t, b.call(admin, "POST /sandboxes", body, "Idempotency-Key", "once").must(t, 201)))
	require.Equal(t, created, decode[view](t, b.call(admin, "POST /kruise/api/v2/sandboxes/"+created.SandboxID+"/connect", "{}").must(t, 200)))

	printed, err := a.end(syscall.SIGTERM)
	require.NoError(t, err, printed)
}

func TestASandboxWhoseGuestHasVanishedIsRemoved(t *testing.T) {
	d := newDeployment(t)
	r := d.start(t)
	id := r.create(t, admin, "{}").SandboxID
	_, err := d.db.Exec("DELETE FROM e2bnet_pgserver_guests")
	require.NoError(t, err)
	r.call(admin, "PUT /sandboxes/"+id+"/network", policy(1).json()).must(t, 404)
	require.Empty(t, d.records(t))
}

func TestAnyTextThroughTheAPI(t *testing.T) {
	r := newDeployment(t).start(t, "-ownership", "team")
	const text, asJSON = "a\x00'名🔑", `"a\u0000'名🔑"`
	key := decode[view](t, r.call(admin, "POST /api-keys", fmt.Sprintf(`{"name":%s,"teamName":%[1]s}`, asJSON)).must(t, 201))
	keys := decode[[]view](t, r.call(admin, "GET /api-keys?teamName="+url.QueryEscape(text), "").must(t, 200))
	require.Equal(t, []view{{ID: key.ID, Name: text, TeamName: text}}, keys)

	r.call(key.Key, "POST /v2/sandboxes", fmt.Sprintf(`{"templateID":%s,"metadata":{%[1]s:%[1]s}}`, asJSON)).must(t, 201)
	listed := decode[[]view](t, r.call(key.Key, "GET /v2/sandboxes", "").must(t, 200))
	require.Len(t, listed, 1)
	require.Equal(t, text, listed[0].TemplateID)
	require.Equal(t, map[string]string{text: text}, listed[0].Metadata)

	for _, id := range []string{"%00", "%ff", "'", url.PathEscape(text), strings.Repeat("x", 10_000)} {
		require.Contains(t, r.call(key.Key, "GET /sandboxes/"+id, "").must(t, 404).body, "sandbox_not_found")
		require.Contains(t, r.call(key.Key, "DELETE /sandboxes/"+id, "").must(t, 404).body, "sandbox_not_found")
		require.Contains(t, r.call(key.Key, "DELETE /api-keys/"+id, "").must(t, 404).body, "api_key_not_found")
	}
}

func TestBadStartsSayWhatToDo(t *testing.T) {
	d := newDeployment(t)
	require.Contains(t, refusal(t, "-database", d.url), "-admin-key is missing")
	require.Contains(t, refusal(t, "-admin-key", admin), "-database is missing")
	printed := refusal(t, "-admin-key", admin, "-database", "postgres://user:hunter%zz@127.0.0.1:port/db")
	require.Contains(t, printed, "-database is not valid")
	require.NotContains(t, printed, "hunter")

	d.start(t)
	_, err := d.db.Exec("INSERT INTO e2bnet_sandboxes_migrations VALUES (1000)")
	require.NoError(t, err)
	require.Contains(t, refusal(t, "-admin-key", admin, "-database", d.url), "upgrade the program")

	d.Stop(t)
	require.Contains(t, refusal(t, "-admin-key", admin, "-database", d.url), "check that the server runs")
}

func TestReplicasSetUpAnEmptyDatabaseTogether(t *testing.T) {
	d := newDeployment(t)
	var starting sync.WaitGroup
	for i := range 6 {
		starting.Go(func() {
			t.Run(fmt.Sprint(i), func(t *testing.T) { d.start(t).create(t, admin, "{}") })
		})
	}
	starting.Wait()
	require.Len(t, d.records(t), 6)
}
