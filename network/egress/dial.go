package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

const (
	dialTimeout = 30 * time.Second
	// attemptTimeout is what an address gets while others wait their turn.
	attemptTimeout = 3 * time.Second
)

// link is a connection that the gateway made, the way it goes, and why it may.
type link struct {
	conn     net.Conn
	route    route
	decision network.Decision
}

// connect reaches what a guest asked for, in the way that p says. A denial is an
// error. With any other error, the link still says what was allowed.
func (f *flow) connect(ctx context.Context, p *policy, asked network.Destination) (link, error) {
	// Before any lookup, which would itself carry a denied name out.
	claimed := p.decide(asked)
	if !claimed.Allowed {
		return link{}, &denial{asked, claimed}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	r := route{Destination: asked, proxy: p.proxy, intercepts: asked.Addr.Port() == httpsPort && p.hasRule(asked.Host)}
	addrs := []netip.Addr{asked.Addr.Addr()}
	switch byName := p.allowsName(asked.Host); {
	case byName && p.proxy != nil:
		r.basis = remoteName
	case !byName && r.intercepts && f.gateway.options.FilterDNS && p.ruleIsWildcard(asked.Host):
		// The guest chose this name's labels, and a lookup would carry them out.
		return link{}, denied(asked, ReasonDNSFilter)
	case byName || r.intercepts:
		r.basis = resolvedAddress
		var err error
		if addrs, err = f.gateway.resolve(ctx, asked.Host); err != nil {
			return link{route: r, decision: claimed}, err
		}
	}

	var last link
	_, err := tryEach(ctx, addrs, func(ctx context.Context, addr netip.Addr) (net.Conn, error) {
		r.Addr = netip.AddrPortFrom(addr, asked.Addr.Port())
		decision, err := f.take(r)
		if err != nil {
			return nil, err
		}
		conn, err := f.dialRoute(ctx, r)
		if asDenial(err) == nil {
			last = link{conn, r, decision}
		}
		return conn, err
	})
	return last, err
}

// dialRoute makes a connection along a route that the flow has taken.
func (f *flow) dialRoute(ctx context.Context, r route) (net.Conn, error) {
	switch {
	case r.basis == dnsDatagram:
		return f.dial(ctx, "udp", r.Destination)
	case r.proxy != nil:
		return f.dialThroughProxy(ctx, r)
	}
	return f.dial(ctx, "tcp", r.Destination)
}

// dial is the one place where the gateway makes a connection.
func (f *flow) dial(ctx context.Context, protocol string, to network.Destination) (net.Conn, error) {
	// With no policy, nothing says which ranges are blocked.
	if decision := f.policy().Decide(to); decision.Reason == network.ReasonBlocked || decision.Reason == network.ReasonNoPolicy {
		return nil, &denial{to, decision}
	}
	if local, err := f.gateway.isLocal(to.Addr.Addr()); err != nil {
		return nil, err
	} else if local {
		return nil, denied(to, ReasonLocal)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	conn, err := f.gateway.options.Dialer.DialContext(ctx, protocol, to.Addr.String())
	if err != nil {
		return nil, err
	}
	if err := f.hold(conn); err != nil {
		return nil, err
	}
	f.keepAlive()
	return conn, nil
}

// tryEach returns the first connection that dial makes. It fails with a denial
// only if every address was denied.
func tryEach(ctx context.Context, addrs []netip.Addr, dial func(context.Context, netip.Addr) (net.Conn, error)) (net.Conn, error) {
	var failure error
	for i, addr := range addrs {
		attempt, cancel := ctx, func() {}
		if i < len(addrs)-1 {
			attempt, cancel = context.WithTimeout(ctx, attemptTimeout)
		}
		conn, err := dial(attempt, addr)
		cancel()
		if err == nil {
			return conn, nil
		}
		if failure == nil || asDenial(err) == nil {
			failure = err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil, failure
}

// resolve returns at least one address.
func (g *Gateway) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	question := name
	if _, searches := g.options.Resolver.(*net.Resolver); searches {
		question += "." // or a tenant's name could match under the host's search domains
	}
	found, err := g.options.Resolver.LookupNetIP(ctx, "ip", question)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("lookup %s: no addresses", name)
	}
	addrs := make([]netip.Addr, len(found))
	for i, addr := range found {
		addrs[i] = plain(addr)
	}
	// The other family comes second, in case the first has no way out.
	if other := slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Is4() != addrs[0].Is4() }); other > 1 {
		addrs[1], addrs[other] = addrs[other], addrs[1]
	}
	return addrs, nil
}
