//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
)

func (d deployment) storedKey(t *testing.T, id string) (key apikey.Key) {
	t.Helper()
	var text []byte
	require.NoError(t, d.db.QueryRow("SELECT record FROM e2bnet_api_keys WHERE id = $1", []byte(id)).Scan(&text))
	require.NoError(t, json.Unmarshal(text, &key))
	return key
}

func TestTheReleaseTakesNoRestrictedKeyForAFullOne(t *testing.T) {
	d := newDeployment(t)
	released, current := d.startProgram(t, exec.Command(buildRelease(t))), d.start(t)
	newKey := func(fields string) view {
		key := decode[view](t, current.call(admin, "POST /api-keys", `{"name":"test",`+fields+`}`).must(t, 201))
		current.create(t, key.Key, "{}")
		return key
	}
	expiry := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	plain, scoped, expiring := newKey(`"scope":null`), newKey(`"scope":"sandboxes"`), newKey(fmt.Sprintf(`"expiresAt":%q`, expiry))
	for _, key := range []view{plain, scoped, expiring} {
		current.call(admin, "PATCH /api-keys/"+key.ID, `{"name":"renamed"}`).must(t, 200)
		require.NotZero(t, d.storedKey(t, key.ID).LastUsed)
	}
	current.call(scoped.Key, "GET /secrets", "").must(t, 403)
	printed, err := current.end(syscall.SIGTERM)
	require.NoError(t, err, printed)

	// From here, only the release runs. An hour passes for the expiring key.
	_, err = d.db.Exec(`UPDATE e2bnet_api_keys SET record = convert_to(replace(convert_from(record, 'UTF8'), $1, '2001-01-01T00:00:00Z'), 'UTF8')`, expiry)
	require.NoError(t, err)
	require.Equal(t, 1, d.storedKey(t, plain.ID).Format)
	require.Len(t, decode[[]view](t, released.call(plain.Key, "GET /v2/sandboxes", "").must(t, 200)), 1)
	for _, key := range []view{scoped, expiring} {
		require.Equal(t, 2, d.storedKey(t, key.ID).Format)
		released.call(key.Key, "GET /v2/sandboxes", "").must(t, 500)
		released.call(key.Key, "POST /sandboxes", createBody("{}")).must(t, 500)
		released.call(key.Key, "POST /api-keys", `{"name":"x"}`).must(t, 500)
		released.call(key.Key, "DELETE /api-keys/"+plain.ID, "").must(t, 500)
		released.call(admin, "DELETE /api-keys/"+key.ID, "").must(t, 500)
	}
	released.call(admin, "POST /api-keys", `{"name":"x","scope":"sandboxes"}`).must(t, 400)
	listed := released.call(plain.Key, "GET /api-keys", "").must(t, 200).body
	require.Equal(t, 3, strings.Count(listed, `"renamed"`), "it lists the restricted keys too")
	require.NotRegexp(t, `scope|expiresAt`, listed)

	// The sweep that removes the plain key's sandbox has also checked the other keys.
	released.call(admin, "DELETE /api-keys/"+plain.ID, "").must(t, 204)
	await(t, "the release to sweep", func() bool { return len(d.records(t)) <= 2 })
	printed, err = released.end(syscall.SIGTERM)
	require.NoError(t, err, printed)
	require.Len(t, d.records(t), 2)

	current = d.start(t)
	current.call(expiring.Key, "GET /v2/sandboxes", "").must(t, 401)
	await(t, "this version to remove the expired key's sandbox", func() bool { return len(d.records(t)) == 1 })
	require.Len(t, decode[[]view](t, current.call(scoped.Key, "GET /v2/sandboxes", "").must(t, 200)), 1)
}

func TestTheReleaseDoesNotDropASandboxsIdentity(t *testing.T) {
	d := newDeployment(t)
	released, current := d.startProgram(t, exec.Command(buildRelease(t))), d.start(t)
	const body = `{"templateID":"base","timeout":3600,"iam":{"tokens":{"aws":{"audience":"sts.example.com","tokenType":"JWT-SVID"}}}}`
	path := "/sandboxes/" + decode[view](t, current.call(admin, "POST /sandboxes", body).must(t, 201)).SandboxID
	released.call(admin, "PUT "+path+"/network", "{}").must(t, 500)
	released.call(admin, "GET /v2/sandboxes", "").must(t, 500)
	current.call(admin, "PUT "+path+"/network", "{}").must(t, 204)
	require.Equal(t, "sts.example.com", d.records(t)[0].IAM.Tokens["aws"].Audience)
}
