package egress_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (g greedy) transport(protocol string) *http.Transport {
	return &http.Transport{
		DialContext: toServer(g.address).DialContext, TLSClientConfig: &tls.Config{RootCAs: g.roots}, DisableCompression: true,
		ForceAttemptHTTP2: protocol == http2, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1},
	}
}

// stall sends requests on some HTTP/2 connections, and reads no body. It returns how many got each
// status.
func (g greedy) stall(connections, each int, path string, body func() io.Reader) map[int]int {
	statuses := make(chan int, connections*each)
	var sends []func()
	for range connections {
		transport := g.transport(http2)
		context.AfterFunc(g.ctx, transport.CloseIdleConnections)
		send := func() {
			r, _ := http.NewRequestWithContext(g.ctx, http.MethodPost, "https://"+svc+path, body())
			status := 0
			if response, err := transport.RoundTrip(r); err == nil {
				context.AfterFunc(g.ctx, func() { _ = response.Body.Close() })
				status = response.StatusCode
			}
			statuses <- status
		}
		send() // so that the others share its connection
		sends = append(sends, slices.Repeat([]func(){send}, each-1)...)
	}
	for _, send := range sends {
		go send()
	}
	counts := map[int]int{}
	for range connections * each {
		counts[<-statuses]++
	}
	return counts
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestNoSandboxCanExhaustTheMemoryOfAnInspectingGateway(t *testing.T) {
	var headers []string
	for i := range 20 {
		headers = append(headers, fmt.Sprintf(`"X-%d":%q`, i, strings.Repeat("${e2b.secrets.a}", 127)))
	}
	var bomb strings.Builder
	compressor := gzip.NewWriter(&bomb)
	_, _ = io.CopyN(compressor, zeros{}, 1<<20)
	require.NoError(t, compressor.Close())
	handler := func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/download":
			_, _ = io.CopyN(w, zeros{}, 8<<20)
		case "/bomb":
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = io.WriteString(w, strings.Repeat(bomb.String(), 64))
		case "/hold":
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}
	none := func() io.Reader { return nil }
	reachesItsBound := func(t *testing.T, statuses map[int]int) {
		assert.Positive(t, statuses[http.StatusOK], statuses)
		assert.Positive(t, statuses[http.StatusServiceUnavailable], statuses)
		t.Log(statuses)
	}
	for name, c := range map[string]struct {
		rules string
		load  func(*testing.T, greedy)
	}{
		"headers that expand to 20 MB": {`"rules":{"` + svc + `":[{"transform":{"headers":{` + strings.Join(headers, ",") + `}}}]}`, func(t *testing.T, g greedy) {
			assert.Equal(t, map[int]int{http.StatusBadGateway: 60}, g.stall(1, 60, "/hold", none))
		}},
		"downloads that are not read": {rule(svc, "v"), func(t *testing.T, g greedy) {
			reachesItsBound(t, g.stall(8, 100, "/download", none))
		}},
		"headers just under the limit": {rule(svc, strings.Repeat("${e2b.secrets.a}", 7)), func(t *testing.T, g greedy) {
			reachesItsBound(t, g.stall(8, 100, "/hold", none))
		}},
		"uploads that are not read": {rule(svc, "v"), func(t *testing.T, g greedy) {
			reachesItsBound(t, g.stall(8, 100, "/hold", func() io.Reader { return io.LimitReader(zeros{}, 1<<20) }))
		}},
		"compressed downloads that are not read": {rule(svc, "${e2b.secrets.a}"), func(t *testing.T, g greedy) {
			reachesItsBound(t, g.stall(8, 100, "/bomb", none))
		}},
		"heads that never end": {rule(svc, "v"), func(_ *testing.T, g greedy) {
			text := "GET / HTTP/1.1\r\n" + strings.Repeat("X-Long: "+strings.Repeat("a", 990)+"\r\n", 250)
			var guests sync.WaitGroup
			for range 1000 {
				guests.Go(func() {
					if conn, err := tls.Dial("tcp", g.address, &tls.Config{ServerName: svc, RootCAs: g.roots}); err == nil {
						context.AfterFunc(g.ctx, func() { _ = conn.Close() })
						_, _ = io.WriteString(conn, text)
					}
				})
			}
			guests.Wait()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			underMemoryCap(t, handler, with(only(svc), c.rules), c.load, 0)
		})
	}
}

func TestAnIdleConnectionKeepsNoHeadThatIsNotCounted(t *testing.T) {
	const connections, host = 20, "Host: " + svc
	first, later := "X-Long: "+strings.Repeat("a", 60_000), "X-Long: "+strings.Repeat("a", 250_000)
	var fields []string
	for i := range 6000 {
		fields = append(fields, fmt.Sprintf("%d:", i))
	}
	viaProxy := func(url string, fields ...string) string {
		return proxyHead("GET", url, append(fields, basic(box, "token"))...)
	}
	for name, c := range map[string]struct {
		redirected bool
		requests   []string
	}{
		"redirected":         {true, []string{proxyHead("GET", "/", host, first)}},
		"the proxy's first":  {false, []string{viaProxy("http://"+svc, first)}},
		"the proxy's second": {false, []string{viaProxy("http://" + svc), viaProxy("http://"+svc, later)}},
		"another server":     {false, []string{viaProxy("http://" + svc), viaProxy("http://other.test", later)}},
		"a tunnel":           {false, []string{viaProxy("http://" + svc), proxyHead("CONNECT", svc+":80", later, basic(box, "token")), proxyHead("GET", "/", host)}},
		"a WebSocket":        {false, []string{viaProxy("http://"+svc, append(fields, "Upgrade: websocket")...)}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.zone.Set("other.test", svcIP)
			w.serve(svcIP+":80", func(conn net.Conn) {
				for in := bufio.NewReader(conn); ; {
					r, err := http.ReadRequest(in)
					if err != nil {
						return
					}
					if r.Header["Upgrade"] != nil {
						_, _ = io.WriteString(conn, "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n")
					} else {
						_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
					}
				}
			})
			w.put(only(svc, "other.test"))
			uncounted := func() int64 {
				var stats runtime.MemStats
				runtime.GC()
				runtime.GC() // empties the pools
				runtime.ReadMemStats(&stats)
				return int64(stats.HeapAlloc) - w.MemoryOf(box)
			}
			proxy, before := w.boxProxy(), uncounted()
			for range connections {
				var guest *proxyClient
				if c.redirected {
					conn := w.dial(svcIP + ":80")
					guest = &proxyClient{conn, t, bufio.NewReader(conn)}
				} else {
					guest = proxy.dial()
				}
				for _, text := range c.requests {
					require.Less(t, guest.ask(text).status, 300)
				}
			}
			// A connection takes about 28 KB, with the test's own two ends.
			eventually(t, func(c *assert.CollectT) { assert.Less(c, (uncounted()-before)/connections, int64(60_000)) })
		})
	}
}

// net/http keeps about 100 bytes for each field, however short.
func TestTheUnfinishedHeadOfAResponseIsCounted(t *testing.T) {
	const fields = 10_000
	_, x := newRulesWorld(t)
	x.serve(svcIP+":443", func(conn net.Conn) {
		conn = tls.Server(conn, x.site.serverConfig())
		_, _ = http.ReadRequest(bufio.NewReader(conn))
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n"+strings.Repeat("A:\r\n", fields))
		_, _ = io.Copy(io.Discard, conn)
	})
	x.put(with(only(svc), rule(svc, "v")))
	g := x.guest(box, svcIP, http2, x.ca)
	failed := make(chan error, 1)
	go func() {
		_, err := g.try(svc)
		failed <- err
	}()
	const rest = 1700 << 10 // the request's connections and windows
	eventually(t, func(c *assert.CollectT) { assert.Greater(c, x.MemoryOf(box), int64(rest+100*fields)) })
	x.put(closed)
	require.Error(t, receive(t, failed))
	eventually(t, func(c *assert.CollectT) { assert.Zero(c, x.MemoryOf(box)) })
}
