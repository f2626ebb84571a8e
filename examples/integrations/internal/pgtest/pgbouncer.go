//go:build unix

package pgtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// Behind PgBouncer, a few server connections serve all clients. Transactions use
// them in rotation, so a client that depends on its session fails at once.
const pgBouncerConfig = `[databases]
* = host=%[1]s port=5432 user=postgres

[pgbouncer]
unix_socket_dir = %[1]s
listen_port = 6432
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
ignore_startup_parameters = extra_float_digits
`

// PgBouncer starts PgBouncer in transaction mode, in front of the cluster. It
// returns a function that converts a database's URL to the URL through PgBouncer.
func (c *Cluster) PgBouncer(t testing.TB) (through func(databaseURL string) string) {
	t.Helper()
	program, err := exec.LookPath("/usr/sbin/pgbouncer") // often not on a user's PATH
	if err != nil {
		program = testenv.Program(t, "pgbouncer")
	}
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "pgbouncer.ini"), fmt.Appendf(nil, pgBouncerConfig, c.dir), 0o644))
	log, err := os.Create(filepath.Join(c.dir, "pgbouncer.log"))
	require.NoError(t, err)
	defer log.Close()
	pooler := c.command(program, "pgbouncer.ini")
	pooler.Stderr = log
	require.NoError(t, pooler.Start())
	t.Cleanup(func() {
		_ = pooler.Process.Kill()
		_ = pooler.Wait()
	})

	through = func(databaseURL string) string { return strings.Replace(databaseURL, "port=5432", "port=6432", 1) }
	awaitServer(t, through(c.url("postgres")), log.Name())
	return through
}
