package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

func TestAPIServerKeepsTheRenderedObjects(t *testing.T) {
	forEachKind(t, func(t *testing.T, c *cluster) {
		bodies := []string{
			`{}`,
			`{"denyOut":[" 203.0.113.7/24","2001:DB8::1","::ffff:198.51.100.1"],"allowOut":["203.0.113.9"]}`,
			`{"denyOut":["::fffe:0:0/95"],"allowOut":["::fffe:0:0/96"]}`,
			`{"denyOut":["0.0.0.0/0"],"allowOut":` + entries(100, "11.%d.%d.7") + `}`,
			`{"denyOut":` + entries(100, "11.%d.%d.7") + `}`,
			`{"denyOut":` + entries(100, "2001:db8:%d:%d::7") + `}`,
			`{"denyOut":` + entries(50, "11.%d.%d.0/24") + `,"allowOut":` + entries(50, "11.%d.%d.7") + `}`,
			`{"denyOut":["0.0.0.0/0"],"allowOut":` + entries(960, "11.%d.%d.7") + `}`,
		}
		if c.kind == kubepolicy.TrafficPolicy {
			bodies = append(bodies,
				`{"denyOut":["0.0.0.0/0"],"allowOut":["Bücher.example.","_a.example.com"],"dnsServers":["198.51.100.53"]}`,
				`{"denyOut":["0.0.0.0/0"],"allowOut":`+entries(100, "n%d-%d.example.com")+`}`)
		} else {
			bodies = append(bodies, `{"denyOut":`+entries(10_000, "11.%d.%d.7")+`}`)
		}
		c.createSandbox("box")
		r := c.newReplica()
		for i, body := range append(bodies, `{"allow_internet_access":false}`) {
			r.mustPut(t, "box", body)
			c.requireInSync("box", i+1, body)
		}
		require.Zero(t, r.warnings.Load())
	})
}

// requireKept checks that the API server accepts an object and stores its spec unchanged.
func (c *cluster) requireKept(text []byte) {
	c.t.Helper()
	var sent unstructured.Unstructured
	require.NoError(c.t, sent.UnmarshalJSON(text))
	require.Equal(c.t, sent.Object["spec"], c.create(c.policies, string(text)).Object["spec"])
}

func TestAPIServerKeepsThePortsOfTheOperatorsResolver(t *testing.T) {
	forEachKind(t, func(t *testing.T, c *cluster) {
		profile := c.kind.Profile()
		profile.DefaultDNSServers = []netip.Addr{netip.MustParseAddr("10.96.0.10")}
		resolver := kubepolicy.Pods{Namespace: "kube-system", Labels: map[string]string{"k8s-app": "kube-dns"}}
		policy, err := profile.Compile(network.Config{})
		require.NoError(t, err)
		text, err := c.kind.Render(policy, kubepolicy.Options{Name: "resolver", PodLabels: map[string]string{podLabel: "box"}, Resolver: resolver})
		require.NoError(t, err)
		require.Contains(t, string(text), `{"protocol":"UDP","port":53}`)
		c.requireKept(text)
	})
}

func TestAPIServerKeepsTheForwardProxyPolicy(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	pods, addrs := map[string]string{"app": "proxy"}, []netip.Addr{netip.MustParseAddr("10.0.0.7"), netip.MustParseAddr("fd00::7")}
	for name, proxy := range map[string]kubepolicy.ForwardProxy{
		"pods":      {PodLabels: pods, Port: 3128},
		"addresses": {Addrs: addrs, Port: 3128},
		"both":      {Namespace: "egress", PodLabels: pods, Addrs: addrs, Port: 3128},
	} {
		text, err := proxy.Render(kubepolicy.Options{Name: name, PodLabels: map[string]string{podLabel: "box"}})
		require.NoError(t, err)
		c.requireKept(text)
	}
}

func TestLargestNetworkPolicyFitsEtcd(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	profile, config := c.kind.Profile(), network.Config{AllowInternetAccess: new(false)}
	profile.MaxEntries = 30_000
	for i := range 20_001 {
		config.Egress.AllowOut = append(config.Egress.AllowOut, fmt.Sprintf("2001:1111:1111:1111:1111:1111:1111:%x", 0x1000+2*i))
	}
	require.ErrorContains(t, profile.Validate(config), "20000 ranges")
	config.Egress.AllowOut = config.Egress.AllowOut[1:]
	policy, err := profile.Compile(config)
	require.NoError(t, err)
	text, err := c.kind.Render(policy, kubepolicy.Options{Name: "largest", PodLabels: map[string]string{podLabel: "box"}})
	require.NoError(t, err)
	c.create(c.policies, string(text))
}

func TestTrafficPolicyLimitsAreTheAPIServers(t *testing.T) {
	c := newCluster(t, kubepolicy.TrafficPolicy)
	c.createSandbox("box")
	c.newReplica().mustPut(t, "box", `{"denyOut":["0.0.0.0/0"],"allowOut":`+entries(980, "11.%d.%d.7")+`}`)
	full := c.get(c.policies, "e2bnet-box")
	for limit, grow := range map[string]func(rules []any) []any{
		"at most 50 items": func(rules []any) []any { return append(rules, rules[0]) },
		"at most 20 items": func(rules []any) []any {
			rule := rules[1].(map[string]any)
			rule["to"] = append(rule["to"].([]any), map[string]any{"cidr": "203.0.113.7/32"})
			return rules
		},
	} {
		over := full.DeepCopy()
		rules, _, err := unstructured.NestedSlice(over.Object, "spec", "egress", "rules")
		require.NoError(t, err)
		require.NoError(t, unstructured.SetNestedSlice(over.Object, grow(rules), "spec", "egress", "rules"))
		_, err = c.policies.Update(t.Context(), over, metav1.UpdateOptions{})
		require.True(t, apierrors.IsInvalid(err), err)
		require.ErrorContains(t, err, limit)
	}
}

func TestRefusalsWriteNothing(t *testing.T) {
	forEachKind(t, func(t *testing.T, c *cluster) {
		long := strings.Repeat("a", 64)
		for _, name := range []string{"box", "paused", "resuming", "leaving", "crowded", long} {
			c.createSandbox(name)
		}
		c.patch(c.sandboxes, "paused", `{"spec":{"paused":true}}`)
		c.patch(c.sandboxes, "resuming", `{"status":{"phase":"Resuming"}}`, "status")
		c.patch(c.sandboxes, "leaving", `{"metadata":{"finalizers":["example.com/hold"]}}`)
		c.remove(c.sandboxes, "leaving")
		c.patch(c.sandboxes, "crowded", `{"metadata":{"annotations":{"note":"`+strings.Repeat("x", 256<<10-20)+`"}}}`)

		r := c.newReplica()
		for _, refusal := range []struct {
			id, body string
			status   int
			message  string
		}{
			{"box", `{"denyOut":["0.0.0.0/0"],"allowOut":["*.example.com"]}`, http.StatusBadRequest, "allowOut[0]"},
			{"box", `{"rules":{"example.com":[{"transform":{"headers":{"X-Key":"secret"}}}]}}`, http.StatusBadRequest, "rules"},
			{"box", `{"egressProxy":{"address":"proxy.example.com:1080"}}`, http.StatusBadRequest, "egressProxy"},
			{"box", `{"allowPublicTraffic":false}`, http.StatusBadRequest, "allowPublicTraffic"},
			{"box", `{"deny_out":["0.0.0.0/0"]}`, http.StatusBadRequest, "denyOut"},
			{"box", `{"denyOut":` + entries(1000, "2%03d:%d::/64") + `,"allowOut":` + entries(1000, "2%03d:%d::7") + `}`, http.StatusBadRequest, "over_limit"},
			{"crowded", allowOnly(1), http.StatusBadRequest, "256 KiB"},
			{long, `{}`, http.StatusBadRequest, "at most 63 characters"},
			{"paused", `{}`, http.StatusConflict, "sandbox_not_running"},
			{"resuming", `{}`, http.StatusConflict, "sandbox_not_running"},
			{"leaving", `{}`, http.StatusNotFound, "sandbox_not_found"},
			{"unknown", `{}`, http.StatusNotFound, "sandbox_not_found"},
			{"box%2Fstatus", `{}`, http.StatusNotFound, "sandbox_not_found"},
		} {
			r.requirePut(t, refusal.id, refusal.body, refusal.status, refusal.message)
		}
		require.NoError(t, r.reconcile(t.Context()))
		require.Zero(t, r.writes.Load())
	})
}
