package kubepolicy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

// port is a port or a range of ports. Both kinds write it the same way.
type port struct {
	Protocol string `json:"protocol"`
	Port     uint16 `json:"port"`
	EndPort  uint16 `json:"endPort,omitzero"`
}

// protocolNames has the protocols that both kinds can restrict by port.
var protocolNames = map[network.Protocol]string{"": "TCP", network.ProtocolTCP: "TCP", network.ProtocolUDP: "UDP"}

func newPort(protocol network.Protocol, ports network.PortRange) port {
	p := port{Protocol: protocolNames[protocol], Port: ports.First}
	if ports.Last > ports.First {
		p.EndPort = ports.Last
	}
	return p
}

// dnsPorts returns the ports to open on p, the resolver's pods. It returns nil if
// p is not set, or if the policy does not open the operator's resolver.
func (p Pods) dnsPorts(policy *network.Policy) []port {
	if p.Namespace == "" || !slices.ContainsFunc(policy.Openings(), func(o network.Opening) bool { return o.Direct }) {
		return nil
	}
	return []port{{Protocol: "TCP", Port: 53}, {Protocol: "UDP", Port: 53}}
}

// portGroup allows every one of its ports at every one of its prefixes.
type portGroup struct {
	prefixes []netip.Prefix
	ports    []port
}

// groupOpenings puts the ranges that have the same ports in one group, because
// each group takes at least one rule. The order depends only on the input.
func groupOpenings(openings []network.Opening) []portGroup {
	var ranges []network.Range
	portsOf := map[network.Range][]port{}
	for _, o := range openings {
		if portsOf[o.Range] == nil {
			ranges = append(ranges, o.Range)
		}
		portsOf[o.Range] = append(portsOf[o.Range], newPort(o.Protocol, o.Ports))
	}
	var groups []portGroup
	index := map[string]int{}
	for _, r := range ranges {
		// A rule with no peers would allow its ports at every address.
		prefixes := slices.DeleteFunc(r.Prefixes(), isMapped)
		if len(prefixes) == 0 {
			continue
		}
		ports := slices.Compact(slices.SortedFunc(slices.Values(portsOf[r]), comparePorts))
		key := fmt.Sprint(ports)
		if _, ok := index[key]; !ok {
			index[key], groups = len(groups), append(groups, portGroup{ports: ports})
		}
		group := &groups[index[key]]
		group.prefixes = append(group.prefixes, prefixes...)
	}
	return groups
}

func comparePorts(a, b port) int {
	return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Port, b.Port), cmp.Compare(a.EndPort, b.EndPort))
}
