package egress

import (
	"fmt"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
)

// HTTPProxy is a proxy of the operator's, such as a company's, for all outgoing TCP
// connections, including those to a tenant's proxy. The policy decides first. If the
// proxy fails, the connection fails. A [Service], the operator's resolvers and DNS
// over UDP do not use it.
type HTTPProxy struct {
	// URL is http://HOST:PORT, or https:// for a proxy that [Options.UpstreamRoots]
	// verify. It may have USER:PASSWORD@, for Basic. Empty means no proxy.
	URL network.Secret
	// NoProxy lists the names and addresses to dial directly, as NO_PROXY does. It
	// allows nothing: private addresses stay denied.
	NoProxy string
	// ResolvesNames gives the proxy the name, and not an address that the gateway has
	// checked. Set it where the host has no DNS, or the proxy filters by name. The proxy
	// must then keep sandboxes from private networks itself, and denyOut does not apply to
	// a name's addresses. The DNS filter answers with addresses in [StandInRange].
	ResolvesNames bool
}

func (o Options) httpProxy() (*dial.HTTPProxy, error) {
	if o.HTTPProxy.URL.Reveal() == "" {
		return nil, nil
	}
	p, err := dial.NewHTTPProxy(o.HTTPProxy.URL, o.HTTPProxy.NoProxy, o.HTTPProxy.ResolvesNames, o.UpstreamRoots)
	if err != nil {
		return nil, fmt.Errorf("egress: Options.HTTPProxy.URL %w", err)
	}
	return p, nil
}
