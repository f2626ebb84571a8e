package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestRunTakesEveryKindOfEntry(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	u.write("rules.json", `{"allowOut":["@go"],"denyOut":["0.0.0.0/0"],"rules":{"web.test":[{"transform":{"headers":{"X-Key":"key"}}}]}}`)
	got := u.run(`curl -fs https://web.test/read http://other.test:8080/
		for i in 1 2; do curl -so /dev/null -X POST https://web.test/write?token; done
		curl -so /dev/null --request-target "$(printf '/\302\233x')" https://web.test/
		curl -so /dev/null http://typo.test/`,
		"-policy", "rules.json", "-allow", "GET https://web.test/read", "-allow", "other.test:8080", "-allow", "typo.test")
	assert.Equal(t, "from web.testkey\nfrom other.test:8080\n", got.out)
	assert.Equal(t, 1, strings.Count(got.errOut, `denied "POST /write" to web.test:443; to allow it, add the entry "POST https://web.test/write"`), got.errOut)
	assert.Contains(t, got.errOut, "allowed the lookup of typo.test, but it failed (noSuchName)")
	assert.Regexp(t, `^([ -~]+\n){3}$`, got.errOut)

	got = u.run("curl -fs http://web.test:8080/ http://"+serverIP+"/; exit 3", "-learn", "-")
	assert.Equal(t, 3, got.status)
	assert.JSONEq(t, `{"allowOut":["203.0.113.1","web.test:8080"],"denyOut":["0.0.0.0/0"]}`, got.out[max(strings.Index(got.out, "{"), 0):])
	assert.Contains(t, got.errOut, "does not accept")
}

func TestAPolicyFileThatDeniesNothingOpensNothing(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	for text, status := range map[string]int{
		`{}`: 9, `{"allowOut":[]}`: 9, `{"allowOut":["203.0.113.10"]}`: 9, `{"denyOut":[]}`: 0,
		`{"allowOut":["203.0.113.10"],"denyOut":["10.0.0.0/8"]}`:       9,
		`{"allowOut":["git.test"],"denyOut":["198.51.100.7"]}`:         9,
		`{"allowOut":[],"denyOut":["198.51.100.7"]}`:                   0,
		`{"allowOut":[" 198.51.100.7"],"denyOut":["198.51.100.0/24"]}`: 0,
	} {
		assert.Equal(t, status, u.run("curl -fs http://web.test/ || exit 9", "-policy", u.write("policy.json", text)).status, text)
	}
}

func TestLearningAddsToAFileAndLosesNothing(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	const rest = `"denyOut":["0.0.0.0/0","203.0.113.9"],"rules":{"git.test":[{"transform":{"headers":{"X-Key":"key"}}}]}}`
	const before = `{"allowOut":["git.test","GET http://other.test/read"],` + rest
	u.write("policy.json", before)
	u.run("false", "-learn", "policy.json")
	assert.Equal(t, before, u.read("policy.json"))

	got := u.run("curl -fs http://web.test/ http://other.test/write http://203.0.113.9/", "-learn", "policy.json")
	assert.JSONEq(t, `{"allowOut":["git.test","GET http://other.test/read","web.test"],`+rest, u.read("policy.json"))
	assert.Contains(t, got.errOut, "did not add other.test:80")
	assert.Contains(t, got.errOut, "did not add 203.0.113.9:80")

	u.write("notes.txt", "not a policy\n")
	assert.Equal(t, 2, u.run("true", "-learn", "notes.txt").status)
	assert.Equal(t, "not a policy\n", u.read("notes.txt"))
}

func TestRunRefusesBadInputBeforeItRunsAnything(t *testing.T) {
	u := newUser(t)
	u.write("bad.txt", "a.test\nhttps://b.test\n")
	for flags, want := range map[string]string{
		"-allow a..test":                    `-allow: "a..test" has an empty label`,
		"-allow 203.0.113.7:123/udp":        "carries only TCP",
		"-policy bad.txt":                   "line 2",
		"-policy missing":                   "missing",
		"-policy a -policy b":               "give one file name",
		"-learn no/such/file":               "name a file that you can write",
		"-learn a.json -allow a.test":       "remove one of them",
		"-host-port 0":                      "one port from 1 to 65535",
		"-host-port 80 -publish 80":         "cannot have the same port",
		"-publish 80":                       "choose a port that you can listen on",
		"-service db.test":                  "NAME:PORT=ADDRESS:PORT",
		"-unix-socket bad.txt":              "not a socket",
		"-upstream-ca bad.txt":              "bad.txt holds no certificate",
		"-secret MISSING@a.test":            "exported variable",
		"-secret HOME@https://a.test":       "no scheme or port",
		"-secret HOME@*.com":                "*.com",
		"-secret HOME@a.test -no-isolation": "needs isolation",
		"-resolver 203.0.113.53:0":          "write a DNS server's address",
	} {
		got := u.run("echo ran", strings.Fields(flags)...)
		assert.Equal(t, result{2, "", got.errOut}, got, flags)
		assert.Contains(t, got.errOut, want)
	}
}

func TestACAFileFromWindowsIsRead(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(u.read("root.pem"))
	require.NoError(t, err)
	u.write("root.pem", wide)
	succeeds(t, u.run("curl -fsS https://web.test/", "-allow", "GET https://web.test/"), "from web.test\n")
	path := u.write("root.pem", "-----BEGIN PKCS7-----")
	assert.Contains(t, u.run("true", "-allow", "GET https://web.test/").errOut, fmt.Sprintf("SSL_CERT_FILE: %s is PKCS #7", path))
}

func TestRootsInAToolsSettingsAreStillTrusted(t *testing.T) {
	u := newUser(t, "git")
	u.serveInternet()
	u.env = append(u.env, "SSL_CERT_FILE=")
	u.write(".gitconfig", "[http]\n\tsslCAInfo = ~/root.pem\n")
	succeeds(t, u.run("git clone -q https://git.test/app.git; cat app/README", "-allow", "git.test", "-allow", "GET https://web.test/"), "from git\n")
}

func TestLookupsUseTheMachinesOwnSettings(t *testing.T) {
	u := newUser(t, "curl", "getent", "mount")
	u.serveInternet()
	u.write("resolv.conf", "nameserver 127.0.0.54\nnameserver 203.0.113.53\nsearch test\noptions ndots:5\n")
	u.write("hosts", "127.0.0.1 localhost dev.test\n203.0.113.2 pinned.test # not in DNS\n")
	u.zone.Set("six.test", "2001:db8::1")
	u.write("nsswitch.conf", "passwd: files\nhosts: files [NOTFOUND=return] dns\n")
	got := u.asRoot(`for file in resolv.conf hosts nsswitch.conf; do mount --bind $file /etc/$file; done
		$NETCHECK run -allow web.test:8080 -allow pinned.test:8080 -allow six.test -- sh -ec '
			curl -fsS http://web:8080/ http://pinned.test:8080/ http://six.test/
			getent ahostsv4 dev.test $(uname -n) | grep -c "^127.0.0.1 *STREAM"
			getent hosts $(uname -n) >/dev/null
			getent ahosts denied.example || true'`)
	assert.Equal(t, "from web:8080\nfrom pinned.test:8080\nfrom six.test\n2\n", got.out)
	assert.Regexp(t, "^"+deniedLookup("denied.example")+".*\n$", got.errOut)
}

func TestAShortNameMeansWhatItDoesOutside(t *testing.T) {
	u := newUser(t, "curl", "mount")
	u.serveInternet()
	u.zone.Set("db.eu.test", serverIP)
	u.write("resolv.conf", "nameserver 203.0.113.53\nsearch corp.test test\n")
	u.write("hosts", "203.0.113.2 pinned\n")
	run := func(arguments string) result {
		return u.asRoot("for file in resolv.conf hosts; do mount --bind $file /etc/$file; done; $NETCHECK run " + arguments)
	}
	for flags, host := range map[string]string{"-allow web": "web", "-allow web:8080": "web:8080", "-allow web -allow web.test": "web", "-allow db.eu -allow db.eu.test": "db.eu"} {
		got := run(flags + " curl -fsS " + host)
		assert.Equal(t, "from "+host+"\n", got.out, flags)
		assert.NotContains(t, got.errOut, "warning")
	}
	assert.Contains(t, run("-allow web curl -fs other").errOut, deniedLookup("other.test"))
	assert.NotContains(t, u.zone.Asked(), "other.test")

	run("-learn learned.json curl -fsS pinned pinned:8080")
	succeeds(t, run("-policy learned.json curl -fsS pinned pinned:8080"), "from pinned\nfrom pinned:8080\n")
}
