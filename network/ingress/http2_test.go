package ingress_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// serveOnly starts a server that speaks one protocol: "http/1.1", "https/1.1", "h2c" or "h2".
func serveOnly(t *testing.T, protocol string, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(strings.HasSuffix(protocol, "/1.1"))
	server.Config.Protocols.SetHTTP2(protocol == "h2")
	server.Config.Protocols.SetUnencryptedHTTP2(protocol == "h2c")
	server.EnableHTTP2 = protocol == "h2"
	if protocol == "h2" || protocol == "https/1.1" {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return server
}

func TestHTTP2ClientsReachServersOfEitherVersion(t *testing.T) {
	g := newUnstartedProxy(t)
	g.EnableHTTP2 = true
	g.StartTLS()
	for _, c := range []struct{ server, port, contentType, want string }{
		{"h2c", "80", "application/grpc", "HTTP/2.0"},
		{"h2c", "80", "application/grpc+proto", "HTTP/2.0"},
		{"h2", "443", "application/grpc", "HTTP/2.0"},
		{"h2", "443", "text/plain", "HTTP/2.0"},
		{"http/1.1", "80", "text/plain", "HTTP/1.1"},
		{"http/1.1", "80", "application/grpc-web", "HTTP/1.1"},
		{"http/1.1", "80", "application/grpc", "HTTP/1.1"},
		{"https/1.1", "443", "application/grpc", "HTTP/1.1"},
	} {
		t.Run(c.server+" "+c.contentType, func(t *testing.T) {
			g.put("abc", network.Ingress{HTTPSPorts: []int{443}}, serveOnly(t, c.server, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				w.Header().Set("Trailer", "Grpc-Status")
				fmt.Fprint(w, r.Proto, " ", r.Header.Get("Te"), " ", string(body))
				w.Header().Set("Grpc-Status", "5")
			}))
			response, err := g.Client().Do(g.request(http.MethodPost, c.port+"-abc.example.com", "/pkg.Service/Call",
				strings.NewReader("data"), "Content-Type", c.contentType, "Te", "trailers"))
			require.NoError(t, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			require.Equal(t, c.want+" trailers data", string(body))
			require.Equal(t, "5", response.Trailer.Get("Grpc-Status"))
		})
	}
}

func TestOnlyGRPCMakesTheProxyTryUnencryptedHTTP2(t *testing.T) {
	g := newUnstartedProxy(t)
	g.EnableHTTP2 = true
	g.StartTLS()
	g.put("abc", network.Ingress{}, serve(t, mirror("abc")))
	g.get("80-abc.example.com", "/", "Content-Type", "application/grpc-web+proto").arrival(t)
	require.EqualValues(t, 1, g.dials.Load())
}
