package egress_test

import (
	"archive/zip"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
	"github.com/e2bnet/e2bnet/network/egress"
)

// needsPassword serves only requests that have the secret as their Basic password.
func needsPassword(user string, handler http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if name, password, _ := r.BasicAuth(); name != user || password != secret {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}
}

// shell returns a function that runs programs of the sandbox box in one folder. They
// have no credentials, and reach only the gateway's forward proxy.
func (x *web) shell() (run func(program string, args ...string) (string, error), folder string) {
	listener, folder := listen(x.t), x.t.TempDir()
	go func() {
		_ = x.ServeProxy(listener, egress.ProxyOptions{SandboxID: box})
	}()
	ca := filepath.Join(x.t.TempDir(), "ca.pem")
	require.NoError(x.t, os.WriteFile(ca, x.ca.pem, 0o600))
	return func(program string, args ...string) (string, error) {
		command := exec.CommandContext(x.t.Context(), program, args...)
		command.Dir, command.Env = folder, []string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + folder, "https_proxy=http://" + listener.Addr().String(),
			"GIT_SSL_CAINFO=" + ca, "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0", "PIP_CERT=" + ca, "PIP_CONFIG_FILE=" + os.DevNull,
		}
		output, err := command.CombinedOutput()
		return string(output), err
	}, folder
}

func basicRule(key, user string) string {
	return `"rules":{"` + key + `":[{"transform":{"headers":{"Authorization":"Basic ` + user + `:${e2b.secrets.token}"}}}]}`
}

func TestGitPushesWithATokenOnlyInsideItsRule(t *testing.T) {
	server := netnstest.NewGitServer(t)
	server.Add("acme/app.git", map[string]string{"README": "text"})
	server.Add("other/app.git", nil)
	_, x := newRulesWorld(t, resolvesSecret)
	x.serveHTTPS(svcIP, http2, x.site, needsPassword("git", server))
	x.put(with(only(svc), basicRule("GET,POST https://"+svc+"/acme/*", "git")))
	run, _ := x.shell()
	git := func(args string) {
		output, err := run("git", strings.Fields(args)...)
		require.NoError(t, err, output)
	}
	git("clone https://" + svc + "/acme/app.git .")
	for _, version := range []string{"HTTP/1.1", "HTTP/2"} {
		git("-c user.name=test -c user.email=test@example.org commit --allow-empty -m " + version)
		git("-c http.version=" + version + " push origin main")
		assert.Equal(t, version, server.LastSubject("acme/app.git"))
	}

	before := len(x.requests.all())
	output, err := run("git", "push", "--force", "https://"+svc+"/other/app.git", "main")
	require.Error(t, err, output)
	require.NotEmpty(t, x.requests.all()[before:], output)
	for _, r := range x.requests.all()[before:] {
		assert.Empty(t, r.Header.Get("Authorization"), r.URL)
	}
}

func TestPipDownloadsFromAPrivateIndex(t *testing.T) {
	python, err := exec.CommandContext(t.Context(), testenv.Program(t, "python3"), "-c", "import pip, sys; print(sys.executable, end='')").Output()
	if err != nil {
		testenv.Missing(t, "python3 has no pip")
	}
	const name = "demo-1.0-py3-none-any.whl"
	var wheel strings.Builder
	archive := zip.NewWriter(&wheel)
	for file, text := range map[string]string{
		"METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
		"WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	} {
		w, err := archive.Create("demo-1.0.dist-info/" + file)
		require.NoError(t, err)
		_, _ = io.WriteString(w, text)
	}
	require.NoError(t, archive.Close())
	index := http.NewServeMux()
	index.HandleFunc("/simple/demo/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<html><a href="/`+name+`">demo</a>`)
	})
	index.HandleFunc("/"+name, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, wheel.String()) })

	_, x := newRulesWorld(t, resolvesSecret)
	x.serveHTTPS(svcIP, http2, x.site, needsPassword("__token__", index))
	x.put(with(only(svc), basicRule(svc, "__token__")))
	run, folder := x.shell()
	output, err := run(string(python), "-m", "pip", "download", "--no-input", "--no-cache-dir", "--disable-pip-version-check", "--index-url=https://"+svc+"/simple", "demo")
	require.NoError(t, err, output)
	saved, err := os.ReadFile(filepath.Join(folder, name))
	require.NoError(t, err)
	assert.Equal(t, wheel.String(), string(saved))
}
