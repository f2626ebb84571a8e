package dnsfilter

import (
	"cmp"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// asking is a Filter at work for one flow.
type asking struct {
	*Filter
	*flow.Flow
	state *state
}

func (filter *Filter) asking(f *flow.Flow) asking { return asking{filter, f, stateOf(f.Sandbox)} }

// lookUp decides q, reports the decision, and returns the response for the guest.
func (f asking) lookUp(q query, servers []netip.Addr, exchange exchangeFunc) []byte {
	o := flow.Outcome{Route: flow.Route{Destination: q.destination(servers)}, Began: time.Now()}
	r := &o.Route
	var response upstreamResponse
	if r.Decision = f.state.decide(f.Policy(), r.Destination); r.Decision.Allowed {
		if f.hasStandIn(q.name) {
			response.message = q.standIn()
		} else {
			response = f.askServers(f.Ctx, q, servers, exchange).withoutECH(q)
			r.Addr = response.server
		}
		// An update may have come during the exchange.
		r.Decision, o.Origin = f.state.decideWithOrigin(f.Policy(), r.Destination)
	}
	switch o.Err = response.failure(); {
	case !r.Decision.Allowed:
		o.Err, response.message = &flow.Denial{Destination: r.Destination, Decision: r.Decision}, f.state.denial(f.Policy(), q)
	case response.err != nil:
		if d := flow.AsDenial(o.Err); d != nil { // the server is out of reach, but the name may exist
			o.Err = &flow.Denial{Destination: r.Destination, Decision: d.Decision}
		}
		response.message = q.failure()
	default:
		f.learn(r.Destination, o.Origin, response.message)
	}
	if f.Report(o); o.Err == nil {
		f.Count(q.size, len(response.message))
	}
	return response.message
}

// learn remembers the CNAME targets and the addresses in the response to a query.
func (f asking) learn(query network.Destination, origin string, response []byte) {
	s, p, chain := f.state, f.Policy(), cnameChain(response, query.Host)
	s.aliases.learn(query.Host, chain, allowsLookup(p, query), time.Now())
	addrs := addressesOf(response, endOf(query.Host, chain))
	// A client that follows a CNAME itself means the origin, even if the target is allowed too.
	if alias, ok := s.aliases.origin(query.Host, p.HasOtherPort, time.Now()); ok {
		s.addresses.learn(alias, addrs, true)
	}
	name := cmp.Or(origin, query.Host)
	s.addresses.learn(name, addrs, p.HasOtherPort(name))
}

// endOf returns the name that has the addresses of name.
func endOf(name string, chain []cname) string {
	if len(chain) == 0 {
		return name
	}
	return chain[len(chain)-1].target
}

// decide gives the policy's decision on a query.
func (s *state) decide(p *flow.Snapshot, d network.Destination) network.Decision {
	decision, _ := s.decideWithOrigin(p, d)
	return decision
}

// decideWithOrigin gives the target of a CNAME record the decision on the allowed
// name that led to it, and then returns that name too.
func (s *state) decideWithOrigin(p *flow.Snapshot, d network.Destination) (_ network.Decision, origin string) {
	decision := p.DecideQuery(d)
	if !decision.Allowed {
		if origin, ok := s.aliases.origin(d.Host, allowsLookup(p, d), time.Now()); ok {
			d.Host = origin
			return p.DecideQuery(d), origin
		}
	}
	return decision, ""
}

// allowsLookup returns a test of whether p allows a query for a name at d's server.
func allowsLookup(p *flow.Snapshot, d network.Destination) func(name string) bool {
	return func(name string) bool {
		d.Host = name
		return p.DecideQuery(d).Allowed
	}
}

// denial returns the response to a query that p denies.
func (s *state) denial(p *flow.Snapshot, q query) []byte {
	switch {
	case !q.isLookup:
		return q.blocked(dnsmessage.RCodeRefused)
	case q.walksTree() && p.HasNameBelow(q.question.Name.String()):
		// NXDOMAIN would tell the resolver that no name below this one exists.
		return q.blocked(dnsmessage.RCodeSuccess)
	}
	// Not REFUSED, which musl ignores until its timeout.
	return q.blocked(dnsmessage.RCodeNameError)
}
