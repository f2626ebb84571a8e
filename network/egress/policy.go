package egress

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

const dnsPort, httpPort, httpsPort = 53, 80, 443

// policy is a network.Policy, which gives every verdict, with the data that the
// gateway prepares once for each update. The zero value denies everything.
type policy struct {
	*network.Policy
	proxy     *socksProxy
	filtered  []netip.Addr      // the DNS servers behind the filter
	resolvers []network.Opening // the operator's DNS servers
	// otherPorts has the names and wildcards that are allowed on a port other than 80 and 443.
	otherPorts map[string]bool
}

func newPolicy(p *network.Policy, filterDNS bool) *policy {
	prepared := &policy{Policy: p, proxy: newSOCKSProxy(p.Proxy())}
	if filterDNS {
		prepared.Policy = p.WithDNSFilter()
		prepared.filtered = prepared.DNSServers()
	}
	for _, opening := range prepared.Openings() {
		if opening.Direct {
			prepared.resolvers = append(prepared.resolvers, opening)
		}
	}
	if p.Needs()&network.FeatureNamePorts != 0 {
		prepared.otherPorts = map[string]bool{}
		for pattern, ranges := range p.NamesWithPorts() {
			prepared.otherPorts[pattern] = slices.ContainsFunc(ranges, func(r network.PortRange) bool {
				return r.First != r.Last || !sendsHostname(r.First)
			})
		}
	}
	return prepared
}

// hasOtherPort reports whether an entry allows a name on a port other than 80 and 443.
func (p *policy) hasOtherPort(name string) bool {
	for parent := name; parent != ""; {
		if _, parent, _ = strings.Cut(parent, "."); p.otherPorts["*."+parent] {
			return true
		}
	}
	return p.otherPorts[name] || p.otherPorts["*"]
}

// isOperatorResolver reports whether addr is the DNS port of an open
// Profile.DefaultDNSServers, which may be private or on the host itself.
func (p *policy) isOperatorResolver(addr netip.AddrPort) bool {
	return slices.ContainsFunc(p.resolvers, func(o network.Opening) bool {
		return o.First.Compare(addr.Addr()) <= 0 && addr.Addr().Compare(o.Last) <= 0 &&
			o.Ports.First <= addr.Port() && addr.Port() <= o.Ports.Last
	})
}

// proxyFor returns the proxy that a verdict asks for, or nil.
func (p *policy) proxyFor(verdict network.Route) *socksProxy {
	if verdict.Proxy {
		return p.proxy
	}
	return nil
}

// routeByName returns the verdict on d's name and port, ignoring its address.
func (p *policy) routeByName(d network.Destination) network.Route {
	d.Addr = netip.AddrPortFrom(netip.Addr{}, d.Addr.Port())
	return p.Route(d)
}

// mayLookUp reports whether the gateway may send d's name to a resolver.
func (p *policy) mayLookUp(d network.Destination) bool { return p.routeByName(d).Resolve }

// opensByName reports whether an entry allows d's name, wherever it resolves to.
func (p *policy) opensByName(d network.Destination) bool { return p.routeByName(d).ByName }
