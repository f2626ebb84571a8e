// Kubehost adds E2B's network updates to a platform whose records are Kubernetes
// resources. It keeps each network in an annotation on an OpenKruise Sandbox, and
// writes the NetworkPolicy or TrafficPolicy that matches. See docs/platforms.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

type settings struct {
	serve.Flags
	kubeconfig, namespace, kind string
	onlyListed                  bool
}

func main() {
	var s settings
	s.Register()
	flag.StringVar(&s.kubeconfig, "kubeconfig", "", "the cluster's `file` (default: as for kubectl)")
	flag.StringVar(&s.namespace, "namespace", "default", "the `name` of the namespace that holds the Sandbox resources")
	flag.StringVar(&s.kind, "kind", "NetworkPolicy", "the `kind` of object that the cluster enforces: NetworkPolicy or TrafficPolicy")
	flag.BoolVar(&s.onlyListed, "only-listed", false, "with -kind TrafficPolicy, leave destinations that the tenant did not list to your fallback policies")
	serve.Main("Kubehost serves E2B's network updates for OpenKruise Sandbox resources.", func(ctx context.Context) error {
		server, err := newServer(ctx, s)
		if err != nil {
			return err
		}
		announce(server, s)
		return server.Run(ctx)
	})
}

func newServer(ctx context.Context, s settings) (*serve.Server, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = s.kubeconfig
	cluster, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("-kubeconfig %q: %w; give the file that kubectl uses for the cluster", s.kubeconfig, err)
	}
	cluster.QPS = -1 // one update uses up the default of 5 calls a second; the API server has its own limits
	cluster.Timeout = 10 * time.Second
	h, err := newHost(ctx, cluster, s.namespace, s.kind)
	if err != nil {
		return nil, err
	}
	if h.onlyListed = s.onlyListed; h.onlyListed && h.kind != kubepolicy.TrafficPolicy {
		return nil, fmt.Errorf("-only-listed does not work with -kind %s, which cannot deny what another policy allows; give -kind TrafficPolicy", h.kind)
	}
	server, err := serve.New(s.Flags)
	if err != nil {
		return nil, err
	}
	server.Handle("PUT /sandboxes/{id}/network", server.AdminOnly(h.networkHandler()))
	server.Handle("GET /sandboxes/{id}", server.AdminOnly(http.HandlerFunc(h.serveInfo)))
	server.Reconcile = h.reconcile
	return server, nil
}

func (h *host) networkHandler() http.Handler {
	return &e2bhttp.NetworkHandler{Profile: h.kind.Profile(), Update: h.update}
}

// serveInfo returns only the network fields of E2B's response. A platform adds the rest.
func (h *host) serveInfo(w http.ResponseWriter, r *http.Request) {
	sb, err := h.load(r.Context(), r.PathValue("id"))
	if err != nil {
		if e2bhttp.AsError(err).Status >= http.StatusInternalServerError {
			slog.ErrorContext(r.Context(), "get sandbox", "err", err)
		}
		e2bhttp.WriteError(w, err)
		return
	}
	w.Header().Set("ETag", e2bhttp.ETag(sb.Generation))
	serve.WriteJSON(w, struct {
		SandboxID string `json:"sandboxID"`
		e2bhttp.NetworkInfo
	}{sb.resource.GetName(), e2bhttp.NewNetworkInfo(sb.Network)})
}

func announce(server *serve.Server, s settings) {
	key := "YOUR_ADMIN_KEY" // never print a key that the user supplied
	if strings.TrimSpace(s.AdminKey) == "" {
		key = server.AdminKey.Reveal()
	}
	fmt.Printf(`Writing %s objects in the namespace %s. Only the cluster's network plugin enforces them.

curl -X PUT %s/sandboxes/SANDBOX_NAME/network -H "X-API-Key: %s" \
  -d '{"allowOut":["203.0.113.0/24"],"denyOut":["0.0.0.0/0"]}'
`, s.kind, s.namespace, server.URL(), key)
}
