package ingress

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
)

// trustedProxies are the addresses whose forwarding headers reach a sandbox.
type trustedProxies []netip.Prefix

func newTrustedProxies(prefixes []netip.Prefix) (trustedProxies, error) {
	trusted := slices.Clone(prefixes)
	for i, p := range trusted {
		if !p.IsValid() {
			return nil, fmt.Errorf(`ingress: Options.TrustedProxies[%d] is not a valid prefix; use one such as netip.MustParsePrefix("10.0.0.0/24")`, i)
		}
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			trusted[i] = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
	}
	return trusted, nil
}

// filter removes the headers that describe the original request, unless they come
// directly from a trusted proxy. Any client can forge them.
func (t trustedProxies) filter(header http.Header, remoteAddr string) {
	peer, _ := netip.ParseAddrPort(remoteAddr) // no prefix contains an invalid address
	addr := peer.Addr().Unmap().WithZone("")
	if slices.ContainsFunc(t, func(p netip.Prefix) bool { return p.Contains(addr) }) {
		return
	}
	for _, name := range [...]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		delete(header, name)
	}
}
