package kubepolicy_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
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

// kube-router stores ::/0 as 2000::/3 and fd00::/8, and the longer prefix then wins over the exception fc00::/7.
func TestNetworkPolicyNeverWritesAllOfIPv6(t *testing.T) {
	kind := kubepolicy.NetworkPolicy
	unblocked := kind.Profile()
	unblocked.Unblock = []netip.Prefix{netip.MustParsePrefix("::/0")}
	unblocked.Features |= network.FeaturePorts
	for _, profile := range []network.Profile{kind.Profile(), unblocked} {
		policy, e := render(t, kind, profile, network.Config{})
		requireAgreement(t, policy, e)
		for _, c := range e.cidrs() {
			require.NotEqual(t, "::/0", c.text)
		}
	}
	_, e := render(t, kind, unblocked, network.Config{AllowInternetAccess: new(bool), Egress: network.Egress{AllowOut: []string{"::/0:22"}}})
	for _, c := range e.cidrs() {
		require.NotEqual(t, "::/0", c.text)
	}
}

func TestResolversPodsAreOpenOnlyWithTheirService(t *testing.T) {
	const ports = `"ports":[{"protocol":"TCP","port":53},{"protocol":"UDP","port":53}]`
	o := options
	o.Resolver = kubepolicy.Pods{Namespace: "kube-system", Labels: map[string]string{"k8s-app": "kube-dns"}}
	for kind, want := range map[kubepolicy.Kind]string{
		kubepolicy.NetworkPolicy: `"to":[{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"kube-system"}},"podSelector":{"matchLabels":{"k8s-app":"kube-dns"}}}],` + ports,
		kubepolicy.TrafficPolicy: `"to":[{"workload":{"namespace":"kube-system","selector":{"k8s-app":"kube-dns"}}}],` + ports,
	} {
		profile := kind.Profile()
		profile.DefaultDNSServers = []netip.Addr{netip.MustParseAddr("10.96.0.10")}
		for _, open := range []bool{true, false} {
			policy, err := profile.Compile(network.Config{AllowInternetAccess: &open})
			require.NoError(t, err)
			object, err := kind.Render(policy, o)
			require.NoError(t, err)
			require.Equal(t, open, strings.Contains(string(object), want), "%s", object)
			require.Equal(t, open, strings.Contains(string(object), "kube-dns"), "%s", object)
		}
	}
}
