package egress

import (
	"context"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
)

// greeter resolves every name to one address. Its servers send their address and close.
type greeter struct{}

func (greeter) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("203.0.113.1")}, nil
}

func (greeter) DialContext(_ context.Context, _, address string) (net.Conn, error) {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		_, _ = io.WriteString(server, address)
	}()
	return client, nil
}

func TestAConnectionMayHaveANameAndNoAddress(t *testing.T) {
	const onlySvc = `{"allowOut":["svc.test"],"denyOut":["0.0.0.0/0"]}`
	for _, c := range []struct{ policy, name, want string }{
		{onlySvc, "svc.test", "accepted 203.0.113.1:443"},
		{`{}`, "other.test", "accepted 203.0.113.1:443"},
		{onlySvc, "other.test", "the sandbox's network policy denies other.test (denyOut: 0.0.0.0/0)"},
		{`{"denyOut":["203.0.113.1"]}`, "svc.test", "the sandbox's network policy denies svc.test (denyOut: 203.0.113.1)"},
	} {
		g, err := New(Options{Resolver: greeter{}, Dialer: greeter{}})
		require.NoError(t, err)
		require.NoError(t, g.Attach("box", []netip.Addr{netip.MustParseAddr("192.0.2.2")}))
		require.NoError(t, g.Apply("box", 1, policytest.Compile(t, g.Profile(), c.policy)))

		guest, accepted := net.Pipe()
		s, asked := &server{gateway: g, work: newWorkers()}, network.Destination{Addr: netip.AddrPortFrom(netip.Addr{}, 443), Host: c.name}
		s.spawn(func() {
			s.admit("box", accepted, asked, func(conn *connection) {
				l, err := conn.establish(func() (link, error) { return conn.connect(conn.ctx, asked) })
				if err != nil {
					_, _ = io.WriteString(accepted, err.Error())
					return
				}
				_, _ = io.WriteString(accepted, "accepted ")
				conn.forward(l)
			}, func(*denial) { reset(accepted) })
		})
		got, err := io.ReadAll(guest)
		require.NoError(t, err)
		assert.Equal(t, c.want, string(got))
		s.work.wait()
	}
}
