package kubepolicy

import (
	"net/netip"
	"slices"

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

func networkRules(policy *network.Policy, resolver Pods) (rules []networkRule, fits bool) {
	if ports := resolver.dnsPorts(policy); ports != nil {
		rules = append(rules, networkRule{To: []networkPeer{resolver.peer()}, Ports: ports})
	}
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

// peer holds both selectors. As two peers, they would allow the whole namespace.
func (p Pods) peer() networkPeer {
	peer := networkPeer{Pods: &selector{p.Labels}}
	if p.Namespace != "" {
		peer.Namespace = &selector{map[string]string{"kubernetes.io/metadata.name": p.Namespace}}
	}
	return peer
}

func blockPeers(ranges []netip.Prefix) (peers []networkPeer) {
	for _, prefix := range ranges {
		for _, block := range blocksOf(prefix) {
			peers = append(peers, networkPeer{IPBlock: ipBlock{CIDR: block}})
		}
	}
	return peers
}

// blocksOf splits ::/0 in two. kube-router stores that range as 2000::/3 and
// fd00::/8, and the second then takes precedence over an exception for fc00::/7.
func blocksOf(p netip.Prefix) []netip.Prefix {
	if p.Bits() > 0 || p.Addr().Is4() {
		return []netip.Prefix{p}
	}
	return []netip.Prefix{netip.PrefixFrom(p.Addr(), 1), netip.PrefixFrom(upperHalf(p), 1)}
}

// exceptPeers allows all of a family but the denied ranges.
func exceptPeers(all netip.Prefix, denied []netip.Prefix) (peers []networkPeer) {
	for _, block := range blocksOf(all) {
		inside := slices.DeleteFunc(slices.Clone(denied), func(p netip.Prefix) bool { return !p.Overlaps(block) })
		if len(inside) != 1 || inside[0].Bits() > block.Bits() { // an exception must be smaller than its block
			peers = append(peers, networkPeer{IPBlock: ipBlock{CIDR: block, Except: inside}})
		}
	}
	return peers
}

// networkPeers lists, for each family, either the allowed ranges or everything
// except the denied ones, whichever is shorter. No two peers overlap.
func networkPeers(policy *network.Policy, room int) (peers []networkPeer, fits bool) {
	both := families(policy)
	if peers, fits = familyPeers(both, room); !fits {
		both[1] = both[1].withoutTranslation()
		peers, fits = familyPeers(both, room)
	}
	return peers, fits
}

func familyPeers(both [2]family, room int) (peers []networkPeer, fits bool) {
	for _, f := range both {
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
			peers = append(peers, exceptPeers(f.all, denied)...)
			room -= len(denied) + 1
		default:
			return nil, false
		}
	}
	return peers, true
}
