package flow

import (
	"net/netip"

	"github.com/e2bnet/e2bnet/network"
)

// Route is the whole plan for a flow: where it goes, how, and why it may. The policy
// is asked about it when the flow starts, and again at each update.
type Route struct {
	network.Destination
	Decision network.Decision
	Basis    Basis
	// Proxy is the tenant's proxy, or nil.
	Proxy *Proxy
	// Service is what to dial, if the Basis is OperatorService.
	Service netip.AddrPort
	// TenantResolved says that the tenant's DNS servers gave a ResolvedAddress.
	TenantResolved bool
	// Intercepts says that the gateway parses HTTP and checks each request.
	Intercepts    bool
	TerminatesTLS bool
}

// Services maps a name, and then a port, to the address of one of the operator's services.
type Services map[string]map[uint16]netip.AddrPort

// Basis says where a route's address comes from.
type Basis int

// The bases.
const (
	GuestAddress    Basis = iota // the guest chose the address, so the name grants nothing
	ResolvedAddress              // the gateway resolves the name, and fills the address in
	RemoteName                   // the tenant's proxy resolves the name, and the address is not used
	OperatorService              // the operator gave the name an address, and the guest's is not used
	DNSStream                    // a filtered DNS server, over TCP
)

// Plan turns the policy's verdict on what a guest asked for into a Route. asked may
// have an address, a name or both.
func (p *Snapshot) Plan(asked network.Destination) Route {
	verdict := p.policy.Route(asked)
	r := Route{Destination: asked, Decision: verdict.Decision, Proxy: p.proxyFor(verdict), Intercepts: verdict.Inspect, TerminatesTLS: verdict.TLS}
	switch service := p.services[asked.Host][asked.Addr.Port()]; {
	case verdict.FilterDNS:
		r.Basis = DNSStream
	case verdict.Allowed && service.IsValid() && p.opensByName(asked):
		r.Basis, r.Service, r.Proxy = OperatorService, service, nil
	case verdict.Resolve && verdict.Proxy && p.opensByName(asked):
		r.Basis = RemoteName
	case verdict.Resolve:
		r.Basis = ResolvedAddress
	}
	return r
}

// byNameAlone reports whether the route's address is never dialed.
func (r Route) byNameAlone() bool { return r.Basis == RemoteName || r.Basis == OperatorService }

// VerdictOn returns the verdict on a route, and on its Method and Path if it has
// them. An entry for an address that is not dialed allows nothing.
func (p *Snapshot) VerdictOn(r Route) network.Route {
	verdict := p.policy.Route(r.Destination)
	if verdict.Allowed && r.byNameAlone() && p.opensByName(network.Destination{Addr: r.Addr, Host: r.Host}) {
		return p.routeByName(r.Destination)
	}
	return verdict
}

// Judge returns the policy's decision on a route. An allowed route is still
// denied, with ReasonRerouted, if the policy now handles its traffic differently.
func (p *Snapshot) Judge(r Route) network.Decision {
	verdict := p.VerdictOn(r)
	decision := verdict.Decision
	if r.Basis == GuestAddress && r.Host != "" {
		decision = p.policy.Decide(network.Destination{Addr: r.Addr})
	}
	if decision.Allowed && !p.stillFits(r, verdict) {
		return network.Decision{Reason: ReasonRerouted}
	}
	return decision
}

// stillFits reports whether r does everything that a verdict asks for.
func (p *Snapshot) stillFits(r Route, verdict network.Route) bool {
	switch {
	case r.Basis != OperatorService && !r.Proxy.Equal(p.proxyFor(verdict)), verdict.FilterDNS != (r.Basis == DNSStream):
		return false
	case r.byNameAlone() && !p.opensByName(r.Destination):
		return false // no entry for an address can vouch for the one that was reached
	}
	return !verdict.Inspect || r.Intercepts && r.TerminatesTLS == verdict.TLS
}
