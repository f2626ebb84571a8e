package e2bhttp_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

const newestSDK = "2.62.1"

// declaredRoutes returns each "METHOD /path" of an OpenAPI document, or of the
// TypeScript types that were generated from one.
func declaredRoutes(t *testing.T, file string) (routes []string) {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	path := ""
	for _, m := range regexp.MustCompile(`(?m)^  "?(/[^":\s]*)"?:|^    (get|put|post|patch|delete):`).FindAllStringSubmatch(string(text), -1) {
		if m[1] != "" {
			path = m[1]
		} else {
			routes = append(routes, strings.ToUpper(m[2])+" "+path)
		}
	}
	require.Greater(t, len(routes), 50)
	return routes
}

func withOwnLogin(s *setup) {
	s.handler.Authenticate = func(*http.Request) (e2bhttp.Caller, error) { return e2bhttp.Caller{Owner: "red"}, nil }
}

func checkRoutesAreKnown(t *testing.T, routes []string) {
	for name, edit := range map[string]func(*setup){
		"any prefix":      func(*setup) {},
		"listed prefixes": func(s *setup) { s.handler.Prefixes = []string{"", "/kruise/api"} },
		"own login":       withOwnLogin,
	} {
		var matched string
		api := newAPI(t, edit, func(s *setup) {
			s.handler.OnResponse = func(_ *http.Request, route string, _ int, _ time.Duration) { matched = route }
		})
		for _, prefix := range []string{"", "/kruise/api"} {
			for _, route := range routes {
				request := strings.NewReplacer(" ", " "+prefix, "/sandboxes/{sandboxID}", api.create("")).Replace(route)
				if route == "DELETE /api-keys/{apiKeyID}" && name != "own login" {
					request = strings.Replace(request, "{apiKeyID}", api.newKey("red").keyID, 1)
				}
				r := api.send(strings.NewReplacer("{", "", "}", "").Replace(request), "")
				assert.NotContains(t, []int{404, 405}, r.Code, "%s: %s", name, request)
				assert.Equal(t, route, matched, "%s: %s", name, request)
				if r.Code == 501 {
					assert.Equal(t, "unsupported", r.want(501).failure().Code)
				}
			}
		}
	}
}

func TestNoRouteOfTheOpenAPIDocumentGets404(t *testing.T) {
	checkRoutesAreKnown(t, declaredRoutes(t, testenv.Reference(t, "e2b-openapi.yml")))
}

func TestNoRouteOfTheNewestSDKGets404(t *testing.T) {
	var routes []string
	for _, route := range declaredRoutes(t, filepath.Join(sdktest.Package(t, newestSDK), "dist", "index.d.ts")) {
		// The agent in the sandbox serves these, not the API.
		if !regexp.MustCompile(` /(envs|files|metrics)\b`).MatchString(route) {
			routes = append(routes, route)
		}
	}
	checkRoutesAreKnown(t, routes)
}

func TestOfficialSDKDoesNotMistakeAnUnsupportedRouteForAMissingSandbox(t *testing.T) {
	server := httptest.NewServer(newAPI(t).handler)
	defer server.Close()
	sdktest.Run(t, newestSDK, "testdata/unsupported.cjs", server.URL+"/kruise/api", adminToken)
}

func TestUnsupportedRoutesDoNotHideAPrefixWithTheSameName(t *testing.T) {
	api := newAPI(t)
	path := api.create("")
	for _, prefix := range []string{"/templates", "/secrets", "/nodes", "/teams/red"} {
		api.send("GET "+prefix+"/sandboxes", "").want(200)
		api.send("GET "+prefix+path, "").want(200)
		api.send("GET "+prefix+"/api-keys", "").want(200)
	}
	api.send("DELETE /secrets/sandboxes", "").want(501)
	assert.Equal(t, "PATCH, DELETE", api.send("PUT /api-keys/x", "").want(405).Header().Get("Allow"))
	assert.NotContains(t, api.log.String(), `"level":"ERROR"`, "a route that we lack is not a server fault")
}
