package egress_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// A sandbox that may reach one name asks for another.
func Example() {
	gateway, err := egress.New(egress.Options{
		// Behind package nftables, leave this out: the kernel knows both.
		Identify: func(context.Context, net.Conn) (string, netip.AddrPort, error) {
			return "sandbox1", netip.MustParseAddrPort("203.0.113.7:80"), nil
		},
		OnDecision: func(e egress.Event) {
			fmt.Println(e.SandboxID, e.Destination.Host, e.Decision.Allowed, e.Decision.Reason)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- gateway.Serve(listener) }()

	policy, err := gateway.Profile().Compile(network.Config{Egress: network.Egress{
		AllowOut: []string{"api.example.com"},
		DenyOut:  []string{network.AllTraffic},
	}})
	if err != nil {
		log.Fatal(err)
	}
	if err := gateway.Attach("sandbox1", []netip.Addr{netip.MustParseAddr("192.0.2.2")}); err != nil {
		log.Fatal(err)
	}
	if err := gateway.Apply("sandbox1", 1, policy); err != nil {
		log.Fatal(err)
	}

	redirected := &http.Client{Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("tcp", listener.Addr().String())
		},
	}}
	response, err := redirected.Get("http://other.example.com/")
	if err != nil {
		log.Fatal(err)
	}
	body, err := io.ReadAll(response.Body)
	fmt.Print(response.StatusCode, " ", string(body))

	if err := errors.Join(err, response.Body.Close(), gateway.Shutdown(context.Background()), <-served); err != nil {
		log.Fatal(err)
	}
	// Output:
	// sandbox1 other.example.com false denyOut
	// 403 the sandbox's network policy denies other.example.com (denyOut: 0.0.0.0/0)
}

// A gateway with no CA cannot set headers, so an API with its Profile refuses them.
func ExampleGateway_Profile() {
	gateway, err := egress.New(egress.Options{})
	if err != nil {
		log.Fatal(err)
	}
	_, err = gateway.Profile().ParseUpdate([]byte(`{"rules": {"api.example.com": [{"transform": {"headers": {"X-Key": "k"}}}]}}`))
	var invalid *network.ValidationError
	if errors.As(err, &invalid) {
		fmt.Println(invalid.Problems[0].Field, invalid.Problems[0].Code)
	}
	// Output: rules unsupported
}

// Header rules need a CA, and their placeholders a place to look.
func ExampleNew_headerRules() {
	vault := map[string]network.Secret{"sandbox1/api-key": network.NewSecret("sk-1234")}

	ca, err := tls.LoadX509KeyPair("ca.pem", "ca-key.pem")
	if err != nil {
		log.Fatal(err)
	}
	gateway, err := egress.New(egress.Options{
		CA: &ca,
		ResolvePlaceholder: func(_ context.Context, sandboxID string, p network.Placeholder) (network.Secret, error) {
			value, ok := vault[sandboxID+"/"+p.Name]
			if !ok || p.Kind != network.PlaceholderSecret {
				return network.Secret{}, network.ErrSecretMissing
			}
			return value, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(gateway.Profile().Features&network.FeaturePlaceholders != 0)
}
