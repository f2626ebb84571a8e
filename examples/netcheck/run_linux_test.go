package main

import (
	"archive/zip"
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
)

// asNetcheck makes a copy of the test program act as netcheck.
const asNetcheck = "E2BNET_TEST_AS_NETCHECK"

func TestMain(m *testing.M) {
	if os.Getenv(asNetcheck) != "" {
		main()
	}
	netnstest.Main(m)
}

const serverIP, resolverAddress = "203.0.113.1", "203.0.113.53:53"

// user is user 1000, who has no capabilities, on a machine that is linked to a small internet.
type user struct {
	t    *testing.T
	home string
	env  []string
}

func newUser(t *testing.T, programs ...string) *user {
	netnstest.Require(t, programs...)
	u := &user{t: t, home: t.TempDir()}
	u.env = []string{
		asNetcheck + "=1", "GORACE=atexit_sleep_ms=0", "PATH=" + os.Getenv("PATH"), "HOME=" + u.home, "TMPDIR=" + t.TempDir(),
		"HTTPS_PROXY=http://127.0.0.1:1", "Npm_Config_Proxy=http://127.0.0.1:1", "no_proxy=*", // all must be replaced
		"GIT_CONFIG_NOSYSTEM=1", "GOPROXY=https://go.test", "GOSUMDB=off", "GOFLAGS=-modcacherw", "GOTOOLCHAIN=local", "GOENV=off", "NODE_NO_WARNINGS=1",
		"npm_config_registry=https://npm.test", "npm_config_audit=false", "npm_config_update_notifier=false", "npm_config_fetch_retries=0",
	}
	return u
}

func (u *user) program(path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), path, args...)
	cmd.Dir, cmd.Env = u.home, u.env
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: 1001, Size: 1}},
	}
	return cmd
}

func (u *user) command(flags []string, script string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(u.t, err)
	return u.program(self, append(append([]string{"run", "-resolver", resolverAddress}, flags...), "--", "sh", "-ec", script)...)
}

type result struct {
	status      int
	out, errOut string
}

func finish(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	require.NoError(t, cmd.Start())
	_ = cmd.Wait()
	return result{cmd.ProcessState.ExitCode(), out.String(), errOut.String()}
}

// run runs a shell script under netcheck run.
func (u *user) run(script string, flags ...string) result {
	u.t.Helper()
	return finish(u.t, u.command(flags, script))
}

func serveGoModule(w http.ResponseWriter, r *http.Request) {
	const goMod = "module example.test/lib\n"
	switch r.URL.Path {
	case "/example.test/lib/@v/v1.0.0.info":
		_, _ = io.WriteString(w, `{"Version":"v1.0.0"}`)
	case "/example.test/lib/@v/v1.0.0.mod":
		_, _ = io.WriteString(w, goMod)
	case "/example.test/lib/@v/v1.0.0.zip":
		archive := zip.NewWriter(w)
		file, _ := archive.Create("example.test/lib@v1.0.0/go.mod")
		_, _ = io.WriteString(file, goMod)
		_ = archive.Close()
	default:
		http.NotFound(w, r)
	}
}

// serveInternet starts the servers, whose root the user trusts through SSL_CERT_FILE alone.
func (u *user) serveInternet() {
	t, names := u.t, []string{"web.test", "git.test", "npm.test", "go.test", "other.test"}
	in, git, mux := netnstest.Internet(t), netnstest.NewGitServer(t), http.NewServeMux()
	var zone internet.Zone
	for _, name := range names {
		zone.Set(name, serverIP)
	}
	git.Add("app.git", map[string]string{"README": "from git\n"})
	mux.Handle("git.test/", git)
	mux.Handle("npm.test/", netnstest.NPMRegistry(t, "tool"))
	mux.HandleFunc("go.test/", serveGoModule)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "from %s%s%s\n", r.Host, r.Header.Get("X-Key"), r.Header.Get("Proxy-Authorization"))
	})
	certificate, root, err := internet.Certificate(names...)
	require.NoError(t, err)
	for _, err := range []error{in.ServeDNS(resolverAddress, &zone), in.ServeHTTPS(":443", certificate, mux), in.ServeHTTP(":80", mux), in.ServeHTTP(":8080", mux)} {
		require.NoError(t, err)
	}
	u.env = append(u.env, "SSL_CERT_FILE="+u.write("root.pem", string(root)))
}

func (u *user) write(name, text string) (path string) {
	path = filepath.Join(u.home, name)
	require.NoError(u.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (u *user) read(name string) string {
	text, err := os.ReadFile(filepath.Join(u.home, name))
	require.NoError(u.t, err)
	return string(text)
}

func (u *user) learned() []string {
	update, err := network.E2B().ParseUpdate([]byte(u.read("learned.json")))
	require.NoError(u.t, err)
	assert.Equal(u.t, []string{network.AllTraffic}, update.DenyOut)
	return update.AllowOut
}

func TestRealToolsWorkUnderRun(t *testing.T) {
	for _, c := range []struct{ tool, host, script, want string }{
		{"curl", "web.test", "curl -fsS https://web.test/ http://web.test/", "from web.test\nfrom web.test\n"},
		{"git", "git.test", "git clone -q https://git.test/app.git; cat app/README", "from git\n"},
		{"npm", "npm.test", "echo {} >package.json; npm install --silent --cache cache tool; ls node_modules", "tool\n"},
		{"go", "go.test", "GOMODCACHE=$PWD go mod download example.test/lib@v1.0.0; cat example.test/lib@v1.0.0/go.mod", "module example.test/lib\n"},
		{"python3", "web.test", `python3 -c 'from urllib.request import urlopen
for scheme in "https", "http": print(urlopen(scheme + "://web.test/").read().decode(), end="")'`, "from web.test\nfrom web.test\n"},
	} {
		t.Run(c.tool, func(t *testing.T) {
			u := newUser(t, c.tool)
			u.serveInternet()
			script := `cd "$(mktemp -d)"; ` + c.script

			denied := u.run(script, "-allow", "other.test")
			assert.NotZero(t, denied.status)
			assert.Contains(t, denied.errOut, fmt.Sprintf("netcheck: denied %s:443; to allow it, add the entry %q\n", c.host, c.host))

			learning := u.run(script, "-learn", "learned.json")
			require.Equal(t, result{0, c.want, learning.errOut}, learning)
			assert.Equal(t, []string{c.host}, u.learned())
			assert.Equal(t, result{0, c.want, ""}, u.run(script, "-policy", "learned.json"))

			// The gateway now terminates TLS, so the tool must trust its CA.
			assert.Equal(t, result{0, c.want, ""}, u.run(script, "-allow", "* https://"+c.host+"/*", "-allow", "GET http://"+c.host+"/"))
		})
	}
}

func TestOnlyTheProxyLeadsOut(t *testing.T) {
	u := newUser(t, "curl", "python3")
	u.serveInternet()
	const direct = "curl -fsS --noproxy '*' http://" + serverIP + "/"
	require.Equal(t, 0, finish(t, u.program("sh", "-c", direct)).status, "without netcheck")
	const couldNotConnect = 7
	assert.Equal(t, couldNotConnect, u.run(direct, "-allow", serverIP).status)

	assert.Equal(t, result{0, "own\n", ""}, u.run(`python3 -c 'import http.server as h, threading, urllib.request as r
class Own(h.BaseHTTPRequestHandler):
	def do_GET(self): self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nown")
s = h.HTTPServer(("127.0.0.1", 0), Own)
threading.Thread(target=s.handle_request).start()
print(r.urlopen("http://localhost:%d/" % s.server_port).read().decode())'`))

	// 192.0.2.253 is the test's own end of the link.
	assert.Contains(t, u.run("curl -s http://192.0.2.253/", "-learn", "learned.json").errOut, "own addresses are always denied")
	assert.Empty(t, u.learned())

	unconfined := u.run("curl -fsS http://web.test/; "+direct+`; curl -s -o /dev/null -w '%{http_code}' -x "${http_proxy#*@}" http://web.test/`, "-no-isolation", "-allow", "web.test")
	assert.Equal(t, "from web.test\nfrom "+serverIP+"\n407", unconfined.out)
	assert.Contains(t, unconfined.errOut, "not confined")
}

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
	assert.Contains(t, got.errOut, "allowed typo.test:80, but did not reach it (noSuchName)")
	assert.Regexp(t, `^([ -~]+\n){3}$`, got.errOut)

	got = u.run("curl -fs http://web.test:8080/ http://"+serverIP+"/; exit 3", "-learn", "-")
	assert.Equal(t, 3, got.status)
	assert.JSONEq(t, `{"allowOut":["203.0.113.1","web.test:8080"],"denyOut":["0.0.0.0/0"]}`, got.out[max(strings.Index(got.out, "{"), 0):])
	assert.Contains(t, got.errOut, "does not accept")
}

func TestAPolicyFileThatDeniesNothingOpensNothing(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	for text, status := range map[string]int{`{}`: 9, `{"allowOut":[]}`: 9, `{"allowOut":["203.0.113.10"]}`: 9, `{"denyOut":[]}`: 0} {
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

func TestTheCommandKeepsWhatIsTheUsers(t *testing.T) {
	u := newUser(t)
	extra, err := os.Open(u.write("extra", "descriptor 3\n"))
	require.NoError(t, err)
	defer extra.Close()
	cmd := u.command(nil, `id -u; id -g; cat; cat <&3; touch made; ls "$TMPDIR"/*; grep -c KEY---- "$SSL_CERT_FILE" || exit 42`)
	cmd.Stdin, cmd.ExtraFiles = strings.NewReader("input\n"), []*os.File{extra}
	got := finish(t, cmd)
	assert.Equal(t, 42, got.status)
	assert.Regexp(t, `^1000\n1001\ninput\ndescriptor 3\nroots.pem\n0\n$`, got.out)
	assert.FileExists(t, filepath.Join(u.home, "made"))
	assert.Empty(t, finish(t, u.program("sh", "-c", `ls "$TMPDIR"`)).out, "the bundle is removed")

	assert.Equal(t, finish(t, u.program("sh", "-ec", "ls /proc/self/fd")), u.run("ls /proc/self/fd"), "no descriptor of netcheck's is left open")

	for _, root := range []bool{false, true} {
		cmd := u.command(nil, "grep ^Cap /proc/self/status")
		if root {
			cmd.SysProcAttr = nil
		}
		assert.Regexp(t, `^(Cap\w+:\t0+\n){5}$`, finish(t, cmd).out)
	}
	assert.Equal(t, 128+int(syscall.SIGKILL), u.run("kill -KILL $$").status)
	for command, status := range map[string]int{"no-such-command": 127, "./missing": 127, "./extra": 126} {
		got := finish(t, u.program(cmd.Path, "run", command))
		assert.Equal(t, status, got.status, command)
		assert.Contains(t, got.errOut, fmt.Sprintf("cannot run %q", command))
	}
}

func TestSignalsReachTheCommand(t *testing.T) {
	u := newUser(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		cmd := u.command(nil, "echo ready; exec sleep 600")
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		_, err = bufio.NewReader(out).ReadString('\n')
		require.NoError(t, err)
		require.NoError(t, cmd.Process.Signal(signal))
		require.NoError(t, out.(*os.File).SetReadDeadline(time.Now().Add(netnstest.Patience)))
		_, err = io.ReadAll(out)
		require.NoError(t, err, "the command outlived %v", signal)
		if _ = cmd.Wait(); signal != syscall.SIGKILL {
			assert.Equal(t, 128+int(signal), cmd.ProcessState.ExitCode())
		}
	}
}

func TestCtrlCReachesTheCommandOnItsTerminal(t *testing.T) {
	u := newUser(t, "python3")
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	defer keyboard.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)

	// netcheck forwards in order, so a second SIGINT would be pending before SIGTERM is.
	cmd := u.command(nil, `exec python3 -c 'import os, signal as s
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGINT, s.SIGTERM])
print("ready", os.isatty(0), flush=True)
s.sigwait([s.SIGINT])
os.kill(os.getppid(), s.SIGTERM)
s.sigwait([s.SIGTERM])
exit(8 if s.sigpending() else 7)'`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = terminal, terminal, terminal, true
	require.NoError(t, cmd.Start())
	require.NoError(t, terminal.Close())
	line, err := bufio.NewReader(keyboard).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "ready True\r\n", line)
	_, err = keyboard.WriteString("\x03")
	require.NoError(t, err)
	_ = cmd.Wait()
	assert.Equal(t, 7, cmd.ProcessState.ExitCode())
}

func TestRunRefusesWhereItCannotIsolate(t *testing.T) {
	u := newUser(t)
	self, err := os.Executable()
	require.NoError(t, err)
	// The limit belongs to the user namespace that this shell starts in.
	cmd := u.program("sh", "-ec", `echo 0 >/proc/sys/user/max_user_namespaces; exec "$0" run -learn learned.json -- touch ran`, self)
	cmd.SysProcAttr.UidMappings[0].ContainerID = 0
	got := finish(t, cmd)
	assert.Equal(t, 2, got.status)
	assert.Regexp(t, `(?s)cannot isolate.*max_user_namespaces.*-no-isolation`, got.errOut)
	assert.Empty(t, finish(t, u.program("ls")).out)
}

func TestRunRefusesBadInputBeforeItRunsAnything(t *testing.T) {
	u := newUser(t)
	u.write("bad.txt", "a.test\nhttps://b.test\n")
	for flags, want := range map[string]string{
		"-allow a..test":              `-allow: "a..test" has an empty label`,
		"-allow 203.0.113.7:123/udp":  "carries only TCP",
		"-policy bad.txt":             "line 2",
		"-policy missing":             "missing",
		"-policy a -policy b":         "give one file name",
		"-learn no/such/file":         "name a file that you can write",
		"-learn a.json -allow a.test": "remove one of them",
		"-resolver 203.0.113.53:0":    "write a DNS server's address",
	} {
		got := u.run("echo ran", strings.Fields(flags)...)
		assert.Equal(t, result{2, "", got.errOut}, got, flags)
		assert.Contains(t, got.errOut, want)
	}
}
