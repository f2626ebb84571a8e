package e2bclient_test

import (
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

const adminKey = "e2b_00112233445566778899aabbccddeeff00112233"

// TestMain points the default URL, which is E2B's cloud, at a server on
// loopback. The examples use that one.
func TestMain(m *testing.M) {
	server := httptest.NewServer(newAPI(&sandboxtest.Runtime{}))
	for name, value := range map[string]string{"E2B_API_URL": server.URL, "E2B_API_KEY": adminKey, "E2B_DOMAIN": "localhost"} {
		if err := os.Setenv(name, value); err != nil {
			log.Fatal(err)
		}
	}
	defer server.Close()
	m.Run()
}

func newAPI(runtime *sandboxtest.Runtime) http.Handler {
	sandboxes := must(sandbox.NewService(sandbox.Options{
		Store: sandbox.NewMemoryStore(), Runtime: runtime, Pauser: runtime, SupportsDiskOnly: true, SupportsAutoResume: true, Profile: network.E2B(),
	}))
	keys := must(apikey.NewService(apikey.Options{Store: apikey.NewMemoryStore(), AdminHash: apikey.Hash(adminKey)}))
	return must(e2bhttp.NewHandler(e2bhttp.Options{
		Sandboxes: sandboxes, Keys: keys, Logs: &logs, TokenKey: network.NewSecret(apikey.NewToken()), Logger: slog.New(slog.DiscardHandler),
		Domain: "localhost", Secrets: secretkit.New(secret.Options{}),
	}))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func clientOf(t *testing.T, handler http.Handler) *e2bclient.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return must(e2bclient.New(e2bclient.Options{APIURL: server.URL + "/kruise/api"}))
}

func create(t *testing.T, client *e2bclient.Client, o e2bclient.CreateOptions) string {
	t.Helper()
	sb, err := client.Create(t.Context(), o)
	require.NoError(t, err)
	return sb.ID
}

// script is a transport that opens no socket. It gives its replies in order,
// and then repeats the last.
type script struct {
	replies  []reply
	requests []*http.Request
	bodies   []string
	times    []time.Time
}

type reply struct {
	status int
	header string // "Name: value" on each line
	body   string
	err    error
}

func scripted(replies ...reply) (*e2bclient.Client, *script) {
	s := &script{replies: replies}
	return must(e2bclient.New(e2bclient.Options{HTTPClient: &http.Client{Transport: s}})), s
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	next := s.replies[min(len(s.requests), len(s.replies)-1)]
	var body []byte
	if r.Body != nil {
		body = must(io.ReadAll(r.Body))
	}
	s.requests, s.bodies, s.times = append(s.requests, r), append(s.bodies, string(body)), append(s.times, time.Now())
	if next.err != nil {
		return nil, next.err
	}
	header := http.Header{}
	for line := range strings.Lines(next.header) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		header.Set(name, value)
	}
	return &http.Response{StatusCode: next.status, Header: header, Body: io.NopCloser(strings.NewReader(next.body)), Request: r}, nil
}

func (r reply) String() string { return fmt.Sprint(r.status, " ", r.header, " ", r.err) }

const someSandbox = `{"sandboxID":"abc","state":"running"}`
