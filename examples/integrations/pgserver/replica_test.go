//go:build unix

package main

import (
	"bufio"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/pgtest"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/sandbox"
)

const admin = exampletest.AdminKey

func TestMain(m *testing.M) { exampletest.Main(m, main) }

// deployment is one database, for any number of replicas.
type deployment struct {
	*pgtest.Cluster
	url string
	db  *sql.DB
}

func newDeployment(t *testing.T) deployment {
	t.Helper()
	cluster := pgtest.New(t)
	url := cluster.NewDatabase(t, "")
	return deployment{cluster, url, pgtest.Open(t, "pgx", url)}
}

// records reads the table itself, which also holds what the API hides.
func (d deployment) records(t *testing.T) (records []sandbox.Sandbox) {
	t.Helper()
	var text []byte
	require.NoError(t, d.db.QueryRow(
		`SELECT '[' || coalesce(string_agg(record, ',' ORDER BY id), '') || ']' FROM e2bnet_sandboxes`).Scan(&text))
	require.NoError(t, json.Unmarshal(text, &records))
	return records
}

// replica is pgserver in a process of its own.
type replica struct {
	url     string
	client  *http.Client
	process *os.Process
	// wait returns all that the process printed, and how it ended.
	wait func() (string, error)
}

// start is not exampletest.Start, which demands a clean exit.
func (d deployment) start(t *testing.T, args ...string) *replica {
	t.Helper()
	command := exampletest.Command(append([]string{"-listen", "127.0.0.1:0", "-admin-key", admin, "-database", d.url}, args...)...)
	command.SysProcAttr = pgtest.EndsWithTest()
	pipe, err := command.StdoutPipe()
	require.NoError(t, err)
	command.Stderr = command.Stdout
	require.NoError(t, command.Start())

	r := &replica{process: command.Process, client: &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}}
	var printed strings.Builder
	output := io.TeeReader(pipe, &printed)
	for lines := bufio.NewScanner(output); r.url == "" && lines.Scan(); {
		if url, ok := strings.CutPrefix(lines.Text(), "export E2B_API_URL="); ok {
			r.url = url
		}
	}
	r.wait = sync.OnceValues(func() (string, error) {
		_, _ = io.Copy(io.Discard, output)
		err := command.Wait()
		return printed.String(), err
	})
	go func() { _, _ = r.wait() }() // or a full pipe would block it
	t.Cleanup(func() {
		text, _ := r.end(syscall.SIGKILL)
		require.NotContains(t, text, "DATA RACE")
		require.NotContains(t, text, "panic")
	})
	if r.url == "" {
		text, err := r.wait()
		t.Fatalf("pgserver ended with %v:\n%s", err, text)
	}
	return r
}

func (r *replica) end(signal syscall.Signal) (printed string, err error) {
	_ = r.process.Signal(signal) // it may have ended already
	defer r.client.CloseIdleConnections()
	return r.wait()
}

// refusal runs a pgserver that must not start, and returns why it did not.
func refusal(t *testing.T, args ...string) string {
	t.Helper()
	command := exampletest.Command(append([]string{"-listen", "127.0.0.1:0"}, args...)...)
	command.Env = append(command.Env, "E2BNET_ADMIN_KEY=")
	output, err := command.CombinedOutput()
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit)
	require.Equal(t, 1, exit.ExitCode(), "%s", output)
	return string(output)
}

// answer has the status 0 if none came.
type answer struct {
	status int
	header http.Header
	body   string
}

// call makes a request such as "GET /health". Headers are pairs of name and value.
func (r *replica) call(key, request, body string, headers ...string) answer {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequest(method, r.url+path, strings.NewReader(body))
	if err != nil {
		return answer{body: err.Error()}
	}
	req.Header.Set("X-API-Key", key)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	response, err := r.client.Do(req)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{body: err.Error()}
	}
	return answer{response.StatusCode, response.Header, string(text)}
}

func (a answer) must(t *testing.T, status int) answer {
	t.Helper()
	require.Equal(t, status, a.status, a.body)
	return a
}

// view has the fields that the tests read, of sandboxes and keys alike.
type view struct {
	SandboxID, TemplateID, State, TrafficAccessToken string
	Metadata                                         map[string]string
	Network                                          struct{ AllowOut, DenyOut []string }

	ID, Key, Name, TeamName string
}

func decode[T view | []view | []serve.Guest](t *testing.T, a answer) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(a.body), &value), a.body)
	return value
}

func (r *replica) newKey(t *testing.T) view {
	t.Helper()
	return decode[view](t, r.call(admin, "POST /api-keys", `{"name":"test"}`).must(t, 201))
}

func createBody(network string) string {
	return fmt.Sprintf(`{"templateID":"base","timeout":3600,"network":%s}`, network)
}

func (r *replica) create(t *testing.T, key, network string) view {
	t.Helper()
	return decode[view](t, r.call(key, "POST /sandboxes", createBody(network)).must(t, 201))
}

func (r *replica) guests(t *testing.T) []serve.Guest {
	t.Helper()
	return decode[[]serve.Guest](t, r.call(admin, "GET /debug/runtime", "").must(t, 200))
}

// await polls for what another process brings about.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(giveUp), "waited a minute for %s", what)
	}
}

// policy is a number that shows in both lists of a network, so that a mix of two
// is plain to see.
type policy int

func (p policy) allowOut() []string {
	return []string{fmt.Sprintf("2001:db8:a::%x:%x", int(p>>16), int(p&0xffff))}
}
func (p policy) denyOut() []string {
	return []string{strings.Replace(p.allowOut()[0], ":a:", ":d:", 1)}
}

func (p policy) json() string {
	return fmt.Sprintf(`{"allowOut":%q,"denyOut":%q}`, p.allowOut(), p.denyOut())
}
