//go:build unix

// Package pgtest gives a test a PostgreSQL cluster of its own, which it may
// stop, crash and freeze. The cluster listens only on a socket in a private
// folder, and is deleted with the test.
package pgtest

import (
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// nobody is the user that runs the servers when the test runs as root, because
// PostgreSQL and PgBouncer refuse to run as root.
const nobody = 65534

// Cluster is one PostgreSQL server.
type Cluster struct {
	bin, dir  string
	settings  []string
	server    *exec.Cmd // nil while stopped
	databases atomic.Int64
}

// New creates a cluster and starts it. Each setting is "name=value". The default
// is "fsync=off", because no test simulates a power failure.
func New(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	c := &Cluster{bin: programs(t), settings: append([]string{"listen_addresses=", "fsync=off"}, settings...)}
	// Not t.TempDir: a socket's path must be short, and open to the server's user.
	var err error
	c.dir, err = os.MkdirTemp("/tmp", "e2bnet-pg-")
	require.NoError(t, err)
	t.Cleanup(func() {
		c.Crash(t)
		require.NoError(t, os.RemoveAll(c.dir))
	})
	if os.Getuid() == 0 {
		require.NoError(t, os.Chown(c.dir, nobody, nobody))
	}
	output, err := c.command(filepath.Join(c.bin, "initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync").CombinedOutput()
	require.NoError(t, err, "%s", output)
	c.Start(t)
	return c
}

// programs returns the folder of PostgreSQL's programs.
func programs(t testing.TB) string {
	t.Helper()
	if path, err := exec.LookPath("initdb"); err == nil {
		path, err = filepath.EvalSymlinks(path)
		require.NoError(t, err)
		return filepath.Dir(path)
	}
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		testenv.Missing(t, "PostgreSQL's initdb is neither on PATH nor in /usr/lib/postgresql/*/bin")
	}
	return filepath.Dir(found[len(found)-1])
}

func (c *Cluster) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = c.dir, []string{"LC_ALL=C"}, EndsWithTest()
	if os.Getuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

// Start starts a stopped cluster, and waits until it accepts connections.
func (c *Cluster) Start(t testing.TB) {
	t.Helper()
	log, err := os.Create(filepath.Join(c.dir, "log"))
	require.NoError(t, err)
	defer log.Close()
	// Not through pg_ctl, whose server would outlive a test that is killed.
	server := c.command(filepath.Join(c.bin, "postgres"), "-D", "data", "-k", c.dir)
	for _, setting := range c.settings {
		server.Args = append(server.Args, "-c", setting)
	}
	server.Stderr = log
	require.NoError(t, server.Start())
	c.server = server

	awaitServer(t, c.url("postgres"), log.Name())
}

func awaitServer(t testing.TB, databaseURL, logFile string) {
	t.Helper()
	db := Open(t, "pgx", databaseURL)
	defer db.Close()
	for giveUp := time.Now().Add(time.Minute); db.Ping() != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			text, _ := os.ReadFile(logFile)
			t.Fatalf("the server did not start:\n%s", text)
		}
	}
}

// Stop shuts the cluster down as an operator would.
func (c *Cluster) Stop(t testing.TB) { c.end(t, syscall.SIGINT) }

// Crash stops the cluster with no checkpoint, so that Start has to recover it.
func (c *Cluster) Crash(t testing.TB) { c.end(t, syscall.SIGQUIT) }

func (c *Cluster) end(t testing.TB, signal syscall.Signal) {
	t.Helper()
	if c.server != nil {
		require.NoError(t, c.server.Process.Signal(signal))
		_ = c.server.Wait()
		c.server = nil
	}
}

// Freeze makes the cluster hang: it accepts connections and statements, and
// processes them only after thaw is called.
func (c *Cluster) Freeze(t testing.TB) (thaw func()) {
	t.Helper()
	db := Open(t, "pgx", c.url("postgres"))
	defer db.Close()
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()

	var frozen []int
	thaw = sync.OnceFunc(func() {
		for _, pid := range frozen {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	})
	t.Cleanup(thaw)
	freeze := func(pid int) {
		if syscall.Kill(pid, syscall.SIGSTOP) == nil { // an error means that the process has just exited
			frozen = append(frozen, pid)
		}
	}
	freeze(c.server.Process.Pid) // first, so that it starts no more processes
	rows, err := conn.QueryContext(t.Context(), "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var pid int
		require.NoError(t, rows.Scan(&pid))
		freeze(pid)
	}
	require.NoError(t, rows.Err())
	return thaw
}

// NewDatabase makes an empty database and returns its URL, which has a query string.
// Options are those of CREATE DATABASE.
func (c *Cluster) NewDatabase(t testing.TB, options string) string {
	t.Helper()
	db := Open(t, "pgx", c.url("postgres"))
	defer db.Close()
	name := fmt.Sprint("test", c.databases.Add(1))
	_, err := db.Exec("CREATE DATABASE " + name + " TEMPLATE template0 " + options)
	require.NoError(t, err)
	return c.url(name)
}

func (c *Cluster) url(database string) string {
	return "postgres:///" + database + "?user=postgres&port=5432&sslmode=disable&host=" + url.QueryEscape(c.dir)
}

// Client runs one of PostgreSQL's client programs, such as pg_dump, on a
// database, and returns its output.
func (c *Cluster) Client(t testing.TB, program, databaseURL string, args ...string) string {
	t.Helper()
	output, err := exec.Command(filepath.Join(c.bin, program), append(args, "--dbname", databaseURL)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// Open returns a pool that is closed with the test.
func Open(t testing.TB, driver, databaseURL string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, databaseURL)
	require.NoError(t, err)
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	t.Cleanup(func() { _ = db.Close() })
	return db
}
