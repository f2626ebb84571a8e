package e2bhttp_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// pipeServer is an HTTP server with no sockets, so that synctest controls its time.
// Its connections have no buffers.
type pipeServer struct {
	*http.Server
	t     *testing.T
	conns pipeListener
}

func serveOnPipes(t *testing.T, handler http.Handler) *pipeServer {
	server := &http.Server{Handler: handler, ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second}
	s := &pipeServer{server, t, make(pipeListener)}
	go func() { _ = s.Serve(s.conns) }()
	t.Cleanup(func() { s.Close() })
	return s
}

// get reads only the header of the response.
func (s *pipeServer) get(token, target string) (*http.Response, net.Conn) {
	near, far := net.Pipe()
	s.t.Cleanup(func() { near.Close() })
	s.conns <- far
	fmt.Fprintf(near, "GET %s HTTP/1.1\r\nHost: api.example.com\r\nX-API-Key: %s\r\n\r\n", target, token)
	response, err := http.ReadResponse(bufio.NewReader(near), nil)
	require.NoError(s.t, err)
	return response, near
}

func (s *pipeServer) status(token, target string) int {
	response, _ := s.get(token, target) //nolint:bodyclose // the connection is closed
	return response.StatusCode
}

// stream collects the events of a followed log.
type stream struct {
	mu       sync.Mutex
	rows     []string
	comments int
	ended    bool
	err      error
}

func (s *pipeServer) follow(token, target string) *stream {
	response, _ := s.get(token, target) //nolint:bodyclose // the connection is closed
	require.Equal(s.t, 200, response.StatusCode)
	require.Equal(s.t, "text/event-stream", response.Header.Get("Content-Type"))
	events := &stream{}
	go events.read(response.Body)
	return events
}

func (s *stream) read(body io.Reader) {
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		s.mu.Lock()
		var row connlog.Row
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && json.Unmarshal([]byte(data), &row) == nil {
			s.rows = append(s.rows, fmt.Sprint(row.Host, " x", row.Count))
		} else if lines.Text() == ":" {
			s.comments++
		} else if lines.Text() != "" {
			s.rows = append(s.rows, "unexpected: "+lines.Text())
		}
		s.mu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended, s.err = true, lines.Err()
}

// after lets time pass, and returns the rows that have arrived since the last call.
func (s *stream) after(d time.Duration) (rows []string) {
	time.Sleep(d)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	rows, s.rows = s.rows, nil
	return rows
}

func (s *stream) requireEnd(t *testing.T) {
	t.Helper()
	assert.Empty(t, s.after(time.Second))
	require.True(t, s.ended)
	require.NoError(t, s.err)
}

func TestAFollowerGetsEachRowAndItsChanges(t *testing.T) {
	logs := &connlog.Recorder{}
	onBothHandlers(t, func() connlog.Reader { return logs }, withNetwork(onlyPyPI), func(t *testing.T, api networkAPI) {
		api.connect(logs, "old.example")
		time.Sleep(time.Second)
		api.connect(logs, "pypi.org")
		server := serveOnPipes(t, api.handler)
		all, denied := server.follow(api.token, api.path+"/log?follow=true"), server.follow(api.token, api.path+"/log?follow=true&outcome=denied")
		assert.Equal(t, []string{"old.example x1", "pypi.org x1"}, all.after(0))

		assert.Empty(t, all.after(time.Minute), "the server's timeouts do not end the stream")
		assert.Equal(t, 4, all.comments)
		api.connect(logs, "new.example")
		assert.Equal(t, []string{"new.example x1"}, all.after(500*time.Millisecond))

		for range 30 {
			api.connect(logs, "pypi.org")
			time.Sleep(100 * time.Millisecond)
			synctest.Wait()
		}
		assert.Equal(t, []string{"pypi.org x6", "pypi.org x16", "pypi.org x26", "pypi.org x31"}, all.after(5*time.Second))
		assert.Equal(t, []string{"old.example x1", "new.example x1"}, denied.after(0))

		api.killSandbox()
		all.requireEnd(t)
		assert.Equal(t, 404, server.status(api.token, api.path+"/log?follow=true"))
	})
}

func (api networkAPI) killSandbox() {
	require.NoError(api.t, api.sandboxes.Kill(api.ctx, api.ref()))
}

func TestAFollowerWhoseKeyIsDeletedGetsNoLaterRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := &connlog.Recorder{}
		admin := newAPI(t, func(s *setup) { s.handler.Logs = logs })
		owner, follower := admin.newKey("red"), admin.newKey("red")
		api := networkAPI{client: owner, id: strings.TrimPrefix(owner.create(""), "/sandboxes/")}
		server, target := serveOnPipes(t, admin.handler), "/sandboxes/"+api.id+"/network/log?follow=true"
		deleted, kept := server.follow(follower.token, target), server.follow(owner.token, target)

		admin.send("DELETE /api-keys/"+follower.keyID, "").want(204)
		api.connect(logs, "later.example")
		deleted.requireEnd(t)
		assert.Equal(t, []string{"later.example x1"}, kept.after(0))

		require.NoError(t, server.Shutdown(t.Context()), "a follower does not hold up a shutdown")
		kept.requireEnd(t)
	})
}

func TestAFollowerThatDoesNotReadIsDropped(t *testing.T) {
	logs := &connlog.Recorder{}
	onBothHandlers(t, func() connlog.Reader { return logs }, "", func(t *testing.T, api networkAPI) {
		server, target := serveOnPipes(t, api.handler), api.path+"/log?follow=true"
		api.connect(logs, "pypi.org")
		for range 16 {
			require.Equal(t, 200, server.status(api.token, target))
		}
		refused := api.send("GET "+target, "").want(429)
		assert.Equal(t, "too_many_followers", refused.failure().Code)
		assert.Equal(t, "1", refused.Header().Get("Retry-After"))
		api.send("GET "+api.path+"/log?follow=false", "").want(200)

		time.Sleep(16 * time.Second)
		assert.Equal(t, []string{"pypi.org x1"}, server.follow(api.token, target).after(0))
	})
}

func TestFollowersAreLimitedForAnOwnerATeamAndTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		admin := newAPI(t, func(s *setup) {
			s.ownedByKeys, s.handler.Logs, s.handler.FollowLimits = true, &connlog.Recorder{}, e2bhttp.FollowLimits{PerOwner: 1, Total: 5}
		})
		server := serveOnPipes(t, admin.handler)
		newFollower := func(team string) (client, string) {
			key := admin.newKey(team)
			return key, key.create("") + "/network/log?follow=true"
		}
		refusal := func(key client, target string) string { return key.send("GET "+target, "").want(429).failure().Message }

		first, target := newFollower("red")
		_, conn := server.get(first.token, target) //nolint:bodyclose // the connection is closed
		assert.Contains(t, refusal(first, target), "this owner")
		for _, team := range []string{"red", "red", "red", "blue"} {
			key, target := newFollower(team)
			server.follow(key.token, target)
		}
		assert.Contains(t, refusal(newFollower("red")), "this team")
		assert.Contains(t, refusal(newFollower("green")), "this server")

		conn.Close()
		synctest.Wait()
		server.follow(first.token, target)
	})
}

func TestFollowingFailsAsReadingDoes(t *testing.T) {
	var failing atomic.Bool
	logs := readerFunc(func(context.Context, string) (connlog.Log, error) {
		if failing.Load() {
			return connlog.Log{}, errFault
		}
		return connlog.Log{}, nil
	})
	onBothHandlers(t, func() connlog.Reader { return logs }, "", func(t *testing.T, api networkAPI) {
		target := api.path + "/log?follow=true"
		api.stranger.send("GET "+target, "").want(404)
		api.send("HEAD "+target, "").want(200)
		assert.Equal(t, "follow", api.send("GET "+api.path+"/log?follow=yes", "").want(400).failure().Problems[0].Field)

		events := serveOnPipes(t, api.handler).follow(api.token, target)
		synctest.Wait()
		failing.Store(true)
		events.requireEnd(t)
		api.send("GET "+target, "").want(503)

		failing.Store(false)
		inner := api.handler
		api.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { inner.ServeHTTP(struct{ http.ResponseWriter }{w}, r) })
		api.send("GET "+target, "").want(500)
		assert.Contains(t, api.log.String(), "give it an Unwrap method")
	})
}

func TestAFollowerSeesThatTheCeilingDenies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := &connlog.Recorder{}
		api := networkAPI{client: newAPI(t, withCeiling(&[]string{"pypi.org"}, logs))}
		api.id = strings.TrimPrefix(api.create(""), "/sandboxes/")
		api.connect(logs, "other.example")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		api.ctx = ctx
		assert.Contains(t, api.send("GET /sandboxes/"+api.id+"/network/log?follow", "").want(200).Body.String(), `"reason":"`+string(network.ReasonCeiling))
	})
}
