package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dnsfilter"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// ServeDNS filters the UDP queries that are redirected to conn, and closes conn.
// It returns as [Gateway.Serve] does.
//
// The source address of a query identifies its sandbox. A redirected datagram
// does not say where it was going, so an allowed query goes to the policy's DNS
// servers in order, until one responds. A denied name gets NXDOMAIN.
func (g *Gateway) ServeDNS(conn *net.UDPConn) error {
	next, err := g.filter.Listen(conn)
	if g.options.UnfilteredDNS {
		err = errors.New("the filter is off; remove Options.UnfilteredDNS")
	}
	if err != nil {
		_ = conn.Close()
		return fmt.Errorf("egress: serve DNS: %w", err)
	}
	return g.serve(conn, func() { _ = conn.SetReadDeadline(flow.LongAgo()) }, func(s *server) error { return next(s.Server) })
}

// Lookup is one thing that the DNS filter remembers for a sandbox: that Name gave an
// address, or led to a CNAME target. A guest keeps such answers for a long time, and
// clients such as ssh do not repeat the name when they connect. Store it as JSON.
type Lookup struct {
	Name string     `json:"name"`
	Addr netip.Addr `json:"addr,omitzero"`
	// OtherPort says that the policy allowed Name on a port other than 80 and 443.
	// The filter keeps such addresses longer.
	OtherPort bool `json:"otherPort,omitzero"`
	// Target and Expires are set instead of Addr for a CNAME target.
	Target  string    `json:"target,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
}

// Lookups returns what the DNS filter remembers for a sandbox, or nil if it is not
// attached. Save the result for [Gateway.RestoreLookups].
func (g *Gateway) Lookups(id string) (lookups []Lookup) {
	if sb := g.node.Sandbox(id); sb != nil {
		for _, l := range dnsfilter.Save(sb) {
			lookups = append(lookups, Lookup(l))
		}
	}
	return lookups
}

// RestoreLookups gives an attached sandbox the result of [Gateway.Lookups] from before
// a restart or a pause. A lookup allows nothing: the current policy still judges its name.
func (g *Gateway) RestoreLookups(id string, lookups []Lookup) error {
	sb := g.node.Sandbox(id)
	if sb == nil {
		return fmt.Errorf("egress: restore the lookups of %q: not attached; call Attach first", id)
	}
	for i, l := range lookups {
		if l.Name == "" || l.Name != network.NormalizeHost(l.Name) || l.Addr.IsValid() == (l.Target != "") {
			return fmt.Errorf("egress: restore the lookups of %q: lookups[%d] needs a hostname, and an address or a target; give the result of Lookups", id, i)
		}
	}
	for _, l := range lookups {
		dnsfilter.Restore(sb, dnsfilter.Lookup(l))
	}
	return nil
}
