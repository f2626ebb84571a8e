package egress

import "github.com/e2bnet/e2bnet/network"

// route records where a flow goes and how. The policy is asked about it when the
// flow starts, and again at each update.
type route struct {
	network.Destination
	basis         basis
	proxy         *socksProxy
	intercepts    bool // the gateway parses HTTP and checks each request
	terminatesTLS bool
}

// basis says where a route's address comes from.
type basis int

const (
	guestAddress    basis = iota // the guest chose the address, so the name grants nothing
	resolvedAddress              // the gateway resolved the name
	remoteName                   // the proxy resolves the name, and the address is not used
	dnsStream                    // a filtered DNS server, over TCP
)

// plan turns the policy's verdict on what a guest asked for into a route. If the
// basis is resolvedAddress, the caller still has to fill in the address.
func (p *policy) plan(asked network.Destination) (route, network.Decision) {
	verdict := p.Route(asked)
	r := route{Destination: asked, proxy: p.proxyFor(verdict), intercepts: verdict.Inspect, terminatesTLS: verdict.TLS}
	switch {
	case verdict.FilterDNS:
		r.basis = dnsStream
	case verdict.Resolve && verdict.Proxy && p.opensByName(asked):
		r.basis = remoteName
	case verdict.Resolve:
		r.basis = resolvedAddress
	}
	return r, verdict.Decision
}

// verdictOn returns the verdict on a route. With remoteName, the guest's address
// is not dialed, so an entry for that address allows nothing.
func (p *policy) verdictOn(r route) network.Route {
	verdict := p.Route(r.Destination)
	if verdict.Allowed && r.basis == remoteName && p.opensByName(network.Destination{Addr: r.Addr, Host: r.Host}) {
		return p.routeByName(r.Destination)
	}
	return verdict
}

// judge returns the policy's decision on a route. An allowed route is still
// denied, with ReasonRerouted, if the policy now handles its traffic differently.
func (p *policy) judge(r route) network.Decision {
	verdict := p.verdictOn(r)
	decision := verdict.Decision
	if r.basis == guestAddress && r.Host != "" {
		decision = p.Decide(network.Destination{Addr: r.Addr})
	}
	if decision.Allowed && !p.stillFits(r, verdict) {
		return network.Decision{Reason: ReasonRerouted}
	}
	return decision
}

// stillFits reports whether r does everything that a verdict asks for.
func (p *policy) stillFits(r route, verdict network.Route) bool {
	switch {
	case !r.proxy.equal(p.proxyFor(verdict)), verdict.FilterDNS != (r.basis == dnsStream):
		return false
	case r.basis == remoteName && !p.opensByName(r.Destination):
		return false // the gateway does not know which address the proxy reached
	}
	return !verdict.Inspect || r.intercepts && r.terminatesTLS == verdict.TLS
}
