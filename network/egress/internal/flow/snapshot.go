package flow

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/e2bnet/e2bnet/network"
)

// The ports that the gateway knows.
const (
	DNSPort   = 53
	HTTPPort  = 80
	HTTPSPort = 443
)

// SendsHostname reports whether clients name the server in their first bytes on a port.
func SendsHostname(port uint16) bool { return port == HTTPPort || port == HTTPSPort }

// Snapshot is the policy that a sandbox had at one moment, with the data that the
// gateway prepares once for each update. It never changes.
type Snapshot struct {
	policy     *network.Policy
	services   Services
	proxy      *Proxy
	dnsServers []netip.Addr
	resolvers  []network.Opening // the operator's DNS servers
	namePorts  []network.PortRange
	// otherPorts has the names and wildcards that are allowed on a port other than 80 and 443.
	otherPorts map[string]bool
	// parents has the names with an allowed name below them. Each has a final dot, except that the root is "".
	parents func() map[string]bool
}

// newSnapshot takes nil to deny everything.
func (n *Node) newSnapshot(policy *network.Policy) *Snapshot {
	if n.FilterDNS {
		policy = policy.WithDNSFilter()
	}
	p := &Snapshot{policy: policy, services: n.Services, proxy: newProxy(policy.Proxy()), dnsServers: policy.DNSServers(), namePorts: policy.NamePorts()}
	for _, opening := range policy.Openings() {
		if opening.Direct {
			p.resolvers = append(p.resolvers, opening)
		}
	}
	if policy.Needs()&network.FeatureNamePorts != 0 {
		p.otherPorts = map[string]bool{}
		for pattern, ranges := range policy.NamesWithPorts() {
			p.otherPorts[pattern] = slices.ContainsFunc(ranges, func(r network.PortRange) bool {
				return r.First != r.Last || !SendsHostname(r.First)
			})
		}
	}
	p.parents = sync.OnceValue(func() map[string]bool {
		parents := map[string]bool{}
		for _, allowed := range policy.AllNames() {
			for parent := allowed + "."; parent != ""; {
				_, parent, _ = strings.Cut(parent, ".")
				parents[parent] = true
			}
		}
		return parents
	})
	return p
}

// NameMatters reports whether the guest may send a hostname that can change the Route of
// a connection, whose plan by address alone is r. Beyond 80 and 443, that takes a request entry.
func (p *Snapshot) NameMatters(r Route) bool {
	port := r.Addr.Port()
	if r.Decision.Allowed {
		return port == HTTPSPort && p.policy.HasRules()
	}
	return r.Decision.Reason != network.ReasonBlocked && (SendsHostname(port) || p.policy.Needs()&network.FeatureRequests != 0) &&
		slices.ContainsFunc(p.namePorts, func(ports network.PortRange) bool { return ports.First <= port && port <= ports.Last })
}

// HasOtherPort reports whether an entry allows a name on a port other than 80 and 443.
func (p *Snapshot) HasOtherPort(name string) bool {
	for parent := name; parent != "" && p.otherPorts != nil; {
		if _, parent, _ = strings.Cut(parent, "."); p.otherPorts["*."+parent] {
			return true
		}
	}
	return p.otherPorts[name] || p.otherPorts["*"]
}

// HasNameBelow reports whether an allowed name ends in parent, which has a final dot.
func (p *Snapshot) HasNameBelow(parent string) bool {
	return p.parents()[strings.TrimPrefix(strings.ToLower(parent), ".")]
}

// DNSServers returns the servers that the DNS filter asks. The caller must not change them.
func (p *Snapshot) DNSServers() []netip.Addr { return p.dnsServers }

// TenantDNSServers returns DNSServers if the tenant named them, and otherwise nil.
func (p *Snapshot) TenantDNSServers() []netip.Addr {
	if p.policy.Needs()&network.FeatureDNSServers == 0 {
		return nil
	}
	return p.dnsServers
}

// DecideQuery denies a query for a server that is not behind the DNS filter, because
// the filter forwards to no other.
func (p *Snapshot) DecideQuery(d network.Destination) network.Decision {
	if r := p.policy.Route(d); r.FilterDNS && len(p.dnsServers) > 0 {
		return r.Decision
	}
	return network.Decision{Reason: network.ReasonDNSFilter}
}

// IsOperatorResolver reports whether addr is the DNS port of an open
// Profile.DefaultDNSServers, which may be private or on the host itself.
func (p *Snapshot) IsOperatorResolver(addr netip.AddrPort) bool {
	return slices.ContainsFunc(p.resolvers, func(o network.Opening) bool {
		return o.First.Compare(addr.Addr()) <= 0 && addr.Addr().Compare(o.Last) <= 0 &&
			o.Ports.First <= addr.Port() && addr.Port() <= o.Ports.Last
	})
}

// CheckBlocked returns a Denial for an address that is always denied. It does not
// apply the tenant's lists.
func (p *Snapshot) CheckBlocked(to network.Destination) error {
	// Port 0, because a blocked address can be open on some ports. With no policy,
	// nothing says which ranges are blocked.
	decision := p.policy.Decide(network.Destination{Addr: netip.AddrPortFrom(to.Addr.Addr(), 0)})
	if decision.Reason == network.ReasonBlocked || decision.Reason == network.ReasonNoPolicy {
		return &Denial{to, decision}
	}
	return nil
}

// MayLookUp reports whether the gateway may send d's name to a resolver.
func (p *Snapshot) MayLookUp(d network.Destination) bool { return p.routeByName(d).Resolve }

// LimitsRequests reports whether only request entries allow a route's server.
func (p *Snapshot) LimitsRequests(r Route) bool {
	if p.policy.Needs()&network.FeatureRequests == 0 {
		return false
	}
	r.Method = http.MethodGet // with no path, which no request entry matches
	return !p.VerdictOn(r).Allowed
}

// RuleFor is [network.Policy.RuleFor].
func (p *Snapshot) RuleFor(host string, methods, paths []string) network.HeaderRule {
	return p.policy.RuleFor(host, methods, paths)
}

// proxyFor returns the proxy that a verdict asks for, or nil.
func (p *Snapshot) proxyFor(verdict network.Route) *Proxy {
	if verdict.Proxy {
		return p.proxy
	}
	return nil
}

// routeByName returns the verdict on d's name and port, ignoring its address.
func (p *Snapshot) routeByName(d network.Destination) network.Route {
	return p.policy.Route(WithoutAddress(d))
}

// opensByName reports whether an entry allows d's name, wherever it resolves to.
func (p *Snapshot) opensByName(d network.Destination) bool { return p.routeByName(d).ByName }

// WithoutAddress returns d with only the port of its Addr.
func WithoutAddress(d network.Destination) network.Destination {
	d.Addr = netip.AddrPortFrom(netip.Addr{}, d.Addr.Port())
	return d
}
