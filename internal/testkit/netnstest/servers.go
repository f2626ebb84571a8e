package netnstest

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// ServerUser is the account on the SSH and PostgreSQL servers.
const ServerUser = "tenant"

// asServerUser returns a function that makes commands which do not run as root.
// PostgreSQL refuses root, and sshd as root would need more users than the namespace has.
func asServerUser(t testing.TB, home string) func(ctx context.Context, args ...string) *exec.Cmd {
	Require(t, "unshare", "mount")
	passwd := filepath.Join(home, "passwd")
	require.NoError(t, os.WriteFile(passwd, []byte(ServerUser+":x:1000:1000::"+home+":/bin/sh\n"), 0o600))
	const script = `mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@"`
	return func(ctx context.Context, args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, "unshare", append([]string{"--mount", "sh", "-c", script, passwd}, args...)...)
	}
}

// SSHServer returns a function that serves one connection with the real sshd,
// and the file of the private key that it accepts.
func SSHServer(t testing.TB) (serve func(net.Conn), keyFile string) {
	t.Helper()
	Require(t, "sshd", "ssh-keygen")
	sshd, err := netns.LookPath("sshd")
	require.NoError(t, err)
	home := t.TempDir()
	command, keyFile := asServerUser(t, home), filepath.Join(home, "key")
	output, err := exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keyFile).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return func(conn net.Conn) {
		socket, err := conn.(*net.TCPConn).File()
		if err != nil {
			return
		}
		defer socket.Close()
		session := command(t.Context(), sshd, "-i", "-E", filepath.Join(home, "log"), "-f", os.DevNull, "-h", keyFile,
			"-o", "AuthorizedKeysFile="+keyFile+".pub", "-o", "StrictModes=no")
		session.Stdin, session.Stdout = socket, socket
		_ = session.Run() // the client reports what failed
	}, keyFile
}

// PostgreSQLServer starts a real server. It returns a function that passes one
// connection to that server, and the path of psql.
func PostgreSQLServer(t testing.TB) (serve func(net.Conn), psql string) {
	t.Helper()
	folders, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(folders) == 0 {
		testenv.Missing(t, "Debian's package postgresql is not installed")
	}
	bin := filepath.Dir(folders[len(folders)-1])
	home, err := os.MkdirTemp("", "pg") // a socket's path must be short
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	command, data := asServerUser(t, home), filepath.Join(home, "data")
	output, err := command(t.Context(), filepath.Join(bin, "initdb"), "--no-sync", "--auth=trust", "--no-locale", data).CombinedOutput()
	require.NoError(t, err, "%s", output)

	server := command(t.Context(), filepath.Join(bin, "postgres"), "-D", data, "-F", "-k", home, "-h", "")
	server.Cancel = func() error { return server.Process.Signal(syscall.SIGQUIT) }
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	require.Eventually(t, func() bool {
		return exec.Command(filepath.Join(bin, "pg_isready"), "-h", home, "-U", ServerUser).Run() == nil
	}, 3*Patience, 20*time.Millisecond)

	return func(conn net.Conn) {
		socket, err := net.Dial("unix", filepath.Join(home, ".s.PGSQL.5432"))
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(socket, conn)
			_ = socket.Close()
		}()
		_, _ = io.Copy(conn, socket)
	}, filepath.Join(bin, "psql")
}
