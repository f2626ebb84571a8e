package netnstest

import (
	"bytes"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// GitServer is an [http.Handler] that serves repositories over git's smart HTTP
// protocol, with the real git http-backend. Anyone may fetch and push.
type GitServer struct {
	t         testing.TB
	git, root string
}

// NewGitServer returns a server with no repositories.
func NewGitServer(t testing.TB) *GitServer {
	t.Helper()
	return &GitServer{t: t, git: testenv.Program(t, "git"), root: t.TempDir()}
}

// Add creates a repository at a path such as "acme/app.git". Its branch main has
// one commit with the given files, by name.
func (s *GitServer) Add(repository string, files map[string]string) {
	s.t.Helper()
	work, bare := s.t.TempDir(), filepath.Join(s.root, repository)
	for name, text := range files {
		require.NoError(s.t, os.WriteFile(filepath.Join(work, name), []byte(text), 0o600))
	}
	s.run(work, "init", "--initial-branch=main")
	s.run(work, "add", ".")
	s.run(work, "commit", "--allow-empty", "--message=First commit")
	s.run(work, "clone", "--bare", "--config=http.receivepack=true", ".", bare)
}

// LastSubject returns the subject of the last commit on a repository's branch main.
func (s *GitServer) LastSubject(repository string) string {
	s.t.Helper()
	return s.run(filepath.Join(s.root, repository), "log", "-1", "--format=%s", "main")
}

func (s *GitServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Git sends a large push in chunks, and CGI needs the length first.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r = r.Clone(r.Context())
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	backend := cgi.Handler{
		Path: s.git, Args: []string{"http-backend"},
		Env: append(gitEnv(), "GIT_PROJECT_ROOT="+s.root, "GIT_HTTP_EXPORT_ALL=1"),
	}
	backend.ServeHTTP(w, r)
}

func (s *GitServer) run(dir string, args ...string) string {
	s.t.Helper()
	cmd := exec.Command(s.git, args...)
	cmd.Dir, cmd.Env = dir, append(gitEnv(), "PATH="+os.Getenv("PATH"))
	output, err := cmd.CombinedOutput()
	require.NoError(s.t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

// gitEnv makes git independent of the machine's settings.
func gitEnv() []string {
	return []string{
		"GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.org",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.org",
	}
}
