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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
	"github.com/e2bnet/e2bnet/sandbox"
)

var sandboxResource = schema.GroupVersionResource{Group: "agents.kruise.io", Version: "v1alpha1", Resource: "sandboxes"}

// retry handles other replicas, and controllers that write the same objects.
var retry = sandbox.Retry{Delay: 10 * time.Millisecond, IsConflict: func(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}}

// An enforcer hands a Sandbox's network to the cluster, through one object of each
// Sandbox: its policy, or its pod.
type enforcer interface {
	// object returns nil if the Sandbox has none. It reads from the API server.
	object(ctx context.Context, name string) (*unstructured.Unstructured, error)
	// cachedObject is like object, but reads from the watch.
	cachedObject(name string) *unstructured.Unstructured
	// holdsUpdate reports whether sb's object has a network that a client asked for.
	holdsUpdate(sb record) bool
	// lastGeneration returns the highest generation that await could take as an answer for sb.
	lastGeneration(sb record) int64
	// check refuses a record that could not be applied.
	check(sb record) error
	// settled reports whether apply would change nothing. sb may come from the watches.
	settled(sb record) bool
	// apply makes the object match the latest record, and returns that record.
	apply(ctx context.Context, name string) (record, error)
	// await returns once sb, or a later record, is in force, as far as this kind can know.
	await(ctx context.Context, sb record) error
}

// host serves the Sandbox resources of one namespace.
type host struct {
	client    *kube.Client
	namespace string
	profile   network.Profile
	ceiling   network.Config
	enforcer  enforcer
	vault     vault
	sandboxes dynamic.ResourceInterface
	queue     sandbox.Queue

	work         kube.Work[string] // the names of Sandboxes
	sandboxCache *kube.Cache
	caches       []*kube.Cache
}

const nodeKind = "Node"

func newHost(ctx context.Context, client *kube.Client, s settings) (h *host, err error) {
	if s.namespace == "" {
		return nil, errors.New(`-namespace "": give the namespace that holds the Sandbox resources`)
	}
	h = &host{client: client, namespace: s.namespace, work: kube.NewWork[string]()}
	h.sandboxes, h.vault = h.resource(sandboxResource), vault{h.resource(kube.Secrets), s.prefix}
	is := func(kind string) bool { return strings.EqualFold(s.kind, kind) }
	switch {
	case s.onlyListed && !is(string(kubepolicy.TrafficPolicy)):
		return nil, fmt.Errorf("-only-listed does not work with -kind %s, which has no fallback policies; give -kind TrafficPolicy", s.kind)
	case s.Ceiling != "" && !is(nodeKind):
		return nil, fmt.Errorf("-ceiling does not work with -kind %s, since the node's agent enforces it; give -kind Node", s.kind)
	case is(nodeKind):
		h.profile = kube.Profile()
		h.enforcer, err = newPods(ctx, h, s.prefix)
	case is(string(kubepolicy.NetworkPolicy)):
		h.profile = kubepolicy.NetworkPolicy.Profile()
		h.enforcer, err = newPolicies(ctx, h, kubepolicy.NetworkPolicy, false)
	case is(string(kubepolicy.TrafficPolicy)):
		h.profile = kubepolicy.TrafficPolicy.Profile()
		h.enforcer, err = newPolicies(ctx, h, kubepolicy.TrafficPolicy, s.onlyListed)
	default:
		return nil, fmt.Errorf("-kind %q: give Node, NetworkPolicy or TrafficPolicy", s.kind)
	}
	if err != nil {
		return nil, err
	}
	if s.Ceiling != "" {
		if h.ceiling, err = policyfile.ReadCeiling(s.Ceiling, h.profile); err != nil {
			return nil, fmt.Errorf("-ceiling %s: %w", s.Ceiling, err)
		}
	}
	h.sandboxCache, err = h.watch(ctx, kube.Query{
		Resource: sandboxResource, Omit: [][]string{{"spec", "template", "spec"}}, Keys: idsOf,
		OnChange: func(resource *unstructured.Unstructured) { h.work.Add(resource.GetName()) },
	})
	return h, err
}

func (h *host) resource(resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return h.client.Resource(resource).Namespace(h.namespace)
}

func (h *host) update(r *http.Request, id string, u network.Update) (admitted network.Admission, err error) {
	name, err := h.nameOf(r.Context(), id)
	if err != nil {
		return admitted, err
	}
	var sb record
	err = h.queue.Do(r.Context(), name, func() (err error) {
		if admitted, err = h.store(r, name, id, u); err != nil {
			return err
		}
		sb, err = h.enforcer.apply(r.Context(), name)
		return notApplied(err)
	})
	if err != nil {
		return admitted, err
	}
	return admitted, notApplied(h.enforcer.await(r.Context(), sb))
}

func notApplied(err error) error {
	if err == nil || errors.Is(err, sandbox.ErrNotFound) {
		return err
	}
	return fmt.Errorf("%w: %w", sandbox.ErrNotApplied, err)
}

// store serves only the admin key. A platform with tenants must also check the
// Sandbox's owner after each load.
func (h *host) store(r *http.Request, name, id string, u network.Update) (admission network.Admission, err error) {
	err = retry.Do(r.Context(), func(ctx context.Context) error {
		sb, before, err := h.read(ctx, name, id)
		if err != nil {
			return err
		}
		if sb.paused() && u.Patch == nil {
			return sandbox.ErrNotRunning
		}
		if err := e2bhttp.CheckIfMatch(r, sb.Generation); err != nil {
			return err
		}
		admission, err = h.profile.Admit(before, u, h.ceiling, time.Now())
		if err != nil {
			return err
		}
		sb.Generation = max(sb.Generation, h.enforcer.lastGeneration(sb)) + 1 // the record may have been removed or rolled back
		secret, err := h.vault.hide(&sb, before, admission.Requested)
		if err != nil {
			return err
		}
		return h.save(ctx, sb, secret)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return admission, fmt.Errorf("%w: %w", sandbox.ErrUnavailable, err)
	}
	return admission, err
}

// read returns the record that a client knows by id, and its network with the credentials.
// It returns a conflict if an update has removed them since the record was read.
func (h *host) read(ctx context.Context, name, id string) (record, network.Config, error) {
	sb, err := h.load(ctx, name)
	if err != nil {
		return sb, network.Config{}, err
	}
	if !hasID(sb.resource, id) { // it has passed to another tenant
		return sb, network.Config{}, sandbox.ErrNotFound
	}
	config, whole, err := h.vault.reveal(ctx, sb)
	if err == nil && !whole {
		var latest *unstructured.Unstructured
		if latest, err = h.sandboxes.Get(ctx, name, metav1.GetOptions{}); err == nil && latest.GetResourceVersion() != sb.resource.GetResourceVersion() {
			return sb, config, sandbox.ErrConflict
		}
	}
	return sb, config.Expire(time.Now()), sandboxError(err)
}

// show is read for a client, which must not be shown a guess.
func (h *host) show(ctx context.Context, id string) (sb record, config network.Config, err error) {
	name, err := h.nameOf(ctx, id)
	if err != nil {
		return sb, config, err
	}
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		if sb, config, err = h.read(ctx, name, id); err != nil {
			return err
		}
		return sb.doubt
	})
	return sb, config, err
}
