package e2bhttp_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	adminToken = "e2b_ad00000000000000000000000000000000000000"
	baseBody   = `{"templateID":"base","timeout":3600}`
)

var (
	errFault = errors.New("injected fault at db.internal:5432")
	tokenKey = network.NewSecret("a key of thirty-two bytes or more")
)

// backend is what the replicas of a platform share.
type backend struct {
	t       testing.TB
	store   *hookstore.Sandboxes
	keys    *hookstore.Keys
	runtime *sandboxtest.Runtime
	log     *strings.Builder
	logger  *slog.Logger
}

func newBackend(t testing.TB) *backend {
	log := &strings.Builder{}
	return &backend{
		t: t, store: &hookstore.Sandboxes{Inner: sandbox.NewMemoryStore()}, keys: &hookstore.Keys{Inner: apikey.NewMemoryStore()},
		runtime: &sandboxtest.Runtime{}, log: log, logger: slog.New(slog.NewJSONHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
}

// setup is a replica's options, for a test to change.
type setup struct {
	fence       apikey.Fence
	ownedByKeys bool
	sandboxes   sandbox.Options
	handler     e2bhttp.Options
}

// client calls one replica with one key.
type client struct {
	*backend
	handler   http.Handler
	sandboxes *sandbox.Service
	token     string
	keyID     string
	ctx       context.Context
}

// replica starts another server, and returns its admin's client.
func (b *backend) replica(edits ...func(*setup)) client {
	s := &setup{
		sandboxes: sandbox.Options{Store: b.store, StoreEncrypts: true, Runtime: b.runtime, Pauser: b.runtime, Profile: network.E2B()},
		handler:   e2bhttp.Options{TokenKey: tokenKey, Logger: b.logger},
	}
	for _, edit := range edits {
		edit(s)
	}
	keys, err := apikey.NewService(apikey.Options{Store: b.keys, AdminHash: apikey.Hash(adminToken), Fence: &s.fence})
	require.NoError(b.t, err)
	if s.ownedByKeys {
		s.sandboxes.KeyExists = keys.Exists
	}
	if s.handler.Authenticate == nil {
		s.handler.Keys = keys
	}
	s.handler.Sandboxes, err = sandbox.NewService(s.sandboxes)
	require.NoError(b.t, err)
	handler, err := e2bhttp.NewHandler(s.handler)
	require.NoError(b.t, err)
	return client{backend: b, handler: handler, sandboxes: s.handler.Sandboxes, token: adminToken, keyID: apikey.AdminID, ctx: context.Background()}
}

func anyCaller(*http.Request) (e2bhttp.Caller, error) { return e2bhttp.Caller{Owner: "red"}, nil }

func newAPI(t testing.TB, edits ...func(*setup)) client { return newBackend(t).replica(edits...) }

type response struct {
	*httptest.ResponseRecorder
	t       testing.TB
	request string
}

// send makes a request such as "GET /sandboxes". Headers are names and values in turn.
func (c client) send(request, body string, headers ...string) response {
	method, target, _ := strings.Cut(request, " ")
	r := httptest.NewRequestWithContext(c.ctx, method, target, strings.NewReader(body))
	r.Header.Set("X-API-Key", c.token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, r)
	return response{w, c.t, request}
}

// want checks the status, and that an error is E2B's JSON.
func (r response) want(status int) response {
	r.t.Helper()
	require.Equal(r.t, status, r.Code, "%.200s: %s", r.request, r.Body)
	if status >= 400 {
		require.Equal(r.t, "application/json", r.Header().Get("Content-Type"))
		require.Equal(r.t, status, r.failure().Status)
		require.NotEmpty(r.t, r.failure().Message)
	}
	return r
}

func decoded[T any](r response) (value T) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal(r.Body.Bytes(), &value), "%s: %s", r.request, r.Body)
	return value
}

func (r response) failure() e2bhttp.Error { return decoded[e2bhttp.Error](r) }

// field returns the JSON of a field of the response, or "".
func (r response) field(name string) string {
	return string(decoded[map[string]json.RawMessage](r)[name])
}

func (r response) text(name string) string { return strings.Trim(r.field(name), `"`) }

// create returns the path of a new sandbox.
func (c client) create(body string) string {
	c.t.Helper()
	return "/sandboxes/" + c.send("POST /sandboxes", cmp.Or(body, baseBody)).want(201).text("sandboxID")
}

// newKey returns the client of a new key.
func (c client) newKey(team string) client {
	c.t.Helper()
	key := c.send("POST /api-keys", `{"name":"test","teamName":"`+team+`"}`).want(201)
	c.token, c.keyID = key.text("key"), key.text("id")
	return c
}

func (b *backend) records() (records []sandbox.Sandbox) {
	for sb, err := range b.store.Inner.List(context.Background(), sandbox.Scan{}) {
		require.NoError(b.t, err)
		records = append(records, sb)
	}
	return records
}

func (b *backend) requireEmpty() {
	b.t.Helper()
	require.Empty(b.t, b.records())
	require.Empty(b.t, b.runtime.Guests())
}

// during runs step at the start of each call of one kind to the Runtime.
func (b *backend) during(call sandboxtest.Call, step func() error) {
	b.runtime.Before = func(_ context.Context, c sandboxtest.Call, _ sandbox.Sandbox) error {
		if c == call {
			return step()
		}
		return nil
	}
}
