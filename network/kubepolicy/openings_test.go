package kubepolicy_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

func TestOperatorsResolverIsOpenOnPort53Only(t *testing.T) {
	resolver := netip.MustParseAddr("10.96.0.10")
	for _, kind := range kinds {
		profile := kind.Profile()
		profile.DefaultDNSServers = []netip.Addr{resolver}
		_, e := render(t, kind, profile, network.Config{})
		require.True(t, e.allows(packet{to: resolver, port: port{"UDP", 53}}), kind)
		require.True(t, e.allows(packet{to: resolver, port: port{"TCP", 53}}), kind)
		require.False(t, e.allows(packet{to: resolver, port: port{"TCP", 9153}}), kind)
		require.False(t, e.allows(packet{to: resolver.Next(), port: port{"UDP", 53}}), kind)
	}
}

func TestPolicyThatNeedsTheDNSFilterIsRefused(t *testing.T) {
	kind := kinds[1]
	policy, err := kind.Profile().Compile(network.Config{Egress: network.Egress{AllowOut: []string{"example.com"}, DenyOut: []string{network.AllTraffic}}})
	require.NoError(t, err)
	_, err = kind.Render(policy.WithDNSFilter(), options)
	requireProblem(t, err, network.CodeUnsupported, "cannot enforce the DNS filter")
}
