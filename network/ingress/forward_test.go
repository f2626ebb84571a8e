package ingress_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
)

func TestHTTPSPorts(t *testing.T) {
	g := newProxy(t)
	secure, plain := serveTLS(t, mirror("secure")), serve(t, mirror("plain"))

	g.put("abc", network.Ingress{HTTPSPorts: []int{8443}}, secure)
	require.Equal(t, "8443-abc.example.com", g.get("8443-abc.example.com:443", "/").arrival(t).ServerName)
	require.NotEqual(t, http.StatusOK, g.get("8444-abc.example.com", "/").status, "an unlisted port gets no TLS")

	g.put("abc", network.Ingress{HTTPSPorts: []int{8443}, MaskRequestHost: "app.test:${PORT}"}, secure)
	require.Equal(t, "app.test", g.get("8443-abc.example.com", "/").arrival(t).ServerName)

	g.put("abc", network.Ingress{HTTPSPorts: []int{8443}}, plain)
	g.get("8443-abc.example.com", "/").requireRefusal(t, http.StatusBadGateway, "abc", "httpsPorts")
	require.Equal(t, "plain", g.get("8444-abc.example.com", "/").arrival(t).Sandbox)
}

func (g *proxy) dial() net.Conn {
	conn, err := net.Dial("tcp", g.Listener.Addr().String())
	require.NoError(g.t, err)
	require.NoError(g.t, conn.SetDeadline(time.Now().Add(hangTimeout)))
	g.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestWebSockets(t *testing.T) {
	ended := make(chan struct{}, 1)
	echo := websocket.Handler(func(ws *websocket.Conn) {
		_ = websocket.Message.Send(ws, ws.Request().Host+" token="+ws.Request().Header.Get(network.TrafficTokenHeader))
		_, _ = io.Copy(ws, ws)
		ended <- struct{}{}
	}).ServeHTTP
	g := newProxy(t)
	settings := network.Ingress{AllowPublicTraffic: new(bool), MaskRequestHost: "localhost:${PORT}", HTTPSPorts: []int{8443}}

	for port, server := range map[string]*httptest.Server{"8080": serve(t, echo), "8443": serveTLS(t, echo)} {
		g.put("abc", settings, server)
		config, err := websocket.NewConfig("ws://"+port+"-abc.example.com/", "http://example.com")
		require.NoError(t, err)
		_, err = websocket.NewClient(config, g.dial())
		require.ErrorIs(t, err, websocket.ErrBadStatus, "no token")

		config.Header.Set(network.TrafficTokenHeader, tokenOf("abc"))
		ws, err := websocket.NewClient(config, g.dial())
		require.NoError(t, err)
		var message string
		require.NoError(t, websocket.Message.Receive(ws, &message))
		require.Equal(t, "localhost:"+port+" token=", message)
		for _, sent := range []string{"one", "two"} {
			require.NoError(t, websocket.Message.Send(ws, sent))
			require.NoError(t, websocket.Message.Receive(ws, &message))
			require.Equal(t, sent, message)
		}
		require.NoError(t, ws.Close())
		await(t, ended)
	}
}

func await(t *testing.T, event <-chan struct{}) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(hangTimeout):
		t.Fatal("the sandbox's connection stayed open")
	}
}

func TestEachRequestOnAConnectionIsChecked(t *testing.T) {
	g := newProxy(t)
	g.put("abc", private, serve(t, mirror("abc")))
	conn := g.dial()
	_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: 49983-abc.example.com\r\n"+network.TrafficTokenHeader+": "+tokenOf("abc")+"\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"+
		"GET / HTTP/1.1\r\nHost: 80-abc.example.com\r\n\r\n")
	require.NoError(t, err)
	reader := bufio.NewReader(conn)
	for _, want := range []int{http.StatusOK, http.StatusForbidden} {
		response, err := http.ReadResponse(reader, nil)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, want, response.StatusCode)
	}
}

// The sandbox sends nothing after its first piece, so a buffer would hang the test.
func TestResponsesStreamAndEndWithTheClient(t *testing.T) {
	for name, header := range map[string][2]string{
		"events":       {"Content-Type", "text/event-stream"},
		"chunks":       {"Content-Type", "application/connect+json"},
		"known length": {"Content-Length", "1000"},
	} {
		t.Run(name, func(t *testing.T) {
			g, ended := newProxy(t), make(chan struct{})
			g.put("abc", network.Ingress{}, serve(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set(header[0], header[1])
				_, _ = io.WriteString(w, "first\n")
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
				close(ended)
			}))
			response, err := g.Client().Do(g.request(http.MethodGet, "80-abc.example.com", "/", nil))
			require.NoError(t, err)
			line, err := bufio.NewReader(response.Body).ReadString('\n')
			require.NoError(t, err)
			require.Equal(t, "first\n", line)
			require.NoError(t, response.Body.Close())
			await(t, ended)
		})
	}
}

func TestBothWaysStreamAtOnce(t *testing.T) {
	for _, major := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) {
			g := newUnstartedProxy(t)
			g.EnableHTTP2 = major == 2
			g.StartTLS()
			g.put("abc", network.Ingress{}, serve(t, func(w http.ResponseWriter, r *http.Request) {
				control := http.NewResponseController(w)
				_ = control.EnableFullDuplex()
				_ = control.Flush()
				for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
					fmt.Fprintln(w, strings.ToUpper(lines.Text()))
				}
			}))
			body, upload := io.Pipe()
			defer upload.Close()
			response, err := g.Client().Do(g.request(http.MethodPost, "80-abc.example.com", "/", body))
			require.NoError(t, err)
			defer response.Body.Close()
			require.Equal(t, major, response.ProtoMajor)

			lines := bufio.NewScanner(response.Body)
			for _, word := range []string{"one", "two", "three"} {
				fmt.Fprintln(upload, word)
				require.True(t, lines.Scan(), lines.Err())
				require.Equal(t, strings.ToUpper(word), lines.Text())
			}
			require.NoError(t, upload.Close())
			require.False(t, lines.Scan())
			require.NoError(t, lines.Err())
		})
	}
}

func TestFinishedUploadKeepsTheClientsConnection(t *testing.T) {
	g := newProxy(t)
	g.put("abc", network.Ingress{}, serve(t, mirror("abc")))
	response, err := g.Client().Do(g.request(http.MethodPost, "80-abc.example.com", "/", strings.NewReader("data")))
	require.NoError(t, err)
	defer response.Body.Close()
	require.False(t, response.Close)
}

func TestTruncatedResponseDoesNotLookComplete(t *testing.T) {
	g := newProxy(t)
	g.put("abc", network.Ingress{}, serveRaw(t, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"))
	response, err := g.Client().Do(g.request(http.MethodGet, "80-abc.example.com", "/", nil))
	require.NoError(t, err)
	defer response.Body.Close()
	_, err = io.ReadAll(response.Body)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestProxyAddsNothingAndDropsForgedForwarding(t *testing.T) {
	g := newProxy(t)
	g.put("abc", network.Ingress{}, serve(t, mirror("abc")))
	seen := g.get("80-abc.example.com", "/", "User-Agent", "", "Cookie", "a=b", "Forwarded", "for=x",
		"X-Forwarded-For", "x", "X-Forwarded-Host", "x", "X-Forwarded-Proto", "x").arrival(t)
	require.Equal(t, http.Header{"Cookie": {"a=b"}, "Connection": {"close"}}, seen.Header)

	g.put("abc", network.Ingress{}, serveRaw(t, "HTTP/1.1 418 Teapot\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nDate: then\r\nContent-Length: 6\r\n\r\n<html>"))
	want := response{http.StatusTeapot, http.Header{"Set-Cookie": {"a", "b"}, "Date": {"then"}, "Content-Length": {"6"}}, "<html>"}
	require.Equal(t, want, g.get("80-abc.example.com", "/"))
}

func TestReusedAddressServesOnlyItsNewSandbox(t *testing.T) {
	g := newProxy(t)
	// One listener stands for the address. A connection stays with the sandbox
	// that had the address when it was made.
	listener := httptest.NewUnstartedServer(nil)
	listener.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		g.sandboxes.Range(func(id, _ any) bool {
			ctx = context.WithValue(ctx, holderKey{}, id)
			return true
		})
		return ctx
	}
	listener.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mirror(r.Context().Value(holderKey{}).(string))(w, r)
	})
	listener.Start()
	defer listener.Close()
	address := addressOf(listener)
	get := func(id string, headers ...string) response {
		return g.get("localhost", fmt.Sprintf("/kruise/%s/%d/", id, address.Port()), headers...)
	}

	g.sandboxes.Store("old", ingress.Sandbox{Addr: address.Addr(), Ingress: network.Ingress{MaskRequestHost: "old.test"}})
	require.Equal(t, "old", get("old").arrival(t).Sandbox)

	g.sandboxes.Clear()
	g.sandboxes.Store("new", ingress.Sandbox{Addr: address.Addr(), Ingress: private})
	get("old").requireRefusal(t, http.StatusBadGateway, "old", "was not found")
	get("new", network.TrafficTokenHeader, tokenOf("old")).requireRefusal(t, http.StatusForbidden, "new", "is wrong")
	seen := get("new", network.TrafficTokenHeader, tokenOf("new")).arrival(t)
	require.Equal(t, "new", seen.Sandbox)
	require.Equal(t, "localhost", seen.Host)
}

type holderKey struct{}
