package egress_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// newTwoSecretsWorld has one secret for /a and another for /b.
func newTwoSecretsWorld(t *testing.T) *web {
	_, x := newRulesWorld(t, resolvesSecret, func(o *egress.Options) {
		o.ResolvePlaceholder = func(_ context.Context, _ string, p network.Placeholder) (network.Secret, error) {
			return network.NewSecret(p.Name + secret), nil
		}
	})
	x.put(with(only(svc), rule("GET https://"+svc+"/a", "${e2b.secrets.a}", "GET https://"+svc+"/b", "${e2b.secrets.b}")))
	return x
}

func getOf(path string, lines ...string) string {
	return "GET " + path + " HTTP/1.1\r\nHost: " + svc + "\r\n" + strings.Join(lines, "") + "\r\n"
}

// A server that takes a request for HEAD states a length and sends no body. Its next
// response then looks like that body.
func TestAResponseIsMaskedWhenItLooksLikeTheBodyOfAnEarlierOne(t *testing.T) {
	for _, first := range []string{"/none", "/a"} {
		x := newTwoSecretsWorld(t)
		x.serve(svcIP+":443", func(conn net.Conn) {
			conn = tls.Server(conn, x.site.serverConfig())
			requests := bufio.NewReader(conn)
			for {
				r, err := http.ReadRequest(requests)
				switch {
				case err != nil:
					return
				case r.URL.RawQuery == "_method=HEAD":
					_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")
					_ = conn.SetReadDeadline(time.Now().Add(200 * time.Millisecond)) // its keep-alive
				default:
					_, _ = fmt.Fprintf(conn, "HTTP/1.1 204 No Content\r\nX-Echo: %s\r\n\r\n", r.Header.Get("X-Key"))
				}
			}
		})
		conn := x.dialTLS(svcIP)
		_, err := io.WriteString(conn, getOf(first+"?_method=HEAD")+getOf("/b"))
		require.NoError(t, err)
		got, _ := io.ReadAll(conn)
		assert.Contains(t, string(got), "200 OK", first)
		assert.NotContains(t, string(got), secret, first)
	}
}

func TestALateResponseIsMaskedAfterARequestWithAnotherSecret(t *testing.T) {
	for _, protocol := range []string{http1, http2} {
		x, previous := newTwoSecretsWorld(t), make(chan string, 1)
		previous <- "nothing"
		x.serveHTTPS(svcIP, http1, x.site, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, <-previous)
			previous <- r.Header.Get("X-Key")
		})
		g := x.guest(box, svcIP, protocol, x.ca)
		for i, path := range []string{"/a", "/b", "/none", "/a", "/b"} {
			want := []string{"nothing", "*" + stars, "*" + stars, "", "*" + stars}[i]
			assert.Equal(t, ok(want), g.get(svc, func(r *http.Request) { r.URL.Path = path }), "%s %d", protocol, i)
		}
	}
}

func TestPipelinedRequestsWithDifferentSecretsAllSucceed(t *testing.T) {
	x := newTwoSecretsWorld(t)
	x.serveHTTPS(svcIP, http1, x.site, tellKey)
	conn := x.dialTLS(svcIP)
	_, err := io.WriteString(conn, getOf("/none")+getOf("/a")+getOf("/b")+getOf("/a", "Connection: close\r\n"))
	require.NoError(t, err)
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, []int{4, 3}, []int{strings.Count(string(got), "200 OK"), strings.Count(string(got), "*"+stars)})
}
