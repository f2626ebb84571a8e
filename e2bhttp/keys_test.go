package e2bhttp_test

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestKeyRoutes(t *testing.T) {
	admin := newAPI(t)
	red, blue := admin.newKey("red"), admin.newKey("blue")
	created := red.send("POST /api-keys", `{"name":"ci"}`).want(201)
	token := created.text("key")
	assert.Regexp(t, `^e2b_[0-9a-f]{40}$`, token)
	assert.Equal(t, "red", created.text("teamName"))
	assert.JSONEq(t, `{"prefix":"e2b_","valueLength":40,"maskedValuePrefix":"`+token[4:6]+`","maskedValueSuffix":"`+token[40:]+`"}`, created.field("mask"))
	assert.Equal(t, red.token, red.send("GET /api-keys/compatible", "").want(200).text("key"))

	listed := red.send("GET /api-keys", "").want(200)
	assert.Len(t, decoded[[]json.RawMessage](listed), 2)
	assert.NotContains(t, listed.Body.String(), `"key"`)
	assert.Equal(t, listed.Body, admin.send("GET /api-keys?teamName=red", "").want(200).Body)

	blue.send("GET /api-keys?teamName=red", "").want(403)
	blue.send("POST /api-keys", `{"name":"x","teamName":"red"}`).want(403)
	blue.send("DELETE /api-keys/"+red.keyID, "").want(403)
	admin.send("DELETE /api-keys/"+apikey.AdminID, "").want(403)
	red.create("")

	red.send("DELETE /api-keys/"+strings.ToUpper(red.keyID), "").want(204)
	admin.send("DELETE /api-keys/"+red.keyID, "").want(404)
	red.send("GET /v2/sandboxes", "").want(401)
}

func TestAForeignSandboxLooksMissing(t *testing.T) {
	for _, ownedByKeys := range []bool{false, true} {
		admin := newAPI(t, func(s *setup) { s.ownedByKeys = ownedByKeys })
		owner, colleague, stranger := admin.newKey("red"), admin.newKey("red"), admin.newKey("blue")
		path := owner.create("")
		for request, body := range map[string]string{
			"GET %": "", "DELETE %": "", "PUT %/network": "{}", "POST %/pause": "", "POST %/resume": "", "POST /v2%/connect": "",
			"POST %/timeout": `{"timeout":1}`, "POST %/network/explain": `{"ip":"1.1.1.1","port":1}`,
		} {
			missing := owner.send(strings.Replace(request, "%", "/sandboxes/missing", 1), body).want(404)
			assert.Equal(t, missing.Body, stranger.send(strings.Replace(request, "%", path, 1), body, "If-Match", `"9"`).want(404).Body)
		}

		assert.Equal(t, ownedByKeys, colleague.send("GET "+path, "").Code == 404)
		admin.send("DELETE /api-keys/"+owner.keyID, "").want(204)
		require.NoError(t, admin.sandboxes.Reconcile(t.Context()))
		assert.Equal(t, ownedByKeys, len(admin.records()) == 0, "only a team's sandboxes outlive the key")
	}
}

func TestATombstonedKeyNeverReachesTheRuntime(t *testing.T) {
	admin := newAPI(t)
	doomed := admin.newKey("red")
	admin.keys.Hook = func(_ hookstore.Call, do func() error) error {
		err := do()
		admin.keys.Hook = nil // the key has passed authentication
		admin.send("DELETE /api-keys/"+doomed.keyID, "").want(204)
		return err
	}
	admin.during(sandboxtest.CallStart, func() error {
		t.Error("the Runtime was called")
		return nil
	})
	doomed.send("POST /sandboxes", baseBody).want(401)
	admin.requireEmpty()
}

// ignoresCancel finishes a start even if the client has disconnected.
type ignoresCancel struct{ sandbox.Runtime }

func (h ignoresCancel) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	return h.Runtime.Start(context.WithoutCancel(ctx), sb, spec)
}

func TestAKeyDeletedDuringACreateLeavesNothing(t *testing.T) {
	for _, name := range []string{"plain", "hung up", "expired", "evicted", "cleanup fails", "other replica"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				refusals := 0
				admin := newAPI(t, func(s *setup) {
					s.sandboxes.Runtime = ignoresCancel{s.sandboxes.Runtime}
					s.fence = apikey.Fence{TTL: time.Second, Capacity: 1, OnRefuse: func(string) { refusals++ }}
					if name != "other replica" { // so that the pin alone must catch it
						s.fence.KeyExists = func(context.Context, string) (bool, error) { return true, nil }
					}
				})
				doomed, deleter := admin.newKey("red"), admin
				if name == "other replica" {
					deleter = admin.replica()
				}
				var hangUp context.CancelFunc
				doomed.ctx, hangUp = context.WithCancel(t.Context())
				defer hangUp()
				admin.runtime.Before = func(_ context.Context, call sandboxtest.Call, _ sandbox.Sandbox) error {
					switch {
					case call == sandboxtest.CallStart:
						deleter.send("DELETE /api-keys/"+doomed.keyID, "").want(204)
						switch name {
						case "hung up":
							hangUp()
						case "expired":
							time.Sleep(2 * time.Second)
						case "evicted":
							admin.send("DELETE /api-keys/"+admin.newKey("blue").keyID, "").want(204)
						}
					case name == "cleanup fails":
						admin.runtime.Before = nil
						return errFault
					}
					return nil
				}

				assert.Equal(t, "api_key_deleted", doomed.send("POST /sandboxes", baseBody).want(401).failure().Code)
				assert.Equal(t, 1, refusals)
				if name == "cleanup fails" {
					require.Len(t, admin.runtime.Guests(), 1)
					require.NoError(t, admin.sandboxes.Reconcile(t.Context()))
				}
				admin.requireEmpty()
			})
		})
	}
}

func TestAKeyThatCannotBeCheckedAgainFailsTheCreate(t *testing.T) {
	admin := newAPI(t)
	key := admin.newKey("red")
	admin.keys.Hook = hookstore.Failing("Get", errFault)
	key.send("POST /sandboxes", baseBody).want(503)
	admin.requireEmpty()
}

func TestAHostsOwnLogin(t *testing.T) {
	fence := &apikey.Fence{}
	api := newAPI(t, func(s *setup) {
		s.handler.Fence = fence
		s.handler.Authenticate = func(r *http.Request) (e2bhttp.Caller, error) {
			user, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
			if !ok {
				return e2bhttp.Caller{}, apikey.ErrInvalid
			}
			return e2bhttp.Caller{Owner: user, KeyID: user + "-token"}, nil
		}
	})
	api.send("POST /sandboxes", baseBody).want(401)
	api.send("POST /sandboxes", baseBody, "Authorization", "Bearer ").want(500)
	api.send("GET /api-keys", "", "Authorization", "Bearer red").want(501)
	api.send("POST /sandboxes", baseBody, "Authorization", "Bearer red").want(201)
	fence.Revoke("red-token")
	api.send("POST /sandboxes", baseBody, "Authorization", "Bearer red").want(401)
	assert.Len(t, api.records(), 1)
}
