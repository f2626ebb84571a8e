package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

const token = "token-0123456789abcdef"

func TestGitPushesWithATokenThatItCannotRead(t *testing.T) {
	u := newUser(t, "git")
	u.serveInternet()
	u.mux.HandleFunc("git.test/app.git/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		u.git.ServeHTTP(w, r)
	})
	u.env = append(u.env, "TOKEN="+token+"\n", "COPY=https://x:"+token+"@git.test")
	u.write("push.sh", `git clone -q "https://x:$TOKEN@git.test/app.git"; cd app
		git -c user.name=a -c user.email=a@a.test commit -qm pushed --allow-empty; git push -q
		env; echo "$@"
		for pid in $$ $PPID $PARENT $(grep -sl "^PPid:.$PPID$" /proc/[0-9]*/status | cut -d/ -f3); do cat /proc/$pid/environ /proc/$pid/cmdline /proc/$pid/task/*/cmdline 2>/dev/null || true; done`)
	// The parent has the token in its environment and its command line, and so does netcheck.
	got := finish(t, u.program("sh", "-c", fmt.Sprintf("PARENT=$$ $NETCHECK run -resolver %s -secret TOKEN@git.test -- sh -e push.sh %s; exit", resolverAddress, token)))
	assert.Equal(t, result{0, got.out, ""}, got)
	assert.Equal(t, "pushed", strings.TrimSpace(u.git.LastSubject("app.git")))
	assert.Contains(t, got.out, "TOKEN=netcheck")
	assert.Contains(t, got.out, "netcheck (router)")
	assert.NotContains(t, got.out, token)
}

func TestASecretGoesOnlyToItsHostAndDoesNotComeBack(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	var mu sync.Mutex
	var seen []string
	u.mux.HandleFunc("web.test/", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, r.Header.Get("Authorization")+r.Header.Get("X-Key")+r.Header.Get("X-Netcheck-Secret"))
		_, _ = fmt.Fprintln(w, seen[len(seen)-1])
		if r.URL.Path == "/history" {
			_, _ = fmt.Fprintln(w, seen[0])
		}
	})
	u.env = append(u.env, "TOKEN="+token)
	got := u.run(`curl -fsS -H "Authorization: Bearer $TOKEN" https://web.test/; curl -fsS -u "me:$TOKEN" https://web.test/; curl -fsS https://web.test/history
		curl -fsS -H "X-Key: $TOKEN" http://web.test/ https://other.test/ | grep -c "$TOKEN"`,
		"-secret", "TOKEN@Web.Test", "-allow", "GET https://other.test/")
	basic, stars := base64.StdEncoding.EncodeToString([]byte("me:"+token)), strings.Repeat("*", len(token))
	assert.Equal(t, result{0, fmt.Sprintf("Bearer %s\nBasic %s\n\nBearer %[1]s\n2\n", stars, strings.Repeat("*", len(basic))), ""}, got)
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, []string{"Bearer " + token, "Basic " + basic, ""}, seen[:min(3, len(seen))])
}

func TestASecretForAWildcardKeepsALimitOnRequests(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	u.zone.Set("api.web.test", serverIP)
	u.env = append(u.env, "TOKEN="+token)
	got := u.run("curl -s https://api.web.test/b", "-secret", "TOKEN@*.web.test", "-allow", "GET https://api.web.test/a")
	assert.Contains(t, got.errOut, `denied "GET /b"`)
}

func TestAFlagForPort443UndoesNoLimitOnPort80(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	u.zone.Set("a.web.test", serverIP)
	u.env = append(u.env, "TOKEN=0123456789")
	for _, flags := range [][]string{
		{"-secret", "TOKEN@web.test", "-allow", "GET http://web.test/read"},
		{"-secret", "TOKEN@*.web.test", "-allow", "GET http://a.web.test/read"},
		{"-service", "web.test:443=" + serverIP + ":443", "-service", "a.web.test:443=" + serverIP + ":443"},
	} {
		got := u.run("curl -fs http://web.test/write http://a.web.test/write || true", flags...)
		assert.Empty(t, got.out, flags)
		assert.Contains(t, got.errOut, "web.test:80; to allow it", flags)
	}
	succeeds(t, u.run("curl -fsS https://web.test/", "-secret", "TOKEN@web.test", "-allow", "GET http://web.test/read"), "from web.test\n")
}
