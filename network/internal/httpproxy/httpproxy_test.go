package httpproxy_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/httpdiff"
	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

// startProxy returns a function that connects to a proxy for upstream. The proxy
// accepts both protocols without TLS.
func startProxy(t *testing.T, upstream net.Addr, http2 bool) func() (net.Conn, error) {
	transport := &http.Transport{
		DisableCompression: true, ExpectContinueTimeout: time.Minute, Protocols: new(http.Protocols),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", upstream.String())
			if err != nil || http2 {
				return conn, err
			}
			return httpproxy.HTTP1Conn(conn), nil
		},
	}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	t.Cleanup(transport.CloseIdleConnections)
	proxy := httpproxy.Proxy{Transport: transport, Rewrite: func(out *http.Request) { out.URL.Scheme, out.URL.Host = "http", "upstream.test" }}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if proxy.Forward(w, r) != nil {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	server.Config.DisableGeneralOptionsHandler = true
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return func() (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) }
}

func TestBothEndsGetWhatTheyWouldGetDirectly(t *testing.T) {
	httpdiff.EachProtocol(t, func(t *testing.T, protocols httpdiff.Protocols) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		httpdiff.Run(t, httpdiff.Options{
			Protocols: protocols, Host: "svc.test", Listener: listener, Dial: startProxy(t, listener.Addr(), protocols.ServerHTTP2),
		})
	})
}

// send writes a request to a proxy for handler.
func send(t *testing.T, handler http.HandlerFunc, request string) (*net.TCPConn, *bufio.Reader) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	conn, err := startProxy(t, server.Listener.Addr(), false)()
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, request)
	require.NoError(t, err)
	return conn.(*net.TCPConn), bufio.NewReader(conn)
}

func readResponse(t *testing.T, from *bufio.Reader) (status int, body string) {
	response, err := http.ReadResponse(from, nil)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

func TestATargetIsKeptAfterAMethodLongerThanTheWriteBuffer(t *testing.T) {
	for _, length := range []int{4090, 5000} {
		_, responses := send(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) },
			strings.Repeat("M", length)+" //a|b HTTP/1.1\r\nHost: svc.test\r\n\r\n")
		_, body := readResponse(t, responses)
		assert.Equal(t, "//a|b", body)
	}
}

func TestAnAbortedResponseResetsAnHTTP10Client(t *testing.T) {
	_, responses := send(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}, "GET / HTTP/1.0\r\n\r\n")
	_, err := io.ReadAll(responses)
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestAnAbortedUploadDoesNotLookComplete(t *testing.T) {
	started, result := make(chan struct{}), make(chan error, 1)
	conn, _ := send(t, func(_ http.ResponseWriter, r *http.Request) {
		close(started)
		_, err := io.ReadAll(r.Body)
		result <- err
	}, "PUT / HTTP/1.1\r\nHost: svc.test\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
	<-started
	require.NoError(t, conn.Close())
	require.Error(t, <-result)
}

func TestTheServerDecidesOnExpectContinue(t *testing.T) {
	handler := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/no" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}
	const rest = " HTTP/1.1\r\nHost: svc.test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
	_, responses := send(t, handler, "PUT /no"+rest)
	status, _ := readResponse(t, responses)
	assert.Equal(t, http.StatusForbidden, status)

	conn, responses := send(t, handler, "PUT /yes"+rest)
	status, _ = readResponse(t, responses)
	require.Equal(t, http.StatusContinue, status)
	_, _ = io.WriteString(conn, "hi")
	_, body := readResponse(t, responses)
	assert.Equal(t, "hi", body)
}

func TestHeadersDoNotWaitForTheBody(t *testing.T) {
	conn, responses := send(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "5")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}, "GET / HTTP/1.1\r\nHost: svc.test\r\n\r\n")
	defer conn.Close()
	line, err := responses.ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "HTTP/1.1 200 OK\r\n", line)
}

func TestAnUpgradeKeepsEarlyBytesAndHalfCloses(t *testing.T) {
	conn, responses := send(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		all, _ := io.ReadAll(buffered)
		_, _ = conn.Write(all)
	}, "GET / HTTP/1.1\r\nHost: svc.test\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\nearly ")
	status, _ := readResponse(t, responses)
	require.Equal(t, http.StatusSwitchingProtocols, status)
	_, _ = io.WriteString(conn, "late")
	require.NoError(t, conn.CloseWrite())
	echoed, err := io.ReadAll(responses)
	require.NoError(t, err)
	assert.Equal(t, "early late", string(echoed))
}

func TestAnEarlyHTTP2ResponseEndsWhileAnHTTP1UploadStalls(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(w, r.Body, 2)
		_ = http.NewResponseController(w).Flush()
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	conn, err := startProxy(t, server.Listener.Addr(), true)()
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	_, _ = io.WriteString(conn, "PUT / HTTP/1.1\r\nHost: svc.test\r\nContent-Length: 5\r\n\r\nwh")
	_, body := readResponse(t, bufio.NewReader(conn))
	assert.Equal(t, "wh", body)
}
