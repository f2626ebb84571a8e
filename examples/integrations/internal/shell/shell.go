//go:build unix

// Package shell runs the commands of the docs, from the top of the repository.
package shell

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
)

func command(script string, env []string) *exec.Cmd {
	sh := exec.Command("sh", "-ec", script)
	sh.Dir, sh.Env = docs.Root(), append(os.Environ(), env...)
	return sh
}

// Run returns what a script prints, and fails the test if it fails.
func Run(t *testing.T, script string, env ...string) string {
	t.Helper()
	output, err := command(script, env).CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, output)
	return string(output)
}

// Start runs a script that starts a server, until the test ends. It returns what
// that prints up to the curl command with which it announces itself.
func Start(t *testing.T, script string, env ...string) string {
	t.Helper()
	sh := command(script, env)
	sh.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // "go run" passes no signal on
	pipe, err := sh.StdoutPipe()
	require.NoError(t, err)
	sh.Stderr = sh.Stdout
	require.NoError(t, sh.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-sh.Process.Pid, syscall.SIGKILL)
		_, _ = io.Copy(io.Discard, pipe) // it ends with the last of them
		_ = sh.Wait()
	})
	var printed string
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		if printed += lines.Text() + "\n"; strings.HasPrefix(lines.Text(), "curl ") {
			return printed
		}
	}
	t.Fatalf("%s\nended with:\n%s", script, printed)
	return ""
}
