package e2bhttptest_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// server is this library's API, in which teams own sandboxes, behind a fault.
type server struct {
	api     http.Handler
	runtime *sandboxtest.Runtime
	keys    *apikey.Service
	fault   fault
}

func newServer(profile network.Profile, f fault) (*server, error) {
	s := &server{runtime: &sandboxtest.Runtime{}, fault: f}
	sandboxes, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: s.runtime, Pauser: s.runtime, Profile: profile})
	if err != nil {
		return nil, err
	}
	if s.keys, err = apikey.NewService(apikey.Options{Store: apikey.NewMemoryStore(), AdminHash: apikey.Hash(exampletest.AdminKey)}); err != nil {
		return nil, err
	}
	s.api, err = e2bhttp.NewHandler(e2bhttp.Options{
		Sandboxes: sandboxes, Keys: s.keys, Logs: busyGuests{}, TokenKey: network.NewSecret(apikey.NewToken()), Logger: slog.New(slog.DiscardHandler),
		Secrets: secretkit.New(secret.Options{}),
	})
	return s, err
}

func mustServer(t testing.TB, f fault) *server {
	s, err := newServer(withExtensions(), f)
	require.NoError(t, err)
	return s
}

// options reaches the server with no socket, so that many runs are quick.
func (s *server) options() e2bhttptest.Options {
	return e2bhttptest.Options{URL: "http://127.0.0.1:1", APIKey: network.NewSecret(exampletest.AdminKey), HTTPClient: &http.Client{Transport: s}}
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	x := &exchange{Request: r.Clone(r.Context()), server: s}
	if r.Body != nil {
		body, _ := io.ReadAll(r.Body)
		x.body = string(body)
	}
	if s.fault == nil {
		x.forward()
	} else {
		s.fault(x)
	}
	if x.status == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	return &http.Response{StatusCode: x.status, Header: x.header, Body: io.NopCloser(strings.NewReader(x.responseBody)), Request: r}, nil
}

// fault stands between the checks and a correct server.
type fault func(*exchange)

type exchange struct {
	*http.Request
	server *server
	body   string

	status       int
	header       http.Header
	responseBody string
}

func (x *exchange) forward() {
	ctx, cancel := context.WithCancel(x.Context())
	defer cancel()
	r, w := x.Clone(ctx), httptest.NewRecorder()
	r.Body, r.ContentLength = io.NopCloser(strings.NewReader(x.body)), int64(len(x.body))
	x.server.api.ServeHTTP(shortStream{w, cancel}, r)
	x.status, x.header, x.responseBody = w.Code, w.Header(), w.Body.String()
}

// shortStream ends a followed log after the rows that exist.
type shortStream struct {
	http.ResponseWriter
	end func()
}

func (s shortStream) Flush() { s.end() }

// is matches a regular expression against "METHOD /path".
func (x *exchange) is(route *regexp.Regexp) bool {
	return route.MatchString(x.Method + " " + x.URL.Path)
}

// sideRequest sends an extra request about the same sandbox to the server.
func (x *exchange) sideRequest(method, suffix, body string) *exchange {
	other := &exchange{Request: x.Clone(x.Context()), server: x.server, body: body}
	other.Method, other.URL.Path = method, "/sandboxes/"+strings.Split(x.URL.Path, "/")[2]+suffix
	other.Header = http.Header{"X-Api-Key": {exampletest.AdminKey}}
	other.forward()
	return other
}

func before(route string, edit func(*exchange)) fault {
	pattern := regexp.MustCompile(route)
	return func(x *exchange) {
		if x.is(pattern) {
			edit(x)
		}
		x.forward()
	}
}

func after(route string, edit func(*exchange)) fault {
	pattern := regexp.MustCompile(route)
	return func(x *exchange) {
		if x.forward(); x.is(pattern) {
			edit(x)
		}
	}
}

func inRequest(route, pattern, replacement string) fault {
	re := regexp.MustCompile(pattern)
	return before(route, func(x *exchange) { x.body = re.ReplaceAllString(x.body, replacement) })
}

func inResponse(route, pattern, replacement string) fault {
	re := regexp.MustCompile(pattern)
	return after(route, func(x *exchange) { x.responseBody = re.ReplaceAllString(x.responseBody, replacement) })
}

func status(route string, from, to int) fault {
	return after(route, func(x *exchange) {
		if x.status == from {
			x.status = to
		}
	})
}

type fields map[string]json.RawMessage

func fieldsOf(text []byte) fields {
	f := fields{}
	_ = json.NewDecoder(bytes.NewReader(text)).Decode(&f) // a value that is not an object has no fields
	return f
}

// storedNetwork returns the network of the sandbox that x is about.
func (x *exchange) storedNetwork() fields {
	return fieldsOf(fieldsOf([]byte(x.sideRequest(http.MethodGet, "", "").responseBody))["network"])
}

// mergePut gives a PUT the stored fields that it omits.
func mergePut(x *exchange) {
	merged := x.storedNetwork()
	maps.Copy(merged, fieldsOf([]byte(x.body)))
	body, _ := json.Marshal(merged)
	x.body = string(body)
}
