package egress

import (
	"context"
	"net"
	"net/netip"
	"runtime"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// resolve is the only place where the gateway looks up a name to dial. It returns
// at least one address, in the order in which to try them. The addresses have not
// been checked.
func (f *flow) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if givesTTLs(f.gateway.options.Resolver) {
		return f.sandbox.lookups.get(ctx, name, f.askResolver, f.server.spawn)
	}
	addrs, _, err := f.askResolver(ctx, name)
	return addrs, err
}

func (f *flow) askResolver(ctx context.Context, name string) (found []netip.Addr, ttl time.Duration, err error) {
	// A resolver has two sockets open, for the A and the AAAA query.
	if !f.sandbox.share.take(forSetup) {
		return nil, 0, denied(network.Destination{Host: name}, ReasonLimit)
	}
	defer f.sandbox.share.give()

	resolver := f.gateway.options.Resolver
	if standard, ok := resolver.(*net.Resolver); ok && givesTTLs(resolver) {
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
	return interleaveFamilies(found), ttl, nil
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
		if addr = plain(addr); addr.Is4() == plain(found[0]).Is4() {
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
