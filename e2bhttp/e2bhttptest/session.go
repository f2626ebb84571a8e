package e2bhttptest

import (
	"cmp"
	"context"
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
	maxAnswerBytes = 4 << 20
	shownExchanges = 4
)

// session is one check's talk with the server.
type session struct {
	*target
	ctx context.Context

	mu        sync.Mutex
	exchanges []answer
	made      []made
}

func (t *target) session(ctx context.Context) *session { return &session{target: t, ctx: ctx} }

// made is a sandbox or key to remove, with the key that may.
type made struct{ path, key string }

type request struct {
	method, path, body string
	// key is the target's, if empty.
	key     string
	header  http.Header
	chunked bool
}

// verdict ends a check early, as a panic that judge recovers.
type verdict struct {
	status Status
	detail string
}

func (*session) fail(format string, args ...any) { panic(verdict{Fail, fmt.Sprintf(format, args...)}) }

func (*session) unsupported(format string, args ...any) {
	panic(verdict{NotSupported, fmt.Sprintf(format, args...)})
}

// judge runs a check, and removes what it has made.
func (s *session) judge(run func(*session)) (result Result) {
	defer s.cleanUp()
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case verdict:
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
		got := "< no answer"
		if a.status != 0 {
			got = fmt.Sprint("< ", a.status, headers(a.header, "Etag", "X-Next-Token", "X-Total-Running", "Location"), " ", a.body)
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

func (s *session) do(method, path, body string) answer {
	return s.send(request{method: method, path: path, body: body})
}

// send fails the check if no answer comes.
func (s *session) send(r request) answer {
	a, err := s.try(r)
	if err != nil {
		s.fail("no answer: %v", err)
	}
	return a
}

// try waits out a rate limit, which says nothing about conformance. It is safe
// for concurrent use.
func (s *session) try(r request) (answer, error) {
	const mostTries, longestWait = 4, 30
	for tries := 1; ; tries++ {
		if err := s.ctx.Err(); err != nil {
			return answer{}, err
		}
		a, err := s.roundTrip(r)
		s.note(a)
		if err != nil || a.status != http.StatusTooManyRequests || tries == mostTries {
			return a, err
		}
		wait, err := strconv.Atoi(a.header.Get("Retry-After"))
		if err != nil {
			wait = tries
		}
		select {
		case <-time.After(time.Duration(min(max(wait, 0), longestWait)) * time.Second):
		case <-s.ctx.Done():
		}
	}
}

func (s *session) roundTrip(r request) (answer, error) {
	a, ctx := answer{request: r}, s.ctx
	if r.method == http.MethodPost {
		ctx = context.WithoutCancel(ctx) // only the answer says what there is to remove
	}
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
	response, err := s.http.Do(out)
	if err != nil {
		return a, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	a.status, a.header, a.body = response.StatusCode, response.Header, string(body)
	return a, err
}

// note records an exchange, and what it has made, even if it should not have.
func (s *session) note(a answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exchanges = append(s.exchanges, a)
	s.redactor.learn(a.body)
	if a.method != http.MethodPost || a.status/100 != 2 {
		return
	}
	if id := a.text("sandboxID"); id != "" && strings.HasSuffix(a.path, "/sandboxes") {
		s.created++
		s.made = append(s.made, made{sandboxPath(id), a.key})
	} else if id := a.text("id"); id != "" && a.path == "/api-keys" {
		s.made = append(s.made, made{"/api-keys/" + url.PathEscape(id), a.key})
	}
}

func (s *session) cleanUp() {
	s.ctx = context.WithoutCancel(s.ctx)
	for _, m := range slices.Backward(s.made) {
		a, _ := s.try(request{method: http.MethodDelete, path: m.path, key: m.key})
		if path := s.redactor.line(m.path); a.status/100 != 2 && a.status != http.StatusNotFound && !slices.Contains(s.leftovers, path) {
			s.leftovers = append(s.leftovers, path)
		}
	}
}

// sweep removes the sandboxes whose create got no usable answer, and returns
// all that could not be removed.
func (t *target) sweep(ctx context.Context) []string {
	t.session(context.WithoutCancel(ctx)).judge(func(s *session) {
		for _, item := range s.do(http.MethodGet, "/v2/sandboxes?"+metadataFilter(markKey, s.mark), "").items() {
			// The server may ignore the filter, and list sandboxes that are not ours.
			if id := item.text("sandboxID"); id != "" && item.text("metadata", markKey) == s.mark {
				s.made = append(s.made, made{path: sandboxPath(id)})
			}
		}
	})
	return t.leftovers
}
