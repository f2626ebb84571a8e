package main

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

func TestSSHAndPsqlReachAnAllowedNameAndPortAndNothingElse(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	netnstest.Require(t, "ssh", "curl")
	f := newFixture(t, withFilter(true), withDefaultDNS(t, gatewayDNSAddr))
	serveSSH, key := netnstest.SSHServer(t)
	servePostgreSQL, psql := netnstest.PostgreSQLServer(t)
	require.NoError(t, f.in.ServeTCP(":22", serveSSH))
	require.NoError(t, f.in.ServeTCP(":2222", serveSSH))
	require.NoError(t, f.in.ServeTCP(":5432", servePostgreSQL))
	f.serveWeb(nil)
	f.zone.Set("shell.example.org", "203.0.113.1")
	f.zone.Set("db.example.org", "203.0.113.2", "2001:db8::2")
	f.zone.Set("other.example.org", "203.0.113.3")

	g := f.createWithSDK(`{"allowOut":["shell.example.org:22","db.example.org:5432"],"denyOut":["0.0.0.0/0"]}`)
	shell := netnstest.NewShell(t, g.Namespace, "nameserver "+gatewayDNSAddr)
	ssh := func(host, port string) (string, error) {
		return shell.Run("ssh", "-F", "none", "-i", key, "-p", port, "-o", "BatchMode=yes", "-o", "LogLevel=error",
			"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", netnstest.ServerUser+"@"+host, "echo $((6 * 7))")
	}
	query := func(host string) (string, error) {
		return shell.Run(psql, "-XAt", "-h", host, "-U", netnstest.ServerUser, "-c", "SELECT 6 * 7", "postgres")
	}
	requireAnswer := func(output string, err error) {
		t.Helper()
		require.NoError(t, err)
		require.Equal(t, "42\n", output)
	}
	requireAnswer(ssh("shell.example.org", "22"))
	requireAnswer(query("db.example.org"))

	// Every address serves every port, so only the policy stops these.
	for name, attempt := range map[string]func() (string, error){
		"another port":           func() (string, error) { return ssh("shell.example.org", "2222") },
		"the other name's port":  func() (string, error) { return ssh("db.example.org", "22") },
		"psql to the SSH server": func() (string, error) { return query("shell.example.org") },
		"another name":           func() (string, error) { return ssh("other.example.org", "22") },
		"another address":        func() (string, error) { return query("203.0.113.3") },
		"the web":                func() (string, error) { return shell.Run("curl", "-fsS", "http://shell.example.org/") },
	} {
		_, err := attempt()
		assert.Error(t, err, name)
	}
	f.update(g, `{"allowOut":["203.0.113.3"],"denyOut":["0.0.0.0/0"]}`)
	requireAnswer(ssh("203.0.113.3", "2222"))
	requireAnswer(query("203.0.113.3"))
}

func TestGitClonesAnyRepositoryAndPushesOnlyUnderOnePath(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	netnstest.Require(t, "git")
	f := newFixture(t, withFilter(true), withDefaultDNS(t, gatewayDNSAddr))
	git := netnstest.NewGitServer(t)
	f.serveWeb(requireCredential(git))
	f.zone.Set("git.example.org", "203.0.113.1")

	g := f.createWithSDK(`{"denyOut":["0.0.0.0/0"],` + ruleFor("git.example.org") + `,"allowOut":[
		"GET https://git.example.org/*/*/info/refs",
		"POST https://git.example.org/*/*/git-upload-pack",
		"POST https://git.example.org/acme/*/git-receive-pack"]}`)
	shell := netnstest.NewShell(t, g.Namespace, "nameserver "+gatewayDNSAddr)
	shell.Trust(t, f.caFile)
	for _, version := range []string{"1.1", "2"} {
		for owner, mayPush := range map[string]bool{"acme": true, "other": false} {
			repository := fmt.Sprintf("%s/app%s.git", owner, version)
			git.Add(repository, map[string]string{"README": "cloned"})
			shell.MustRun(t, "git", "clone", "-c", "http.version=HTTP/"+version, "https://git.example.org/"+repository, repository)
			shell.MustRun(t, "git", "-C", repository, "commit", "--allow-empty", "-m", "Pushed")
			_, err := shell.Run("git", "-C", repository, "push")
			if assert.Equal(t, mayPush, git.LastSubject(repository) == "Pushed", "%s: %v", repository, err); !mayPush {
				assert.ErrorContains(t, err, "403")
			}
		}
	}
	assert.Contains(t, string(f.call(http.MethodGet, "/sandboxes/"+g.ID+"/network/log?outcome=denied", "", http.StatusOK)),
		`"method":"POST","path":"/other/app2.git/git-receive-pack"`)
}

func TestNamesOnOtherPortsNeedTheDNSFilter(t *testing.T) {
	f := newFixture(t, withFilter(false))
	f.create(`{"allowOut":["203.0.113.7:22","example.org:443","GET https://example.com/*","@pypi"],"denyOut":["0.0.0.0/0"]}`)
	f.call(http.MethodPost, "/sandboxes", `{"templateID":"base","network":{"allowOut":["example.org:22"],"denyOut":["0.0.0.0/0"]}}`, http.StatusBadRequest)
}
