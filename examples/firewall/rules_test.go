package main

import (
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

const credential = "credential-marker"

// newDiscreetFixture fails the test if the credential turns up in the process's
// log, at any level, or in a decision. It returns a way to read that log.
func newDiscreetFixture(t *testing.T, changes ...func(*config)) (f *fixture, readLog func() string) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	readLog = func() string {
		text, err := os.ReadFile(file.Name())
		require.NoError(t, err)
		return string(text)
	}
	logger, flags := slog.Default(), log.Flags()
	slog.SetDefault(slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug})))
	t.Cleanup(func() {
		slog.SetDefault(logger)
		log.SetOutput(os.Stderr)
		log.SetFlags(flags)
		if assert.NoError(t, file.Close()); f != nil {
			assert.NotContains(t, readLog()+fmt.Sprint(f.decisions()), credential)
		}
	})
	return newFixture(t, changes...), readLog
}

// ruleFor is the field that sets the credential on requests to a name.
func ruleFor(name string) string {
	return `"rules":{"` + name + `":[{"transform":{"headers":{"Authorization":"` + credential + `"}}}]}`
}

func tellAuthorization(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, r.Proto, " ", r.Header["Authorization"])
}

// curlHTTPS asks for a name at an address, trusting the roots in one file.
func curlHTTPS(t *testing.T, g guest, roots, name, address string, args ...string) (string, error) {
	t.Helper()
	return netnstest.Curl(t, g.Namespace, append(args, "--cacert", roots, "--resolve", name+":443:"+address, "https://"+name+"/")...)
}

func TestCurlGetsTheHeaderInjected(t *testing.T) {
	f, _ := newDiscreetFixture(t)
	f.serveWeb(tellAuthorization)
	f.zone.Set("api.example.org", "203.0.113.1")
	byName := f.create(`{"allowOut":["api.example.org"],"denyOut":["0.0.0.0/0"],` + ruleFor("api.example.org") + `}`)
	byDefault := f.create(`{` + ruleFor("*.example.org") + `}`)
	requireInjected := func(g guest, address string) {
		t.Helper()
		for flag, version := range map[string]string{"--http1.1": "1.1", "--http2": "2.0"} {
			got, err := curlHTTPS(t, g, f.caFile, "api.example.org", address, flag, "--header", "Authorization: mine", "--write-out", " over %{http_version}")
			require.NoError(t, err)
			require.Equal(t, "HTTP/"+version+" ["+credential+"] over "+strings.TrimSuffix(version, ".0"), got)
		}
	}
	for _, g := range []guest{byName, byDefault} {
		requireInjected(g, "203.0.113.1")
		requireInjected(g, "[2001:db8::99]")
	}
	f.pauseAndResume(byName)
	requireInjected(byName, "203.0.113.1")

	f.update(byName, `{"allowOut":["api.example.org"],"denyOut":["0.0.0.0/0"]}`)
	got, err := curlHTTPS(t, byName, f.rootFile, "api.example.org", "203.0.113.1")
	require.NoError(t, err)
	assert.Equal(t, "HTTP/2.0 []", got, "with the rule gone, TLS passes untouched")
}

func TestTheCredentialReachesNoOtherNameOrSandbox(t *testing.T) {
	f, _ := newDiscreetFixture(t)
	var carried atomic.Int32
	f.serveWeb(func(w http.ResponseWriter, r *http.Request) {
		carried.Add(int32(len(r.Header["Authorization"])))
		tellAuthorization(w, r)
	})
	f.zone.Set("api.example.org", "203.0.113.1")
	f.zone.Set("www.example.org", "203.0.113.1")
	const names = `"allowOut":["*.example.org"],"denyOut":["0.0.0.0/0"]`
	owner, neighbor := f.create(`{`+names+`,`+ruleFor("api.example.org")+`}`), f.create(`{`+names+`}`)
	printed := func(text string, err error) string {
		t.Helper()
		require.NoError(t, err)
		return text
	}
	require.Equal(t, "HTTP/2.0 ["+credential+"]", printed(curlHTTPS(t, owner, f.caFile, "api.example.org", "203.0.113.1")))

	assert.Equal(t, "HTTP/2.0 []", printed(curlHTTPS(t, neighbor, f.rootFile, "api.example.org", "203.0.113.1")))
	assert.Equal(t, "HTTP/2.0 []", printed(curlHTTPS(t, owner, f.rootFile, "www.example.org", "203.0.113.1")))
	assert.Equal(t, "HTTP/2.0 []", printed(curlHTTPS(t, owner, f.rootFile, "www.example.org", "203.0.113.1", "--header", "Host: api.example.org")))
	assert.Equal(t, "HTTP/1.1 []", printed(netnstest.Curl(t, owner.Namespace, "--resolve", "api.example.org:80:203.0.113.1", "http://api.example.org/")))
	for _, protocol := range []string{"--http1.1", "--http2"} {
		assert.Equal(t, "421", printed(curlHTTPS(t, owner, f.caFile, "api.example.org", "203.0.113.1",
			protocol, "--header", "Host: www.example.org", "--output", os.DevNull, "--write-out", "%{http_code}")))
	}

	f.update(owner, `{"allowOut":["203.0.113.2"],"denyOut":["0.0.0.0/0"],`+ruleFor("api.example.org")+`}`)
	_, err := curlHTTPS(t, owner, f.caFile, "api.example.org", "203.0.113.1")
	require.Error(t, err, "a rule does not allow its name")
	assert.EqualValues(t, 1, carried.Load())

	lookups := len(f.zone.Asked())
	assert.Equal(t, "HTTP/2.0 ["+credential+"]", printed(curlHTTPS(t, owner, f.caFile, "api.example.org", "203.0.113.2")),
		"the allowed address has a certificate for the rule's name")
	assert.Len(t, f.zone.Asked(), lookups, "the gateway does not look up a name that is not allowed")
}

func TestTheCredentialReachesNoServerWithAWrongCertificate(t *testing.T) {
	f, readLog := newDiscreetFixture(t)
	untrusted, _, err := internet.Certificate("api.example.org")
	require.NoError(t, err)
	impostor := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("an impostor got a request for %s", r.Host) })
	require.NoError(t, f.in.ServeHTTPS("203.0.113.1:443", untrusted, impostor))
	require.NoError(t, f.in.ServeHTTPS("203.0.113.2:443", f.certificate, impostor))
	g := f.create(`{}`)

	for name, address := range map[string]string{"api.example.org": "203.0.113.1", "api.example.net": "203.0.113.2"} {
		f.zone.Set(name, address)
		f.update(g, `{`+ruleFor(name)+`}`)
		got, err := curlHTTPS(t, g, f.caFile, name, address, "--write-out", "%{http_code}")
		require.NoError(t, err)
		assert.Equal(t, "the gateway does not trust the certificate of "+name+"\n502", got)
	}
	f.update(g, `{"allowOut":["203.0.113.1"],"denyOut":["0.0.0.0/0"],`+ruleFor("api.example.org")+`}`)
	got, err := curlHTTPS(t, g, f.caFile, "api.example.org", "203.0.113.1", "--output", os.DevNull, "--write-out", "%{http_code}")
	require.NoError(t, err)
	assert.Equal(t, "502", got, "the gateway also verifies a server that is allowed by address")
	assert.Contains(t, readLog(), "failed to verify certificate")
}
