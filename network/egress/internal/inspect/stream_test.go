package inspect

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// FuzzPlainRequest checks that a request that the gateway accepts is forwarded
// unchanged, and that net/http, if it accepts it too, finds the same host and end.
func FuzzPlainRequest(f *testing.F) {
	f.Add("PUT /a?b HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\n\r\nhiGET")
	f.Add("POST http://a.test/ HTTP/1.1\r\nHost: A.test.:80\r\nTransfer-Encoding: chunked\r\n\r\n2;a=\"b\"\r\nhi\r\n0\r\nA: b\r\n\r\nGET")
	f.Add("OPTIONS * HTTP/1.0\nHost: a.test\n\nGET")
	f.Fuzz(func(t *testing.T, stream string) {
		server := &scriptedConn{}
		s := testConnection(t, nil).newHTTPStream(server, &scriptedConn{in: strings.NewReader(stream)}, nil)
		text, err := s.readSection()
		if err != nil {
			return
		}
		request, err := head.ParseRequest(text)
		if s.forward(text); err != nil || s.copyBody(request.Length) != nil {
			return
		}
		require.NoError(t, s.out.Flush())
		sent := server.out.String()
		require.Equal(t, stream[:len(sent)], sent)

		in := bufio.NewReader(strings.NewReader(stream))
		parsed, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		if request.Host != "" && request.Method != http.MethodConnect { // which the gateway refuses
			require.Equal(t, request.Host, network.NormalizeHost(parsed.Host))
		}
		if _, err := io.Copy(io.Discard, parsed.Body); err == nil {
			rest, _ := io.ReadAll(in)
			require.Equal(t, stream[len(sent):], string(rest))
		}
	})
}

// FuzzPlainResponse checks that what the gateway has read of a response reaches the
// guest unchanged, however malformed it is.
func FuzzPlainResponse(f *testing.F) {
	f.Add("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhiHTTP", false)
	f.Add("\r\nHTTP/1.1 200\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n", false)
	f.Add("HTTP/1.0 200 OK\nContent-Length: 2\n\n", true)
	f.Fuzz(func(t *testing.T, stream string, isHead bool) {
		guest, server := &scriptedConn{}, &scriptedConn{in: strings.NewReader(stream)}
		c := testConnection(t, guest)
		h := c.newPlainHTTP(dial.Link{Conn: server})
		h.pending <- &pendingRequest{grant: c.newGrant(), isHead: isHead, responded: make(chan struct{})}
		_ = h.forwardResponse()
		require.NoError(t, h.responses.out.Flush())
		rest, _ := io.ReadAll(server)
		require.Equal(t, stream, guest.out.String()+string(h.responses.unread())+string(rest))
	})
}

func testConnection(t *testing.T, guest net.Conn) *connection {
	sb, err := flow.NewNode(flow.Config{MaxNodeConnections: -1}).Attach("box", nil)
	require.NoError(t, err)
	return &connection{Conn: &relay.Conn{Flow: &flow.Flow{Sandbox: sb}, Guest: guest}}
}

// scriptedConn reads from in, and collects what is written.
type scriptedConn struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *scriptedConn) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error) { return c.out.Write(p) }
