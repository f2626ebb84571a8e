package kubepolicy_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

func requireProblem(t *testing.T, err error, code network.Code, text string) {
	t.Helper()
	var invalid *network.ValidationError
	require.ErrorAs(t, err, &invalid)
	require.Equal(t, code, invalid.Problems[0].Code, err)
	require.ErrorContains(t, err, text)
	require.NotContains(t, err.Error(), "MARKER")
}

func TestWhatAKindCannotExpressIsRefused(t *testing.T) {
	for _, c := range []struct {
		kinds      []kubepolicy.Kind
		body, want string
	}{
		{kinds[:1], `{"denyOut":["0.0.0.0/0"],"allowOut":["example.com"]}`, `"example.com" is a name`},
		{kinds, `{"denyOut":["0.0.0.0/0"],"allowOut":["-a.example.com","*.example.com"]}`, `"*.example.com"`},
		{kinds, `{"denyOut":["0.0.0.0/0"],"allowOut":["*"]}`, `"*"`},
		{kinds, `{"rules":{"example.com":[{"transform":{"headers":{"X-Key":"MARKER"}}}]}}`, "rules"},
		{kinds, `{"egressProxy":{"address":"proxy.example.com:1080","username":"u","password":"MARKER"}}`, "egressProxy"},
	} {
		for _, kind := range c.kinds {
			_, err := kind.Profile().ParseUpdate([]byte(c.body))
			requireProblem(t, err, network.CodeUnsupported, c.want)

			widened := kind.Profile()
			widened.Features = network.E2B().Features
			_, err = widened.ParseUpdate([]byte(c.body))
			requireProblem(t, err, network.CodeUnsupported, c.want)

			update, err := network.E2B().ParseUpdate([]byte(c.body))
			require.NoError(t, err)
			policy, err := network.E2B().Compile(network.Config{Egress: update.Egress})
			require.NoError(t, err)
			_, err = kind.Render(policy, options)
			requireProblem(t, err, network.CodeUnsupported, c.want)
		}
	}
}

func TestTrafficPolicyIsFilledAndThenRefused(t *testing.T) {
	// With no names, the last rule also rejects the blocked ranges.
	const most = 49 * 20
	kind := kubepolicy.TrafficPolicy
	allowing := func(n int) network.Config {
		return network.Config{AllowInternetAccess: new(bool), Egress: network.Egress{AllowOut: scattered(n, "11.%d.%d.7")}}
	}
	policy, e := render(t, kind, kind.Profile(), allowing(most))
	require.Len(t, e.rules, 50)
	requireAgreement(t, policy, e)
	for _, n := range []int{most + 1, 10_000} {
		requireProblem(t, kind.Profile().Validate(allowing(n)), network.CodeLimit, "50 rules of 20 ranges or names")
	}
}

func TestTrafficPolicyHolds900Names(t *testing.T) {
	validate := func(n int) error {
		return kubepolicy.TrafficPolicy.Profile().Validate(network.Config{Egress: network.Egress{
			AllowOut: scattered(n, "n%d-%d.example.com"), DenyOut: []string{network.AllTraffic},
		}})
	}
	require.NoError(t, validate(900))
	requireProblem(t, validate(901), network.CodeLimit, "50 rules")
}

func TestNetworkPolicyHoldsFullListsButNotEveryHole(t *testing.T) {
	kind := kubepolicy.NetworkPolicy
	_, e := render(t, kind, kind.Profile(), network.Config{Egress: network.Egress{DenyOut: scattered(10_000, "2001:db8:%d:%d::7")}})
	require.False(t, e.allows(packet{to: netip.MustParseAddr("2001:db8:99:199::7")}))
	require.True(t, e.allows(packet{to: netip.MustParseAddr("2001:db8:99:199::8")}))

	var holes network.Egress
	for i := range 1000 {
		base := fmt.Sprintf("2001:%x::", i)
		holes.DenyOut, holes.AllowOut = append(holes.DenyOut, base+"/64"), append(holes.AllowOut, base+"7")
	}
	requireProblem(t, kind.Profile().Validate(network.Config{Egress: holes}), network.CodeLimit, "20000 ranges")
}

func TestNilPolicyDeniesEverything(t *testing.T) {
	for _, kind := range kinds {
		object, err := kind.Render(nil, options)
		require.NoError(t, err)
		requireAgreement(t, nil, newEvaluator(t, object))
	}
}

func TestOptionsReachTheObject(t *testing.T) {
	o := kubepolicy.Options{
		Name: "abc", Namespace: "team", PodLabels: map[string]string{"pod": "abc"}, Priority: 7,
		Labels: map[string]string{"a": "b"}, Annotations: map[string]string{"c": "\"}\n"},
		Owner: kubepolicy.Owner{APIVersion: "v1", Kind: "Pod", Name: "pod", UID: "123"},
	}
	const metadata = `"metadata":{"name":"abc","namespace":"team","labels":{"a":"b"},"annotations":{"c":"\"}\n"},
		"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"pod","uid":"123"}]}`
	for kind, want := range map[kubepolicy.Kind]string{
		kubepolicy.NetworkPolicy: `{"apiVersion":"networking.k8s.io/v1","kind":"NetworkPolicy",` + metadata + `,
			"spec":{"podSelector":{"matchLabels":{"pod":"abc"}},"policyTypes":["Egress"]}}`,
		kubepolicy.TrafficPolicy: `{"apiVersion":"agents.kruise.io/v1alpha1","kind":"TrafficPolicy",` + metadata + `,
			"spec":{"priority":7,"selector":{"matchLabels":{"pod":"abc"}},
			"egress":{"rules":[{"action":"reject","to":[{"cidr":"0.0.0.0/0"},{"cidr":"::/0"}]}]}}}`,
	} {
		object, err := kind.Render(nil, o)
		require.NoError(t, err)
		require.JSONEq(t, want, string(object))
	}
}

func TestBadOptions(t *testing.T) {
	for want, o := range map[string]kubepolicy.Options{
		"Options.Name is empty":   {PodLabels: options.PodLabels},
		"would select every pod":  {Name: "abc", PodLabels: map[string]string{}},
		"Options.Priority is -1":  {Name: "abc", PodLabels: options.PodLabels, Priority: -1},
		"give both the namespace": {Name: "abc", PodLabels: options.PodLabels, Resolver: kubepolicy.Pods{Namespace: "kube-system"}},
		"set every field or none": {Name: "abc", PodLabels: options.PodLabels, Owner: kubepolicy.Owner{Name: "abc"}},
	} {
		for _, kind := range kinds {
			_, err := kind.Render(nil, o)
			require.ErrorContains(t, err, want)
		}
	}
}

func TestUnknownKindRefusesEverything(t *testing.T) {
	const kind, want = kubepolicy.Kind("Firewall"), `"Firewall" is not a kind of policy object; use NetworkPolicy or TrafficPolicy`
	require.ErrorContains(t, kind.Profile().Validate(network.Config{}), want)
	_, err := kind.Render(nil, options)
	require.ErrorContains(t, err, want)
}
