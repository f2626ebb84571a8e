package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
)

// createWithSDK makes a sandbox with the latest official JavaScript SDK, from the
// JSON of its "network" option.
func (f *fixture) createWithSDK(network string) guest {
	f.t.Helper()
	versions := sdktest.Versions()
	id := strings.TrimSpace(sdktest.Run(f.t, versions[len(versions)-1], "testdata/create.cjs",
		f.server.URL(), f.server.AdminKey.Reveal(), "NETWORK="+network))
	return guest{Namespace: namespaceOf(id), ID: id}
}

// requireCredential rejects the requests that lack the header of ruleFor.
func requireCredential(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != credential {
			http.Error(w, "no credential", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}
}

func TestGitNpmAndCurlWorkBehindTheFilterAndAHeaderRule(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	netnstest.Require(t, "git", "npm", "curl")
	f := newFixture(t, withFilter(true), withDefaultDNS(t, gatewayDNSAddr))
	git, sites := netnstest.NewGitServer(t), http.NewServeMux()
	git.Add("acme/app.git", map[string]string{"README": "cloned"})
	sites.Handle("git.example.org/", git)
	sites.Handle("npm.example.org/", netnstest.NPMRegistry(t, "plain", "@acme/tool"))
	sites.HandleFunc("api.example.org/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	f.serveWeb(requireCredential(sites))
	f.zone.Set("edge.example.net", "203.0.113.1", "2001:db8::1")
	for _, name := range []string{"git.example.org", "npm.example.org", "api.example.org", "git.example.com"} {
		f.zone.SetCNAME(name, "edge.example.net")
	}

	g := f.createWithSDK(`{"allowOut":["*.example.org"],"denyOut":["0.0.0.0/0"],` + ruleFor("*.example.org") + `}`)
	shell := netnstest.NewShell(t, g.Namespace, "nameserver "+gatewayDNSAddr+"\nsearch corp.example\noptions ndots:5")
	shell.Trust(t, f.caFile)

	assert.Equal(t, "hello", shell.MustRun(t, "curl", "-sS", "https://api.example.org/"))

	shell.MustRun(t, "git", "clone", "https://git.example.org/acme/app.git")
	assert.Equal(t, "cloned", shell.MustRun(t, "cat", "app/README"))
	// The push is larger than git's buffer, so git sends it in chunks. It uses
	// HTTP/1.1 because git with libcurl 7.88 and GnuTLS sometimes corrupts a large
	// HTTP/2 upload, also on a direct connection.
	shell.MustRun(t, "sh", "-c", "cd app && head -c 2000000 /dev/urandom >data && git add data && git commit -m Pushed && git -c http.version=HTTP/1.1 push")
	assert.Equal(t, "Pushed", git.LastSubject("acme/app.git"))

	shell.MustRun(t, "npm", "install", "--prefix=.", "--registry=https://npm.example.org", "plain", "@acme/tool")
	assert.Equal(t, "plain @acme/tool\n", shell.MustRun(t, "node", "-p", `require("plain") + " " + require("@acme/tool")`))

	_, err := shell.Run("git", "clone", "https://git.example.com/acme/app.git", "denied")
	require.ErrorContains(t, err, "Could not resolve host")
	assert.NotContains(t, f.zone.Asked(), "git.example.com")
}
