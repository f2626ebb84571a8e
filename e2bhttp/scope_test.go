package e2bhttp_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// keyWith returns the client of a new key that has more fields.
func (c client) keyWith(fields string) client {
	c.t.Helper()
	key := c.send("POST /api-keys", `{"name":"test",`+fields+`}`).want(201)
	c.token, c.keyID = key.text("key"), key.text("id")
	return c
}

// inOneHour is an hour after the start of a synctest bubble.
const inOneHour = `"expiresAt":"2000-01-01T01:00:00Z"`

func TestAKeyWithTheSandboxesScopeUsesOnlySandboxes(t *testing.T) {
	full := newAPI(t).newKey("red")
	scoped := full.keyWith(`"scope":"sandboxes"`)
	for _, request := range []string{
		"POST /api-keys", "GET /api-keys", "HEAD /api-keys", "GET /api-keys/compatible", "GET /kruise/api/api-keys",
		"PATCH /api-keys/" + scoped.keyID, "DELETE /api-keys/" + full.keyID, "DELETE /api-keys/missing",
	} {
		assert.Contains(t, scoped.send(request, `{"name":"x"}`).want(403).failure().Message, `has the scope "sandboxes"`)
	}
	path := scoped.create("")
	scoped.send("PUT /api-keys"+path+"/network", "{}").want(204) // only the route counts, not its prefix
	scoped.send("DELETE "+path, "").want(204)
	assert.Contains(t, full.send("GET /api-keys", "").want(200).Body.String(), `"scope":"sandboxes"`)
}

func TestAnExpiredKeyLeavesNoSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		admin := newAPI(t, func(s *setup) { s.ownedByKeys = true })
		key := admin.keyWith(inOneHour)
		key.create(`{"templateID":"base","timeout":7200}`)
		time.Sleep(time.Hour - time.Second)
		require.NoError(t, admin.sandboxes.Reconcile(t.Context()))
		require.Len(t, admin.records(), 1)

		admin.during(sandboxtest.CallStart, func() error { time.Sleep(time.Second); return nil })
		assert.Equal(t, "api_key_deleted", key.send("POST /sandboxes", baseBody).want(401).failure().Code)
		assert.Contains(t, key.send("GET /v2/sandboxes", "").want(401).failure().Message, "expired")
		require.NoError(t, admin.sandboxes.Reconcile(t.Context()))
		admin.requireEmpty()
	})
}

func TestAnExpiringKeyCreatesNoKeyThatLastsLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := newAPI(t).keyWith(inOneHour)
		assert.Equal(t, "2000-01-01T01:00:00Z", key.send("POST /api-keys", `{"name":"x","expiresAt":null}`).want(201).text("expiresAt"))
		failure := key.send("POST /api-keys", `{"name":"x","expiresAt":"2000-01-01T01:00:01Z"}`).want(400).failure()
		assert.Contains(t, failure.Message, "after the calling key expires; give 2000-01-01T01:00:00Z or earlier")
	})
}

func TestKeyRestrictionsAsPeopleTypeThem(t *testing.T) {
	admin := newAPI(t)
	for _, at := range []string{"2999-01-31T12:00:00.000Z", " 2999-01-31t12:00:00z\n", "2999-01-31 17:30:00+05:30", "2999-01-31T12:00:00+0000", "2999-01-31 07:00:00 -0500", "2999-01-31 12:00:00+00"} {
		key := admin.send("POST /api-keys", fmt.Sprintf(`{"name":"x","scope":"sandboxes ","expiresAt":%q}`, at)).want(201)
		assert.Equal(t, "2999-01-31T12:00:00Z sandboxes", key.text("expiresAt")+" "+key.text("scope"))
	}
	before := admin.send("GET /api-keys", "").Body.String()
	for field, values := range map[string][]string{
		"scope": {`""`, `" "`, `"sandbox"`, `"full"`, `["sandboxes"]`},
		"expiresAt": {
			`""`, `"1h"`, `"2999-01-31"`, `"2999-01-31T12:00:00"`, `1893456000`, `"2001-01-01T00:00:00Z"`,
			`"0001-01-01T00:00:00Z"`, `"9999-12-31T23:59:59-05:00"`,
		},
	} {
		for _, value := range values {
			failure := admin.send("POST /api-keys", fmt.Sprintf(`{"name":"x",%q:%s}`, field, value)).want(400).failure()
			assert.Equal(t, field, failure.Problems[0].Field, failure.Message)
		}
	}
	admin.send("POST /api-keys", `{"name":"x","scope":"sandboxes","scope":null}`).want(400)
	admin.send("POST /api-keys", `{"name":"x","expiresAt":"2999-01-31T12:00:00Z","ExpiresAt":null}`).want(400)
	admin.send("POST /api-keys", `{"name":"x","expires_at":"2999-01-31T12:00:00Z"}`).want(400)
	assert.Equal(t, before, admin.send("GET /api-keys", "").Body.String())
}

func TestTheLastOfAKeysNamesCounts(t *testing.T) {
	assert.Contains(t, newAPI(t).send("POST /api-keys", `{"name":"x","Name":"y"}`).want(201).Body.String(), `"name":"y"`)
}

func TestRenameKey(t *testing.T) {
	admin := newAPI(t)
	red, blue := admin.newKey("red"), admin.newKey("blue")
	rename := "PATCH /api-keys/" + red.keyID
	renamed := red.send(rename, `{"name":"deploy"}`).want(200)
	assert.Empty(t, renamed.field("key"))

	blue.send(rename, `{"name":"stolen"}`).want(403)
	admin.send("PATCH /api-keys/"+apikey.AdminID, `{"name":"x"}`).want(403)
	red.send("PATCH /api-keys/missing", `{"name":"x"}`).want(404)
	red.send(rename, `{}`).want(400)
	assert.Contains(t, red.send(rename, `{"name":"x","expiresAt":null}`).want(400).failure().Message, "create a new key")
	assert.JSONEq(t, "["+renamed.Body.String()+"]", admin.send("GET /api-keys?teamName=red", "").want(200).Body.String())
}

func FuzzKeyRestrictions(f *testing.F) {
	f.Add("sandboxes", "2999-01-31T12:00:00Z")
	f.Add(" ", "0001-01-01 01:00:00+01:00")
	f.Fuzz(func(t *testing.T, scope, expiresAt string) {
		key := newAPI(t).send("POST /api-keys", fmt.Sprintf(`{"name":"x","scope":%q,"expiresAt":%q}`, scope, expiresAt))
		if key.Code != 400 {
			assert.Equal(t, "sandboxes", key.want(201).text("scope"))
			assert.NotEmpty(t, key.text("expiresAt"))
		}
	})
}
