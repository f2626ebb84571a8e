package httpproxy_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

// forwardTwice forwards two requests to a server that responds to each with the same
// writes. It returns the bodies, the number of connections and the global log.
func forwardTwice(t *testing.T, method string, writes ...string) (bodies []string, dials int, logged string) {
	var output bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&output)
	synctest.Test(t, func(t *testing.T) {
		transport := &http.Transport{DisableCompression: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			dials++
			client, server := net.Pipe()
			go func() {
				defer server.Close()
				for requests := bufio.NewReader(server); ; {
					if _, err := http.ReadRequest(requests); err != nil {
						return
					}
					for _, data := range writes {
						_, _ = io.WriteString(server, data)
					}
				}
			}()
			return httpproxy.HTTP1Conn(client), nil
		}}
		defer transport.CloseIdleConnections()
		proxy := httpproxy.Proxy{Transport: transport, Rewrite: func(out *http.Request) { out.URL.Scheme, out.URL.Host = "http", "server.test" }}
		for range 2 {
			w := httptest.NewRecorder()
			require.NoError(t, proxy.Forward(w, httptest.NewRequest(method, "/", nil)))
			bodies = append(bodies, w.Body.String())
			synctest.Wait()
		}
	})
	return bodies, dials, output.String()
}

func TestBytesAfterAResponseAreNotLogged(t *testing.T) {
	const status, surplus = "HTTP/1.1 200 OK\r\n", "Authorization: s3cret"
	for name, c := range map[string]struct{ method, response, body string }{
		"a length":        {"GET", status + "Content-Length: 5\r\n\r\na\n\nbc", "a\n\nbc"},
		"chunks":          {"GET", status + "Transfer-Encoding: chunked\r\n\r\n4\r\na\n\nb\r\n0\r\n\r\n", "a\n\nb"},
		"a trailer":       {"GET", status + "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\n\r\n", "a"},
		"HEAD":            {"HEAD", status + "Content-Length: 21\r\n\r\n", ""},
		"no body":         {"GET", "HTTP/1.1 204 No Content\r\n\r\n", ""},
		"bare line feeds": {"GET", "HTTP/1.1 200 OK\nContent-Length: 1\n\na", "a"},
	} {
		_, dials, _ := forwardTwice(t, c.method, c.response)
		assert.Equal(t, 1, dials, "%s: without a surplus, the connection is reused", name)
		sent := c.response + surplus
		for split := 1; split < len(sent); split++ {
			bodies, dials, logged := forwardTwice(t, c.method, sent[:split], sent[split:])
			require.Empty(t, logged, "%s, split at %d", name, split)
			require.Equal(t, []string{c.body, c.body}, bodies, "%s, split at %d", name, split)
			require.Equal(t, 2, dials, "%s, split at %d", name, split)
		}
	}
}

func FuzzBodyPassesWholeAndNothingAfterIt(f *testing.F) {
	f.Add("a\r\n\r\nb", "HTTP/1.1 200 OK\r\n\r\n", false)
	f.Add(strings.Repeat("line\n\n", 9000), "x", true)
	f.Fuzz(func(t *testing.T, body, surplus string, chunked bool) {
		framed := fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body)
		if chunked && body != "" {
			framed = fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(body), body)
		}
		bodies, _, logged := forwardTwice(t, "GET", "HTTP/1.1 200 OK\r\n"+framed+surplus)
		require.Equal(t, []string{body, body}, bodies)
		require.Empty(t, logged)
	})
}
