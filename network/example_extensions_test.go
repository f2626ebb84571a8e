package network_test

import (
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// Ports, requests and presets are off until the Profile has them.
func Example_extensions() {
	profile := network.E2B()
	profile.Features |= network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets
	policy, err := profile.Compile(network.Config{Egress: network.Egress{
		AllowOut: []string{"@pypi", "db.example.com:5432", "GET,HEAD https://api.example.com/repos/acme/*"},
		DenyOut:  []string{network.AllTraffic},
	}})
	if err != nil {
		log.Fatal(err)
	}
	request := network.Destination{Addr: netip.MustParseAddrPort("203.0.113.7:443"), Host: "api.example.com", Path: "/repos/acme/site"}
	for _, request.Method = range []string{"GET", "DELETE"} {
		fmt.Println(request.Method, policy.Decide(request).Allowed)
	}
	// Output:
	// GET true
	// DELETE false
}

// An enforcer asks for a Route, which also says how to handle the connection.
func ExamplePolicy_Route() {
	policy, err := network.E2B().Compile(network.Config{Egress: network.Egress{AllowOut: []string{"pypi.org"}, DenyOut: []string{network.AllTraffic}}})
	if err != nil {
		log.Fatal(err)
	}
	route := policy.Route(network.Destination{Addr: netip.MustParseAddrPort("203.0.113.7:80"), Host: "pypi.org"})
	fmt.Println("allowed:", route.Allowed, "resolve:", route.Resolve, "inspect:", route.Inspect)
	// Output: allowed: true resolve: true inspect: true
}

// A host with its own records stores the Requested config, and enforces the Policy.
func ExampleProfile_Admit() {
	profile := network.E2B()
	profile.Features |= network.FeatureExpiry
	ceiling := network.Config{Egress: network.Egress{AllowOut: []string{"*.example.com"}, DenyOut: []string{network.AllTraffic}}}
	stored := network.Config{Egress: network.Egress{DenyOut: []string{network.AllTraffic}}}
	now := time.Date(2027, 1, 2, 3, 0, 0, 0, time.UTC)

	for _, body := range []string{`{"add": {"allowOut": ["api.example.com for 5m"]}}`, `{"add": {"allowOut": ["example.org"]}}`} {
		update, err := profile.ParsePatch([]byte(body))
		if err != nil {
			log.Fatal(err)
		}
		admitted, err := profile.Admit(stored, update, ceiling, now)
		if err != nil {
			fmt.Println(err)
			continue
		}
		stored = admitted.Requested
		fmt.Println(stored.Egress.AllowOut, admitted.Policy.Names())
	}
	fmt.Println(stored.Expire(stored.NextExpiry()).Egress.AllowOut)
	// Output:
	// [api.example.com until 2027-01-02T03:05:00Z] [api.example.com]
	// allowOut[1]: "example.org" is above this sandbox's ceiling, which denies example.org:80 at 203.0.113.1; narrow or remove it, or ask the platform's operator
	// []
}

func ExampleProfile_Intersect() {
	profile := network.E2B()
	ceiling := network.Config{Egress: network.Egress{AllowOut: []string{"*.example.com"}, DenyOut: []string{network.AllTraffic}}}

	above := network.Config{Egress: network.Egress{AllowOut: []string{"example.org"}, DenyOut: []string{network.AllTraffic}}}
	fmt.Println(profile.CheckCeiling(above, ceiling, network.Config{}))

	enforced, _, err := profile.Intersect(network.Config{}, ceiling)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(enforced.Egress.AllowOut, enforced.Egress.DenyOut)
	// Output:
	// allowOut[0]: "example.org" is above this sandbox's ceiling, which denies example.org:80 at 203.0.113.1; narrow or remove it, or ask the platform's operator
	// [*.example.com] [0.0.0.0/0]
}
