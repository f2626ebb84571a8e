package kubepolicy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

const (
	maxRules        = 50
	maxPeers        = 20 // in each rule
	maxPorts        = 20 // in each rule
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
	Ports  []port        `json:"ports,omitempty"`
}

type trafficPeer struct {
	CIDR netip.Prefix `json:"cidr,omitzero"`
	FQDN string       `json:"fqdn,omitzero"`
	Pods workload     `json:"workload,omitzero"`
}

type workload struct {
	Namespace string            `json:"namespace"`
	Labels    map[string]string `json:"selector"`
}

func newTrafficPolicy(rules []trafficRule, o Options) object[trafficSpec] {
	spec := trafficSpec{Priority: cmp.Or(o.Priority, defaultPriority), Selector: selector{o.PodLabels}}
	spec.Egress.Rules = rules
	return object[trafficSpec]{APIVersion: "agents.kruise.io/v1alpha1", Kind: TrafficPolicy, Metadata: o.metadata(), Spec: spec}
}

// trafficRules uses the first layout that fits.
func trafficRules(policy *network.Policy, both [2]family, resolver Pods) (rules []trafficRule, fits bool) {
	// Openings come first, because the operator's resolver may be in a blocked range.
	openings, names := trafficPortRules(groupOpenings(policy.Openings())), nameRules(policy)
	openings = append(openings, allowOnPorts([]trafficPeer{{Pods: workload(resolver)}}, resolver.dnsPorts(policy))...)
	for _, layout := range layouts {
		v4, v4Fits := layout(both[0], len(names) > 0)
		v6, v6Fits := layout(both[1], len(names) > 0)
		if !v4Fits || !v6Fits {
			continue
		}
		rules = slices.Concat(
			openings,
			// Before the names, or a tenant could point a name at the cluster's own network.
			addressRules(reject, v4.blocked, v6.blocked),
			names,
			addressRules(allow, v4.allowed, v6.allowed),
			addressRules(reject, v4.denied, v6.denied),
			addressRules(allow, v4.rest, v6.rest),
		)
		if len(rules) <= maxRules {
			return rules, true
		}
	}
	return nil, false
}

// nameRules gives the names that have the same ports the same rules.
func nameRules(policy *network.Policy) (rules []trafficRule) {
	portsOf := policy.NamesWithPorts()
	for _, name := range policy.Names() {
		portsOf[name] = append(portsOf[name], network.PortRange{First: 80, Last: 80}, network.PortRange{First: 443, Last: 443})
	}
	var groups []trafficRule
	index := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(portsOf)) {
		key := fmt.Sprint(portsOf[name])
		if _, ok := index[key]; !ok {
			index[key], groups = len(groups), append(groups, trafficRule{})
			for _, ports := range portsOf[name] {
				groups[index[key]].Ports = append(groups[index[key]].Ports, newPort(network.ProtocolTCP, ports))
			}
		}
		groups[index[key]].To = append(groups[index[key]].To, trafficPeer{FQDN: name})
	}
	for _, group := range groups {
		rules = append(rules, allowOnPorts(group.To, group.Ports)...)
	}
	return rules
}

func trafficPortRules(groups []portGroup) (rules []trafficRule) {
	for _, group := range groups {
		rules = append(rules, allowOnPorts(cidrPeers(group.prefixes), group.ports)...)
	}
	return rules
}

func allowOnPorts(peers []trafficPeer, ports []port) (rules []trafficRule) {
	for to := range slices.Chunk(peers, maxPeers) {
		for chunk := range slices.Chunk(ports, maxPorts) {
			rules = append(rules, trafficRule{Action: allow, To: to, Ports: chunk})
		}
	}
	return rules
}

// addressRules returns no rule for no peers, because a rule with an empty list matches everything.
func addressRules(a action, v4, v6 []netip.Prefix) (rules []trafficRule) {
	for to := range slices.Chunk(cidrPeers(slices.Concat(v4, v6)), maxPeers) {
		rules = append(rules, trafficRule{Action: a, To: to})
	}
	return rules
}

func cidrPeers(ranges []netip.Prefix) []trafficPeer {
	peers := make([]trafficPeer, len(ranges))
	for i, prefix := range ranges {
		peers[i].CIDR = prefix
	}
	return peers
}
