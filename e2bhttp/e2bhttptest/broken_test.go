package e2bhttptest_test

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
)

const (
	create  = `^POST (/v2)?/sandboxes$`
	get     = `^GET /sandboxes/`
	put     = `^PUT `
	patch   = `^PATCH /sandboxes/`
	list    = `^GET /v2/sandboxes$`
	writes  = create + "|" + put
	anyPath = ``
)

type brokenServer struct {
	does     string
	fault    fault
	caughtBy string // the start of a check's name
}

func brokenServers() []brokenServer {
	return append(slices.Concat(brokenExtensions(), brokenKeys()), []brokenServer{
		{"returns 200 to create", status(create, 201, 200), "create returns 201"},
		{"omits clientID", inResponse(create, `"clientID"`, `"client"`), "create returns 201"},
		{"sends a null network", inResponse(get, `^\{`, `{"network":null,`), "GET has the fields"},
		{"sends Unix times", inResponse(get, `"startedAt":"[^"]*"`, `"startedAt":1700000000`), "GET has the fields"},
		{"reads only Content-Length bytes", before(writes, func(x *exchange) {
			if x.ContentLength < 0 {
				x.body = ""
			}
		}), "a body may be chunked"},
		{"takes any key", before(anyPath, func(x *exchange) { x.Header.Set("X-Api-Key", exampletest.AdminKey) }), "a bad key"},
		{"returns 204 to PUT on a missing sandbox", status(put, 404, 204), "a missing sandbox"},
		{"returns 403 for a foreign sandbox", after(get, func(x *exchange) {
			if x.status == 404 && x.sideRequest(http.MethodGet, "", "").status == 200 {
				x.status = 403
			}
		}), "another owner's"},
		{"lists foreign sandboxes", before(list, func(x *exchange) { x.Header.Set("X-Api-Key", exampletest.AdminKey) }), "another owner's"},
		{"sends errors as text", inResponse(anyPath, `^\{"code":404.*`, "not found"), "errors are JSON"},
		{"sends code as a string", inResponse(anyPath, `^\{"code":(\d+)`, `{"code":"$1"`), "errors are JSON"},
		{"returns 200 to kill", status(`^DELETE /sandboxes`, 204, 200), "kill removes"},
		{"only extends timeouts", inRequest(`/timeout$`, `\d+`, "600"), "timeout can shorten"},
		{"pauses twice", status(`/pause$`, 409, 204), "pause returns"},
		{"returns 200 to a resume", status(`/connect$`, 201, 200), "pause returns"},
		{"ignores the metadata filter", withoutParameter("metadata"), "list filters"},
		{"ignores limit", withoutParameter("limit"), "list pages"},
		{"lists oldest first", before(list, func(x *exchange) { x.URL.RawQuery += "&order=asc" }), "list pages"},
		{"counts one page", after(list, func(x *exchange) { x.header.Set("X-Total-Running", "1") }), "X-Total-Running"},
		{"ignores the duration of a refresh", inRequest(`/refreshes$`, `\d+`, "15"), "a refresh only"},
		{"shortens on refresh", before(`/refreshes$`, func(x *exchange) {
			x.URL.Path = strings.Replace(x.URL.Path, "refreshes", "timeout", 1)
			x.body = strings.Replace(x.body, "duration", "timeout", 1)
		}), "a refresh only"},
		{"reports the wrong pauseMode", inResponse(get, `"full"`, `"filesystem"`), "pauseMode"},
		{"keeps a secret's version", inResponse(`/secrets/`, `"currentVersion":\d+`, `"currentVersion":1`), "a secret is created"},
		{"lists secrets' values", inResponse(`^GET /secrets$`, `"name"`, `"value":"e2bhttptest-value","name"`), "a secret's value"},
		{"takes the prefix of IDs as a name", inRequest(`^POST /secrets$`, `"sec_`, `"ok_`), "a bad secret name"},
		{"lists one page of secrets", after(`^GET /secrets$`, func(x *exchange) { x.header.Del("X-Next-Token") }), "secrets are listed"},
		{"has keys of another form", inResponse(`^POST /api-keys`, `"key":"e2b_`, `"key":"sk-`), "an API key has"},

		{"normalizes entries", inRequest(create, `203\.0\.113\.9/24`, "203.0.113.0/24"), "GET returns the lists"},
		{"drops wildcards", inRequest(create, `,"\*\.example\.org"`, ""), "allowOut takes names"},
		{"ignores allow_internet_access on PUT", inRequest(put, `"allow_internet_access":false,?`, ""), "allow_internet_access is stored"},
		{"drops the network on v2", inRequest(`^POST /v2/sandboxes$`, `,"network":.*`, "}"), "POST /v2/sandboxes"},
		{"returns 200 to PUT", status(put, 204, 200), "PUT returns 204"},
		{"merges lists instead of replacing", mergeLists(), "PUT returns 204"},
		{"merges fields instead of replacing", before(put, mergePut), "PUT clears what it omits"},
		{"drops the mask on PUT", lostOnPut("maskRequestHost"), "PUT keeps maskRequestHost"},
		{"drops allowPublicTraffic on PUT", lostOnPut("allowPublicTraffic"), "a private sandbox"},
		{"gives no traffic token", inResponse(create, `trafficAccessToken`, "token"), "a private sandbox"},
		{"gives another token on connect", inResponse(`/connect$`, `"trafficAccessToken":"`, "${0}0"), "a private sandbox"},
		{"drops rules", inRequest(writes, `"rules":\{.*\}\]\}`, `"rules":{}`), "rules are returned"},
		{"shows the proxy's password", showPassword, "the proxy's password"},
		{"takes names in denyOut", inRequest(writes, `"denyOut":\["example.com"\]`, `"denyOut":[]`), "denyOut takes only"},
		{"takes a name with nothing denied", inRequest(writes, `"allowOut":\["example.com"\]`, `"allowOut":[]`), "a name in allowOut"},
		{"clears before it validates", before(put, func(x *exchange) { x.sideRequest(http.MethodPut, "/network", "{}") }), "a refused PUT"},
		{"merges racing PUTs", mergeLists(), "concurrent PUTs"},
		{"forgets the network on resume", after(`/connect$`, func(x *exchange) { x.sideRequest(http.MethodPut, "/network", "{}") }), "the network survives"},

		{"takes a URL as a name", inRequest(writes, `https://`, ""), "allowOut refuses"},
		{"ignores unknown fields", inRequest(writes, `"deny_out":\[.*?\]`, ""), "unknown and misplaced"},
		{"takes the last of a repeated field", inRequest(writes, `"denyOut":\[[^]]*\],"denyOut"`, `"denyOut"`), "repeated fields"},
		{"takes no body for an empty one", inRequest(put, `^$`, "{}"), "an empty or null"},
		{"refuses null", inRequest(put, `:null`, ":0"), "a null field"},
		{"refuses ranges from zero", inRequest(writes, `"0\.0\.0\.0/1"`, `"junk"`), "space around an entry"},
		{"demands the literal 0.0.0.0/0", inRequest(put, `"allow_internet_access":false,`, ""), "allow_internet_access:false is enough"},
		{"clears an omitted allow_internet_access", inRequest(put, `^\{\}$`, `{"allow_internet_access":true}`), "allow_internet_access stays"},
		{"ignores create-only fields on PUT", inRequest(put, `"allowPublicTraffic":false`, ""), "PUT refuses to change"},
		{"returns 404 to PUT while paused", status(put, 409, 404), "PUT on a paused"},
		{"takes a rule for Host", inRequest(writes, `"Host"`, `"X-Host"`), "rules refuse"},
		{"takes no DNS servers for the default", inRequest(put, `,"dnsServers":\[\]`, ""), "dnsServers"},
		{"drops httpsPorts on PUT", lostOnPut("httpsPorts"), "httpsPorts"},
		{"refuses an empty filter", after(list, func(x *exchange) {
			if strings.HasSuffix(x.URL.RawQuery, "metadata=") {
				x.status = 400
			}
		}), "an empty metadata filter"},
		{"takes a deleted key", before(get, func(x *exchange) { x.Header.Set("X-Api-Key", exampletest.AdminKey) }), "a deleted API key"},

		{"shows half the network on create", inResponse(create, `"allowOut"`, `"other"`), "create's response"},
		{"ignores If-Match", before(put, func(x *exchange) { x.Header.Del("If-Match") }), "If-Match"},
		{"explains wrongly", inResponse(`/explain$`, `false`, "true"), "explain"},
		{"replays a create for another body", before(create, func(x *exchange) {
			if x.Header.Get("Idempotency-Key") != "" {
				x.body = `{"templateID":"base"}`
			}
		}), "Idempotency-Key"},
	}...)
}

func withoutParameter(name string) fault {
	return before(list, func(x *exchange) {
		query := x.URL.Query()
		query.Del(name)
		x.URL.RawQuery = query.Encode()
	})
}

// mergeLists adds what is stored to a PUT's allowOut, one PUT at a time.
func mergeLists() fault {
	var mu sync.Mutex
	merge := before(put, func(x *exchange) {
		if stored := strings.Trim(string(x.storedNetwork()["allowOut"]), "[]"); stored != "" {
			x.body = strings.Replace(x.body, `"allowOut":[`, `"allowOut":[`+stored+",", 1)
		}
	})
	return func(x *exchange) {
		mu.Lock()
		defer mu.Unlock()
		merge(x)
	}
}

// lostOnPut hides a field from GET once the sandbox has had a PUT.
func lostOnPut(name string) fault {
	return after(get, func(x *exchange) {
		if x.header.Get("Etag") != `"1"` {
			x.responseBody = strings.Replace(x.responseBody, name, "lost", 1)
		}
	})
}

var getRoute = regexp.MustCompile(get)

func showPassword(x *exchange) {
	if x.forward(); !x.is(getRoute) {
		return
	}
	if guest, _ := x.server.runtime.Guest(strings.Split(x.URL.Path, "/")[2]); guest.Network.Egress.Proxy != nil {
		password, _ := json.Marshal(guest.Network.Egress.Proxy.Password)
		x.responseBody = strings.Replace(x.responseBody, `"username"`, `"password":`+string(password)+`,"username"`, 1)
	}
}

func TestEveryCheckFailsOnAServerBrokenForIt(t *testing.T) {
	sound, err := e2bhttptest.Run(t.Context(), mustServer(t, nil).options())
	require.NoError(t, err)
	for _, result := range sound.Results {
		assert.Equal(t, e2bhttptest.Pass, result.Status, "%+v", result)
		assert.True(t, slices.ContainsFunc(brokenServers(), func(b brokenServer) bool { return strings.HasPrefix(result.Name, b.caughtBy) }),
			"no server is broken for %q", result.Name)
	}

	for _, broken := range brokenServers() {
		t.Run(broken.does, func(t *testing.T) {
			s := mustServer(t, broken.fault)
			report, err := e2bhttptest.Run(t.Context(), s.options())
			require.NoError(t, err)
			named := slices.DeleteFunc(slices.Clone(report.Results), func(r e2bhttptest.Result) bool { return !strings.HasPrefix(r.Name, broken.caughtBy) })
			require.Len(t, named, 1)
			require.Equal(t, e2bhttptest.Fail, named[0].Status, "%s", report)
			t.Log(named[0].Detail)
			assert.Regexp(t, `(?m)^> [A-Z]+ /.*\n< \d{3}`, named[0].Transcript)
			if named[0].Group == e2bhttptest.GroupE2B {
				assert.False(t, report.Conforms())
			}
			assert.NotRegexp(t, `[0-9a-f]{40}`, report.String(), "a key or token shows")
			assert.Empty(t, s.runtime.Guests(), "sandboxes are left")
		})
	}
}
