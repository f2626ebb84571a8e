package dial

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// Resolver is egress.Resolver.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, name string) ([]netip.Addr, error)
}

// maxAddresses bounds the addresses of one name. A server can send thousands, and each
// connection to the name would hold them.
const maxAddresses = 32

// Question is a lookup of the gateway's own.
type Question struct {
	Name string
	// Servers are the tenant's. With none, the Resolver is asked.
	Servers []netip.Addr
	// Check, if set, is called before each query is sent. An error ends the lookup.
	Check func() error
}

// resolveRoute looks up the name of a route that p planned, and notes in r who answered.
func (f dialing) resolveRoute(ctx context.Context, p *flow.Snapshot, r *flow.Route) ([]netip.Addr, error) {
	to, servers := r.Destination, p.TenantDNSServers()
	r.TenantResolved = servers != nil
	// A lookup can wait behind the sandbox's others, and an update may come in that time.
	return f.resolve(ctx, Question{to.Host, servers, func() error {
		if now := f.Policy(); now != p && (!now.MayLookUp(to) || !slices.Equal(now.TenantDNSServers(), servers)) {
			return flow.Denied(to, flow.ReasonRerouted)
		}
		return nil
	}})
}

// resolve is the only place where the gateway looks up a tenant's name to dial. It returns
// at least one address, in the order in which to try them. The addresses have not been checked.
func (f dialing) resolve(ctx context.Context, q Question) ([]netip.Addr, error) {
	if len(q.Servers) == 0 && !givesTTLs(f.Resolver) {
		addrs, _, err := f.lookUp(ctx, q)
		return addrs, err
	}
	key := q.Name
	if len(q.Servers) > 0 {
		key = fmt.Sprint(q.Name, q.Servers)
	}
	return flow.State[lookupCache](f.Sandbox).get(ctx, key, func(ctx context.Context, _ string) ([]netip.Addr, time.Duration, error) {
		return f.lookUp(ctx, q)
	}, f.Server.Spawn)
}

func (f dialing) lookUp(ctx context.Context, q Question) (found []netip.Addr, ttl time.Duration, err error) {
	if q.Check != nil {
		if err := q.Check(); err != nil {
			return nil, 0, err
		}
	}
	// A resolver has two sockets open, for the A and the AAAA query.
	if !f.Sandbox.Setup.Take() {
		return nil, 0, flow.Denied(network.Destination{Host: q.Name}, flow.ReasonLimit)
	}
	defer f.Sandbox.Setup.Give()

	resolver := f.Resolver
	if standard, ok := resolver.(*net.Resolver); len(q.Servers) > 0 {
		found, ttl, err = f.AskServers(ctx, f.Flow, q)
	} else if ok && givesTTLs(resolver) {
		found, ttl, err = lookUpWithTTL(ctx, standard, q.Name)
	} else {
		found, err = resolver.LookupNetIP(ctx, "ip", questionFor(resolver, q.Name))
	}
	if err != nil {
		return nil, 0, err
	}
	if len(found) == 0 {
		return nil, 0, &net.DNSError{Err: "no addresses", Name: q.Name, IsNotFound: true}
	}
	found = interleaveFamilies(found)
	return slices.Clone(found[:min(len(found), maxAddresses)]), ttl, nil
}

// questionFor adds a final dot for a net.Resolver. Otherwise a tenant's name could
// match under the host's search domains.
func questionFor(r Resolver, name string) string {
	if _, ok := r.(*net.Resolver); ok {
		return name + "."
	}
	return name
}

// givesTTLs reports whether Go's own DNS client can stand in for r. On other systems
// than Linux it would miss settings, such as the resolvers of a VPN.
func givesTTLs(r Resolver) bool {
	standard, ok := r.(*net.Resolver)
	return ok && (runtime.GOOS == "linux" || standard != nil && standard.PreferGo)
}

// interleaveFamilies alternates between IPv4 and IPv6, as RFC 8305 asks. It starts
// with the resolver's first choice.
func interleaveFamilies(found []netip.Addr) []netip.Addr {
	var preferred, other []netip.Addr
	for _, addr := range found {
		if addr = flow.Plain(addr); addr.Is4() == flow.Plain(found[0]).Is4() {
			preferred = append(preferred, addr)
		} else {
			other = append(other, addr)
		}
	}
	if len(other) == 0 {
		return preferred
	}
	addrs := make([]netip.Addr, 0, len(found))
	for i := range max(len(preferred), len(other)) {
		if i < len(preferred) {
			addrs = append(addrs, preferred[i])
		}
		if i < len(other) {
			addrs = append(addrs, other[i])
		}
	}
	return addrs
}
