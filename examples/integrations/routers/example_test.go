package routers

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"net/http"
	"net/netip"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func Example_modelOnly() {
	body := []byte(`{"templateID":"base","network":{"allowOut":["*.example.com"],"denyOut":["0.0.0.0/0"]}}`)

	profile := network.Profile{Features: network.FeatureNames | network.FeatureWildcards}
	config, err := profile.ParseCreate(body)
	if err != nil {
		log.Fatal(err) // a *network.ValidationError, which names each field and suggests a fix
	}
	policy, err := profile.Compile(config)
	if err != nil {
		log.Fatal(err)
	}
	decision := policy.Decide(network.Destination{Host: "api.example.com", Addr: netip.MustParseAddrPort("203.0.113.7:443")})

	fmt.Println(decision.Allowed, decision.Entry)
	// Output: true *.example.com
}

func Example_wholeService() {
	runtime, adminKey, mux := &sandboxtest.Runtime{}, apikey.NewToken(), http.NewServeMux()

	keys, err := apikey.NewService(apikey.Options{Store: apikey.NewMemoryStore(), AdminHash: apikey.Hash(adminKey)})
	if err != nil {
		log.Fatal(err)
	}
	sandboxes, err := sandbox.NewService(sandbox.Options{
		Store:   sandbox.NewMemoryStore(),
		Runtime: runtime,                                        // yours: Start, ApplyNetwork and Stop
		Profile: network.Profile{Features: network.FeatureIPv6}, // what it enforces
	})
	if err != nil {
		log.Fatal(err)
	}
	tokenKey := network.NewSecret(rand.Text() + rand.Text()) // keep it fixed if you have replicas or stored records
	api, err := e2bhttp.NewHandler(e2bhttp.Options{Sandboxes: sandboxes, Keys: keys, TokenKey: tokenKey})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/e2b/", api)

	fmt.Println(put(mux, adminKey, "/e2b/sandboxes/missing/network", "{}").Code, sandboxes.Reconcile(context.Background()))
	// Output: 404 <nil>
}
