package main

import (
	"archive/zip"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
)

const (
	// asNetcheck makes a copy of the test program act as netcheck.
	asNetcheck = "E2BNET_TEST_AS_NETCHECK"
	// kernelLacks makes that copy meet a kernel with no "landlock", or no "nftables".
	kernelLacks = "E2BNET_TEST_KERNEL_LACKS"
)

func TestMain(m *testing.M) {
	if os.Getenv(asNetcheck) == "" {
		netnstest.Main(m)
		return
	}
	switch os.Getenv(kernelLacks) {
	case "landlock":
		failCalls(unix.SYS_LANDLOCK_CREATE_RULESET, unix.LANDLOCK_CREATE_RULESET_VERSION, unix.ENOSYS)
	case "nftables":
		failCalls(unix.SYS_SOCKET, unix.NETLINK_NETFILTER, unix.EPROTONOSUPPORT)
	}
	main()
}

// failCalls makes a system call fail when its third argument has a value.
func failCalls(number, third uint32, errno unix.Errno) {
	const load, jumpIfEqual, result = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: load}, {Code: jumpIfEqual, K: number, Jf: 3}, {Code: load, K: 32}, {Code: jumpIfEqual, K: third, Jf: 1},
		{Code: result, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}, {Code: result, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		panic(errno)
	}
}

const serverIP, resolverAddress = "203.0.113.1", "203.0.113.53:53"

// user is user 1000, who has no capabilities, on a machine that is linked to a small internet.
type user struct {
	t    testing.TB
	home string
	self string // netcheck
	env  []string

	internet *internet.Internet
	zone     internet.Zone
	git      *netnstest.GitServer
	mux      *http.ServeMux
}

func newUser(t testing.TB, programs ...string) *user {
	netnstest.Require(t, programs...)
	self, err := os.Executable()
	require.NoError(t, err)
	u := &user{t: t, home: t.TempDir(), self: self}
	u.env = []string{
		asNetcheck + "=1", "GORACE=atexit_sleep_ms=0", "PATH=" + os.Getenv("PATH"), "HOME=" + u.home, "TMPDIR=" + t.TempDir(), "NETCHECK=" + self,
		"GIT_CONFIG_NOSYSTEM=1", "GOPROXY=https://go.test", "GOSUMDB=off", "GOFLAGS=-modcacherw", "GOTOOLCHAIN=local", "GOENV=off",
		"npm_config_registry=https://npm.test", "npm_config_audit=false", "npm_config_update_notifier=false", "npm_config_fetch_retries=0",
		"PIP_CONFIG_FILE=" + os.DevNull, "PIP_INDEX_URL=https://pip.test/", "PIP_RETRIES=0", "PIP_DISABLE_PIP_VERSION_CHECK=1",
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

// asRoot runs a script as root, with mounts of its own.
func (u *user) asRoot(script string) result {
	cmd := u.program("sh", "-ec", script)
	cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWNS
	cmd.SysProcAttr.UidMappings[0].ContainerID = 0
	return finish(u.t, cmd)
}

func (u *user) command(flags []string, script string) *exec.Cmd {
	return u.program(u.self, append(append([]string{"run", "-resolver", resolverAddress}, flags...), "--", "sh", "-ec", script)...)
}

type result struct {
	status      int
	out, errOut string
}

func finish(t testing.TB, cmd *exec.Cmd) result {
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

// serveInternet starts the servers, whose root the user trusts through SSL_CERT_FILE alone.
func (u *user) serveInternet() {
	t, names := u.t, []string{"web.test", "git.test", "npm.test", "go.test", "pip.test", "other.test"}
	u.internet, u.git, u.mux = netnstest.Internet(t), netnstest.NewGitServer(t), http.NewServeMux()
	for _, name := range names {
		u.zone.Set(name, serverIP)
	}
	u.git.Add("app.git", map[string]string{"README": "from git\n"})
	u.mux.Handle("git.test/", u.git)
	u.mux.Handle("npm.test/", netnstest.NPMRegistry(t, "tool"))
	u.mux.HandleFunc("go.test/", serveGoModule)
	u.mux.HandleFunc("pip.test/", serveWheel)
	u.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "from %s%s%s\n", r.Host, r.Header.Get("X-Key"), r.Header.Get("Proxy-Authorization"))
	})
	certificate, root, err := internet.Certificate(names...)
	require.NoError(t, err)
	in := u.internet
	for _, err := range []error{in.ServeDNS(resolverAddress, &u.zone), in.ServeHTTPS(":443", certificate, u.mux), in.ServeHTTP(":80", u.mux), in.ServeHTTP(":8080", u.mux)} {
		require.NoError(t, err)
	}
	u.env = append(u.env, "SSL_CERT_FILE="+u.write("root.pem", string(root)))
}

func serveGoModule(w http.ResponseWriter, r *http.Request) {
	const goMod = "module example.test/lib\n"
	switch r.URL.Path {
	case "/example.test/lib/@v/v1.0.0.info":
		_, _ = io.WriteString(w, `{"Version":"v1.0.0"}`)
	case "/example.test/lib/@v/v1.0.0.mod":
		_, _ = io.WriteString(w, goMod)
	case "/example.test/lib/@v/v1.0.0.zip":
		writeZip(w, map[string]string{"example.test/lib@v1.0.0/go.mod": goMod})
	default:
		http.NotFound(w, r)
	}
}

func serveWheel(w http.ResponseWriter, r *http.Request) {
	const wheel = "tool-1.0-py3-none-any.whl"
	if !strings.HasSuffix(r.URL.Path, wheel) {
		_, _ = fmt.Fprintf(w, "<!DOCTYPE html><html><body><a href=%q>%[1]s</a></body></html>", wheel)
		return
	}
	writeZip(w, map[string]string{
		"tool-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tool\nVersion: 1.0\n",
		"tool-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nTag: py3-none-any\n",
	})
}

func writeZip(w io.Writer, files map[string]string) {
	archive := zip.NewWriter(w)
	for name, text := range files {
		file, _ := archive.Create(name)
		_, _ = io.WriteString(file, text)
	}
	_ = archive.Close()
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

// learned returns the entries of learned.json.
func (u *user) learned() []string {
	update, err := network.Profile{Features: ^network.Features(0)}.ParseUpdate([]byte(u.read("learned.json")))
	require.NoError(u.t, err)
	assert.Equal(u.t, []string{network.AllTraffic}, update.DenyOut)
	return update.AllowOut
}
