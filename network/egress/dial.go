package egress

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/e2bnet/e2bnet/network"
)

// dialRoute makes a connection along a route that the flow has taken.
func (f *flow) dialRoute(ctx context.Context, r route) (net.Conn, error) {
	if r.basis == dnsStream {
		// One query may ask several servers at once. Its context ends with the query.
		if !f.sandbox.share.take(forSetup) {
			return nil, denied(r.Destination, ReasonLimit)
		}
		context.AfterFunc(ctx, f.sandbox.share.give)
	}
	if r.proxy != nil {
		return f.dialThroughProxy(ctx, r)
	}
	return f.dial(ctx, "tcp", r.Destination)
}

// dial is dialExternal, except that it also reaches the operator's resolver.
func (f *flow) dial(ctx context.Context, protocol string, to network.Destination) (net.Conn, error) {
	if f.policy().isOperatorResolver(to.Addr) {
		return f.dialUnchecked(ctx, protocol, to.Addr)
	}
	return f.dialExternal(ctx, protocol, to)
}

// dialExternal connects to an address, unless it is always denied, the host's own
// or a sandbox's. It does not apply the tenant's lists.
func (f *flow) dialExternal(ctx context.Context, protocol string, to network.Destination) (net.Conn, error) {
	// Port 0, because a blocked address can be open on some ports. With no policy,
	// nothing says which ranges are blocked.
	decision := f.policy().Decide(network.Destination{Addr: netip.AddrPortFrom(to.Addr.Addr(), 0)})
	if decision.Reason == network.ReasonBlocked || decision.Reason == network.ReasonNoPolicy {
		return nil, &denial{to, decision}
	}
	if local, err := f.gateway.isLocal(to.Addr.Addr()); err != nil {
		return nil, err
	} else if local {
		return nil, denied(to, ReasonLocal)
	}
	return f.dialUnchecked(ctx, protocol, to.Addr)
}

// dialUnchecked makes a connection that the flow holds.
func (f *flow) dialUnchecked(ctx context.Context, protocol string, addr netip.AddrPort) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	conn, err := f.openSocket(ctx, protocol, addr)
	if err != nil {
		return nil, err
	}
	if err := f.hold(conn); err != nil {
		return nil, err
	}
	f.keepAlive()
	return conn, nil
}

// openSocket is the only caller of Options.Dialer. A UDP socket can outlive its flow,
// so it has a place of its own on the node.
func (f *flow) openSocket(ctx context.Context, protocol string, addr netip.AddrPort) (conn net.Conn, err error) {
	dialer, share := f.gateway.options.Dialer, f.sandbox.share
	if protocol != "udp" || share == nil {
		return dialer.DialContext(ctx, protocol, addr.String())
	}
	if !share.take(forSetup) {
		return nil, denied(network.Destination{Addr: addr, Protocol: network.ProtocolUDP}, ReasonLimit)
	}
	defer func() {
		if conn == nil { // also if the host's Dialer panics
			share.give()
		}
	}()
	socket, err := dialer.DialContext(ctx, protocol, addr.String())
	if err != nil {
		return nil, err
	}
	return &countedSocket{socket, sync.OnceFunc(share.give)}, nil
}

type countedSocket struct {
	net.Conn
	give func()
}

func (c *countedSocket) Close() error {
	defer c.give()
	return c.Conn.Close()
}
