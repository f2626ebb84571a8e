package e2bhttp_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
)

func TestEveryResponseNamesADomain(t *testing.T) {
	requireDomain := func(api client, host, want string) {
		t.Helper()
		created := api.send("POST http://"+host+"/sandboxes", baseBody).want(201)
		path := "http://" + host + "/sandboxes/" + created.text("sandboxID")
		for _, r := range []response{created, api.send("GET "+path, ""), api.send("POST "+path+"/connect", `{"timeout":60}`)} {
			assert.Equal(t, want, r.text("domain"), r.request)
		}
	}
	for host, want := range map[string]string{
		"api.example.com": "example.com", "API.Example.com:8443": "example.com:8443", "sandboxes.example.com": "sandboxes.example.com",
		"api.localhost:3000": "localhost:3000", "127.0.0.1:3000": "127.0.0.1:3000", "api.internal": "internal",
		"api.com": "api.com", "api.co.uk:8443": "api.co.uk:8443", "api.e2b.app": "e2b.app",
	} {
		requireDomain(newAPI(t), host, want)
	}
	api := newAPI(t, func(s *setup) { s.handler.Domain = " run.example.org\n" })
	requireDomain(api, "api.example.com", "run.example.org")
	api.runtime.Instance.Domain = "node7.example.org"
	requireDomain(api, "api.example.com", "node7.example.org")

	for _, domain := range []string{"https://example.com", "example.com/", "*.example.com"} {
		_, err := e2bhttp.NewHandler(e2bhttp.Options{Sandboxes: api.sandboxes, Authenticate: anyCaller, TokenKey: tokenKey, Domain: domain})
		require.ErrorContains(t, err, "is not a domain")
	}
}

func TestTheOfficialSDKKeepsTokensAwayFromE2BsDomain(t *testing.T) {
	server := httptest.NewServer(newAPI(t).handler)
	defer server.Close()
	for _, version := range sdktest.Versions() {
		hosts := sdktest.Run(t, version, "testdata/domain.cjs", server.URL, adminToken, "E2B_DOMAIN=")
		want := "3000-ID." + strings.TrimPrefix(server.URL, "http://")
		assert.Equal(t, []string{want, want}, strings.Fields(hosts), version)
	}
}
