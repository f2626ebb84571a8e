package e2bhttp_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// shortStream ends a followed log as soon as it begins.
type shortStream struct {
	http.ResponseWriter
	end func()
}

func (s shortStream) Flush() { s.end() }

// Whatever a client sends, it gets a success, or a 4xx or 501 in E2B's JSON that changes nothing.
func FuzzRequest(f *testing.F) {
	f.Add("POST", "/sandboxes", "", `{"templateID":"a","timeout":1,"envVars":{"A":"b"},"autoResume":{"enabled":false},"mcp":{}}`)
	f.Add("PUT", "/kruise/api/sandboxes/ID/network", "", `{"denyOut":["0.0.0.0/0"]}`)
	f.Add("POST", "/sandboxes/ID/network/explain", "", `{"host":"a.com","ip":"::1","port":443}`)
	f.Add("POST", "/v2/sandboxes/ID/connect", "", `{"timeout":9,"memory":true}`)
	f.Add("POST", "/sandboxes/ID/network/explain", "", `{"host":"a.com","protocol":"http","method":"get","path":"/a?b"}`)
	f.Add("POST", "/sandboxes/ID/network/preview", "", `{"allowOut":["a.com"],"allow_internet_access":false}`)
	f.Add("GET", "/sandboxes/ID/network/log", "outcome=denied", "")
	f.Add("GET", "/sandboxes/ID/network/log", "follow=true", "")
	f.Add("PATCH", "/sandboxes/ID/network", "", `{"add":{"allowOut":["a.com for 5m"],"denyOut":["0.0.0.0/0"]},"remove":{"rules":["b.com"]}}`)
	f.Add("POST", "/sandboxes/ID/refreshes", "", `{"duration":20}`)
	f.Add("POST", "/secrets", "", `{"name":"a","value":"b","metadata":{"e2bnet.hosts":"a.com, *.b.com"}}`)
	f.Add("GET", "/secrets", "limit=1&nextToken=MjAwMC0wMS0wMVQwMDowMDowMFogYWJj", "")
	f.Add("POST", "/api-keys", "", `{"name":"a","teamName":"b"}`)
	f.Add("GET", "/v2/sandboxes", "metadata=k%2525201%3Da%252526b&state=running%2Cpaused&limit=2&order=asc&startedAfter=2026-01-01T00:00:00Z", "")
	f.Add("GET", "/v2/sandboxes", "nextToken=MjAwMC0wMS0wMVQwMDowMDowMFogYWJj", "")
	f.Fuzz(func(t *testing.T, method, path, query, body string) {
		api := newAPI(t, withExpiry, withSecrets(secret.Options{}), func(s *setup) { s.handler.Logs = new(connlog.Recorder) })
		id := strings.TrimPrefix(api.create(""), "/sandboxes/")
		before := api.records()
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", strings.NewReader(body)), httptest.NewRecorder()
		r.Method, r.URL.Path, r.URL.RawQuery = method, strings.Replace(path, "ID", id, 1), query
		r.Header.Set("X-API-Key", adminToken)
		api.handler.ServeHTTP(shortStream{w, hangUp}, r)
		require.True(t, w.Code < 500 || w.Code == http.StatusNotImplemented, "%d: %s", w.Code, api.log.String())
		if (response{w, t, path}).want(w.Code); w.Code >= 400 {
			require.Empty(t, cmp.Diff(before, api.records()))
		}
	})
}

// A filter that is encoded as the SDKs do it finds its sandboxes, page by page.
func FuzzListFilterAndCursor(f *testing.F) {
	f.Add("k 1", "a&b=c+%41", "other")
	f.Add("", "", "\x00é")
	f.Fuzz(func(t *testing.T, key, value, other string) {
		if !utf8.ValidString(key) || !utf8.ValidString(value) || !utf8.ValidString(other) || value == other {
			return
		}
		api, want := newAPI(t), map[string]bool{}
		for _, v := range []string{value, other, value} {
			metadata, err := json.Marshal(map[string]string{key: v})
			require.NoError(t, err)
			if path := api.create(`{"templateID":"a","metadata":` + string(metadata) + `}`); v == value {
				want[path] = true
			}
		}
		query := url.Values{"limit": {"1"}, "metadata": {url.Values{url.QueryEscape(key): {url.QueryEscape(value)}}.Encode()}}
		got := map[string]bool{}
		for range 2 {
			r := api.send("GET /v2/sandboxes?"+query.Encode(), "").want(200)
			for _, item := range decoded[[]struct{ SandboxID string }](r) {
				got["/sandboxes/"+item.SandboxID] = true
			}
			query.Set("nextToken", r.Header().Get("X-Next-Token"))
		}
		require.Equal(t, want, got)
		require.Empty(t, query.Get("nextToken"))
	})
}
