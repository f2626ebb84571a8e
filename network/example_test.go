package network_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/e2bnet/e2bnet/network"
)

func Example() {
	profile := network.E2B()
	config, err := profile.ParseCreate([]byte(`{"network": {"allowOut": ["*.example.com"], "denyOut": ["0.0.0.0/0"]}}`))
	if err != nil {
		log.Fatal(err)
	}
	policy, err := profile.Compile(config)
	if err != nil {
		log.Fatal(err)
	}
	addr := netip.MustParseAddrPort("203.0.113.7:443")
	fmt.Printf("%+v\n", policy.Decide(network.Destination{Addr: addr, Host: "api.example.com"}))
	fmt.Printf("%+v\n", policy.Decide(network.Destination{Addr: addr, Host: "example.org"}))
	// Output:
	// {Allowed:true Reason:allowOut Entry:*.example.com}
	// {Allowed:false Reason:denyOut Entry:0.0.0.0/0}
}

func ExampleProfile_ParseUpdate() {
	_, err := network.E2B().ParseUpdate([]byte(`{"allowOut": ["https://a.com"], "deny_out": ["0.0.0.0/0"]}`))
	fmt.Println(err)
	// Output:
	// unknown field "deny_out"; did you mean "denyOut"?
	// allowOut[0]: "https://a.com" is a URL; write "a.com"
}

func ExampleConfig_Replace() {
	config := network.Config{
		Egress:  network.Egress{AllowOut: []string{"pypi.org"}, DenyOut: []string{network.AllTraffic}},
		Ingress: network.Ingress{MaskRequestHost: "localhost:${PORT}"},
	}
	config, err := config.Replace(network.Update{Egress: network.Egress{DenyOut: []string{network.AllTraffic}}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.Egress.AllowOut, config.Egress.DenyOut, config.Ingress.MaskedHost(8080))
	// Output: [] [0.0.0.0/0] localhost:8080
}

func ExampleProfile_Warnings() {
	config := network.Config{Egress: network.Egress{AllowOut: []string{"203.0.113.7"}}}
	fmt.Println(network.E2B().Warnings(config)[0])
	// Output: allowOut: restricts nothing, because nothing is denied; add "0.0.0.0/0" to denyOut
}

// An enforcer of your own needs only the ranges and the names.
func ExamplePolicy_IPv4() {
	policy, err := network.Profile{}.Compile(network.Config{Egress: network.Egress{
		AllowOut: []string{"203.0.113.0/25", "203.0.113.128/25", "10.0.0.1"},
		DenyOut:  []string{network.AllTraffic},
	}})
	if err != nil {
		log.Fatal(err)
	}
	for _, allowed := range policy.IPv4().Allowed {
		fmt.Println(allowed.Prefixes())
	}
	// Output: [203.0.113.0/24]
}

func ExampleLatch() {
	var latch network.Latch
	for _, generation := range []int64{1, 3, 2} {
		_ = latch.Do(generation, func() error {
			fmt.Println("applied", generation)
			return nil
		})
	}
	// Output:
	// applied 1
	// applied 3
}
