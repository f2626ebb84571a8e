package e2bhttp_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/testkit/bench"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	benchNetwork = `{"allowOut":["pypi.org","files.pythonhosted.org","*.npmjs.org","github.com","*.githubusercontent.com",` +
		`"api.example.com","203.0.113.0/24","198.51.100.7","2001:db8::/32"],"denyOut":["0.0.0.0/0"]}`
	benchCreate = `{"templateID":"base","timeout":3600,"metadata":{"run":"42"},"network":` + benchNetwork + `}`
	benchBatch  = 100
)

// bare decodes a request's JSON with encoding/json, and sends a fixed response.
func bare(status int, resp []byte) http.HandlerFunc {
	type lists struct{ AllowOut, DenyOut []string }
	return func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			lists
			TemplateID string
			Timeout    int
			Metadata   map[string]string
			Network    *lists
		}
		if r.ContentLength > 0 && json.NewDecoder(r.Body).Decode(&body) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write(resp)
	}
}

// populated returns a client of a server that holds n keys and n sandboxes.
func populated(b *testing.B, n int) client {
	api := newAPI(b, func(s *setup) { s.sandboxes.Store = sandbox.NewMemoryStore() })
	for i := range n {
		id := fmt.Sprint(i)
		require.NoError(b, api.keys.Create(b.Context(), apikey.Key{ID: id, Team: id, Hash: apikey.Hash(id)}))
		_, err := api.sandboxes.Create(b.Context(), sandbox.Spec{Owner: id, TemplateID: "base", Timeout: time.Hour})
		require.NoError(b, err)
	}
	return api.newKey("red")
}

// overLoopback returns a function that sends a batch of requests, one at a time.
func overLoopback(b *testing.B, handler http.Handler, token, request, body string, status int) func() {
	server := httptest.NewServer(handler)
	b.Cleanup(server.Close)
	method, path, _ := strings.Cut(request, " ")
	return func() {
		for range benchBatch {
			r, _ := http.NewRequest(method, server.URL+path, strings.NewReader(body))
			r.Header.Set("X-API-Key", token)
			resp, err := server.Client().Do(r)
			if err != nil || resp.StatusCode != status {
				b.Fatal(resp, err)
			}
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
		}
	}
}

func BenchmarkRequests(b *testing.B) {
	few, many := populated(b, 100), populated(b, 100_000)
	for _, c := range []struct {
		name, request, body string
		status              int
	}{{"PUT", "PUT %/network", benchNetwork, 204}, {"GET", "GET %", "", 200}, {"create", "POST /v2/sandboxes", benchCreate, 201}} {
		b.Run(c.name, func(b *testing.B) {
			var contenders []func()
			for _, api := range []client{few, many} {
				request := strings.Replace(c.request, "%", api.create(benchCreate), 1)
				if contenders == nil {
					resp := api.send(request, c.body).want(c.status).Body.Bytes()
					contenders = append(contenders, overLoopback(b, bare(c.status, resp), api.token, request, c.body, c.status))
				}
				contenders = append(contenders, overLoopback(b, api.handler, api.token, request, c.body, c.status))
			}
			if c.status == 201 {
				contenders = append(contenders, func() { killAll(b, few); killAll(b, many) }) // keeps the counts as they are
			}
			times := bench.Interleave(b, contenders...)
			b.ReportMetric(times[0]/benchBatch/1e3, "µs/bare")
			b.ReportMetric(times[1]/benchBatch/1e3, "µs/ours")
			b.ReportMetric(times[0]/times[1], "rate/bare")
			b.ReportMetric(times[1]/times[2], "rate@100000/rate@100")
		})
	}
}

func killAll(b *testing.B, api client) {
	for sb, err := range api.sandboxes.List(b.Context(), sandbox.Query{Owner: "red"}) {
		require.NoError(b, err)
		require.NoError(b, api.sandboxes.Kill(b.Context(), sandbox.Ref{Owner: "red", ID: sb.ID}))
	}
}

func BenchmarkLargeUpdate(b *testing.B) {
	for _, n := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			entries := make([]string, n)
			for i := range entries {
				entries[i] = fmt.Sprintf([]string{`"11.%d.%d.0/24"`, `"api%d.example%d.com"`}[i%2], i/256, i%256)
			}
			api, body := newAPI(b), `{"denyOut":["0.0.0.0/0"],"allowOut":[`+strings.Join(entries, ",")+`]}`
			request := "PUT " + api.create("") + "/network"
			b.ReportAllocs()
			for b.Loop() {
				api.send(request, body).want(204)
			}
		})
	}
}
