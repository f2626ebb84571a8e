package e2bhttp_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

const secretBody = `{"name":"token","value":"HIDDEN"}`

func withSecrets(o secret.Options) func(*setup) {
	return func(s *setup) { s.handler.Secrets = secretkit.New(o) }
}

func secretRequests(idOrName string) map[string]string {
	return map[string]string{"GET /secrets/" + idOrName: "", "POST /secrets/" + idOrName: `{"value":"HIDDEN"}`, "DELETE /secrets/" + idOrName: ""}
}

func allSecretRequests() map[string]string {
	requests := secretRequests("token")
	requests["GET /secrets"], requests["POST /secrets"] = "", secretBody
	return requests
}

func TestSecretsNeedTheOptionAndAKey(t *testing.T) {
	without, stranger := newAPI(t), newAPI(t, withSecrets(secret.Options{}))
	stranger.token = ""
	for request, body := range allSecretRequests() {
		without.send(request, body).want(501)
		stranger.send(request, body).want(401)
	}
}

func TestSecretsBelongToTheTeamEvenWhereKeysOwnSandboxes(t *testing.T) {
	api := newAPI(t, withSecrets(secret.Options{}), func(s *setup) { s.ownedByKeys = true })
	first, second, other := api.newKey("red"), api.newKey("red"), api.newKey("blue")
	absent := other.send("GET /secrets/token", "").want(404).Body.String()
	id := first.send("POST /secrets", secretBody).want(201).text("secretID")
	api.send("DELETE /api-keys/"+first.keyID, "").want(204)

	for _, foreign := range []client{other, api} {
		for _, idOrName := range []string{id, "token"} {
			for request, body := range secretRequests(idOrName) {
				assert.Equal(t, absent, foreign.send(request, body).want(404).Body.String())
			}
		}
		assert.JSONEq(t, "[]", foreign.send("GET /secrets", "").want(200).Body.String())
		foreign.send("POST /secrets", secretBody).want(201)
	}
	kept := second.send("GET /secrets/TOKEN", "").want(200)
	assert.Equal(t, []string{id, "1", "{}"}, []string{kept.text("secretID"), kept.field("currentVersion"), kept.field("metadata")})
}

func TestSecretsBelongToTheCallersTeamOrOwner(t *testing.T) {
	api := newAPI(t, withSecrets(secret.Options{}), func(s *setup) {
		s.handler.Authenticate = func(r *http.Request) (e2bhttp.Caller, error) {
			return e2bhttp.Caller{Owner: r.Header.Get("Owner"), Team: r.Header.Get("Team")}, nil
		}
	})
	api.send("POST /secrets", secretBody, "Owner", "key-1", "Team", "red").want(201)
	api.send("GET /secrets/token", "", "Owner", "red").want(200)
	api.send("GET /secrets/token", "", "Owner", "key-1").want(404)
}

func TestUpdateReplacesMetadataOnlyIfGiven(t *testing.T) {
	api := newAPI(t, withSecrets(secret.Options{}))
	api.send("POST /secrets", `{"name":"token","value":"v","metadata":{"a":"1"}}`).want(201)
	for _, c := range [][2]string{{``, `{"a":"1"}`}, {`,"metadata":null`, `{"a":"1"}`}, {`,"metadata":{"b":"2"}`, `{"b":"2"}`}, {`,"metadata":{}`, `{}`}} {
		assert.Equal(t, c[1], api.send("POST /secrets/token", `{"value":"v"`+c[0]+`}`).want(200).field("metadata"))
	}
}

type failingSecretStore struct{ secret.Store }

func (failingSecretStore) Get(context.Context, string, string) (secret.Record, error) {
	return secret.Record{}, errFault
}

func (failingSecretStore) List(context.Context, string) ([]secret.Record, error) {
	return nil, errFault
}

func TestNoErrorOrLogHasASecretsValue(t *testing.T) {
	b := newBackend(t)
	api, down := b.replica(withSecrets(secret.Options{MaxPerTeam: 1})), b.replica(withSecrets(secret.Options{Store: failingSecretStore{}}))
	shown := api.send("POST /secrets", secretBody).want(201).Body.String()
	for _, c := range []struct {
		body   string
		status int
		want   string
	}{
		{secretBody, 409, "secret_exists"},
		{`{"name":"other","value":"HIDDEN"}`, 409, `the limit is 1; delete one first","error_code":"secret_limit_reached"`},
		{`{"name":"a","value":8675309123}`, 400, "value: is a number; write a string"},
		{`{"name":"a","value":["HIDDEN"]}`, 400, "write a string"},
		{`{"name":"a","value":HIDDEN}`, 400, "malformed_json"},
		{`{"name":"a","value":"HIDDEN`, 400, "malformed_json"},
		{`{"name":"a","value":"HIDDEN"} HIDDEN`, 400, "malformed_json"},
		{`name=a&value=HIDDEN`, 400, "malformed_json"},
		{`{"name":"a","value":"HIDDEN\n"}`, 400, "trim it"},
		{`{"name":"Bearer HIDDEN","value":"a"}`, 400, "name: has the character"},
		{`{"name":"a","value":"HIDDEN","metdata":{}}`, 400, "unknown_field"},
		{`{"name":"a","value":"HIDDEN","metadata":{"e2bnet.hosts":["a.com"]}}`, 400, "values are strings"},
		{`{"name":"a","value":"HIDDEN","metadata":{"e2bnet.hosts":null}}`, 400, "is empty"},
		{`{"name":"a","value":"HIDDEN","metadata":{"e2bnet.hosts":"a.com"},"Metadata":null}`, 400, "is given twice"},
		{`{"name":"a","value":"HIDDEN","metadata":{"e2bnet.hosts":"a.com","e2bnet.hosts":"b.com"}}`, 400, "is given twice"},
		{`{"name":"a","value":"HIDDEN\ud800"}`, 400, "replacement character"},
		{`{"name":"a","value":"HIDDEN","metadata":{"k":"","K":""}}`, 409, "secret_limit_reached"},
		{``, 400, "value: is missing"},
	} {
		body := api.send("POST /secrets", c.body).want(c.status).Body.String()
		assert.Contains(t, body, c.want)
		shown += body
	}
	shown += api.send("POST /secrets/token", `{"value":"HIDDEN","value":"HIDDEN2"}`).want(400).Body.String()
	for request, body := range allSecretRequests() {
		failure := down.send(request, body).want(503).Body.String()
		assert.NotContains(t, failure, errFault.Error())
		shown += failure
	}
	require.Contains(t, b.log.String(), errFault.Error())
	assert.NotRegexp(t, "HIDDEN|8675309123", shown+b.log.String())
}

func TestSecretPagesSurviveADeletion(t *testing.T) {
	api := newAPI(t, withSecrets(secret.Options{}))
	var want, got []string
	for i := range 5 {
		want = append(want, api.send("POST /secrets", fmt.Sprintf(`{"name":"n%d","value":"v"}`, i)).want(201).text("secretID"))
	}
	for token, pages := "", 0; pages == 0 || token != ""; pages++ {
		require.Less(t, pages, 3)
		page := api.send("GET /secrets?limit=2&nextToken="+token, "").want(200)
		for _, item := range decoded[[]wire.Secret](page) {
			got = append(got, item.ID)
		}
		api.send("DELETE /secrets/"+got[len(got)-1], "").want(204)
		token = page.Header().Get("X-Next-Token")
	}
	assert.ElementsMatch(t, want, got)
	for _, query := range []string{"limit=0", "limit=101", "limit=x", "nextToken=x", "limit=%zz"} {
		api.send("GET /secrets?"+query, "").want(400)
	}
}

func TestAKeyWithTheSandboxesScopeCannotManageSecrets(t *testing.T) {
	api := newAPI(t, withSecrets(secret.Options{}))
	before := api.send("POST /secrets", secretBody).want(201).Body.String()
	scoped := api
	scoped.token = api.send("POST /api-keys", `{"name":"agent","scope":"sandboxes"}`).want(201).text("key")
	for request, body := range allSecretRequests() {
		scoped.send(request, body).want(403)
		scoped.send(strings.Replace(request, " /", " /kruise/api/", 1), body).want(403)
	}
	assert.Equal(t, before, api.send("GET /secrets/token", "").want(200).Body.String())
}
