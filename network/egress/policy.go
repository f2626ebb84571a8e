package egress

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

const dnsPort, httpPort, httpsPort = 53, 80, 443

// policy is a network.Policy with what the gateway works out once for each
// update. The zero value denies everything.
type policy struct {
	*network.Policy
	hasNames, hasRules bool
	proxy              *socksProxy
	filtered           []netip.Addr // the DNS servers behind the filter
}

func newPolicy(p *network.Policy, filterDNS bool) *policy {
	compiled := &policy{Policy: p, hasNames: len(p.Names()) > 0, hasRules: p.HasRules(), proxy: newSOCKSProxy(p.Proxy())}
	if filterDNS {
		compiled.filtered = p.DNSServers()
	}
	return compiled
}

// decide is Decide, with filtered DNS servers open on port 53 alone.
func (p *policy) decide(d network.Destination) network.Decision {
	decision := p.Decide(d)
	if decision.Reason == network.ReasonDNS && len(p.filtered) > 0 && d.Addr.Port() != dnsPort {
		return network.Decision{Reason: ReasonDNSFilter}
	}
	return decision
}

func (p *policy) filters(addr netip.AddrPort) bool {
	return addr.Port() == dnsPort && slices.Contains(p.filtered, addr.Addr())
}

func (p *policy) allowsName(name string) bool {
	_, ok := p.MatchName(name)
	return ok
}

func (p *policy) hasRule(name string) bool {
	_, ok := p.MatchRule(name)
	return ok
}

func (p *policy) ruleIsWildcard(name string) bool {
	pattern, _ := p.MatchRule(name)
	return strings.HasPrefix(pattern, "*")
}

// route is the way that a flow takes. It is all that a policy needs in order to
// judge the flow, at its start and at each update.
type route struct {
	network.Destination
	basis      basis
	proxy      *socksProxy
	intercepts bool // the gateway ends TLS
}

// basis says where a route's address comes from.
type basis int

const (
	guestAddress    basis = iota // the guest chose it, so the name counts for nothing
	resolvedAddress              // the gateway resolved the name
	remoteName                   // the proxy resolves the name, and the address is not used
	dnsStream                    // a filtered DNS server, over TCP
	dnsDatagram                  // a filtered DNS server, over UDP
)

func (p *policy) judge(r route) network.Decision {
	decision := p.permit(r)
	if decision.Allowed && p.reroutes(r) {
		return network.Decision{Reason: ReasonRerouted}
	}
	return decision
}

func (p *policy) permit(r route) network.Decision {
	switch r.basis {
	case resolvedAddress:
		return p.decide(r.Destination)
	case remoteName:
		if entry, ok := p.MatchName(r.Host); ok {
			return network.Decision{Allowed: true, Reason: network.ReasonAllowOut, Entry: entry}
		}
	}
	return p.decide(network.Destination{Addr: r.Addr})
}

// reroutes reports whether p would carry a new flow otherwise than r does.
func (p *policy) reroutes(r route) bool {
	switch {
	case r.basis == dnsDatagram:
		return !p.filters(r.Addr)
	case !p.proxy.equal(r.proxy), p.filters(r.Addr) != (r.basis == dnsStream):
		return true
	case r.basis == remoteName && !p.allowsName(r.Host):
		return true // nobody here knows which address the proxy reached
	}
	return !r.intercepts && r.Addr.Port() == httpsPort && p.hasRule(r.Host)
}
