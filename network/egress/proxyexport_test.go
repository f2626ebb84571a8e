package egress

import (
	"bytes"
	"errors"
	"io"
	"net/netip"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
)

// NeedsName reports whether a sandbox can reach addr only with a hostname.
func (g *Gateway) NeedsName(sandboxID string, addr netip.AddrPort) bool {
	sb := g.node.Sandbox(sandboxID)
	if sb == nil {
		return false
	}
	r := sb.Policy().Plan(network.Destination{Addr: addr})
	return !r.Decision.Allowed && sb.Policy().NameMatters(r)
}

// ReadHostname returns the name in a TLS hello or an HTTP request, and the bytes that it read.
func ReadHostname(from io.Reader) (name string, isHTTP bool, read []byte) {
	first := head.Buffer{Source: from}
	if first.BeginsTLS() {
		hello, _ := first.Hello()
		return network.NormalizeHost(hello.Name), false, first.Data
	}
	text, _, err := first.RequestHead()
	request, _ := head.ParseRequest(text)
	return request.Host, !errors.Is(err, head.ErrNotHTTP) && bytes.Contains(first.Data, []byte(" HTTP/1.")), first.Data
}
