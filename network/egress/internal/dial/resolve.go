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

// resolve is the only place where the gateway looks up a tenant's name to dial. It asks
// servers, or else the Resolver. It returns at least one address, in the order in which
// to try them. The addresses have not been checked.
func (f dialing) resolve(ctx context.Context, name string, servers []netip.Addr) ([]netip.Addr, error) {
	if len(servers) == 0 && !givesTTLs(f.Resolver) {
		addrs, _, err := f.lookUp(ctx, name, nil)
		return addrs, err
	}
	key := name
	if len(servers) > 0 {
		key = fmt.Sprint(name, servers)
	}
	return flow.State[lookupCache](f.Sandbox).get(ctx, key, func(ctx context.Context, _ string) ([]netip.Addr, time.Duration, error) {
		return f.lookUp(ctx, name, servers)
	}, f.Server.Spawn)
}

func (f dialing) lookUp(ctx context.Context, name string, servers []netip.Addr) (found []netip.Addr, ttl time.Duration, err error) {
	// A resolver has two sockets open, for the A and the AAAA query.
	if !f.Sandbox.Setup.Take() {
		return nil, 0, flow.Denied(network.Destination{Host: name}, flow.ReasonLimit)
	}
	defer f.Sandbox.Setup.Give()

	resolver := f.Resolver
	if standard, ok := resolver.(*net.Resolver); len(servers) > 0 {
		found, ttl, err = f.AskServers(ctx, f.Flow, servers, name)
	} else if ok && givesTTLs(resolver) {
		found, ttl, err = lookUpWithTTL(ctx, standard, name)
	} else {
		found, err = resolver.LookupNetIP(ctx, "ip", questionFor(resolver, name))
	}
	if err != nil {
		return nil, 0, err
	}
	if len(found) == 0 {
		return nil, 0, &net.DNSError{Err: "no addresses", Name: name, IsNotFound: true}
	}
	found = interleaveFamilies(found)
	return slices.Clone(found[:min(len(found), maxAddresses)]), ttl, nil
}

// questionFor adds a final dot for a net.Resolver. Otherwise a tenant's name could
// match under the host's search domains.
func questionFor(r Resolver, name string) string {
	if isNetResolver(r) {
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

func isNetResolver(r Resolver) bool {
	_, ok := r.(*net.Resolver)
	return ok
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
