package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
)

// resolve is the only place where the gateway looks up a name to dial. It returns
// at least one address, in the order in which to try them.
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
	return interleaveFamilies(found), nil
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
