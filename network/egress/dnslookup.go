package egress

import (
	"cmp"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
)

// lookUp decides q, reports the decision, and returns the response for the guest.
func (f *flow) lookUp(q query, servers []netip.Addr, exchange exchangeFunc) []byte {
	dns, began := &f.sandbox.dns, time.Now()
	e := Event{SandboxID: f.sandbox.id, Destination: q.destination(servers)}
	var response upstreamResponse
	var origin string
	if e.Decision = dns.decide(f.policy(), e.Destination); e.Decision.Allowed {
		response = f.askServers(q, servers, exchange)
		e.Destination.Addr = response.server
		// An update may have come during the exchange.
		e.Decision, origin = dns.decideWithOrigin(f.policy(), e.Destination)
	}
	if !e.Decision.Allowed {
		f.reportLookup(e, "", began)
		return dns.denial(f.policy(), q)
	}
	if d := asDenial(response.err); d != nil {
		e.Decision = d.decision // the server is out of reach, but the name may exist
	} else if e.Failure = response.failure(); response.err != nil {
		f.logUnreached(e.Destination, response.err)
	}
	f.reportLookup(e, origin, began)
	if response.err != nil {
		return q.failure()
	}
	f.learn(e.Destination, origin, response.message)
	return response.message
}

// learn remembers the CNAME targets and the addresses in the response to a query.
func (f *flow) learn(query network.Destination, origin string, response []byte) {
	dns, p, chain := &f.sandbox.dns, f.policy(), cnameChain(response, query.Host)
	dns.aliases.learn(query.Host, chain, allowsLookup(p, query), time.Now())
	if f.gateway.options.Extensions&network.FeatureNamePorts == 0 {
		return
	}
	owner := query.Host
	if len(chain) > 0 {
		owner = chain[len(chain)-1].target
	}
	addrs := addressesOf(response, owner)
	// A client that follows a CNAME itself means the origin, even if the target is allowed too.
	if alias, ok := dns.aliases.origin(query.Host, p.hasOtherPort, time.Now()); ok {
		dns.addresses.learn(alias, addrs, true)
	}
	name := cmp.Or(origin, query.Host)
	dns.addresses.learn(name, addrs, p.hasOtherPort(name))
}

// decide gives the policy's decision on a query.
func (s *dnsState) decide(p *policy, d network.Destination) network.Decision {
	decision, _ := s.decideWithOrigin(p, d)
	return decision
}

// decideWithOrigin gives the target of a CNAME record the decision on the allowed
// name that led to it, and then returns that name too.
func (s *dnsState) decideWithOrigin(p *policy, d network.Destination) (_ network.Decision, origin string) {
	decision := decideQuery(p, d)
	if !decision.Allowed {
		if origin, ok := s.aliases.origin(d.Host, allowsLookup(p, d), time.Now()); ok {
			d.Host = origin
			return decideQuery(p, d), origin
		}
	}
	return decision, ""
}

// decideQuery denies a query for a server that is not behind the filter, because
// the filter forwards to no other.
func decideQuery(p *policy, d network.Destination) network.Decision {
	if r := p.Route(d); r.FilterDNS {
		return r.Decision
	}
	return network.Decision{Reason: network.ReasonDNSFilter}
}

// allowsLookup returns a test of whether p allows a query for a name at d's server.
func allowsLookup(p *policy, d network.Destination) func(name string) bool {
	return func(name string) bool {
		d.Host = name
		return decideQuery(p, d).Allowed
	}
}

// denial returns the response to a query that p denies.
func (s *dnsState) denial(p *policy, q query) []byte {
	switch {
	case !q.isLookup:
		return q.blocked(dnsmessage.RCodeRefused)
	case q.walksTree() && s.parents.has(p.Policy, q.question.Name):
		// NXDOMAIN would tell the resolver that no name below this one exists.
		return q.blocked(dnsmessage.RCodeSuccess)
	}
	// Not REFUSED, which musl ignores until its timeout.
	return q.blocked(dnsmessage.RCodeNameError)
}
