// Kubehost adds E2B's network updates to a platform whose records are Kubernetes
// resources. It keeps each network in an annotation on an OpenKruise Sandbox, and
// hands it to the kubenode agent of the pod's node, or writes the NetworkPolicy or
// TrafficPolicy that matches. See docs/platforms.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network"
)

type settings struct {
	serve.Flags
	kubeconfig, namespace, kind string
	prefix                      kube.Prefix
	onlyListed                  bool
}

func main() {
	var s settings
	s.Register()
	flag.StringVar(&s.kubeconfig, "kubeconfig", "", "the cluster's `file` (default: as for kubectl)")
	flag.StringVar(&s.namespace, "namespace", "default", "the `name` of the namespace that holds the Sandbox resources")
	flag.StringVar(&s.kind, "kind", "NetworkPolicy", "the `kind` of enforcement that the cluster has: Node (kubenode), NetworkPolicy or TrafficPolicy")
	flag.BoolVar(&s.onlyListed, "only-listed", false, "with -kind TrafficPolicy, leave destinations that the tenant did not list to your fallback policies")
	flag.StringVar((*string)(&s.prefix), "prefix", string(kube.SandboxPrefix), "with -kind Node, the agents' -prefix")
	flag.StringVar(&s.Ceiling, "ceiling", "", "with -kind Node, the agents' ceiling `file`, so that an update above it gets a 400")
	serve.Main("Kubehost serves E2B's network updates for OpenKruise Sandbox resources.", func(ctx context.Context) error {
		server, err := newServer(ctx, s)
		if err != nil {
			return err
		}
		announce(server.Server, s)
		return server.run(ctx)
	})
}

type server struct {
	*serve.Server
	host *host
}

func newServer(ctx context.Context, s settings) (*server, error) {
	client, err := kube.Connect(s.kubeconfig)
	if err != nil {
		return nil, err
	}
	h, err := newHost(ctx, client, s)
	if err != nil {
		return nil, err
	}
	api, err := serve.New(s.Flags)
	if err != nil {
		return nil, err
	}
	handler := api.AdminOnly(h.networkHandler())
	for _, route := range []string{
		"PUT /sandboxes/{id}/network", "PATCH /sandboxes/{id}/network",
		"GET /sandboxes/{id}/network/log", "GET /sandboxes/{id}/network/suggestion",
	} {
		api.Handle(route, handler)
	}
	api.Handle("GET /sandboxes/{id}", api.AdminOnly(http.HandlerFunc(h.serveInfo)))
	return &server{api, h}, nil
}

// run keeps watching until the last request has finished, since an update may be waiting for its node.
func (s *server) run(ctx context.Context) error {
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	var watches sync.WaitGroup
	watches.Go(func() { s.host.run(watching) })
	defer watches.Wait()
	defer stop()
	return s.Run(ctx)
}

func (h *host) networkHandler() http.Handler {
	handler := &e2bhttp.NetworkHandler{Profile: h.profile, Change: h.update, Config: func(r *http.Request, id string) (network.Config, error) {
		_, config, err := h.show(r.Context(), id)
		return config, err
	}}
	if nodes, ok := h.enforcer.(*pods); ok {
		handler.Logs = nodes
	}
	return handler
}

// serveInfo returns only the network fields of E2B's response. A platform adds the rest.
func (h *host) serveInfo(w http.ResponseWriter, r *http.Request) {
	sb, config, err := h.show(r.Context(), r.PathValue("id"))
	if err != nil {
		if e2bhttp.AsError(err).Status >= http.StatusInternalServerError {
			slog.ErrorContext(r.Context(), "get sandbox", "err", err)
		}
		e2bhttp.WriteError(w, err)
		return
	}
	var status string // unknown for a policy object
	if nodes, ok := h.enforcer.(*pods); ok {
		status = nodes.status(sb)
	}
	w.Header().Set("ETag", e2bhttp.ETag(sb.Generation))
	serve.WriteJSON(w, struct {
		SandboxID string `json:"sandboxID"`
		e2bhttp.NetworkInfo
		NetworkStatus string `json:"networkStatus,omitzero"`
	}{r.PathValue("id"), e2bhttp.NewNetworkInfo(config), status})
}

func announce(server *serve.Server, s settings) {
	key := "YOUR_ADMIN_KEY" // never print a key that the user supplied
	if strings.TrimSpace(s.AdminKey) == "" {
		key = server.AdminKey.Reveal()
	}
	notice := fmt.Sprintf("Writing %s objects in the namespace %s. Only the cluster's network plugin enforces them.", s.kind, s.namespace)
	if strings.EqualFold(s.kind, nodeKind) {
		notice = fmt.Sprintf("Annotating pods in the namespace %s. Each node needs: kubenode agent -prefix %s", s.namespace, s.prefix)
	}
	fmt.Printf(`%s

curl -X PUT %s/sandboxes/SANDBOX_NAME/network -H "X-API-Key: %s" \
  -d '{"allowOut":["203.0.113.0/24"],"denyOut":["0.0.0.0/0"]}'
`, notice, server.URL(), key)
}
