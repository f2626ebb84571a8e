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
	To []networkPeer `json:"to"`
}

type networkPeer struct {
	IPBlock ipBlock `json:"ipBlock"`
}

type ipBlock struct {
	CIDR   netip.Prefix   `json:"cidr"`
	Except []netip.Prefix `json:"except,omitempty"`
}

func newNetworkPolicy(policy *network.Policy, o Options) object[networkSpec] {
	spec := networkSpec{PodSelector: selector{o.PodLabels}, PolicyTypes: []string{"Egress"}}
	// A rule with no peers would allow everything.
	if peers, _ := networkPeers(policy); len(peers) > 0 {
		spec.Egress = []networkRule{{To: peers}}
	}
	return object[networkSpec]{APIVersion: "networking.k8s.io/v1", Kind: NetworkPolicy, Metadata: o.metadata(), Spec: spec}
}

// networkPeers lists, for each family, what is allowed or else everything except
// what is denied, whichever is shorter. No two peers overlap.
func networkPeers(policy *network.Policy) (peers []networkPeer, fits bool) {
	room := maxNetworkRanges
	for _, f := range families(policy) {
		denied, deniedFits := prefixes(f.Denied, room-1)
		limit := room
		if deniedFits {
			limit = len(denied) + 1
		}
		switch allowed, allowedFits := prefixes(f.Allowed, limit); {
		case allowedFits:
			for _, prefix := range allowed {
				peers = append(peers, networkPeer{ipBlock{CIDR: prefix}})
			}
			room -= len(allowed)
		case deniedFits:
			peers = append(peers, networkPeer{ipBlock{CIDR: f.all, Except: denied}})
			room -= len(denied) + 1
		default:
			return nil, false
		}
	}
	return peers, true
}
