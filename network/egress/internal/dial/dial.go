package dial

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// DialRoute makes a connection along a route that the flow has taken. The flow holds it.
func (d *Dialer) DialRoute(ctx context.Context, held *flow.Flow, r flow.Route) (net.Conn, error) {
	f := dialing{d, held}
	switch {
	case r.Basis == flow.OperatorService:
		return f.open(ctx, r.Service)
	case r.Proxy != nil:
		return f.dialThroughSOCKS(ctx, r)
	case f.Policy().IsOperatorResolver(r.Addr):
		return f.open(ctx, r.Addr)
	case r.Addr.IsValid() && f.HTTPProxy.takes(network.Destination{Addr: r.Addr}):
		r.Host = f.nameForNoProxy(ctx, r)
	}
	return f.dialExternal(ctx, r.Destination, r.Intercepts && !r.TerminatesTLS)
}

// nameForNoProxy returns the name that NoProxy may match for a route with an address, or "".
// A name counts only with an address from the host's Resolver. Otherwise a tenant could
// give it any address, and reach that around the proxy.
func (f dialing) nameForNoProxy(ctx context.Context, r flow.Route) string {
	if r.Basis == flow.ResolvedAddress && !r.TenantResolved {
		return r.Host
	}
	name := f.Sandbox.LookedUp(r.Addr.Addr())
	if name == "" || r.TenantResolved || f.HTTPProxy.takesHost(name, r.Addr.Port()) {
		return ""
	}
	// The guest's lookup may be from a time when the policy named other DNS servers.
	if addrs, _ := f.resolve(ctx, Question{Name: name}); !slices.Contains(addrs, r.Addr.Addr()) {
		return ""
	}
	return name
}

// DialUDP returns a socket to a DNS server. It can outlive the flow, so the caller must
// close it, and it has a place of its own on the node.
func (d *Dialer) DialUDP(ctx context.Context, held *flow.Flow, server netip.AddrPort) (conn net.Conn, err error) {
	f, to := dialing{d, held}, network.Destination{Addr: server, Protocol: network.ProtocolUDP}
	if !f.Policy().IsOperatorResolver(server) {
		if err := f.checkExternal(to); err != nil {
			return nil, err
		}
	}
	setup := f.Sandbox.Setup
	if !setup.Take() {
		return nil, flow.Denied(to, flow.ReasonLimit)
	}
	defer func() {
		if conn == nil { // also if the host's Dialer panics
			setup.Give()
		}
	}()
	socket, err := d.Sockets.DialContext(ctx, "udp", server.String())
	if err != nil {
		return nil, err
	}
	return &countedConn{socket, sync.OnceFunc(setup.Give)}, nil
}

// dialExternal connects to an address, unless checkExternal refuses it. to has no address
// only if the HTTP proxy resolves its name. isPlainHTTP says that the gateway will parse
// each request, and pass it to [Link.ForServer].
func (f dialing) dialExternal(ctx context.Context, to network.Destination, isPlainHTTP bool) (net.Conn, error) {
	if to.Addr.IsValid() {
		if err := f.checkExternal(to); err != nil {
			return nil, err
		}
		if !f.HTTPProxy.takes(to) {
			return f.open(ctx, to.Addr)
		}
	}
	return f.dialThroughHTTPProxy(ctx, to, isPlainHTTP)
}

// checkExternal refuses an address that is always denied, the host's own or a sandbox's.
// It does not apply the tenant's lists.
func (f dialing) checkExternal(to network.Destination) error {
	if err := f.Policy().CheckBlocked(to); err != nil {
		return err
	}
	local, err := f.isLocal(to.Addr.Addr())
	if local {
		return flow.Denied(to, flow.ReasonLocal)
	}
	return err
}

// open makes a TCP connection that the flow holds. It checks nothing.
func (f dialing) open(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	conn, err := f.Sockets.DialContext(ctx, "tcp", addr.String())
	if err != nil {
		return nil, err
	}
	if err := f.Hold(conn); err != nil {
		return nil, err
	}
	return conn, nil
}

// countedConn gives something back when it is closed.
type countedConn struct {
	net.Conn
	give func()
}

func (c *countedConn) Close() error {
	defer c.give()
	return c.Conn.Close()
}
