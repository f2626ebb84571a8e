package kubepolicy_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

func ExampleKind_Render() {
	config := network.Config{Egress: network.Egress{
		AllowOut: []string{"203.0.113.0/24"},
		DenyOut:  []string{network.AllTraffic},
	}}

	kind := kubepolicy.NetworkPolicy
	policy, err := kind.Profile().Compile(config)
	if err != nil {
		log.Fatal(err)
	}
	object, err := kind.Render(policy, kubepolicy.Options{
		Name:      "abc-egress",
		PodLabels: map[string]string{"agents.kruise.io/sandbox-name": "abc"},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(object))
	// Output: {"apiVersion":"networking.k8s.io/v1","kind":"NetworkPolicy","metadata":{"name":"abc-egress"},"spec":{"podSelector":{"matchLabels":{"agents.kruise.io/sandbox-name":"abc"}},"policyTypes":["Egress"],"egress":[{"to":[{"ipBlock":{"cidr":"203.0.113.0/24"}}]}]}}
}

func ExampleKind_Profile() {
	body := []byte(`{"allowOut":["api.example.com"],"denyOut":["0.0.0.0/0"]}`)
	for _, kind := range []kubepolicy.Kind{kubepolicy.NetworkPolicy, kubepolicy.TrafficPolicy} {
		_, err := kind.Profile().ParseUpdate(body)
		fmt.Println(kind, err)
	}
	// Output:
	// NetworkPolicy allowOut[0]: "api.example.com" is a name, and this platform enforces only addresses; list its addresses or ranges
	// TrafficPolicy <nil>
}

func ExampleOptions_onlyListed() {
	config := network.Config{Egress: network.Egress{DenyOut: []string{"203.0.113.0/24"}}}
	policy, err := kubepolicy.TrafficPolicy.Profile().Compile(config)
	if err != nil {
		log.Fatal(err)
	}
	object, err := kubepolicy.TrafficPolicy.Render(policy, kubepolicy.Options{
		Name:       "abc-egress",
		PodLabels:  map[string]string{"agents.kruise.io/sandbox-name": "abc"},
		OnlyListed: &config,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("allow rules:", strings.Count(string(object), `"allow"`))
	// Output: allow rules: 0
}
