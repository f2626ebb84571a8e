package egress

import (
	"fmt"
	"slices"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// refuseUDP is the Profile.Check of a gateway with Options.ProxyOnly.
func refuseUDP(p *network.Policy) []network.Problem {
	for _, o := range p.Openings() {
		isDNSServer := o.Direct || o.First == o.Last && o.Ports.First == flow.DNSPort && o.Ports.Last == flow.DNSPort && slices.Contains(p.DNSServers(), o.First)
		if o.Protocol == network.ProtocolUDP && !isDNSServer {
			return []network.Problem{{Field: "allowOut", Code: network.CodeUnsupported, Message: fmt.Sprintf(
				`an entry allows UDP to %v on port %d, but an HTTP proxy carries only TCP; remove the entries that end with "/udp"`, o.First, o.Ports.First)}}
		}
	}
	return nil
}
