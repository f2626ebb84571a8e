package e2bhttptest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	maxResponseBytes = 4 << 20
	shownExchanges   = 4
	streamTimeout    = 10 * time.Second
)

// session holds the requests and responses of one check.
type session struct {
	*target
	ctx context.Context

	mu        sync.Mutex
	exchanges []response
	resources []resource
}

func (t *target) session(ctx context.Context) *session { return &session{target: t, ctx: ctx} }

// resource is a sandbox, key or secret to remove, with the API key that may remove it.
type resource struct{ path, key string }

type request struct {
	method, path, body string
	// An empty key means the target's key.
	key     string
	header  http.Header
	chunked bool
	// onHeader, if set, is called before the body is read, which then has streamTimeout to end.
	onHeader func()
}

// earlyExit ends a check early. It is a panic value that runCheck recovers.
type earlyExit struct {
	status Status
	detail string
}

func (*session) fail(format string, args ...any) {
	panic(earlyExit{Fail, fmt.Sprintf(format, args...)})
}

func (*session) unsupported(format string, args ...any) {
	panic(earlyExit{NotSupported, fmt.Sprintf(format, args...)})
}

// runCheck runs a check, and removes what the check created.
func (s *session) runCheck(run func(*session)) (result Result) {
	defer s.cleanUp()
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case earlyExit:
			if result = (Result{Status: cause.status, Detail: s.redactor.line(cause.detail)}); cause.status == Fail {
				result.Transcript = s.transcript()
			}
		default:
			panic(cause)
		}
	}()
	run(s)
	return Result{Status: Pass}
}

func (s *session) transcript() string {
	var lines []string
	for _, a := range s.exchanges[max(len(s.exchanges)-shownExchanges, 0):] {
		sent := fmt.Sprint("> ", a.method, " ", a.path, headers(a.request.header, "If-Match", "Idempotency-Key"))
		if a.key != "" && a.key != s.key {
			sent += " [with another key]"
		}
		got := "< no response"
		if a.status != 0 {
			got = fmt.Sprint("< ", a.status, headers(a.header, "Etag", "X-Next-Token", "X-Total-Running", "Location", "Network-Warning"), " ", a.body)
		}
		lines = append(lines, s.redactor.line(sent+" "+a.request.body), s.redactor.line(got))
	}
	return strings.Join(lines, "\n")
}

func headers(header http.Header, names ...string) (text string) {
	for _, name := range names {
		if value := header.Get(name); value != "" {
			text += " [" + name + ": " + value + "]"
		}
	}
	return text
}

func (s *session) do(method, path, body string) response {
	return s.send(request{method: method, path: path, body: body})
}

// send fails the check if no response arrives.
func (s *session) send(r request) response {
	a, err := s.try(r)
	if err != nil {
		s.fail("no response: %v", err)
	}
	return a
}

// try waits and retries after a 429, because a rate limit says nothing about
// conformance. It is safe for concurrent use.
func (s *session) try(r request) (response, error) {
	const maxTries, maxWait = 4, 30
	for tries := 1; ; tries++ {
		if err := s.ctx.Err(); err != nil {
			return response{}, err
		}
		a, err := s.roundTrip(r)
		s.record(a)
		if err != nil || a.status != http.StatusTooManyRequests || tries == maxTries {
			return a, err
		}
		wait, err := strconv.Atoi(a.header.Get("Retry-After"))
		if err != nil {
			wait = tries
		}
		select {
		case <-time.After(time.Duration(min(max(wait, 0), maxWait)) * time.Second):
		case <-s.ctx.Done():
		}
	}
}

func (s *session) roundTrip(r request) (response, error) {
	a, ctx := response{request: r}, s.ctx
	if r.method == http.MethodPost {
		ctx = context.WithoutCancel(ctx) // only the response says what to remove
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	out, err := http.NewRequestWithContext(ctx, r.method, s.url+r.path, strings.NewReader(r.body))
	if err != nil {
		return a, err
	}
	out.Header.Set("X-Api-Key", cmp.Or(r.key, s.key))
	if r.body != "" {
		out.Header.Set("Content-Type", "application/json")
	}
	maps.Copy(out.Header, r.header)
	if r.chunked {
		out.ContentLength = -1
	}
	in, err := s.http.Do(out)
	if err != nil {
		return a, err
	}
	defer in.Body.Close()
	if r.onHeader != nil && in.StatusCode == http.StatusOK {
		r.onHeader()
		defer time.AfterFunc(streamTimeout, func() { cancel(errors.New("the stream does not end")) }).Stop()
	}
	body, err := io.ReadAll(io.LimitReader(in.Body, maxResponseBytes))
	a.status, a.header, a.body = in.StatusCode, in.Header, string(body)
	return a, err
}

// record stores an exchange and any resource that it created, even by mistake.
func (s *session) record(a response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exchanges = append(s.exchanges, a)
	s.redactor.collect(a.body)
	if a.method != http.MethodPost || a.status/100 != 2 {
		return
	}
	if id := a.text("sandboxID"); id != "" && strings.HasSuffix(a.path, "/sandboxes") {
		s.created++
		s.resources = append(s.resources, resource{sandboxPath(id), a.key})
	} else if id := a.text("id"); id != "" && a.path == "/api-keys" {
		s.resources = append(s.resources, resource{"/api-keys/" + url.PathEscape(id), a.key})
	} else if id := a.text("secretID"); id != "" && a.path == "/secrets" {
		s.resources = append(s.resources, resource{secretPath(id), a.key})
	}
}

func (s *session) cleanUp() {
	s.ctx = context.WithoutCancel(s.ctx)
	for _, m := range slices.Backward(s.resources) {
		a, _ := s.try(request{method: http.MethodDelete, path: m.path, key: m.key})
		if path := s.redactor.line(m.path); a.status/100 != 2 && a.status != http.StatusNotFound && !slices.Contains(s.leftovers, path) {
			s.leftovers = append(s.leftovers, path)
		}
	}
}

// sweep removes the sandboxes whose create got no usable response. It returns the
// paths of everything that could not be removed.
func (t *target) sweep(ctx context.Context) []string {
	t.session(context.WithoutCancel(ctx)).runCheck(func(s *session) {
		for _, item := range s.do(http.MethodGet, "/v2/sandboxes?"+metadataFilter(runIDKey, s.runID), "").items() {
			// The server may ignore the filter, and list sandboxes that are not ours.
			if id := item.text("sandboxID"); id != "" && item.text("metadata", runIDKey) == s.runID {
				s.resources = append(s.resources, resource{path: sandboxPath(id)})
			}
		}
	})
	return t.leftovers
}
