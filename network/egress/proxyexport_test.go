package egress

import (
	"io"
	"net/netip"

	"github.com/e2bnet/e2bnet/network"
)

// NeedsName reports whether a sandbox can reach addr only with a hostname.
func (g *Gateway) NeedsName(sandboxID string, addr netip.AddrPort) bool {
	sb := g.sandboxByID(sandboxID)
	if sb == nil {
		return false
	}
	p := sb.policy.Load()
	return p.NeedsHost(addr) && !p.Decide(network.Destination{Addr: addr}).Allowed
}

// ReadHostname returns the name in a TLS hello or an HTTP request, and the bytes that it read.
func ReadHostname(from io.Reader) (name string, isHTTP bool, read []byte) {
	first := firstBytes{source: from}
	if first.beginsTLS() {
		name = first.serverName()
	} else {
		name, isHTTP = first.httpHost()
	}
	return network.NormalizeHost(name), isHTTP, first.data
}
