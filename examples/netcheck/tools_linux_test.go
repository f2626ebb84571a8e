package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// succeeds allows a tool's own warnings, such as npm's about the version of Node.js.
func succeeds(t *testing.T, got result, want string) {
	t.Helper()
	assert.Equal(t, result{0, want, got.errOut}, got)
	assert.NotContains(t, got.errOut, "netcheck:")
}

func deniedLookup(name string) string {
	return fmt.Sprintf("netcheck: denied the lookup of %s; to allow it, add the entry %[1]q", name)
}

func otherRoot(t *testing.T) string {
	_, root, err := internet.Certificate("unrelated.test")
	require.NoError(t, err)
	return string(root)
}

func TestRealToolsWorkUnderRun(t *testing.T) {
	const page = "from web.test\n"
	for _, c := range []struct{ tool, host, setUp, script, want string }{
		{"curl", "web.test", "", "curl -fsS $URL", page},
		{"wget", "web.test", "", "wget -qO- $URL", page},
		{"busybox", "web.test", "", "busybox wget -qO- $URL", page},
		{"node", "web.test", "", `node -e 'fetch(process.env.URL).then(r => r.text()).then(t => process.stdout.write(t))'`, page},
		{"python3", "web.test", "", `python3 -c 'import os, urllib.request as r; print(r.urlopen(os.environ["URL"]).read().decode(), end="")'`, page},
		{
			"java", "web.test", `echo 'class Get { public static void main(String[] a) throws Exception {
				java.net.URI.create(a[0]).toURL().openStream().transferTo(System.out); } }' >Get.java; javac Get.java`,
			`java -XX:TieredStopAtLevel=1 -cp "$HOME" Get $URL`, page,
		},
		{"git", "git.test", "", `git clone -q "${URL}app.git"; cat app/README`, "from git\n"},
		{"npm", "npm.test", "", "echo {} >package.json; npm install --silent --cache cache tool; ls node_modules", "tool\n"},
		{"pip", "pip.test", "", "pip download -q --no-cache-dir tool; ls", "tool-1.0-py3-none-any.whl\n"},
		{"go", "go.test", "", "GOMODCACHE=$PWD go mod download example.test/lib@v1.0.0; cat example.test/lib@v1.0.0/go.mod", "module example.test/lib\n"},
	} {
		t.Run(c.tool, func(t *testing.T) {
			u := newUser(t, c.tool)
			if c.tool == "java" {
				testenv.Program(t, "javac")
			}
			u.serveInternet()
			require.Equal(t, result{}, finish(t, u.program("sh", "-ec", c.setUp)))
			script, plain := `cd "$(mktemp -d)"; `+c.script, u.env
			u.env = slices.Concat(plain, []string{"URL=http://" + c.host + "/", "PIP_CERT=" + u.home + "/root.pem"})
			u.write(".npmrc", "cafile = "+u.home+"/root.pem\n") // npm then trusts nothing else

			denied := u.run(script, "-allow", "other.test")
			assert.NotZero(t, denied.status)
			assert.Contains(t, denied.errOut, deniedLookup(c.host))
			assert.Empty(t, u.zone.Asked())

			learning := u.run(script, "-learn", "learned.json")
			require.Equal(t, result{0, c.want, learning.errOut}, learning)
			assert.Equal(t, 1, strings.Count(learning.errOut, "netcheck:"), learning.errOut)
			assert.Equal(t, []string{c.host}, u.learned())
			succeeds(t, u.run(script, "-policy", "learned.json"), c.want)

			// A header rule has the gateway terminate TLS, and nothing tells the tool about its CA.
			u.env = append(slices.DeleteFunc(plain, func(v string) bool { return strings.HasPrefix(v, "SSL_") }), "URL=https://"+c.host+"/")
			u.write("rule.json", fmt.Sprintf(`{"allowOut":[%q],"rules":{%[1]q:[{"transform":{"headers":{"X-Key":"+key"}}}]}}`, c.host))
			u.write(".npmrc", "cafile="+u.write("other.pem", otherRoot(t))+"\n")
			succeeds(t, u.run(script, "-policy", "rule.json", "-upstream-ca", "root.pem"), strings.Replace(c.want, page, "from web.test+key\n", 1))
		})
	}
}

func TestToolsOnOtherPortsWorkUnderRun(t *testing.T) {
	u := newUser(t, "ssh")
	u.serveInternet()
	sshd, key := netnstest.SSHServer(t)
	postgres, psql := netnstest.PostgreSQLServer(t)
	require.NoError(t, u.internet.ServeTCP(":22", sshd))
	require.NoError(t, u.internet.ServeTCP(":5432", postgres))
	for entry, script := range map[string]string{
		"git.test:22":     "ssh -F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error -i " + key + " " + netnstest.ServerUser + "@git.test echo 1",
		"other.test:5432": psql + " -XAt -h other.test -U " + netnstest.ServerUser + " -c 'select 1' postgres",
	} {
		name, _, _ := strings.Cut(entry, ":")
		assert.Contains(t, u.run(script, "-allow", name).errOut, fmt.Sprintf("netcheck: denied %s; to allow it, add the entry %[1]q\n", entry))
		u.write("learned.json", "")
		assert.Equal(t, "1\n", u.run(script, "-learn", "learned.json").out)
		assert.Equal(t, []string{entry}, u.learned())
		succeeds(t, u.run(script, "-policy", "learned.json"), "1\n")
	}
}
