package egress

import (
	"cmp"

	"github.com/e2bnet/e2bnet/network"
)

// findNameOnOtherPort finds the name of a connection to a denied address, on a port
// other than 80 and 443. The name comes from the sandbox's DNS lookups, since the
// server may speak first. Only a port with request entries has hostnames read.
func (c *redirected) findNameOnOtherPort(p *policy) {
	addr := c.destination.Addr
	routeOf := func(name string) network.Route { return p.Route(network.Destination{Addr: addr, Host: name}) }

	// Of the names that gave this address, these are the latest of each kind.
	var allowed, inspected, denied string
	for _, name := range c.sandbox.dns.addresses.names(addr.Addr()) {
		switch verdict := routeOf(name); {
		case !verdict.Allowed:
			denied = cmp.Or(denied, name)
		case verdict.Inspect:
			inspected = cmp.Or(inspected, name)
		default:
			allowed = cmp.Or(allowed, name)
		}
	}

	switch timeout := c.gateway.options.HelloTimeout; {
	case allowed == "" && p.NeedsHost(addr):
		c.readHostnameWithin(timeout)
	case inspected != "":
		// Two names share the address, and a request for one must not pass as a tunnel to the other.
		c.readHostnameWithin(min(lastChanceGrace, timeout))
	}
	c.hostnameRead = true
	switch sent := c.destination.Host; {
	case sent != "" && (allowed == "" || routeOf(sent).Allowed):
	case allowed != "":
		c.destination.Host = allowed
	default:
		c.destination.Host = denied // so that the log names the server
	}
}

// checkScheme refuses TLS on a port whose request entries say http, and the reverse.
func (c *redirected) checkScheme(p *policy) error {
	if sendsHostname(c.destination.Addr.Port()) {
		return nil
	}
	if verdict := p.Route(c.destination); verdict.Inspect && verdict.TLS != c.isTLS {
		return denied(c.destination, ReasonRequest)
	}
	return nil
}
