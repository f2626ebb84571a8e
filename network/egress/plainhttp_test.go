package egress_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/e2bnet/e2bnet/internal/testkit/httpdiff"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const (
	toSvc      = " HTTP/1.1\r\nHost: " + svc + "\r\n"
	toDenied   = "GET / HTTP/1.1\r\nHost: denied.test\r\n\r\n"
	okResponse = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
)

// converse sends a request and then more, all at once, on port 80. The server
// responds to the first request with reply. It returns what each end received.
func converse(t *testing.T, w *world, first, more, reply string) (atGuest, atServer string) {
	t.Helper()
	received := make(chan string, 1)
	w.serve(svcIP+":80", func(conn net.Conn) {
		var all bytes.Buffer
		_, _ = io.CopyN(&all, conn, 1)
		_, _ = io.WriteString(conn, reply)
		_, _ = io.Copy(&all, conn)
		received <- all.String()
	})
	conn := w.dial(svcIP + ":80")
	defer conn.Close()
	go func() {
		_, _ = io.WriteString(conn, first+more)
		_ = conn.CloseWrite()
	}()
	got, _ := io.ReadAll(conn)
	return string(got), receive(t, received)
}

func TestEachPlainRequestIsJudged(t *testing.T) {
	const chunked = "Transfer-Encoding: chunked\r\n"
	w := newWorld(t)
	w.put(only(svc, "allowed.test"))
	for second, status := range map[string]int{
		toDenied:          403,
		"\r\n" + toDenied: 403,
		"GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n":                               421,
		"GET / HTTP/1.0\r\n\r\n":                                                     403,
		"GET http://denied.test/" + toSvc + "\r\n":                                   403,
		"GET http://" + svc + "/ HTTP/1.1\r\nHost: denied.test\r\n\r\n":              403,
		"GET /" + toSvc + "Host: denied.test\r\n\r\n":                                403,
		"CONNECT denied.test:80" + toSvc + "\r\n":                                    403,
		"connect /" + toSvc + "\r\n":                                                 405,
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":                                           400,
		"GET /\thttp://denied.test/" + toSvc + "\r\n":                                400,
		"GET /" + toSvc + " denied.test\r\n\r\n":                                     400,
		"GET /" + toSvc + "X: a\rHost: denied.test\r\n\r\n":                          400,
		"PUT /" + toSvc + "X: a\nContent-Length: 37\r\n\r\n":                         400,
		"PUT /" + toSvc + "Content-Length: 42\r\n" + chunked + "\r\n0\r\n\r\n":       400,
		"PUT /" + toSvc + "Content-Length: 37\r\nContent-Length: 0\r\n\r\n":          400,
		"PUT /" + toSvc + "Content-Length: +37\r\n\r\n":                              400,
		"PUT /" + toSvc + "Content-Length : 37\r\n\r\n":                              400,
		"PUT /" + toSvc + "Content-Length: 37\r\nConnection: content-length\r\n\r\n": 400,
		"PUT /" + toSvc + "Transfer-Encoding: xchunked\r\n\r\n":                      400,
		"PUT /" + toSvc + chunked + chunked + "\r\n":                                 400,
		"PUT / HTTP/1.0\r\nHost: " + svc + "\r\n" + chunked + "\r\n":                 400,
		"GET /" + toSvc + "X: " + strings.Repeat("x", 300<<10) + "\r\n\r\n":          431,
	} {
		name := fmt.Sprintf("%.120q", second)
		atGuest, atServer := converse(t, w, string(request(svc)), second+toDenied, okResponse)
		assert.Equal(t, string(request(svc)), atServer, name)
		assert.True(t, strings.HasPrefix(atGuest, fmt.Sprintf("%sHTTP/1.1 %d ", okResponse, status)), "%s got %q", name, atGuest)
	}
	w.requireEvent(event(svcIP+":80", "denied.test", false, network.ReasonDenyOut, "0.0.0.0/0"))
	w.requireEvent(event(svcIP+":80", "allowed.test", false, egress.ReasonRequest, ""))
}

func TestARefusalFollowsEachKindOfResponse(t *testing.T) {
	const refusal = "HTTP/1.1 403 Forbidden\r\n"
	w := newWorld(t)
	w.put(only(svc))
	large := strings.Repeat("x", 1<<20)
	for reply, method := range map[string]string{
		"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n":                                       "HEAD",
		"HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n":                                     "GET",
		"HTTP/1.1 103 Hints\r\n\r\n" + okResponse:                                            "GET",
		"HTTP/1.1 200 OK\nContent-Length: 2\r\nBad name: 1\n\nok":                            "GET",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;a\r\nx\r\n0\r\nA: b\r\n\r\n": "GET",
		"HTTP/1.1 200 OK\r\nContent-Length: 1048576\r\n\r\n" + large:                         "GET",
	} {
		atGuest, _ := converse(t, w, method+" /"+toSvc+"\r\n", toDenied, reply)
		assert.True(t, strings.HasPrefix(atGuest, reply+refusal), "%.200q", atGuest)
		assert.True(t, strings.HasSuffix(atGuest, "denies denied.test (denyOut: 0.0.0.0/0)\n"), "%.200q", atGuest)
	}
	for _, reply := range []string{"HTTP/1.0 200 OK\r\n\r\nuntil the end", "not HTTP"} {
		atGuest, atServer := converse(t, w, string(request(svc)), toDenied, reply)
		assert.Equal(t, []string{reply, string(request(svc))}, []string{atGuest, atServer}, "a refusal would become part of this response")
	}
}

func TestABadChunkCannotHideARequest(t *testing.T) {
	const head = "PUT /" + toSvc + "Transfer-Encoding: chunked\r\n\r\n"
	w := newWorld(t)
	w.put(only(svc))
	for _, chunks := range []string{
		"0\r\n\r\n", "0\n\n", "25;a\n", "25;a=\"\r\n", "0x25\r\n", "-1\r\n", "10000000000000025\r\n", "1\r\nxyz", "0\r\n", "0\r\nA: b\r\r\n",
	} {
		listener := w.listenAt(svcIP + ":80")
		conn := w.dial(svcIP + ":80")
		_, err := io.WriteString(conn, head+chunks+toDenied+"\r\n0\r\n\r\n")
		require.NoError(t, err)
		_ = conn.CloseWrite() // the gateway may have reset it already
		server, err := listener.Accept()
		require.NoError(t, err)
		_, _ = io.WriteString(server, okResponse)
		got, _ := io.ReadAll(server)
		assert.NotContains(t, string(got), "denied.test", "%q", chunks)
		_ = server.Close()
	}
}

func TestOnlyAnAcceptedWebSocketStopsTheInspection(t *testing.T) {
	const upgrade = "GET /" + toSvc + "Connection: Upgrade\r\n"
	switched := func(protocol string) string { return "HTTP/1.1 101 OK\r\nUpgrade: " + protocol + "\r\n\r\n" }
	w := newWorld(t)
	w.put(only(svc))
	for _, c := range []struct{ offer, reply, forwarded string }{
		{"Upgrade: h2c\r\n", switched("h2c"), "\r\n"},
		{"Upgrade: websocket, h2c\r\n", switched("h2c"), "\r\n"},
		{"Upgrade: websocket\r\nUpgrade: h2c\r\n", switched("h2c"), "\r\n"},
		{"", switched("websocket"), "\r\n"},
		{"Upgrade: websocket\r\n", okResponse, "Upgrade: websocket\r\n\r\n"},
		{"Upgrade: websocket\r\n", switched("h2c"), "Upgrade: websocket\r\n\r\n"},
		{"Upgrade: WebSocket\r\n", switched("websocket"), "Upgrade: WebSocket\r\n\r\n" + toDenied},
	} {
		_, atServer := converse(t, w, upgrade+c.offer+"\r\n", toDenied, c.reply)
		assert.Equal(t, upgrade+c.forwarded, atServer, c)
	}
}

func TestAPlainWebSocketWorks(t *testing.T) {
	w := newWorld(t)
	w.put(only(svc))
	server := &httptest.Server{Listener: w.listenAt(svcIP + ":80"), Config: &http.Server{Handler: websocket.Handler(func(ws *websocket.Conn) { echo(ws) })}}
	server.Start()
	t.Cleanup(server.Close)
	config, err := websocket.NewConfig("ws://"+svc+"/", "http://"+svc)
	require.NoError(t, err)
	ws, err := websocket.NewClient(config, w.dial(svcIP+":80"))
	require.NoError(t, err)
	require.NoError(t, echoes(ws, ping))
}

func TestAllowedPlainRequestsArriveByteForByte(t *testing.T) {
	w, _ := newRulesWorld(t)
	w.put(with(only(svc), rule(svc, secret)))
	requests := "GET /100%" + toSvc + "x-ODD:   a \r\nKeep-Alive: 5\r\n\r\n" +
		"TRACE http://" + svc + "/a|b HTTP/1.0\r\nhost: SVC.example.org.:8080\r\nConnection: keep-alive\r\n\r\n" +
		"GET / HTTP/1.1\nHost: " + svc + "\n\n" +
		fmt.Sprintf("PUT /%sContent-Length: %d\r\n\r\n%s", toSvc, len(toDenied), toDenied) +
		"PUT /" + toSvc + "Content-Length: 1048576\r\n\r\n" + strings.Repeat("x", 1<<20) +
		"PUT /" + toSvc + "Transfer-Encoding: Chunked\r\n\r\n00A;a=\"b\"\r\n0123456789\r\n0\r\nX-Sum: 1\r\n\r\n" +
		strings.Repeat(string(request(svc)), 50)
	for _, reply := range []string{okResponse, "not HTTP"} {
		atGuest, atServer := converse(t, w, requests, "", reply)
		assert.Equal(t, reply, atGuest)
		assert.True(t, atServer == requests, "%d of %d bytes", len(atServer), len(requests)) //nolint:testifylint // too long to print
	}
}

func TestPlainHTTPIsTheSameAsDirect(t *testing.T) {
	w := newWorld(t)
	w.put(only(svc))
	httpdiff.Run(t, httpdiff.Options{
		Host: svc, Seed: 2, Listener: w.listenAt(svcIP + ":80"),
		Dial: func() (net.Conn, error) { return w.connect(box, svcIP+":80") },
	})
}

func TestKeepOpenFlowsDoesNotSpareTheNextPlainRequest(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) { o.KeepOpenFlows = true })
	w.serve(svcIP+":80", respondOK)
	w.put(only(svc))
	conn := w.dial(svcIP + ":80")
	status, _ := answerTo(t, conn, request(svc))
	require.Equal(t, http.StatusOK, status)
	w.put(closed)
	status, _ = answerTo(t, conn, request(svc))
	assert.Equal(t, http.StatusForbidden, status)
}

func respondOK(conn net.Conn) {
	for requests := bufio.NewReader(conn); ; {
		if _, err := http.ReadRequest(requests); err != nil {
			return
		}
		_, _ = io.WriteString(conn, okResponse)
	}
}

func TestALongPipelineGetsItsResponsesBeforeTheRefusal(t *testing.T) {
	w := newWorld(t)
	w.serve(svcIP+":80", respondOK)
	w.put(only(svc))
	conn := w.dial(svcIP + ":80")
	_, err := io.WriteString(conn, strings.Repeat(string(request(svc)), 500)+toDenied)
	require.NoError(t, err)
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(string(got), strings.Repeat(okResponse, 500)+"HTTP/1.1 403 "))
}
