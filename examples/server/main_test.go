package main

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
	"github.com/e2bnet/e2bnet/network"
)

const admin = exampletest.AdminKey

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func call(t *testing.T, key, method, url, body string, wantStatus int) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("X-API-Key", key)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, wantStatus, response.StatusCode, "%s %s: %s", method, url, text)
	return string(text)
}

func newKey(t *testing.T, url string) (key struct{ ID, Key string }) {
	require.NoError(t, json.Unmarshal([]byte(call(t, admin, "POST", url+"/api-keys", `{"name":"test"}`, 201)), &key))
	return key
}

func TestTheOfficialSDKDrivesTheServer(t *testing.T) {
	server := exampletest.Start(t, exampletest.Command())
	for _, version := range sdktest.Versions() {
		for _, prefix := range []string{"", "/kruise/api"} {
			t.Run(version+prefix, func(t *testing.T) {
				url := server.URL + prefix
				sdktest.Run(t, version, "testdata/lifecycle.cjs", url, newKey(t, url).Key, "OTHER_KEY="+admin)
				assert.JSONEq(t, `[]`, call(t, admin, "GET", url+"/debug/runtime", "", 200))
			})
		}
	}
}

func TestTheOfficialSDKShowsALimitAndDoesNotRetry(t *testing.T) {
	for _, version := range sdktest.Versions() {
		server := exampletest.Start(t, exampletest.Command())
		sdktest.Run(t, version, "testdata/limit.cjs", server.URL, admin)
		assert.Regexp(t, `"POST (/v2)?/sandboxes 400":1\b`, call(t, admin, "GET", server.URL+"/debug/vars", "", 200), version)
	}
}

func TestAnEntryExpiresThroughTheOfficialSDK(t *testing.T) {
	server := exampletest.Start(t, exampletest.Command("-extensions"))
	for _, version := range sdktest.Versions() {
		sdktest.Run(t, version, "testdata/expiry.cjs", server.URL, admin)
	}
	require.Eventually(t, func() bool {
		return !strings.Contains(call(t, admin, "GET", server.URL+"/debug/runtime", "", 200), "short.example")
	}, time.Minute, 50*time.Millisecond)
}

func TestTheServerPassesEveryCheck(t *testing.T) {
	server := exampletest.Start(t, exampletest.Command("-extensions", "-ownership", "team"))
	report, err := e2bhttptest.Run(t.Context(), e2bhttptest.Options{URL: server.URL, APIKey: network.NewSecret(admin)})
	require.NoError(t, err)
	for _, result := range report.Results {
		assert.Equal(t, e2bhttptest.Pass, result.Status, "%+v", result)
	}
}

func TestThePrintedLinesCanBePasted(t *testing.T) {
	testenv.Program(t, "curl")
	shell := testenv.Program(t, "sh")
	server := exampletest.Start(t, exampletest.Command("-admin-key", ""))
	lines := regexp.MustCompile(`(?s)simulated.*enforced\.\n(.*)`).FindStringSubmatch(server.Announcement)
	require.NotNil(t, lines, server.Announcement)
	paste := exec.Command(shell, "-c", lines[1])
	paste.Env = []string{"PATH=" + os.Getenv("PATH")} // and no proxy
	output, err := paste.Output()
	require.NoError(t, err)
	assert.Contains(t, string(output), `"allowOut":["api.example.com"]`)
}

func TestTheDocsRestrictedKeyCreatesASandboxWithAnIdentity(t *testing.T) {
	testenv.Program(t, "curl")
	shell := testenv.Program(t, "sh")
	server := exampletest.Start(t, exampletest.Command())
	// The page's date may have passed.
	nextYear := strings.NewReplacer("2030-", time.Now().AddDate(1, 0, 0).Format("2006-"))
	command := exec.CommandContext(t.Context(), shell, "-c", nextYear.Replace(docs.Find(t, "docs/credentials.md", "nightly")))
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "E2B_API_URL=" + server.URL, "E2B_API_KEY=" + admin}
	output, err := command.Output()
	require.NoError(t, err)
	var created struct{ Key string }
	require.NoError(t, json.Unmarshal(output, &created))

	call(t, created.Key, "POST", server.URL+"/sandboxes", docs.Find(t, "docs/credentials.md", "JWT-SVID"), 201)
	call(t, created.Key, "GET", server.URL+"/api-keys", "", 403)
}

func TestServerReconcilesAndShowsItsRuntimeAndCountersToTheAdmin(t *testing.T) {
	server := exampletest.Start(t, exampletest.Command())
	call(t, "", "GET", server.URL+"/health", "", 200)
	user := newKey(t, server.URL)
	call(t, user.Key, "POST", server.URL+"/sandboxes", `{"templateID":"base","timeout":600,"network":{"denyOut":["1.1.1.1"]}}`, 201)
	assert.Contains(t, call(t, admin, "GET", server.URL+"/debug/runtime", "", 200), `"generation":1,"allowOut":[],"denyOut":["1.1.1.1"]`)
	call(t, user.Key, "GET", server.URL+"/debug/runtime", "", 401)
	call(t, user.Key, "GET", server.URL+"/debug/vars", "", 401)

	call(t, admin, "DELETE", server.URL+"/api-keys/"+user.ID, "", 204)
	var counters string
	require.Eventually(t, func() bool {
		counters = call(t, admin, "GET", server.URL+"/debug/vars", "", 200)
		return strings.Contains(counters, `"sandbox_key_gone":1`)
	}, time.Minute, 50*time.Millisecond)
	assert.Contains(t, counters, `"POST /sandboxes 201":1`)
	assert.JSONEq(t, `[]`, call(t, admin, "GET", server.URL+"/debug/runtime", "", 200))
	assert.NotContains(t, counters+server.Stop(), admin)
}

func TestSimulatedTrafficFillsTheLog(t *testing.T) {
	url := exampletest.Start(t, exampletest.Command()).URL
	var sb struct{ SandboxID string }
	const create = `{"templateID":"base","timeout":600,"network":{"allowOut":["api.example.com"],"denyOut":["0.0.0.0/0"]}}`
	require.NoError(t, json.Unmarshal([]byte(call(t, admin, "POST", url+"/sandboxes", create, 201)), &sb))
	connect, routes := url+"/debug/connect/"+sb.SandboxID+"/", url+"/sandboxes/"+sb.SandboxID+"/network"
	assert.Contains(t, call(t, admin, "POST", connect+"api.example.com", "", 200), `"allowed":true`)
	for _, destination := range []string{"pypi.org", "203.0.113.7:22"} {
		assert.Contains(t, call(t, admin, "POST", connect+destination, "", 200), `"allowed":false`)
	}
	assert.Contains(t, call(t, admin, "GET", routes+"/log?outcome=denied", "", 200), `"host":"pypi.org"`)
	assert.JSONEq(t, `{"allowOut":["api.example.com"],"denied":["203.0.113.7","pypi.org"],"incomplete":false}`, call(t, admin, "GET", routes+"/suggestion", "", 200))

	call(t, admin, "POST", connect+"pypi.org:0", "", 400)
	call(t, admin, "POST", url+"/debug/connect/missing/pypi.org", "", 404)
	call(t, newKey(t, url).Key, "POST", connect+"pypi.org", "", 401)
}

func TestUsageErrorsSuggestAFix(t *testing.T) {
	for line, want := range map[string]string{
		"-ownership user": `write "key" or "team"`,
		"-start-delay 5":  `write a duration such as "2s"`,
		"-listen 3000":    "give a free address",
		"start":           "takes only flags",
	} {
		output, err := exampletest.Command(strings.Fields(line)...).CombinedOutput()
		require.Error(t, err, line)
		assert.Contains(t, string(output), want)
	}
}
