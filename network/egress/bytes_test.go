package egress_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/egress"
)

// countingConn counts as a guest would.
type countingConn struct {
	net.Conn
	sent, received atomic.Uint64
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(uint64(n))
	return n, err
}

func (c *countingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.sent.Add(uint64(n))
	return n, err
}

func TestTheLogCountsTheBytesOfAnOpenConnectionAsTheGuestDoes(t *testing.T) {
	const size = 3 << 20 // enough to be spliced
	respond := func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Length", strconv.Itoa(size))
		_, _ = w.Write(make([]byte, size))
	}
	for name, c := range map[string]struct{ policy, scheme, port string }{
		"by address":  {open, "http", ":80"},
		"plain HTTP":  {only(svc), "http", ":80"},
		"TLS by name": {only(svc), "https", ":443"},
		"header rule": {with(only(svc), rule(svc, secret)), "https", ":443"},
	} {
		for _, way := range []string{"redirected", "in a tunnel"} {
			t.Run(name+", "+way, func(t *testing.T) {
				x := newExtendedWorld(t)
				x.serveHTTPS(svcIP, http1, x.site, respond)
				plain := &http.Server{Handler: http.HandlerFunc(respond)}
				listener := x.listenAt(svcIP + ":80")
				go func() { _ = plain.Serve(listener) }()
				defer plain.Close()
				x.put(c.policy)

				conn, roots := new(countingConn), x.site.pool
				if way == "redirected" {
					conn.Conn = x.dial(svcIP + c.port)
				} else {
					conn.Conn = x.boxProxy().tunnel(svc + c.port)
				}
				if name == "header rule" {
					roots = x.ca.pool
				}
				transport := &http.Transport{
					DialContext:     func(context.Context, string, string) (net.Conn, error) { return conn, nil },
					TLSClientConfig: &tls.Config{RootCAs: roots},
				}
				defer transport.CloseIdleConnections()
				for range 2 {
					response, err := (&http.Client{Transport: transport}).Post(c.scheme+"://"+svc, "", bytes.NewReader(make([]byte, size/3)))
					require.NoError(t, err)
					_, err = io.Copy(io.Discard, response.Body)
					require.NoError(t, errors.Join(err, response.Body.Close()))
				}
				require.Greater(t, conn.received.Load(), uint64(2*size))
				eventually(t, func(c *assert.CollectT) {
					rows := x.logOf(box).Entries
					require.Len(c, rows, 1)
					assert.Equal(c, [2]uint64{conn.sent.Load(), conn.received.Load()}, [2]uint64{rows[0].BytesSent, rows[0].BytesReceived})
				})
			})
		}
	}
}

func TestTheLogCountsAHeadAsTheGuestSentIt(t *testing.T) {
	for name, c := range map[string]struct {
		options  func(*egress.Options)
		url      string
		requests int
	}{
		"an http URL":                  {resolvesSecret, "http://" + svc + "/", 2},
		"an https URL":                 {resolvesSecret, "https://" + svc + "/", 1},
		"through the operator's proxy": {httpProxy("p%40ss", true), "http://" + svc + "/", 2},
	} {
		t.Run(name, func(t *testing.T) {
			x := newExtendedWorld(t, c.options)
			x.serveCompanyProxy()
			x.mirrorAt(svcIP + ":80")
			x.serveHTTPS(svcIP, http1, x.site, tellKey)
			x.put(only(svc))
			conn := &countingConn{Conn: x.boxProxy().dial().Conn}
			guest := &proxyClient{conn, t, bufio.NewReader(conn)}
			for range c.requests {
				require.Equal(t, http.StatusOK, guest.ask(proxyHead("GET", c.url, "Host: "+svc, "Upgrade: h2c", basic(box, "token"))).status)
			}
			eventually(t, func(c *assert.CollectT) {
				rows := x.logOf(box).Entries
				require.Len(c, rows, 1)
				assert.Equal(c, [2]uint64{conn.sent.Load(), conn.received.Load()}, [2]uint64{rows[0].BytesSent, rows[0].BytesReceived})
			})
		})
	}
}
