package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/sandbox"
)

// These tests play the agent. The tests of kubenode run both programs on a real node.

const (
	prefix          = kube.SandboxPrefix
	closedPod       = `{"denyOut":["0.0.0.0/0"],"allow_internet_access":true}`
	withCredentials = `{"allowOut":["api.example.org"],"denyOut":["0.0.0.0/0"],
		"rules":{"api.example.org":[{"transform":{"headers":{"X-Key":"MARKER-1","X-Other":"Bearer ${e2b.secrets.token}"}}}]},
		"egressProxy":{"address":"proxy.example.org:1080","username":"u","password":"MARKER-2"}}`
)

func (c *cluster) createPod(name string) {
	c.create(c.pods, fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","spec":{"containers":[{"name":"main","image":"base"}]},"metadata":{"name":%q,
		"ownerReferences":[{"apiVersion":"agents.kruise.io/v1alpha1","kind":"Sandbox","name":%[1]q,"uid":%q}]}}`, name, c.get(c.sandboxes, name).GetUID()))
}

func newPodCluster(t *testing.T) (*cluster, *replica) {
	c := newCluster(t, nodeKind)
	c.createSandbox("box")
	c.createPod("box")
	return c, c.newReplica().watching(t)
}

func (c *cluster) awaitGeneration(name string, generation int) (annotations map[string]string) {
	c.t.Helper()
	eventually(c.t, "the pod does not get the network", func() bool {
		annotations = c.get(c.pods, name).GetAnnotations()
		return annotations[prefix.Generation()] == strconv.Itoa(generation)
	})
	return annotations
}

// report writes the agent's conditions, once the pod has that generation. No message means the annotation's digest.
func (c *cluster) report(name string, generation int, status metav1.ConditionStatus, message string) {
	c.t.Helper()
	annotations := c.awaitGeneration(name, generation)
	report := kube.Report{Owner: annotations[prefix.Owner()], Generation: int64(generation)}
	message = cmp.Or(message, kube.Digest(annotations[prefix.Network()]))
	c.patch(c.pods, name, `{"status":{"conditions":`+toJSON(c.t, []kube.Condition{
		{Type: kube.EnforcedCondition, Status: status, Message: message},
		{Type: kube.ReportCondition, Status: metav1.ConditionTrue, Message: toJSON(c.t, report)},
	})+`}}`, "status")
}

func (r *replica) startPut(id, body string) <-chan *httptest.ResponseRecorder {
	response := make(chan *httptest.ResponseRecorder, 1)
	go func() { response <- r.serve(newPut(id, body)) }()
	return response
}

func (c *cluster) putOnPod(r *replica, name string, generation int, body string) {
	c.t.Helper()
	response := r.startPut(name, body)
	c.report(name, generation, metav1.ConditionTrue, "")
	w := <-response
	require.Equal(c.t, http.StatusNoContent, w.Code, w.Body.String())
}

func (c *cluster) listSecrets() []unstructured.Unstructured {
	list, err := c.secrets.List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	return list.Items
}

func TestUpdateSucceedsOnlyOnceTheNodeReportsIt(t *testing.T) {
	c, r := newPodCluster(t)
	require.JSONEq(t, closedPod, c.awaitGeneration("box", 0)[prefix.Network()])
	c.putOnPod(r, "box", 1, allowOnly(1))
	require.Contains(t, r.info("box").Body.String(), `"networkStatus":"enforced"`)

	// The condition is True for this very text, but the agent has not seen this update.
	c.impatientReplica(t).requirePut(t, "box", allowOnly(1), http.StatusInternalServerError, "network_not_applied")
	require.Contains(t, r.info("box").Body.String(), `"networkStatus":"pending"`)

	response := r.startPut("box", allowOnly(3))
	c.report("box", 3, metav1.ConditionFalse, "the kernel refused")
	require.Equal(t, http.StatusInternalServerError, (<-response).Code)
}

func (c *cluster) impatientReplica(t *testing.T) *replica {
	r := c.newReplica().watching(t)
	r.enforcer.(*pods).patience = 200 * time.Millisecond
	require.NoError(t, r.enforcer.(*pods).cache.Wait(t.Context()))
	return r
}

func TestOlderReportConfirmsNoUpdateAfterTheRecordGoesBack(t *testing.T) {
	c, r := newPodCluster(t)
	c.putOnPod(r, "box", 1, allowOnly(1))
	c.putOnPod(r, "box", 2, allowOnly(2))
	c.patch(c.sandboxes, "box", `{"metadata":{"annotations":{"`+networkAnnotation+`":null}}}`)
	c.impatientReplica(t).requirePut(t, "box", allowOnly(3), http.StatusInternalServerError, "network_not_applied")
	c.putOnPod(r, "box", 4, allowOnly(4))
}

func TestConditionMustHaveTheRecordsDigest(t *testing.T) {
	c, r := newPodCluster(t)
	response := r.startPut("box", allowOnly(1))
	digest := kube.Digest(c.awaitGeneration("box", 1)[prefix.Network()])
	c.patch(c.pods, "box", `{"status":{"conditions":[{"type":"`+kube.EnforcedCondition+`","status":"True","message":"`+digest+`"}]}}`, "status")
	require.Equal(t, http.StatusNoContent, (<-response).Code, "that condition alone confirms an update")

	c.report("box", 1, metav1.ConditionTrue, kube.Digest("{}")) // someone has edited the pod's annotation
	require.Contains(t, r.info("box").Body.String(), `"networkStatus":"pending"`)
}

func TestLogNeedsTheCurrentTenantsID(t *testing.T) {
	c := newCluster(t, nodeKind)
	c.createSandbox("box")
	c.patch(c.sandboxes, "box", `{"metadata":{"labels":{"`+idLabel+`":"first"}}}`)
	r := c.newReplica()
	watching, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() { r.sandboxCache.Run(watching); close(stopped) }()
	require.NoError(t, r.sandboxCache.Wait(t.Context()))
	stop()
	<-stopped
	c.patch(c.sandboxes, "box", `{"metadata":{"labels":{"`+idLabel+`":"second"}}}`)
	_, err := r.enforcer.(*pods).ReadLog(t.Context(), "first")
	require.ErrorIs(t, err, sandbox.ErrNotFound)
}

func TestCredentialsAreOnlyInASecret(t *testing.T) {
	c, r := newPodCluster(t)
	c.putOnPod(r, "box", 1, withCredentials)
	pod := c.get(c.pods, "box")
	require.NotContains(t, toJSON(t, pod)+toJSON(t, c.get(c.sandboxes, "box")), "MARKER")
	secrets := c.listSecrets()
	require.Len(t, secrets, 1)
	first := secrets[0]
	require.Equal(t, c.get(c.sandboxes, "box").GetUID(), first.GetOwnerReferences()[0].UID)
	require.Equal(t, pod.GetAnnotations()[prefix.Owner()], first.GetAnnotations()[prefix.Owner()])
	require.Equal(t, "MARKER-2", kube.SecretData(&first, kube.ValueKey))

	info := r.info("box").Body.String()
	require.Contains(t, info, `{"X-Key":"MARKER-1","X-Other":"Bearer ${e2b.secrets.token}"}`)
	require.NotContains(t, info, "MARKER-2")

	// Other values get a new Secret, which keeps the password. The old one lasts while the node may need it.
	response := r.startPut("box", `{"denyOut":[],"rules":{"api.example.org":[{"transform":{"headers":{"X-Key":"MARKER-3"}}}]},
		"egressProxy":{"address":"proxy.example.org:1080","username":"u"}}`)
	c.awaitGeneration("box", 2)
	require.NoError(t, r.reconcile(t.Context()))
	require.Len(t, c.listSecrets(), 2)
	c.report("box", 2, metav1.ConditionTrue, "")
	require.Equal(t, http.StatusNoContent, (<-response).Code)
	eventually(t, "the old Secret stays", func() bool { secrets = c.listSecrets(); return len(secrets) == 1 })
	require.NotEqual(t, first.GetName(), secrets[0].GetName())
	require.Equal(t, "MARKER-2", kube.SecretData(&secrets[0], kube.ValueKey))

	c.remove(c.secrets, secrets[0].GetName())
	c.putOnPod(r, "box", 3, `{"allow_internet_access":false}`)
}

func TestStoredCredentialsOpen(t *testing.T) {
	c := newCluster(t, nodeKind)
	c.createSandbox("box")
	c.claim("box", "alice", "2026-01-02T03:04:05Z", nil)
	c.annotate("box", "kubehost", map[string]string{networkAnnotation: c.fixture("annotation2-credentials.json")})
	c.create(c.secrets, strings.ReplaceAll(c.fixture("secret1.json"), "SANDBOX-UID", string(c.get(c.sandboxes, "box").GetUID())))
	sb, err := c.newReplica().load(t.Context(), "box")
	require.NoError(t, err)
	stored, whole, err := vault{c.secrets, prefix}.reveal(t.Context(), sb)
	require.NoError(t, err)
	require.True(t, whole)
	require.JSONEq(t, withCredentials, toJSON(t, stored.Egress))
}

func TestPatchWorksWhilePausedAndEntriesExpire(t *testing.T) {
	c, r := newPodCluster(t)
	c.putOnPod(r, "box", 1, withCredentials)
	c.patch(c.sandboxes, "box", `{"spec":{"paused":true}}`)
	patch := func(r *replica, body string) *httptest.ResponseRecorder {
		request := newPut("box", body)
		request.Method = http.MethodPatch
		return r.serve(request)
	}
	w := patch(c.impatientReplica(t), `{"add":{"allowOut":["203.0.113.7 for 1h"]}}`)
	require.Contains(t, w.Body.String(), "network_not_applied", "the pod still runs")
	c.remove(c.pods, "box")
	w = patch(r, `{"add":{"allowOut":["203.0.113.8 for 1s"]}}`)
	require.Equal(t, http.StatusNoContent, w.Code, w.Body.String())
	c.createPod("box")
	require.Contains(t, c.awaitGeneration("box", 3)[prefix.Network()], `["api.example.org","203.0.113.7 until 2`)
	require.Len(t, c.listSecrets(), 1)
	eventually(t, "GET shows an expired entry", func() bool { return !strings.Contains(r.info("box").Body.String(), "203.0.113.8") })
	require.Contains(t, r.info("box").Body.String(), "MARKER-1")
}

func TestCopiedRecordRevealsNoCredentials(t *testing.T) {
	c, r := newPodCluster(t)
	c.putOnPod(r, "box", 1, withCredentials)
	c.createSandbox("copy")
	c.createPod("copy")
	c.annotate("copy", "kubehost", map[string]string{networkAnnotation: c.get(c.sandboxes, "box").GetAnnotations()[networkAnnotation]})
	require.NotEqual(t, c.awaitGeneration("box", 1)[prefix.Owner()], c.awaitGeneration("copy", 1)[prefix.Owner()])
	require.NotContains(t, r.info("copy").Body.String(), "MARKER")
}

func TestNewPodGetsTheNetworkAndTheNextTenantDoesNot(t *testing.T) {
	c, r := newPodCluster(t)
	c.claim("box", "alice", longAgo, nil)
	c.putOnPod(r, "box", 1, withCredentials)
	before := c.awaitGeneration("box", 1)
	c.remove(c.pods, "box")
	c.createPod("box")
	require.Equal(t, before, c.awaitGeneration("box", 1))

	c.recycle("box")
	c.claim("box", "bob", longAgo, nil)
	eventually(t, "the next tenant's claim does not reach the pod", func() bool {
		sb, err := r.load(t.Context(), "box")
		return err == nil && sb.pod().GetAnnotations()[prefix.Owner()] == sb.owner()
	})
	after := c.awaitGeneration("box", 0)
	require.JSONEq(t, closedPod, after[prefix.Network()])
	require.NotEqual(t, before[prefix.Owner()], after[prefix.Owner()])
	c.report("box", 0, metav1.ConditionTrue, "")
	eventually(t, "the earlier tenant's Secret stays", func() bool { return len(c.listSecrets()) == 0 })
}

func TestPodKeepsItsNetworkIfTheRecordIsRemoved(t *testing.T) {
	c, r := newPodCluster(t)
	c.putOnPod(r, "box", 1, withCredentials)
	before := c.awaitGeneration("box", 1)
	c.patch(c.sandboxes, "box", `{"metadata":{"annotations":{"`+networkAnnotation+`":null}}}`)
	require.ErrorIs(t, r.reconcile(t.Context()), sandbox.ErrUnreadable)
	require.Equal(t, before, c.get(c.pods, "box").GetAnnotations())
	require.Len(t, c.listSecrets(), 1)
}

func TestWatchingHostMakesNoCallsWhileNothingChanges(t *testing.T) {
	c := newCluster(t, nodeKind)
	c.createSandbox("box")
	c.createPod("box")
	r := c.newReplica()
	require.NoError(t, r.reconcile(t.Context()))
	var calls atomic.Int32
	r.before = func(request *http.Request) error {
		if request.URL.Query().Get("watch") == "" {
			calls.Add(1)
		}
		return nil
	}
	r.watching(t)
	for _, cache := range r.caches {
		require.NoError(t, cache.Wait(t.Context()))
	}
	calls.Store(0)
	c.patch(c.sandboxes, "box", `{"status":{"phase":"Running"}}`, "status")
	require.Never(t, func() bool { return calls.Load() > 0 }, 1500*time.Millisecond, 50*time.Millisecond)
}
