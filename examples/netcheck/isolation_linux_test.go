package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

func TestOnlyWhatIsAllowedLeaves(t *testing.T) {
	u := newUser(t, "curl", "python3", "busybox")
	u.serveInternet()
	var datagrams atomic.Int32
	require.NoError(t, u.internet.ServeUDP(":123", func([]byte) []byte { datagrams.Add(1); return nil }))

	got := u.run(`curl -fs http://203.0.113.7/ http://203.0.113.7:8080/ 'http://[2001:db8::7]/' http://10.20.30.40/ http://203.0.113.8/
		busybox nslookup -type=txt data.example 203.0.113.53 >/dev/null || true
		python3 -c 'import socket as s; c = s.socket(type=s.SOCK_DGRAM); c.connect(("203.0.113.8", 123)); c.send(b"x"); c.settimeout(60); c.recv(1)' 2>&1 | tail -1`,
		"-allow", "203.0.113.8")
	assert.Regexp(t, "^from 203.0.113.8\n.*Error: \\[Errno", got.out)
	for _, want := range []string{
		`denied 203.0.113.7:8080; to allow it, add the entry "203.0.113.7:8080"`, "denied 203.0.113.7:80;", "denied [2001:db8::7]:80;",
		"-service NAME:80=10.20.30.40:80", deniedLookup("data.example"), "denied UDP to 203.0.113.8:123",
	} {
		assert.Contains(t, got.errOut, want)
	}
	assert.Empty(t, u.zone.Asked())
	assert.Zero(t, datagrams.Load())

	// 192.0.2.253 is the test's own end of the link.
	assert.Contains(t, u.run("curl -s http://192.0.2.253/", "-learn", "learned.json").errOut, "this machine's own")
	assert.Empty(t, u.learned())
	assert.Contains(t, u.run(`python3 -c 'import socket; socket.socket(40)'`).errOut, "not supported", "AF_VSOCK")
}

// standIn listens on a Unix socket, and greets each caller.
func standIn(t *testing.T, path string) (calls *atomic.Int32) {
	listener, err := net.Listen("unix", path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	calls = new(atomic.Int32)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			calls.Add(1)
			_, _ = io.WriteString(conn, filepath.Base(path))
			_ = conn.Close()
		}
	}()
	return calls
}

// shortDir returns a directory whose name leaves room in a socket's address.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

const callSockets = `import socket, sys
own = socket.socket(socket.AF_UNIX)
own.bind("own")
own.listen()
for path in ["own"] + sys.argv[1:]:
	if socket.socket(socket.AF_UNIX).connect_ex(path.replace("@", "\0")) == 0: print(path.split("/")[-1])`

func TestTheMachinesSocketsAreOutOfReach(t *testing.T) {
	netnstest.Require(t)
	standIn(t, "@abstract")
	for _, lacks := range []string{"", "landlock"} {
		u, dir := newUser(t, "python3"), shortDir(t)
		u.env = append(u.env, kernelLacks+"="+lacks)
		for _, name := range []string{"docker.sock", "session bus", "agent", "temporary"} {
			standIn(t, filepath.Join(dir, name))
		}
		require.NoError(t, os.Rename(dir+"/temporary", dir+"/control"))
		require.NoError(t, os.Symlink(dir+"/docker.sock", u.home+"/link"))
		script := fmt.Sprintf(`rm -f own; python3 %s %s/* link @abstract`, u.write("call.py", callSockets), dir)

		assert.Equal(t, "own\nagent\ncontrol\ndocker.sock\nsession bus\nlink\n@abstract\n", finish(t, u.program("sh", "-c", script)).out, "outside")
		assert.Equal(t, result{0, "own\n", ""}, u.run(script), lacks)
		assert.Equal(t, result{0, "own\ndocker.sock\nlink\n", ""}, u.run(script, "-unix-socket", "link"), lacks)
	}
}

func TestASocketThatAppearsLaterIsOutOfReach(t *testing.T) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	for _, lacks := range []string{"", "landlock"} {
		u, path := newUser(t, "python3"), shortDir(t)+"/late"
		u.env = append(u.env, kernelLacks+"="+lacks)
		script := "echo; read go; "
		if lacks != "" || errno != 0 || abi < 9 { // the guard takes a moment
			script += "for i in $(seq 600); do test -S " + path + " || break; sleep 0.1; done; "
		}
		cmd := u.command(nil, script+"python3 "+u.write("call.py", callSockets)+" "+path)
		in, err := cmd.StdinPipe()
		require.NoError(t, err)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		_, err = out.Read(make([]byte, 1))
		require.NoError(t, err)
		standIn(t, path)
		_, _ = io.WriteString(in, "\n")
		reached, _ := io.ReadAll(out)
		require.NoError(t, cmd.Wait())
		assert.Equal(t, "own\n", string(reached), lacks)
	}
}

func TestALookupDoesNotLeaveThroughNscd(t *testing.T) {
	u, path := newUser(t, "getent", "mount"), shortDir(t)+"/nscd"
	calls := standIn(t, path)
	setUp := "mount -t tmpfs none /var/run; mkdir /var/run/nscd; ln -s " + path + " /var/run/nscd/socket; "
	got := u.asRoot(setUp + "$NETCHECK run -resolver " + resolverAddress + " -- getent ahosts other.example.net")
	assert.Contains(t, got.errOut, deniedLookup("other.example.net"))
	assert.Zero(t, calls.Load())
	u.asRoot(setUp + "getent ahosts localhost")
	assert.NotZero(t, calls.Load(), "outside")
}

func TestRootCannotLeaveOrChangeTheRules(t *testing.T) {
	u := newUser(t, "curl", "nsenter", "umount", "ip", "nft")
	u.serveInternet()
	u.write("try.sh", `router=$(grep -l '^netcheck (router)' $(grep -sl "^PPid:.$PPID$" /proc/[0-9]*/status | sed s/status/cmdline/) 2>/dev/null | cut -d/ -f3)
		test -d /proc/"$router"/net || echo no router
		for attempt in "nsenter -t $PPID -n true" "nsenter -t $router -n true" "cat /proc/$router/environ" "ls /proc/$PPID/root/" \
			"ip link set eth0 down" "nft flush ruleset" "umount /etc/resolv.conf" "curl -fs http://203.0.113.7/"; do
			if $attempt >/dev/null 2>&1; then echo "$attempt"; fi
		done
		curl -fs http://web.test/`)
	assert.Equal(t, "from web.test\n", u.asRoot("$NETCHECK run -resolver "+resolverAddress+" -allow web.test -- sh try.sh").out)
}

func TestTheProxyTakesOverWhereTheKernelCannotCapture(t *testing.T) {
	u := newUser(t, "curl")
	u.serveInternet()
	u.env = append(u.env, kernelLacks+"=nftables", "no_proxy=*")
	const script = "curl -fsS https://web.test/; curl -fs http://other.test/ || true; curl -fs --noproxy '*' http://" + serverIP + "/ || echo confined"
	got := u.run(script, "-allow", "GET https://web.test/", "-allow", serverIP)
	assert.Equal(t, "from web.test\nconfined\n", got.out)
	assert.Contains(t, got.errOut, "cannot capture traffic")
	assert.Contains(t, got.errOut, `denied other.test:80; to allow it, add the entry "other.test"`)

	got = u.run(script+`; curl -s -o /dev/null -w '%{http_code}' -x "${http_proxy#*@}" http://web.test/`, "-no-isolation", "-allow", "web.test")
	assert.Equal(t, "from web.test\nfrom "+serverIP+"\n407", got.out)
	assert.Contains(t, got.errOut, "not confined")
}

func TestRunRefusesWhereItCannotIsolate(t *testing.T) {
	u := newUser(t)
	// Each limit belongs to the user namespace that the shell starts in.
	for _, limit := range []string{"0 >/proc/sys/user/max_user_namespaces", "1 >/proc/sys/user/max_net_namespaces"} {
		got := u.asRoot("echo " + limit + `; exec $NETCHECK run -learn learned.json -- touch ran`)
		assert.Equal(t, 2, got.status)
		assert.Regexp(t, `(?s)cannot isolate.*max_user_namespaces.*-no-isolation`, got.errOut)
		assert.Empty(t, finish(t, u.program("ls")).out)
	}
}
