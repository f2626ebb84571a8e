package egress

import (
	"fmt"
	"slices"
	"strings"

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
	if refused == nil || c.offers == nil || refused.decision.Reason != network.ReasonDenyOut && refused.decision.Reason != network.ReasonInternetOff {
		return refused
	}
	d := refused.destination
	if refused.decision.Reason == network.ReasonDenyOut && refused.decision.Entry != network.AllTraffic && d.Addr.IsValid() && d.Method == "" {
		d.Host = "" // names are valid only where everything else is denied
	}
	// For a request, a name alone would undo the tenant's other request entries.
	if entry, ok := c.offers.EntryFor(d); ok && (d.Method == "" || strings.Contains(entry, "://")) {
		refused.message += fmt.Sprintf("; to allow it, add %+q to allowOut", entry)
	}
	return refused
}
