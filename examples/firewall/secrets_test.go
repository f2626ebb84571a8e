package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
)

func (f *fixture) newKeyOfTeam(team string, fields ...string) string {
	f.t.Helper()
	var created struct{ Key string }
	require.NoError(f.t, json.Unmarshal(f.call(http.MethodPost, "/api-keys", `{"name":"test","teamName":"`+team+`"`+strings.Join(fields, "")+`}`, http.StatusCreated), &created))
	return created.Key
}

func TestSDKRotatesASecretThatASandboxUses(t *testing.T) {
	f, _ := newDiscreetFixture(t)
	var served atomic.Int32
	f.serveWeb(func(w http.ResponseWriter, r *http.Request) {
		served.Add(1)
		sent := r.Header.Get("Authorization")
		fmt.Fprint(w, sent, " version ", strings.TrimPrefix(sent, "Bearer "+credential+"-"))
	})
	f.zone.Set("api.example.org", "203.0.113.1")
	f.zone.Set("other.example.org", "203.0.113.1")
	curl := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g := guest{Namespace: namespaceOf(r.FormValue("id"))}
		output, err := curlHTTPS(t, g, f.caFile, r.FormValue("host"), "203.0.113.1", "--write-out", " %{http_code}")
		assert.NotContains(t, fmt.Sprint(output, err), credential)
		fmt.Fprint(w, output)
	}))
	defer curl.Close()

	id := strings.TrimSpace(sdktest.Run(t, "2.62.1", "testdata/secrets.cjs", f.server.URL(), f.newKeyOfTeam("red"),
		"TEAMMATE_KEY="+f.newKeyOfTeam("red"), "STRANGER_KEY="+f.newKeyOfTeam("blue"),
		"RESTRICTED_KEY="+f.newKeyOfTeam("red", `,"scope":"sandboxes"`), "VALUE="+credential, "CURL_URL="+curl.URL))
	assert.EqualValues(t, 5, served.Load(), "a request whose secret is missing or refused must not be sent")
	assert.NotContains(t, string(f.call(http.MethodGet, "/debug/vars", "", http.StatusOK)), credential)

	log, err := f.server.Logs.ReadLog(t.Context(), id)
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprintf("%+v", log), credential)
	var failures []string
	for _, row := range log.Entries {
		if row.Entry == "api-token" {
			failures = append(failures, row.Host+" "+string(row.Reason))
		}
	}
	assert.ElementsMatch(t, []string{"other.example.org secretRefused", "api.example.org secretMissing"}, failures)
}

func TestTheDocsSecretReachesItsHost(t *testing.T) {
	f := newFixture(t)
	f.serveWeb(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer sk-1234", r.Header.Get("Authorization"))
		tellAuthorization(w, r)
	})
	f.zone.Set("api.example.com", "203.0.113.1")
	command := exec.CommandContext(t.Context(), "sh", "-c", docs.Find(t, "docs/credentials.md", "curl"))
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "E2B_API_URL=" + f.server.URL(), "E2B_API_KEY=" + f.server.AdminKey.Reveal()}
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)

	got, err := curlHTTPS(t, f.create(docs.Find(t, "docs/credentials.md", "e2b.secrets")), f.caFile, "api.example.com", "203.0.113.1")
	require.NoError(t, err)
	assert.Equal(t, "HTTP/2.0 [Bearer *******]", got)
}
