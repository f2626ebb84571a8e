// Package dial makes every outgoing connection of the gateway. It resolves names, has
// the flow check each address, and speaks to the tenant's and the operator's proxies.
package dial

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// Timeout limits one lookup together with all its connection attempts.
const Timeout = 30 * time.Second

// Dialer has the host's ways to reach the network.
type Dialer struct {
	// Resolver and Sockets are the Resolver and Dialer of the gateway's options.
	Resolver Resolver
	Sockets  interface {
		DialContext(ctx context.Context, network, address string) (net.Conn, error)
	}
	// HTTPProxy is nil if the operator has none.
	HTTPProxy *HTTPProxy
	// AskServers resolves a name with the DNS servers that a tenant named.
	AskServers func(ctx context.Context, f *flow.Flow, q Question) ([]netip.Addr, time.Duration, error)
	// IsHostAddress replaces the question to the kernel in tests.
	IsHostAddress func(netip.Addr) (bool, error)

	hostAddresses hostAddresses
}

// dialing is a Dialer at work for one flow.
type dialing struct {
	*Dialer
	*flow.Flow
}

// Link is an upstream connection, with its route.
type Link struct {
	// Conn is held by the flow. It is nil for the DNS filter, which dials for each query.
	Conn  net.Conn
	Route flow.Route
}

// Connect plans what a guest asked for, and dials it. A denial is returned as an error.
// With any other error, the Link still says what was allowed. isPlainHTTP says that the
// guest is known to speak that.
func (d *Dialer) Connect(ctx context.Context, f *flow.Flow, asked network.Destination, isPlainHTTP bool) (Link, error) {
	p := f.Policy()
	r := p.Plan(asked)
	switch {
	case ctx.Err() != nil: // the flow ended before the guest had named its server
		return Link{}, ctx.Err()
	case !r.Decision.Allowed:
		return Link{}, &flow.Denial{Destination: asked, Decision: r.Decision}
	case r.Basis == flow.DNSStream:
		return Link{Route: r}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return dialing{d, f}.connect(ctx, p, r, isPlainHTTP)
}

func (f dialing) connect(ctx context.Context, p *flow.Snapshot, r flow.Route, isPlainHTTP bool) (l Link, err error) {
	leftToProxy := r.Proxy == nil && f.HTTPProxy.Resolves(r.Host, r.Addr.Port())
	switch {
	case r.Basis == flow.ResolvedAddress && leftToProxy:
		r.Destination = flow.WithoutAddress(r.Destination)
		r.Intercepts = r.Intercepts || isPlainHTTP // so that the proxy gets requests, and no CONNECT
		return f.tryRoute(ctx, r)
	case r.Basis == flow.ResolvedAddress:
		var addrs []netip.Addr
		if addrs, err = f.resolveRoute(ctx, p, &r); err != nil {
			return Link{Route: r}, err
		}
		// A client that tries a name's addresses in turn, as libpq does, needs the one that it chose.
		if !flow.SendsHostname(r.Addr.Port()) {
			addrs = MoveToFront(addrs, r.Addr.Addr())
		}
		l, err = f.tryAddresses(ctx, r, addrs)
	case r.Basis == flow.GuestAddress && r.Host != "" && !leftToProxy && p.MayLookUp(r.Destination):
		l, err = f.tryWithFallback(ctx, p, r)
	default:
		return f.tryRoute(ctx, r)
	}
	if err != nil {
		return l, err
	}
	// The flow has the route of the attempt that started last, which may have lost.
	if l.Route, err = f.Take(f.Ctx, l.Route); err != nil {
		f.Release(l.Conn)
		return Link{}, err
	}
	return l, nil
}

// MoveToFront returns addrs, or a copy that begins with first if that is among them.
func MoveToFront(addrs []netip.Addr, first netip.Addr) []netip.Addr {
	if i := slices.Index(addrs, first); i > 0 {
		return slices.Concat(addrs[i:i+1], addrs[:i], addrs[i+1:])
	}
	return addrs
}

// tryRoute checks a route against the current policy, and dials it.
func (f dialing) tryRoute(ctx context.Context, r flow.Route) (Link, error) {
	r, err := f.Take(ctx, r)
	if err != nil {
		return Link{}, err
	}
	conn, err := f.DialRoute(ctx, f.Flow, r)
	if flow.AsDenial(err) != nil {
		return Link{}, err
	}
	return Link{conn, r}, err
}

// tryAddresses races the addresses that r's name resolved to.
func (f dialing) tryAddresses(ctx context.Context, r flow.Route, addrs []netip.Addr) (Link, error) {
	return f.raceAddresses(ctx, addrs, func(ctx context.Context, addr netip.Addr) (Link, error) {
		resolved := r
		resolved.Basis, resolved.Addr = flow.ResolvedAddress, netip.AddrPortFrom(addr, r.Addr.Port())
		return f.tryRoute(ctx, resolved)
	})
}

// tryWithFallback dials the guest's address and, if that fails or is slow, the
// name's other addresses. The client would try those itself, but the gateway has
// already accepted its connection.
func (f dialing) tryWithFallback(ctx context.Context, p *flow.Snapshot, r flow.Route) (Link, error) {
	chosen := r.Addr.Addr()
	return f.race(ctx,
		func(ctx context.Context) (Link, error) { return f.tryRoute(ctx, r) },
		func(ctx context.Context) (Link, error) {
			// A failed lookup leaves the guest's address as the only attempt.
			r := r
			addrs, _ := f.resolveRoute(ctx, p, &r)
			if addrs = alternatives(chosen, addrs); len(addrs) > 0 {
				if l, err := f.tryAddresses(ctx, r, addrs); err == nil {
					return l, nil
				}
			}
			return Link{}, errNoAlternative
		})
}

// alternatives returns the addresses of a name that a client would try after
// chosen. If the name does not have chosen, the guest may have picked it on
// purpose, as curl --resolve does. Then only IPv6 falls back, to IPv4.
func alternatives(chosen netip.Addr, addrs []netip.Addr) []netip.Addr {
	listed := slices.Contains(addrs, chosen)
	addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool {
		return addr == chosen || !listed && (chosen.Is4() || addr.Is6())
	})
	// Start with the other family, in case the node has no route for this one.
	if other := slices.IndexFunc(addrs, func(addr netip.Addr) bool { return addr.Is4() != chosen.Is4() }); other > 0 {
		addrs[0], addrs[other] = addrs[other], addrs[0]
	}
	return addrs
}
