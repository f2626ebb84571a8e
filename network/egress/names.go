package egress

import (
	"cmp"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dnsfilter"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// findNameOnOtherPort finds the name of a connection to a denied address, on a port
// other than 80 and 443. The name comes from the sandbox's DNS lookups, since the
// server may speak first. Only a port with request entries has hostnames read.
func (c *redirected) findNameOnOtherPort(p *flow.Snapshot, nameMatters bool) {
	addr := c.Destination.Addr
	routeOf := func(name string) flow.Route { return p.Plan(network.Destination{Addr: addr, Host: name}) }

	// Of the names that gave this address, these are the latest of each kind.
	var allowed, inspected, denied string
	for _, name := range dnsfilter.NamesOf(c.Sandbox, addr.Addr()) {
		switch verdict := routeOf(name); {
		case !verdict.Decision.Allowed:
			denied = cmp.Or(denied, name)
		case verdict.Intercepts:
			inspected = cmp.Or(inspected, name)
		default:
			allowed = cmp.Or(allowed, name)
		}
	}

	switch timeout := c.Node.HelloTimeout; {
	case allowed == "" && inspected != "":
		c.readHostnameWithin(timeout)
	case allowed == "" && nameMatters, inspected != "":
		// The guest may have made no lookup. Or two names share the address, and a request
		// for one must not pass as a tunnel to the other.
		c.readHostnameWithin(min(lastChanceGrace, timeout))
	}
	c.hostnameRead = true
	switch sent := c.Destination.Host; {
	case sent != "" && (allowed == "" || routeOf(sent).Decision.Allowed):
	case allowed != "":
		c.Destination.Host = allowed
	default:
		c.Destination.Host = denied // so that the log names the server
	}
}

// checkScheme refuses TLS on a port whose request entries say http, and the reverse.
func (c *redirected) checkScheme(p *flow.Snapshot) error {
	if flow.SendsHostname(c.Destination.Addr.Port()) {
		return nil
	}
	if verdict := p.Plan(c.Destination); verdict.Intercepts && verdict.TerminatesTLS != c.isTLS {
		return flow.Denied(c.Destination, ReasonRequest)
	}
	return nil
}

// replaceStandIn gives a connection to a stand-in address its name and no address, as a
// request to the forward proxy has.
func (c *redirected) replaceStandIn(p *flow.Snapshot, name string) {
	c.Destination = flow.WithoutAddress(network.Destination{Addr: c.Destination.Addr, Host: name})
	if flow.SendsHostname(c.Destination.Addr.Port()) || p.Plan(c.Destination).Intercepts {
		c.readHostnameWithin(c.Node.HelloTimeout)
		c.Destination.Host = cmp.Or(c.Destination.Host, name)
	}
	c.hostnameRead = true
}

// checkHiddenName refuses an Encrypted Client Hello whose outer name would skip a rule, or
// would be offered as the name to allow. Browsers also send a dummy of that extension, but
// then with a name that they looked up.
func (c *redirected) checkHiddenName(p *flow.Snapshot) error {
	if !c.hasECH || !c.Destination.Addr.IsValid() {
		return nil
	}
	names := dnsfilter.NamesOf(c.Sandbox, c.Destination.Addr.Addr())
	if slices.Contains(names, c.Destination.Host) {
		return nil
	}
	outer := p.Plan(c.Destination)
	for _, name := range names {
		if hidden := (network.Destination{Addr: c.Destination.Addr, Host: name}); !outer.Intercepts && p.Plan(hidden).Intercepts || !outer.Decision.Allowed {
			return flow.Denied(hidden, ReasonHiddenName)
		}
	}
	if !outer.Decision.Allowed && len(p.DNSServers()) > 0 { // a real name would have met the DNS filter first
		return flow.Denied(c.Destination, ReasonHiddenName)
	}
	return nil
}

// nameForLog finds which of the names that the guest looked up it means by an allowed
// address. Many sites can share one, and a list that is made from the log needs the right name.
func (c *redirected) nameForLog() {
	names := dnsfilter.NamesOf(c.Sandbox, c.Destination.Addr.Addr())
	if len(names) == 0 {
		return
	}
	if c.guestSpeaksWithin(helloGrace) {
		c.readHostnameWithin(lastChanceGrace)
	}
	if _ = c.Guest.SetReadDeadline(time.Time{}); slices.Contains(names, c.Destination.Host) {
		c.logName = c.Destination.Host
	}
	c.Destination.Host, c.hostnameRead, c.hasECH = "", false, false
}
