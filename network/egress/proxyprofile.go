package egress

import (
	"fmt"
	"slices"

	"github.com/e2bnet/e2bnet/internal/offer"
	"github.com/e2bnet/e2bnet/network"
)

// refuseUDP is the Profile.Check of a gateway with Options.ProxyOnly.
func refuseUDP(p *network.Policy) []network.Problem {
	for _, o := range p.Openings() {
		isDNSServer := o.Direct || o.First == o.Last && o.Ports.First == dnsPort && o.Ports.Last == dnsPort && slices.Contains(p.DNSServers(), o.First)
		if o.Protocol == network.ProtocolUDP && !isDNSServer {
			return []network.Problem{{Field: "allowOut", Code: network.CodeUnsupported, Message: fmt.Sprintf(
				`an entry allows UDP to %v on port %d, but an HTTP proxy carries only TCP; remove the entries that end with "/udp"`, o.First, o.Ports.First)}}
		}
	}
	return nil
}

// withEntry adds the entry that would lift a denial, if there is one. refused may be nil.
func (c *connection) withEntry(refused *refusal) *refusal {
	if refused == nil || c.offers == nil {
		return refused
	}
	if entry, ok := offer.Entry(*c.offers, refused.destination, refused.decision); ok {
		refused.message += fmt.Sprintf("; to allow it, add %+q to allowOut", entry)
	}
	return refused
}
