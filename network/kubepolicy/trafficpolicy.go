package kubepolicy

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

const (
	maxRules        = 50
	maxPeers        = 20 // in each rule
	maxTrafficPeers = maxRules * maxPeers
	defaultPriority = 100
)

type trafficSpec struct {
	Priority int32    `json:"priority"`
	Selector selector `json:"selector"`
	Egress   struct {
		Rules []trafficRule `json:"rules"`
	} `json:"egress"`
}

type action string

const allow, reject action = "allow", "reject"

type trafficRule struct {
	Action action        `json:"action"`
	To     []trafficPeer `json:"to"`
	Ports  []trafficPort `json:"ports,omitempty"`
}

type trafficPeer struct {
	CIDR netip.Prefix `json:"cidr,omitzero"`
	FQDN string       `json:"fqdn,omitzero"`
}

type trafficPort struct {
	Protocol string `json:"protocol"`
	Port     uint16 `json:"port"`
}

func newTrafficPolicy(policy *network.Policy, o Options) object[trafficSpec] {
	spec := trafficSpec{Priority: cmp.Or(o.Priority, defaultPriority), Selector: selector{o.PodLabels}}
	spec.Egress.Rules, _ = trafficRules(policy)
	return object[trafficSpec]{APIVersion: "agents.kruise.io/v1alpha1", Kind: TrafficPolicy, Metadata: o.metadata(), Spec: spec}
}

// layers are the address rules of a TrafficPolicy, in their order. They give
// every address a verdict, so nothing is left to a plugin's default.
type layers struct{ blocked, allowed, denied, rest []netip.Prefix }

// trafficRules prefers disjoint ranges, whose order does not matter. Around a
// single address they take up to 128 peers, so a long list has to nest instead.
func trafficRules(policy *network.Policy) (rules []trafficRule, fits bool) {
	both, names := families(policy), policy.Names()
	for _, arrange := range []func(*layers, family) bool{(*layers).addDisjoint, (*layers).addNested} {
		var l layers
		if arrange(&l, both[0]) && arrange(&l, both[1]) {
			if rules := l.rules(names); len(rules) <= maxRules {
				return rules, true
			}
		}
	}
	return nil, false
}

func (l *layers) addDisjoint(f family) (fits bool) {
	blocked, blockedFits := prefixes(f.Blocked, maxTrafficPeers)
	allowed, allowedFits := prefixes(f.Allowed, maxTrafficPeers)
	denied, deniedFits := prefixes(f.Denied, maxTrafficPeers)
	l.add(layers{blocked: blocked, allowed: allowed, denied: denied})
	return blockedFits && allowedFits && deniedFits
}

func (l *layers) addNested(f family) (fits bool) {
	blocked, blockedFits := prefixes(f.Blocked, maxTrafficPeers)
	// Not the whole family, or a plugin with another order would open what is blocked.
	rest, restFits := prefixes(f.unblocked(), maxTrafficPeers)
	// A peer makes at most one more allowed range, so these cannot fit.
	if !blockedFits || !restFits || len(f.Allowed) > maxTrafficPeers {
		return false
	}
	n := nest(f)
	if len(n.flat) <= len(n.allowed)+len(n.denied)+len(rest) {
		l.add(layers{blocked: blocked, allowed: n.flat, denied: []netip.Prefix{f.all}})
	} else {
		l.add(layers{blocked: blocked, allowed: n.allowed, denied: n.denied, rest: rest})
	}
	return true
}

func (l *layers) add(more layers) {
	repeated := func(p netip.Prefix) bool { return slices.Contains(more.blocked, p) }
	l.blocked = append(l.blocked, more.blocked...)
	l.allowed = append(l.allowed, more.allowed...)
	l.denied = append(l.denied, slices.DeleteFunc(more.denied, repeated)...)
	l.rest = append(l.rest, more.rest...)
}

func (l *layers) rules(names []string) []trafficRule {
	var rules []trafficRule
	// No peers give no rule: one with an empty list would match everything.
	add := func(a action, peers []trafficPeer, ports ...trafficPort) {
		for chunk := range slices.Chunk(peers, maxPeers) {
			rules = append(rules, trafficRule{Action: a, To: chunk, Ports: ports})
		}
	}
	named := make([]trafficPeer, len(names))
	for i, name := range names {
		named[i].FQDN = name
	}
	// Before the names, or a tenant could point one at the cluster's own network.
	add(reject, cidrPeers(l.blocked))
	add(allow, named, trafficPort{"TCP", 80}, trafficPort{"TCP", 443})
	add(allow, cidrPeers(l.allowed))
	add(reject, cidrPeers(l.denied))
	add(allow, cidrPeers(l.rest))
	return rules
}

func cidrPeers(ranges []netip.Prefix) []trafficPeer {
	peers := make([]trafficPeer, len(ranges))
	for i, prefix := range ranges {
		peers[i].CIDR = prefix
	}
	return peers
}
