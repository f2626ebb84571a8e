package network_test

import (
	"fmt"
	"strings"

	"github.com/google/go-cmp/cmp"

	"github.com/e2bnet/e2bnet/network"
)

// go-cmp needs no options: it compares secrets with their Equal method.
func ExampleConfig_diff() {
	withPassword := func(password string) network.Config {
		proxy := &network.Proxy{Address: "proxy.example.com:1080", Username: "ci", Password: network.NewSecret(password)}
		return network.Config{Egress: network.Egress{Proxy: proxy}}
	}
	diff := cmp.Diff(withPassword("old-secret"), withPassword("new-secret"))
	fmt.Println("names the field:", strings.Contains(diff, "Password"))
	fmt.Println("shows a secret:", strings.Contains(diff, "-secret"))
	// Output:
	// names the field: true
	// shows a secret: false
}
