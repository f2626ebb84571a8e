package kubepolicy_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

func TestConfinedPodReachesOnlyTheProxysPort(t *testing.T) {
	proxy := netip.MustParseAddr("10.0.0.7")
	object, err := kubepolicy.ForwardProxy{Addrs: []netip.Addr{netip.MustParseAddr("::ffff:10.0.0.7")}, Port: 3128}.Render(options)
	require.NoError(t, err)
	e := newEvaluator(t, object)
	require.True(t, e.allows(packet{to: proxy, port: port{"TCP", 3128}}))
	for _, p := range []packet{{to: proxy, port: port{"UDP", 3128}}, {to: proxy, port: port{"TCP", 3129}}, {to: proxy.Next(), port: port{"TCP", 3128}}} {
		require.False(t, e.allows(p), "%+v", p)
	}
}

func TestIncompleteForwardProxyIsRefused(t *testing.T) {
	for want, proxy := range map[string]kubepolicy.ForwardProxy{
		"Port is 0":              {PodLabels: options.PodLabels},
		"no PodLabels or Addrs":  {Port: 3128},
		"PodLabels is empty":     {Port: 3128, Namespace: "egress"},
		"Addrs[0] is invalid IP": {Port: 3128, Addrs: []netip.Addr{{}}},
		"Addrs[0] is 0.0.0.0":    {Port: 3128, Addrs: []netip.Addr{netip.IPv4Unspecified()}},
	} {
		_, err := proxy.Render(options)
		require.ErrorContains(t, err, want)
	}
	_, err := kubepolicy.ForwardProxy{PodLabels: options.PodLabels, Port: 3128}.Render(kubepolicy.Options{Name: "abc"})
	require.ErrorContains(t, err, "would select every pod")
}
