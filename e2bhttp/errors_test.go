package e2bhttp_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestBadInputNamesTheFieldAndAFixAndChangesNothing(t *testing.T) {
	api := newAPI(t)
	path := api.create("")
	before := api.records()
	for _, c := range []struct{ request, body, want string }{
		{"POST /sandboxes", ``, `the body is empty`},
		{"POST /sandboxes", `[]`, `the body is an array`},
		{"POST /sandboxes", `{"templateID":`, `line 1, column 15`},
		{"POST /sandboxes", `{}`, `templateID: is missing; name a template`},
		{"POST /sandboxes", `{"templateID":7}`, `templateID: is 7; name a template`},
		{"POST /sandboxes", `{"templateID":"` + strings.Repeat("a", 257) + `"}`, `templateID: has more than 256 characters`},
		{"POST /sandboxes", `{"templateID":"a","timeout":0}`, `timeout: is 0; give whole seconds`},
		{"POST /sandboxes", `{"templateID":"a","timeout":"60"}`, `timeout: is a string; give whole seconds`},
		{"POST /sandboxes", `{"templateID":"a","timeout":1e99}`, `timeout: is 1e99`},
		{"POST /sandboxes", `{"templateID":"a","metadata":{"n":1}}`, `metadata: has a number at ["n"]; write an object whose values are strings`},
		{"POST /sandboxes", `{"templateID":"a","autoResume":true}`, `autoResume: is true; write {"enabled": true}`},
		{"POST /sandboxes", `{"templateID":"a","autoResume":{"enabled":true}}`, `does not resume on traffic`},
		{"POST /sandboxes", `{"templateID":"a","allowInternetAccess":false}`, `allow_internet_access`},
		{"POST /sandboxes", `{"timeout":-1,"network":{"deny_out":[]}}`, "timeout: is -1; give whole seconds, from 1 to 2147483647\nnetwork: unknown field"},
		{"PUT %/network", ``, `or {} to clear them`},
		{"POST %/timeout", `{}`, `timeout: is missing`},
		{"POST %/timeout", `{"timeout":-5}`, `timeout: is -5`},
		{"POST %/connect", `{}`, `timeout: is missing`},
		{"POST %/connect", `{"timeout":9,"network":{"denyOut":["0.0.0.0/0"]}}`, `field "network" would do nothing here`},
		{"POST /v2%/connect", `{"allowInternetAccess":false}`, `field "allowInternetAccess" would do nothing here`},
		{"POST %/pause", `{"future":1,"denyOut":["0.0.0.0/0"]}`, `field "denyOut" would do nothing here`},
		{"POST %/network/explain", `{"host":"https://a.com","ip":"1.1.1.1","port":443}`, `host: is a URL`},
		{"POST %/resume", `{"autoPause":true}`, `set it on create`},
		{"POST %/pause", `{"memory":"no"}`, `memory: is a string; write true or false`},
		{"POST %/network/explain", `{"ip":"a.com","port":1}`, `ip: "a.com" is not an address`},
		{"POST %/network/explain", `{"ip":"1.1.1.1","port":65536}`, `port: is 65536`},
		{"POST %/network/explain", `{"ip":"1.1.1.1","port":1,"name":"a.com"}`, `unknown field "name"`},
		{"POST /api-keys", `{}`, `name: is missing`},
		{"POST /api-keys", `{"name":"a","team":"red"}`, `the fields here are name, teamName`},
		{"GET /api-keys?teamName=%zz", ``, `the query is malformed`},
		{"GET /sandboxes?metadata=a;b", ``, `the query is malformed`},
		{"GET /v2/sandboxes?limit=101", ``, `limit: "101" is not valid; write a number from 1 to 100`},
		{"GET /v2/sandboxes?state=dead", ``, `state: "dead"`},
		{"GET /v2/sandboxes?metadata=user", ``, `metadata: "user"`},
		{"GET /v2/sandboxes?metadata=%25zz", ``, `metadata: "%zz"`},
		{"GET /v2/sandboxes?order=up&startedAfter=today", ``, `startedAfter: "today"`},
		{"GET /v2/sandboxes?nextToken=abc", ``, `X-Next-Token`},
	} {
		failure := api.send(strings.Replace(c.request, "%/", path+"/", 1), c.body).want(400).failure()
		assert.Contains(t, failure.Message, c.want)
		assert.NotEmpty(t, failure.Problems)
	}
	assert.Empty(t, cmp.Diff(before, api.records()))
}

func TestRoutesAreFoundUnderAnyPrefixOrOnlyTheGivenOnes(t *testing.T) {
	var seen []string
	anywhere := newAPI(t)
	listed := anywhere.replica(func(s *setup) {
		s.handler.Prefixes = []string{"/", "kruise/api/"}
		s.handler.OnResponse = func(_ *http.Request, route string, status int, _ time.Duration) {
			seen = append(seen, fmt.Sprint(route, " ", status))
		}
	})
	path := anywhere.create("")
	for _, prefix := range []string{"/a/b", "/sandboxes/api", "/api/v2"} {
		anywhere.send("GET "+prefix+path, "").want(200)
	}
	listed.send("HEAD /kruise/api"+path, "").want(200)
	listed.send("GET /other"+path, "").want(404)
	listed.send("DELETE "+path+"/", "").want(404)
	assert.Equal(t, "GET, DELETE", listed.send("PATCH "+path, "").want(405).Header().Get("Allow"))
	listed.send("DELETE "+path, "").want(204)
	assert.Equal(t, []string{"GET /sandboxes/{sandboxID} 200", " 404", " 404", " 405", "DELETE /sandboxes/{sandboxID} 204"}, seen)

	listed.handler = http.StripPrefix("/api/", listed.handler)
	listed.send("GET /api/v2/sandboxes", "").want(200)
}

func TestCausesGoToTheLogAndNeverToTheClient(t *testing.T) {
	for name, c := range map[string]struct {
		stage  func(client)
		status int
	}{
		"store":   {func(api client) { api.store.Hook = hookstore.Failing("", errFault) }, 503},
		"runtime": {func(api client) { api.during(sandboxtest.CallStart, func() error { return errFault }) }, 500},
		"panic":   {func(api client) { api.during(sandboxtest.CallStart, func() error { panic(errFault) }) }, 500},
		"own status": {func(api client) {
			api.during(sandboxtest.CallStart, func() error { return errors.Join(errFault, &e2bhttp.Error{Status: 503}) })
		}, 503},
	} {
		api := newAPI(t)
		c.stage(api)
		r := api.send("POST /sandboxes", baseBody).want(c.status)
		assert.NotContains(t, r.Body.String(), "db.internal", name)
		assert.Contains(t, api.log.String(), "db.internal", name)
		assert.Equal(t, "false", r.Header().Get("Should-Retry"), name)
	}
}

func TestARuntimesErrorIsNeverReportedAsASentinel(t *testing.T) {
	for _, cause := range []error{sandbox.ErrNotFound, sandbox.ErrExists, sandbox.ErrConflict, apikey.ErrInvalid, errors.ErrUnsupported} {
		api := newAPI(t)
		api.during(sandboxtest.CallStart, func() error { return cause })
		assert.Equal(t, "runtime_failed", api.send("POST /sandboxes", baseBody, "Idempotency-Key", "k").want(500).failure().Code, cause)
	}

	api := newAPI(t)
	path := api.create("")
	api.during(sandboxtest.CallPause, func() error { return sandbox.ErrUnavailable })
	api.send("POST "+path+"/pause", "").want(503)
	api.during(sandboxtest.CallStop, func() error { return &e2bhttp.Error{Status: 404, Code: "node_not_found"} })
	assert.Equal(t, "node_not_found", api.send("DELETE "+path, "").want(404).failure().Code)
	assert.Len(t, api.records(), 1, "the record must stay until the sandbox has stopped")
}

func TestAStoreThatIsDownIsNever401Or404(t *testing.T) {
	api := newAPI(t)
	key, path := api.newKey("red"), api.create("")
	api.store.Hook, api.keys.Hook = hookstore.Failing("", errFault), hookstore.Failing("", errFault)
	key.send("GET "+path, "").want(503)
	for _, request := range []string{"GET " + path, "DELETE " + path, "GET /v2/sandboxes", "GET /api-keys", "DELETE /api-keys/x"} {
		api.send(request, "").want(503)
	}
	assert.Equal(t, "false", api.send("POST /api-keys", `{"name":"a"}`).want(503).Header().Get("Should-Retry"))
}

func TestAnErrorMatchesItsSentinel(t *testing.T) {
	for _, sentinel := range []error{
		sandbox.ErrNotFound, sandbox.ErrExists, sandbox.ErrConflict, sandbox.ErrNotRunning, sandbox.ErrNotPaused, sandbox.ErrNotApplied,
		sandbox.ErrUnavailable, sandbox.ErrUnreadable, sandbox.ErrRuntime, apikey.ErrNotFound, apikey.ErrInvalid, apikey.ErrRevoked, apikey.ErrForbidden,
		apikey.ErrUnavailable, e2bhttp.ErrStale, errors.ErrUnsupported,
	} {
		assert.ErrorIs(t, e2bhttp.AsError(fmt.Errorf("wrapped: %w", sentinel)), sentinel)
	}
	assert.NotErrorIs(t, e2bhttp.AsError(sandbox.ErrNotRunning), sandbox.ErrConflict)
	assert.NotErrorIs(t, e2bhttp.AsError(apikey.ErrNotFound), sandbox.ErrNotFound)
	noRoute := newAPI(t).send("GET /nowhere", "").want(404).failure()
	assert.NotErrorIs(t, &noRoute, sandbox.ErrNotFound)
	assert.EqualError(t, e2bhttp.AsError(&e2bhttp.Error{Status: 200, Message: "fine"}), "500: internal error")
	assert.Nil(t, e2bhttp.AsError(nil))
}

// endless is a body with no end, which counts what is read of it.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestAnOversizedOrBrokenBodyIsRefusedInBoundedMemory(t *testing.T) {
	api := newAPI(t)
	post := func(body io.Reader, length int64) response {
		r, w := httptest.NewRequest(http.MethodPost, "/sandboxes", body), httptest.NewRecorder()
		r.ContentLength = length
		r.Header.Set("X-API-Key", adminToken)
		api.handler.ServeHTTP(w, r)
		return response{w, t, "POST"}
	}
	var announced, chunked endless
	post(&announced, 1<<40).want(413)
	post(&chunked, -1).want(413)
	assert.Equal(t, []int{0, 1<<20 + 1}, []int{announced.read, chunked.read})

	assert.Contains(t, post(iotest.ErrReader(io.ErrUnexpectedEOF), 9).want(400).failure().Message, "cut short")
	post(iotest.ErrReader(errFault), -1).want(400)
	api.send("POST /sandboxes", `{"templateID":"a","mcp":`+strings.Repeat("[", 500_000)+strings.Repeat("]", 500_000)+"}").want(400)
	api.send("GET "+strings.Repeat("/sandboxes", 50_000)+"/", "").want(404)
	api.requireEmpty()
	api.create(baseBody + strings.Repeat(" ", 1<<20-len(baseBody)))
}

// pipeListener hands a server one connection that a fake clock can time.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func TestOnlyASlowBodyTimesOut(t *testing.T) {
	for _, c := range []struct {
		token, body string
		status      int
		after       time.Duration
	}{
		{adminToken, baseBody[:9], 408, 10 * time.Second},
		{"wrong", baseBody[:9], 401, 10 * time.Second},
		{adminToken, baseBody, 201, 30 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			api := newAPI(t)
			api.during(sandboxtest.CallStart, func() error {
				time.Sleep(30 * time.Second)
				return nil
			})
			conn, serverSide := net.Pipe()
			server, listener := &http.Server{Handler: api.handler}, make(pipeListener, 1)
			listener <- serverSide
			var serving sync.WaitGroup
			serving.Go(func() { _ = server.Serve(listener) })
			defer serving.Wait()
			defer server.Close()

			start := time.Now()
			_, err := fmt.Fprintf(conn, "POST /sandboxes HTTP/1.1\r\nHost: a\r\nX-API-Key: %s\r\nContent-Length: %d\r\n\r\n%s", c.token, len(baseBody), c.body)
			require.NoError(t, err)
			resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			assert.Equal(t, c.status, resp.StatusCode)
			assert.Equal(t, c.after, time.Since(start))
			time.Sleep(time.Second) // the server lingers before it closes
		})
	}
}

func TestNewHandlerNamesTheWrongOption(t *testing.T) {
	keys, err := apikey.NewService(apikey.Options{Store: apikey.NewMemoryStore()})
	require.NoError(t, err)
	sandboxes := newAPI(t).sandboxes
	for want, options := range map[string]e2bhttp.Options{
		"Options.Sandboxes":    {},
		"exactly one":          {Sandboxes: sandboxes},
		"Fence of its own":     {Sandboxes: sandboxes, Keys: keys, Fence: &apikey.Fence{}},
		"TokenKey has 0 bytes": {Sandboxes: sandboxes, Keys: keys},
		"TokenKey has 5 bytes": {Sandboxes: sandboxes, Keys: keys, TokenKey: network.NewSecret("short")},
	} {
		_, err := e2bhttp.NewHandler(options)
		assert.ErrorContains(t, err, want)
	}
}
