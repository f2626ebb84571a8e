package grpcproxy_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/ingress"
)

const name = "svc.example.org"

type service struct {
	testpb.UnimplementedTestServiceServer
}

// UnaryCall fails before it sends headers, so the response is one HTTP/2 frame.
func (service) UnaryCall(ctx context.Context, r *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	return nil, status.Errorf(codes.NotFound, "%s %v", r.GetPayload().GetBody(), metadata.ValueFromIncomingContext(ctx, "x-key"))
}

// FullDuplexCall echoes each message, and then fails with a trailer.
func (service) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	for {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			stream.SetTrailer(metadata.Pairs("x-last", "yes"))
			return status.Error(codes.DataLoss, "the end")
		} else if err != nil {
			return err
		}
		if err := stream.Send(&testpb.StreamingOutputCallResponse{Payload: r.GetPayload()}); err != nil {
			return err
		}
	}
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

// upstream is a gRPC server on loopback. As a resolver and dialer, it leads every
// name and address to that server.
type upstream struct{ addr string }

func startUpstream(t *testing.T, transport credentials.TransportCredentials) upstream {
	listener, server := listen(t), grpc.NewServer(grpc.Creds(transport))
	testpb.RegisterTestServiceServer(server, service{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return upstream{listener.Addr().String()}
}

func (upstream) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("203.0.113.1")}, nil
}

func (u upstream) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", u.addr)
}

func newCertificate(t *testing.T, names ...string) (*tls.Certificate, *x509.CertPool) {
	certificate, root, err := internet.Certificate(names...)
	require.NoError(t, err)
	pool := x509.NewCertPool()
	require.True(t, pool.AppendCertsFromPEM(root))
	return &certificate, pool
}

func TestThroughAHeaderRule(t *testing.T) {
	ca, guestRoots := newCertificate(t)
	site, siteRoots := newCertificate(t, name)
	server := startUpstream(t, credentials.NewServerTLSFromCert(site))
	gateway, err := egress.New(egress.Options{
		CA: ca, UpstreamRoots: siteRoots, Resolver: server, Dialer: server,
		Identify: func(context.Context, net.Conn) (string, netip.AddrPort, error) {
			return "box", netip.MustParseAddrPort("203.0.113.1:443"), nil
		},
	})
	require.NoError(t, err)
	require.NoError(t, gateway.Attach("box", nil))
	require.NoError(t, gateway.Apply("box", 1, policytest.Compile(t, gateway.Profile(),
		`{"rules":{"`+name+`":[{"transform":{"headers":{"x-key":"injected"}}}]}}`)))
	listener := listen(t)
	go func() { _ = gateway.Serve(listener) }()
	t.Cleanup(func() { assert.NoError(t, gateway.Shutdown(context.Background())) })

	checkCalls(t, listener.Addr(), name, credentials.NewClientTLSFromCert(guestRoots, ""), "[injected]")
}

func TestThroughTheIngressProxy(t *testing.T) {
	site, _ := newCertificate(t, name)
	for port, transport := range map[int]credentials.TransportCredentials{
		50051: insecure.NewCredentials(), 8443: credentials.NewServerTLSFromCert(site),
	} {
		t.Run(transport.Info().SecurityProtocol, func(t *testing.T) {
			server := startUpstream(t, transport)
			handler, err := ingress.NewHandler(ingress.Options{
				TokenKey: network.NewSecret("a key for this test alone"),
				Find: func(context.Context, string) (ingress.Sandbox, error) {
					return ingress.Sandbox{
						Ingress: network.Ingress{HTTPSPorts: []int{8443}},
						Dial:    func(ctx context.Context, _ uint16) (net.Conn, error) { return server.DialContext(ctx, "", "") },
					}, nil
				},
			})
			require.NoError(t, err)
			proxy := httptest.NewUnstartedServer(handler)
			proxy.Config.Protocols = new(http.Protocols)
			proxy.Config.Protocols.SetUnencryptedHTTP2(true)
			proxy.Start()
			t.Cleanup(proxy.Close)

			checkCalls(t, proxy.Listener.Addr(), fmt.Sprintf("%d-box.sandboxes.test", port), insecure.NewCredentials(), "[]")
		})
	}
}

func checkCalls(t *testing.T, proxy net.Addr, authority string, transport credentials.TransportCredentials, wantKey string) {
	conn, err := grpc.NewClient("passthrough:///"+proxy.String(),
		grpc.WithAuthority(authority), grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	require.NoError(t, err)
	defer conn.Close()
	client := testpb.NewTestServiceClient(conn)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()

	t.Run("each error status arrives", func(t *testing.T) {
		const calls = 1000
		outcomes := map[string]int{}
		for i := range calls {
			_, err := client.UnaryCall(ctx, &testpb.SimpleRequest{Payload: &testpb.Payload{Body: fmt.Append(nil, i)}})
			if s := status.Convert(err); s.Code() == codes.NotFound && s.Message() == fmt.Sprint(i, " ", wantKey) {
				outcomes["intact"]++
			} else {
				outcomes[s.String()]++
			}
		}
		assert.Equal(t, map[string]int{"intact": calls}, outcomes)
	})

	t.Run("a stream runs in both directions", func(t *testing.T) {
		stream, err := client.FullDuplexCall(ctx)
		require.NoError(t, err)
		for _, size := range []int{1, 0, 1 << 20, 5} {
			require.NoError(t, stream.Send(&testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: make([]byte, size)}}))
			echoed, err := stream.Recv()
			require.NoError(t, err)
			require.Len(t, echoed.GetPayload().GetBody(), size)
		}
		require.NoError(t, stream.CloseSend())
		_, err = stream.Recv()
		assert.Equal(t, codes.DataLoss, status.Code(err))
		assert.Equal(t, []string{"yes"}, stream.Trailer().Get("x-last"))
	})
}
