package ingress

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
)

// forwardingHeaders describe the original request. Any client can forge them.
var forwardingHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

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

// sent reports whether r came directly from a trusted proxy.
func (t trustedProxies) sent(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && slices.ContainsFunc(t, func(p netip.Prefix) bool { return p.Contains(peer.Addr().Unmap().WithZone("")) })
}
