package egress_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	h2 "golang.org/x/net/http2"
)

// goAwayAfter serves HTTP/2 until some bytes of a body have come. Then it says that it has processed no request.
func goAwayAfter(conn net.Conn, bytes int) {
	_, _ = io.ReadFull(conn, make([]byte, len(h2.ClientPreface)))
	frames := h2.NewFramer(conn, conn)
	for err := frames.WriteSettings(); err == nil && bytes > 0; {
		var frame h2.Frame
		frame, err = frames.ReadFrame()
		if data, ok := frame.(*h2.DataFrame); ok {
			bytes -= len(data.Data())
		}
	}
	_ = frames.WriteGoAway(0, h2.ErrCodeNo, nil)
	_, _ = io.Copy(io.Discard, conn)
}

// nginx retires a connection after 1,000 requests. A client then sends the unprocessed ones
// again, but the gateway cannot tell the guest to.
func TestARequestThatAnHTTP2ServerDidNotProcessIsSentAgain(t *testing.T) {
	const firstWindow = 1<<16 - 1
	for name, body := range map[string]string{"whole": "small", "in part": strings.Repeat("large ", 100_000)} {
		t.Run(name, func(t *testing.T) {
			_, x := newRulesWorld(t)
			config := x.site.serverConfig()
			config.NextProtos = []string{"h2"}
			var connections atomic.Int32
			x.serve(svcIP+":443", func(conn net.Conn) {
				secured := tls.Server(conn, config)
				if connections.Add(1) == 1 {
					goAwayAfter(secured, min(len(body), firstWindow))
				} else if secured.Handshake() == nil {
					new(h2.Server).ServeConn(secured, &h2.ServeConnOpts{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						all, _ := io.ReadAll(r.Body)
						_, _ = w.Write(all)
					})})
				}
			})
			x.put(with(only(svc), rule(svc, secret)))
			got := x.guest(box, svcIP, http2, x.ca).get(svc, func(r *http.Request) {
				r.Method, r.Body, r.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader(body)), int64(len(body))
			})
			require.Equal(t, http.StatusOK, got.status)
			assert.True(t, got.body == body)
		})
	}
}
