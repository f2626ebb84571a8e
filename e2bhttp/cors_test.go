package e2bhttp_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/e2bnet/e2bnet/e2bhttp"
)

const appOrigin = "https://app.example.com"

func (c client) preflight(path, origin string) response {
	c.token = ""
	return c.send("OPTIONS "+path, "", "Origin", origin, "Access-Control-Request-Method", "PUT", "Access-Control-Request-Headers", "if-match,x-api-key")
}

func TestCORSIsOffByDefault(t *testing.T) {
	api := newAPI(t)
	for _, r := range []response{api.preflight("/sandboxes", appOrigin).want(405), api.send("GET /sandboxes", "", "Origin", appOrigin).want(200)} {
		assert.Empty(t, r.Header().Get("Access-Control-Allow-Origin"))
	}
}

func TestPreflightNeedsNoKey(t *testing.T) {
	var statuses []int
	api := newAPI(t, func(s *setup) {
		s.handler.CORSOrigins = []string{appOrigin}
		s.handler.OnResponse = func(_ *http.Request, _ string, status int, _ time.Duration) { statuses = append(statuses, status) }
	})
	for _, path := range []string{"/kruise/api/sandboxes/abc/network", "/secrets/a", "/unknown"} {
		header := api.preflight(path, appOrigin).want(204).Header()
		assert.Equal(t, appOrigin, header.Get("Access-Control-Allow-Origin"))
		assert.Contains(t, header.Get("Access-Control-Allow-Methods"), "PUT")
		assert.Equal(t, "if-match,x-api-key", header.Get("Access-Control-Allow-Headers"))
	}
	assert.Empty(t, api.preflight("/sandboxes", "https://other.example.com").want(405).Header().Get("Access-Control-Allow-Origin"))
	assert.Equal(t, []int{204, 204, 204, 405}, statuses)
}

func TestScriptsCanReadEveryResponseAndItsHeaders(t *testing.T) {
	api := newAPI(t, func(s *setup) { s.handler.CORSOrigins = []string{"*"} })
	path := api.create("")
	api.create("")
	for request, status := range map[string]int{
		"GET " + path: 200, "GET /v2/sandboxes?limit=1": 200, "POST /sandboxes": 400, "GET /sandboxes/missing": 404,
		"GET /unknown": 404, "PUT " + path: 405, "GET /snapshots": 501, "DELETE /api-keys/missing": 404,
	} {
		header := api.send(request, "", "Origin", appOrigin).want(status).Header()
		assert.Equal(t, "*", header.Get("Access-Control-Allow-Origin"), request)
		readable := strings.Split(strings.ToLower(header.Get("Access-Control-Expose-Headers"))+",content-type,cache-control", ",")
		assert.Subset(t, readable, []string{"x-next-token", "etag", "retry-after", "should-retry"})
		for name := range header {
			if name != "Vary" && name != "X-Content-Type-Options" && !strings.HasPrefix(name, "Access-Control-") {
				assert.Contains(t, readable, strings.ToLower(name), request)
			}
		}
	}
	assert.Equal(t, "*", api.send("GET "+path, "", "Origin", appOrigin, "X-Api-Key", "wrong").want(401).Header().Get("Access-Control-Allow-Origin"))
}

func TestNewHandlerRejectsAnInvalidOrigin(t *testing.T) {
	s := &setup{handler: e2bhttp.Options{Sandboxes: newAPI(t).sandboxes, TokenKey: tokenKey, CORSOrigins: []string{"app.example.com"}}}
	withOwnLogin(s)
	_, err := e2bhttp.NewHandler(s.handler)
	assert.ErrorContains(t, err, `Options.CORSOrigins: "app.example.com" is not an origin`)
}
