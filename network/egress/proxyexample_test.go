package egress_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

func ExampleGateway_ServeProxy() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	tokens := map[string]network.Secret{"sandbox-1": network.NewSecret("use-rand.Text")}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)

	gateway, err := egress.New(egress.Options{ProxyOnly: true, Extensions: network.FeaturePorts | network.FeatureNamePorts})
	check(err)
	policy, err := gateway.Profile().Compile(network.Config{Egress: network.Egress{
		AllowOut: []string{"pypi.org"}, DenyOut: []string{network.AllTraffic},
	}})
	check(err)
	check(gateway.Attach("sandbox-1", nil))
	check(gateway.Apply("sandbox-1", 1, policy))
	go func() {
		check(gateway.ServeProxy(listener, egress.ProxyOptions{
			Token: func(_ context.Context, sandboxID string) (network.Secret, error) { return tokens[sandboxID], nil },
		}))
	}()

	// The sandbox gets this URL in HTTP_PROXY and HTTPS_PROXY.
	proxy := &url.URL{Scheme: "http", User: url.UserPassword("sandbox-1", tokens["sandbox-1"].Reveal()), Host: listener.Addr().String()}
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}}
	response, err := client.Get("http://db.invalid:8080/")
	check(err)
	fmt.Println(response.Status)
	_, _ = io.Copy(os.Stdout, response.Body)
	check(response.Body.Close())
	check(gateway.Shutdown(context.Background()))
	// Output:
	// 403 Forbidden
	// the sandbox's network policy denies db.invalid:8080 (denyOut: 0.0.0.0/0); to allow it, add "db.invalid:8080" to allowOut
}
