package netnstest

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
)

// Shell runs real clients in a namespace, with a resolv.conf and a home
// directory of their own. The clients inherit only PATH, because the machine's
// proxy and registry settings would send them elsewhere.
type Shell struct {
	// Dir is the home directory and the working directory.
	Dir string
	// Env has extra variables, each as "NAME=value".
	Env []string

	namespace  netns.Namespace
	resolvConf string
}

// NewShell returns a Shell whose /etc/resolv.conf has the given text.
func NewShell(t testing.TB, ns netns.Namespace, resolvConf string) *Shell {
	t.Helper()
	Require(t, "unshare", "mount", "timeout")
	s := &Shell{Dir: t.TempDir(), namespace: ns, resolvConf: filepath.Join(t.TempDir(), "resolv.conf")}
	require.NoError(t, os.WriteFile(s.resolvConf, []byte(resolvConf+"\n"), 0o600))
	return s
}

// Trust makes curl, git and Node.js trust the certificates in the PEM files.
func (s *Shell) Trust(t testing.TB, files ...string) {
	t.Helper()
	var roots []byte
	for _, file := range files {
		root, err := os.ReadFile(file)
		require.NoError(t, err)
		roots = append(roots, root...)
	}
	bundle := filepath.Join(t.TempDir(), "roots.pem")
	require.NoError(t, os.WriteFile(bundle, roots, 0o600))
	s.Env = append(s.Env, "CURL_CA_BUNDLE="+bundle, "GIT_SSL_CAINFO="+bundle, "NODE_EXTRA_CA_CERTS="+bundle)
}

// Run returns the output and error output of a program.
func (s *Shell) Run(program string, args ...string) (string, error) {
	const prepare = `mount --bind "$0" /etc/resolv.conf && cd "$1" && shift && exec "$@"`
	command := []string{
		"--mount", "sh", "-c", prepare, s.resolvConf, s.Dir,
		"timeout", strconv.Itoa(int(3 * Patience.Seconds())),
		"env", "-i", "PATH=" + os.Getenv("PATH"), "HOME=" + s.Dir,
		"npm_config_audit=false", "npm_config_fund=false", "npm_config_update_notifier=false", "npm_config_fetch_retries=0",
	}
	command = append(append(command, gitEnv()...), s.Env...)
	return s.namespace.Run("unshare", append(append(command, program), args...)...)
}

// MustRun is Run for a program that must succeed.
func (s *Shell) MustRun(t testing.TB, program string, args ...string) string {
	t.Helper()
	output, err := s.Run(program, args...)
	require.NoError(t, err)
	return output
}
