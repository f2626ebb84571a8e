package kubepolicy

import (
	"net/netip"

	"github.com/e2bnet/e2bnet/network"
)

// maxNetworkRanges keeps an object of the longest CIDRs under etcd's 1.5 MiB.
const maxNetworkRanges = 20_000

type networkSpec struct {
	PodSelector selector      `json:"podSelector"`
	PolicyTypes []string      `json:"policyTypes"`
	Egress      []networkRule `json:"egress,omitempty"`
}

type networkRule struct {
	To    []networkPeer `json:"to"`
	Ports []port        `json:"ports,omitempty"`
}

type networkPeer struct {
	IPBlock   ipBlock   `json:"ipBlock,omitzero"`
	Namespace *selector `json:"namespaceSelector,omitempty"`
	Pods      *selector `json:"podSelector,omitempty"`
}

type ipBlock struct {
	CIDR   netip.Prefix   `json:"cidr"`
	Except []netip.Prefix `json:"except,omitempty"`
}

func newNetworkPolicy(rules []networkRule, o Options) object[networkSpec] {
	spec := networkSpec{PodSelector: selector{o.PodLabels}, PolicyTypes: []string{"Egress"}, Egress: rules}
	return object[networkSpec]{APIVersion: "networking.k8s.io/v1", Kind: NetworkPolicy, Metadata: o.metadata(), Spec: spec}
}

func networkRules(policy *network.Policy) (rules []networkRule, fits bool) {
	room := maxNetworkRanges
	for _, group := range groupOpenings(policy.Openings()) {
		rules = append(rules, networkRule{To: blockPeers(group.prefixes), Ports: group.ports})
		room -= 1 + len(group.prefixes) + len(group.ports) // a rule or a port is no longer than a range
	}
	peers, fits := networkPeers(policy, room)
	// A rule with no peers would allow everything.
	if len(peers) > 0 {
		rules = append(rules, networkRule{To: peers})
	}
	return rules, fits
}

func blockPeers(ranges []netip.Prefix) []networkPeer {
	peers := make([]networkPeer, len(ranges))
	for i, prefix := range ranges {
		peers[i].IPBlock.CIDR = prefix
	}
	return peers
}

// networkPeers lists, for each family, either the allowed ranges or everything
// except the denied ones, whichever is shorter. No two peers overlap.
func networkPeers(policy *network.Policy, room int) (peers []networkPeer, fits bool) {
	for _, f := range families(policy) {
		denied, deniedFits := prefixes(f.Denied, room-1)
		limit := room
		if deniedFits {
			limit = len(denied) + 1
		}
		switch allowed, allowedFits := prefixes(f.Allowed, limit); {
		case allowedFits:
			peers = append(peers, blockPeers(allowed)...)
			room -= len(allowed)
		case deniedFits:
			peers = append(peers, networkPeer{IPBlock: ipBlock{CIDR: f.all, Except: denied}})
			room -= len(denied) + 1
		default:
			return nil, false
		}
	}
	return peers, true
}
