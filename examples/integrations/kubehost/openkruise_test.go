package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

// fixtureNetwork is the network in both files of testdata, at generation 2.
const fixtureNetwork = `{"allowOut":["203.0.113.0/24"],"denyOut":["0.0.0.0/0"]}`

const longAgo = "2020-01-02T03:04:05Z"

func (c *cluster) fixture(name string) string {
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(c.t, err)
	return strings.TrimSpace(string(text))
}

// annotate writes annotations as the named program would.
func (c *cluster) annotate(id, program string, annotations map[string]string) {
	c.t.Helper()
	patch := `{"metadata":{"annotations":` + toJSON(c.t, annotations) + `}}`
	_, err := c.sandboxes.Patch(c.t.Context(), id, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: program})
	require.NoError(c.t, err)
}

// claim does what OpenKruise does for a create: one write stores the claim and the tenant's metadata.
func (c *cluster) claim(id, owner, at string, metadata map[string]string) {
	annotations := map[string]string{"agents.kruise.io/owner": owner, "agents.kruise.io/claim-timestamp": at}
	for key, value := range metadata {
		require.False(c.t, strings.HasPrefix(key, "agents.kruise.io/"), "OpenKruise refuses this metadata key")
		annotations[key] = value
	}
	c.annotate(id, "sandbox-manager", annotations)
	c.patch(c.sandboxes, id, `{"metadata":{"labels":{"agents.kruise.io/sandbox-claimed":"true"}}}`)
}

// recycle returns a sandbox to its pool. Like OpenKruise, it keeps the annotations that it does not know.
func (c *cluster) recycle(id string) {
	c.patch(c.sandboxes, id, `{"metadata":{"labels":{"agents.kruise.io/sandbox-claimed":"false"},
		"annotations":{"agents.kruise.io/owner":null,"agents.kruise.io/claim-timestamp":null}}}`)
	c.patch(c.sandboxes, id, `{"status":{"recycledCount":1}}`, "status")
}

// storeAsVersion1 writes the old annotation, as the named program.
func (c *cluster) storeAsVersion1(id, program string) {
	c.annotate(id, program, map[string]string{"e2bnet/network": c.fixture("annotation1.json")})
}

// createPolicy creates a policy object that belongs to a sandbox. Its metadata starts with these members.
func (c *cluster) createPolicy(id, members string) string {
	apiVersion, spec := "networking.k8s.io/v1", `{"podSelector":{},"policyTypes":["Egress"]}`
	if c.kind == kubepolicy.TrafficPolicy {
		apiVersion, spec = "agents.kruise.io/v1alpha1", `{"priority":100,"selector":{},"egress":{"rules":[{"action":"allow"}]}}`
	}
	return c.create(c.policies, fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"spec":%s,"metadata":{%s,
		"ownerReferences":[{"apiVersion":"agents.kruise.io/v1alpha1","kind":"Sandbox","name":%q,"uid":%q}]}}`,
		apiVersion, c.kind, spec, members, id, c.get(c.sandboxes, id).GetUID())).GetName()
}

func (c *cluster) applyAsVersion1(id string) {
	c.createPolicy(id, `"name":"e2bnet-`+id+`","annotations":{"e2bnet/generation":"2"}`)
}

func (c *cluster) requireNoPolicy(name string) {
	c.t.Helper()
	_, err := c.policies.Get(c.t.Context(), name, metav1.GetOptions{})
	require.True(c.t, apierrors.IsNotFound(err), "%s exists: %v", name, err)
}

// requireNoNetwork checks that a sandbox reads as new, and that reconcile leaves it no object.
func (c *cluster) requireNoNetwork(r *replica, id string) {
	c.t.Helper()
	sb, err := r.load(c.t.Context(), id)
	require.NoError(c.t, err)
	require.Zero(c.t, sb.Generation, id)
	require.Zero(c.t, sb.Network, id)
	require.NoError(c.t, r.reconcile(c.t.Context()))
	c.requireNoPolicy("e2bnet-" + id)
}

func TestCreateMetadataCannotSetTheNetwork(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	r := c.newReplica()
	for id, value := range map[string]string{"valid": c.fixture("annotation1.json"), "unreadable": "x", "applied": c.fixture("annotation1.json")} {
		c.createSandbox(id)
		c.claim(id, "alice", longAgo, map[string]string{"e2bnet/network": value})
		if id == "applied" {
			c.applyAsVersion1(id)
		}
		c.requireNoNetwork(r, id)
		r.mustPut(t, id, allowOnly(1))
		c.storeAsVersion1(id, "sandbox-manager")
		require.NoError(t, r.reconcile(t.Context()))
		c.requireInSync(id, 1, allowOnly(1))
	}
}

func TestNextTenantInheritsNoNetwork(t *testing.T) {
	forEachKind(t, func(t *testing.T, c *cluster) {
		r := c.newReplica()
		later := time.Now().Add(time.Hour).Format(time.RFC3339)
		update := func(id string) { r.mustPut(t, id, fixtureNetwork) }
		version1 := func(id string) { c.storeAsVersion1(id, "kubehost"); c.applyAsVersion1(id) }
		for id, test := range map[string]struct {
			store     func(id string)
			owner, at string
		}{
			"pooled":           {store: update},
			"claimed":          {update, "bob", later},
			"same-second":      {update, "alice", longAgo},
			"version1-claimed": {version1, "bob", later},
		} {
			c.createSandbox(id)
			c.claim(id, "alice", longAgo, nil)
			test.store(id)
			c.recycle(id)
			if test.owner != "" {
				c.claim(id, test.owner, test.at, nil)
			}
			c.requireNoNetwork(r, id)
			r.mustPut(t, id, allowOnly(1))
			c.requireInSync(id, 1, allowOnly(1))
		}
	})
}

func TestStoredAnnotationsOpen(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	r := c.newReplica()
	for id, store := range map[string]func(id string){
		"not-applied": func(id string) { c.storeAsVersion1(id, "kubehost") },
		"renamed":     func(id string) { c.storeAsVersion1(id, "my-host"); c.applyAsVersion1(id) },
		"recycled": func(id string) {
			c.recycle(id)
			c.claim(id, "bob", longAgo, nil)
			c.storeAsVersion1(id, "kubehost")
		},
		"no-managed-fields": func(id string) {
			c.storeAsVersion1(id, "kubehost")
			c.applyAsVersion1(id)
			c.patch(c.sandboxes, id, `{"metadata":{"managedFields":[{}]}}`)
			require.Empty(t, c.get(c.sandboxes, id).GetManagedFields())
		},
		"pooled": func(id string) {
			c.patch(c.sandboxes, id, `{"metadata":{"labels":{"agents.kruise.io/sandbox-claimed":"false"},
				"annotations":{"agents.kruise.io/owner":null,"agents.kruise.io/claim-timestamp":null}}}`)
			c.storeAsVersion1(id, "kubehost")
			c.applyAsVersion1(id)
		},
		"version2-with-notice": func(id string) {
			c.claim(id, "alice", "2026-01-02T03:04:05Z", nil)
			c.patch(c.sandboxes, id, `{"status":{"recycledCount":1}}`, "status")
			c.annotate(id, "kubehost", map[string]string{networkAnnotation: c.fixture("annotation2.json"), legacyAnnotation: movedNotice})
		},
		"version2": func(id string) {
			c.recycle(id)
			c.claim(id, "alice", "2026-01-02T03:04:05Z", nil)
			c.annotate(id, "kubehost", map[string]string{networkAnnotation: c.fixture("annotation2.json")})
		},
	} {
		c.createSandbox(id)
		c.claim(id, "alice", longAgo, nil)
		store(id)
		sb, err := r.load(t.Context(), id)
		require.NoError(t, err, id)
		require.JSONEq(t, fixtureNetwork, toJSON(t, sb.Network.Egress), id)
		require.NoError(t, r.reconcile(t.Context()), id)
		c.requireInSync(id, 2, fixtureNetwork)
		r.mustPut(t, id, allowOnly(1))
		require.NotContains(t, c.get(c.sandboxes, id).GetAnnotations(), legacyAnnotation, id)
	}
}

func TestUpdateReplacesOpenKruisesOwnPolicy(t *testing.T) {
	c := newCluster(t, kubepolicy.TrafficPolicy)
	c.createSandbox("box")
	c.createSandbox("other")
	const generated = `"generateName":"tp-"`
	own, others, operators := c.createPolicy("box", generated), c.createPolicy("other", generated), c.createPolicy("box", `"name":"audit"`)
	r := c.newReplica()
	r.once(writesPolicy, func() { c.get(c.policies, own) })
	r.mustPut(t, "box", allowOnly(1))
	c.requireInSync("box", 1, allowOnly(1))
	c.requireNoPolicy(own)

	late := c.createPolicy("box", generated)
	require.NoError(t, r.reconcile(t.Context()))
	c.requireNoPolicy(late)
	c.get(c.policies, others)
	c.get(c.policies, operators)
}

func TestUpdateIsRefusedIfThePodHasAnotherNameLabel(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	c.patch(c.sandboxes, "box", `{"spec":{"template":{"metadata":{"labels":{"agents.kruise.io/sandbox-name":"other"}}}}}`)
	c.newReplica().requirePut(t, "box", allowOnly(1), http.StatusBadRequest, "agents.kruise.io/sandbox-name")
}

func TestOnlyListedAllowsNothingThatTheTenantDidNotList(t *testing.T) {
	c := newCluster(t, kubepolicy.TrafficPolicy)
	c.createSandbox("box")
	r := c.newReplica()
	r.enforcer.(*policies).onlyListed = true
	r.mustPut(t, "box", `{"denyOut":["203.0.113.0/24"]}`)
	spec := toJSON(t, c.get(c.policies, "e2bnet-box").Object["spec"])
	require.Contains(t, spec, "203.0.113.0/24")
	require.NotContains(t, spec, `"allow"`)

	r.writes.Store(0)
	r.requirePut(t, "box", `{"allowOut":`+entries(2000, "11.%d.%d.7")+`,"denyOut":[]}`, http.StatusBadRequest, "over_limit")
	require.Zero(t, r.writes.Load())
}
