package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
	"github.com/e2bnet/e2bnet/sandbox"
)

var (
	sandboxResource = schema.GroupVersionResource{Group: "agents.kruise.io", Version: "v1alpha1", Resource: "sandboxes"}
	policyResources = map[kubepolicy.Kind]schema.GroupVersionResource{
		kubepolicy.NetworkPolicy: {Group: "networking.k8s.io", Version: "v1", Resource: "networkpolicies"},
		kubepolicy.TrafficPolicy: {Group: "agents.kruise.io", Version: "v1alpha1", Resource: "trafficpolicies"},
	}
)

// retry handles other replicas, and controllers that write the same objects.
var retry = sandbox.Retry{Delay: 10 * time.Millisecond, IsConflict: func(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}}

// host serves the Sandbox resources of one namespace. Their names are their IDs.
type host struct {
	kind                kubepolicy.Kind
	sandboxes, policies dynamic.ResourceInterface
	queue               sandbox.Queue
	onlyListed          bool
}

func newHost(ctx context.Context, cluster *rest.Config, namespace, kindName string) (*host, error) {
	var kind kubepolicy.Kind
	for known := range policyResources {
		if strings.EqualFold(kindName, string(known)) {
			kind = known
		}
	}
	if kind == "" {
		return nil, fmt.Errorf("-kind %q: give NetworkPolicy or TrafficPolicy", kindName)
	}
	if namespace == "" {
		return nil, errors.New(`-namespace "": give the namespace that holds the Sandbox resources`)
	}
	client, err := dynamic.NewForConfig(cluster)
	if err != nil {
		return nil, err
	}
	// Check now, because later a missing resource definition would look like a missing sandbox.
	for _, resource := range []schema.GroupVersionResource{sandboxResource, policyResources[kind]} {
		if _, err := client.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
			return nil, fmt.Errorf("list %s: %w; check that the cluster defines the resource, and that this account may use it", resource.GroupResource(), err)
		}
	}
	return &host{
		kind:      kind,
		sandboxes: client.Resource(sandboxResource).Namespace(namespace),
		policies:  client.Resource(policyResources[kind]).Namespace(namespace),
	}, nil
}

func (h *host) update(r *http.Request, id string, u network.Update) error {
	return h.queue.Do(r.Context(), id, func() error { return h.storeAndApply(r, id, u) })
}

// storeAndApply serves only the admin key. A platform with tenants must also check
// the Sandbox's owner after each load.
func (h *host) storeAndApply(r *http.Request, id string, u network.Update) error {
	err := retry.Do(r.Context(), func(ctx context.Context) error {
		sb, err := h.load(ctx, id)
		if err != nil {
			return err
		}
		if sb.paused() {
			return sandbox.ErrNotRunning
		}
		if err := e2bhttp.CheckIfMatch(r, sb.Generation); err != nil {
			return err
		}
		if sb.Network, err = sb.Network.Replace(u); err != nil {
			return err
		}
		sb.Generation++
		return h.save(ctx, sb)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", sandbox.ErrUnavailable, err)
	}
	if err != nil {
		return err
	}
	competing, listErr := h.listCompetitors(context.WithoutCancel(r.Context()))
	if err = errors.Join(h.apply(r.Context(), id, competing[id]), listErr); err != nil && !errors.Is(err, sandbox.ErrNotFound) {
		return fmt.Errorf("%w: %w", sandbox.ErrNotApplied, err)
	}
	return err
}
