// Mount is a sandbox server that already had its own records, authentication,
// errors and routes, and then added E2B's network model. It uses none of this
// library's Stores or Services. The added code is glue.go and the lines that end
// in "// glue". Its sandboxes are simulated, and it enforces nothing.
package main

import (
	"context"
	"net/http"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
)

func main() {
	var flags serve.Flags
	flags.Register()
	serve.Main("Serves E2B's network model from a server with its own records and login.", func(ctx context.Context) error {
		server, err := serve.New(flags)
		if err != nil {
			return err
		}
		p := newPlatform(server.AdminKey.Reveal())
		p.tokenKey = server.TokenKey() // glue
		p.routes(server.Handle)
		server.Mux.Handle("/", handler(func(http.ResponseWriter, *http.Request) error { return errNoRoute }))
		server.Reconcile = p.expire
		server.Announce(serve.SimulationNotice)
		return server.Run(ctx)
	})
}

func (p *platform) routes(handle func(route string, h http.Handler)) {
	handle("POST /sandboxes", p.login(handler(p.createVM)))
	handle("POST /v2/sandboxes", p.login(handler(p.createVM)))
	handle("GET /sandboxes/{id}", p.login(handler(p.getVM)))
	handle("DELETE /sandboxes/{id}", p.login(handler(p.deleteVM)))
	handle("/sandboxes/{id}/network", p.login(&e2bhttp.NetworkHandler{Profile: profile, Change: p.updateNetwork})) // glue
	handle("POST /api-keys", p.login(handler(p.createToken)))
	handle("GET /api-keys", p.login(handler(p.listTokens)))
	handle("DELETE /api-keys/{id}", p.login(handler(p.deleteToken)))
	for _, route := range []string{
		"/sandboxes/{id}/{operation}", "/v2/sandboxes/{id}/{operation}", "/sandboxes/{id}/network/{operation}",
		"GET /sandboxes/metrics", "GET /v2/sandboxes", "GET /snapshots",
		"GET /secrets", "POST /secrets", "GET /secrets/{id}", "POST /secrets/{id}", "DELETE /secrets/{id}", "PATCH /api-keys/{id}",
	} {
		handle(route, handler(func(http.ResponseWriter, *http.Request) error { return errUnsupported }))
	}
}
