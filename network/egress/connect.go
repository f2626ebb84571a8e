package egress

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// dialTimeout limits one lookup together with all its connection attempts.
const dialTimeout = 30 * time.Second

// link is an upstream connection, with its route and the decision that allowed it.
type link struct {
	conn     net.Conn // nil for the DNS filter, which dials for each query
	route    route
	decision network.Decision
}

// connect decides what a guest asked for, and dials it. asked may have an
// address, a name or both. A denial is returned as an error. With any other
// error, the link still says what was allowed.
func (f *flow) connect(ctx context.Context, asked network.Destination) (link, error) {
	p := f.policy()
	r, decision := p.plan(asked)
	switch {
	case !decision.Allowed:
		return link{}, &denial{asked, decision}
	case r.basis == dnsStream:
		return link{route: r, decision: decision}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()

	var l link
	var err error
	switch {
	case r.basis == resolvedAddress:
		var addrs []netip.Addr
		if addrs, err = f.resolve(ctx, r.Host); err != nil {
			return link{route: r, decision: decision}, err
		}
		// A client that tries a name's addresses in turn, as libpq does, needs the one that it chose.
		if i := slices.Index(addrs, r.Addr.Addr()); i > 0 && !sendsHostname(r.Addr.Port()) {
			addrs = moveToFront(addrs, addrs[i])
		}
		l, err = f.tryAddresses(ctx, r, addrs)
	case r.basis == guestAddress && r.Host != "" && p.mayLookUp(asked):
		l, err = f.tryWithFallback(ctx, r)
	default:
		return f.tryRoute(ctx, r)
	}
	if err != nil {
		return l, err
	}
	// The flow has the route of the attempt that started last, which may have lost.
	if l.decision, err = f.take(l.route); err != nil {
		f.release(l.conn)
		return link{}, err
	}
	return l, nil
}

// tryRoute checks a route against the current policy, and dials it.
func (f *flow) tryRoute(ctx context.Context, r route) (link, error) {
	decision, err := f.takeUnlessCanceled(ctx, r)
	if err != nil {
		return link{}, err
	}
	conn, err := f.dialRoute(ctx, r)
	if asDenial(err) != nil {
		return link{}, err
	}
	return link{conn, r, decision}, err
}

// tryAddresses races the addresses that r's name resolved to.
func (f *flow) tryAddresses(ctx context.Context, r route, addrs []netip.Addr) (link, error) {
	return f.raceAddresses(ctx, addrs, func(ctx context.Context, addr netip.Addr) (link, error) {
		resolved := r
		resolved.basis, resolved.Addr = resolvedAddress, netip.AddrPortFrom(addr, r.Addr.Port())
		return f.tryRoute(ctx, resolved)
	})
}

// tryWithFallback dials the guest's address and, if that fails or is slow, the
// name's other addresses. The client would try those itself, but the gateway has
// already accepted its connection.
func (f *flow) tryWithFallback(ctx context.Context, r route) (link, error) {
	chosen := r.Addr.Addr()
	return f.race(ctx,
		func(ctx context.Context) (link, error) { return f.tryRoute(ctx, r) },
		func(ctx context.Context) (link, error) {
			// A failed lookup leaves the guest's address as the only attempt.
			addrs, _ := f.resolve(ctx, r.Host)
			if addrs = alternatives(chosen, addrs); len(addrs) > 0 {
				if l, err := f.tryAddresses(ctx, r, addrs); err == nil {
					return l, nil
				}
			}
			return link{}, errNoAlternative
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
