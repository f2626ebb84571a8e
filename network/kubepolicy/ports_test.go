package kubepolicy

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

func TestOpeningsWithTheSamePortsShareARule(t *testing.T) {
	open := func(first, last string, protocol network.Protocol, ports network.PortRange) network.Opening {
		return network.Opening{Range: network.Range{First: netip.MustParseAddr(first), Last: netip.MustParseAddr(last)}, Protocol: protocol, Ports: ports}
	}
	web, ntp := network.PortRange{First: 8000, Last: 8100}, network.PortRange{First: 123, Last: 123}
	groups := groupOpenings([]network.Opening{
		open("198.51.100.0", "198.51.100.255", network.ProtocolTCP, web),
		open("203.0.113.7", "203.0.113.7", network.ProtocolUDP, ntp),
		open("203.0.113.7", "203.0.113.7", network.ProtocolTCP, web),
		open("2001:db8::1", "2001:db8::3", network.ProtocolTCP, web),
		open("::ffff:0:0", "::ffff:0:1", network.ProtocolTCP, ntp),
	})
	text, err := json.Marshal(trafficPortRules(groups))
	require.NoError(t, err)
	require.JSONEq(t, `[
		{"action":"allow","to":[{"cidr":"198.51.100.0/24"},{"cidr":"2001:db8::1/128"},{"cidr":"2001:db8::2/127"}],
			"ports":[{"protocol":"TCP","port":8000,"endPort":8100}]},
		{"action":"allow","to":[{"cidr":"203.0.113.7/32"}],
			"ports":[{"protocol":"TCP","port":8000,"endPort":8100},{"protocol":"UDP","port":123}]}]`, string(text))
}

func TestTrafficRuleHasAtMost20Ports(t *testing.T) {
	rules := trafficPortRules([]portGroup{{prefixes: make([]netip.Prefix, 21), ports: make([]port, 21)}})
	var sizes [][2]int
	for _, rule := range rules {
		sizes = append(sizes, [2]int{len(rule.To), len(rule.Ports)})
	}
	require.Equal(t, [][2]int{{20, 20}, {20, 1}, {1, 20}, {1, 1}}, sizes)
}
