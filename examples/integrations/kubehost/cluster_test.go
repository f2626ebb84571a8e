package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

// controlPlane is a real kube-apiserver and etcd on loopback, which the first test
// that needs them starts. It has no controller, node or network plugin.
var controlPlane struct {
	envtest.Environment
	once       sync.Once
	err        error
	namespaces atomic.Int32
}

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	code := m.Run()
	if controlPlane.Config != nil {
		if err := controlPlane.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stop the control plane:", err)
			code = 1
		}
	}
	os.Exit(code)
}

func startControlPlane(t *testing.T) *rest.Config {
	definitions := []string{
		testenv.Reference(t, "agents.kruise.io_sandboxes.yaml"),
		testenv.Reference(t, "agents.kruise.io_trafficpolicies.yaml"),
	}
	folder := testenv.Variable(t, "KUBEBUILDER_ASSETS", "a folder that holds kube-apiserver and etcd")
	testenv.Program(t, filepath.Join(folder, "kube-apiserver"))
	testenv.Program(t, filepath.Join(folder, "etcd"))
	plane := &controlPlane
	plane.once.Do(func() {
		plane.UseExistingCluster = new(false) // whatever the environment says
		plane.CRDDirectoryPaths, plane.ErrorIfCRDPathMissing = definitions, true
		plane.ControlPlaneStartTimeout, plane.ControlPlaneStopTimeout = 2*time.Minute, time.Minute
		plane.CRDInstallOptions.MaxTime = time.Minute
		// Otherwise it needs a default route, to find an address to advertise.
		plane.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
		_, plane.err = plane.Start()
	})
	require.NoError(t, plane.err)
	return plane.Config
}

// cluster is one test's namespace, as an administrator sees it.
type cluster struct {
	t                   *testing.T
	config              *rest.Config
	namespace           string
	kind                kubepolicy.Kind
	sandboxes, policies dynamic.ResourceInterface
	pods, secrets       dynamic.ResourceInterface
}

func newCluster(t *testing.T, kind kubepolicy.Kind) *cluster {
	c := &cluster{t: t, config: startControlPlane(t), kind: kind, namespace: fmt.Sprint("test-", controlPlane.namespaces.Add(1))}
	client := dynamic.NewForConfigOrDie(c.config)
	c.create(client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}),
		`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"`+c.namespace+`"}}`)
	c.sandboxes = client.Resource(sandboxResource).Namespace(c.namespace)
	c.policies = client.Resource(policyResources[kind]).Namespace(c.namespace)
	c.pods, c.secrets = client.Resource(kube.Pods).Namespace(c.namespace), client.Resource(kube.Secrets).Namespace(c.namespace)
	return c
}

func forEachKind(t *testing.T, test func(*testing.T, *cluster)) {
	for kind := range policyResources {
		t.Run(string(kind), func(t *testing.T) { test(t, newCluster(t, kind)) })
	}
}

func (c *cluster) create(in dynamic.ResourceInterface, text string) *unstructured.Unstructured {
	c.t.Helper()
	var object unstructured.Unstructured
	require.NoError(c.t, object.UnmarshalJSON([]byte(text)))
	created, err := in.Create(c.t.Context(), &object, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
	require.NoError(c.t, err)
	return created
}

func (c *cluster) createSandbox(name string) *unstructured.Unstructured {
	return c.create(c.sandboxes, `{"apiVersion":"agents.kruise.io/v1alpha1","kind":"Sandbox",
		"metadata":{"name":"`+name+`","labels":{"team":"a"},"annotations":{"note":"kept"}},
		"spec":{"shutdownTime":"2040-01-01T00:00:00Z","template":{"spec":{"containers":[{"name":"main","image":"base"}],"laterField":9007199254740993}}}}`)
}

func (c *cluster) get(in dynamic.ResourceInterface, name string) *unstructured.Unstructured {
	c.t.Helper()
	object, err := in.Get(c.t.Context(), name, metav1.GetOptions{})
	require.NoError(c.t, err)
	return object
}

func (c *cluster) patch(in dynamic.ResourceInterface, name, patch string, subresources ...string) {
	c.t.Helper()
	_, err := in.Patch(c.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	require.NoError(c.t, err)
}

func (c *cluster) remove(in dynamic.ResourceInterface, name string) {
	c.t.Helper()
	require.NoError(c.t, in.Delete(c.t.Context(), name, metav1.DeleteOptions{}))
}

// requireInSync checks that the API server holds the annotation for this PUT body,
// and exactly the object that package kubepolicy renders for it.
func (c *cluster) requireInSync(id string, generation int, body string) {
	c.t.Helper()
	update, err := c.kind.Profile().ParseUpdate([]byte(body))
	require.NoError(c.t, err)
	resource, object := c.get(c.sandboxes, id), c.get(c.policies, "e2bnet-"+id)
	want := record{Generation: int64(generation), Claim: new(currentClaim(resource))}
	want.Network.Egress, want.Network.AllowInternetAccess = update.Egress, update.AllowInternetAccess
	if generation > 0 {
		require.JSONEq(c.t, toJSON(c.t, want), resource.GetAnnotations()["agents.kruise.io/e2bnet-network"])
	}

	policy, err := c.kind.Profile().Compile(want.Network)
	require.NoError(c.t, err)
	text, err := c.kind.Render(policy, kubepolicy.Options{Name: id, PodLabels: map[string]string{"agents.kruise.io/sandbox-name": id}})
	require.NoError(c.t, err)
	var rendered unstructured.Unstructured
	require.NoError(c.t, rendered.UnmarshalJSON(text))
	require.Equal(c.t, rendered.Object["spec"], object.Object["spec"])
	require.Equal(c.t, fmt.Sprint(generation), object.GetAnnotations()["e2bnet/generation"])
	require.Equal(c.t, []metav1.OwnerReference{{APIVersion: "agents.kruise.io/v1alpha1", Kind: "Sandbox", Name: id, UID: resource.GetUID()}},
		object.GetOwnerReferences())
}

func toJSON[T any](t *testing.T, value T) string {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

// replica is a host whose calls to the API server a test can see and interrupt.
type replica struct {
	*host
	// before, if set, runs before each call, and its error fails the call.
	before func(*http.Request) error

	writes, sandboxConflicts, policyConflicts, warnings atomic.Int32
}

func (c *cluster) newReplica() *replica {
	r, config := &replica{}, rest.CopyConfig(c.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return interceptor{r, next} })
	client, err := kube.NewClient(config)
	require.NoError(c.t, err)
	r.host, err = newHost(c.t.Context(), client, settings{namespace: c.namespace, kind: string(c.kind), prefix: kube.SandboxPrefix})
	require.NoError(c.t, err)
	return r
}

// watching runs the replica's watches until the test ends. Without them, a test decides when to reconcile.
func (r *replica) watching(t *testing.T) *replica {
	var running sync.WaitGroup
	running.Go(func() { r.run(t.Context()) })
	t.Cleanup(running.Wait)
	return r
}

// reconcile does for every Sandbox what the watches would lead to.
func (r *replica) reconcile(ctx context.Context) error {
	all, err := r.sandboxes.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, resource := range all.Items {
		err = errors.Join(err, r.repair(ctx, resource.GetName()))
	}
	return err
}

type interceptor struct {
	*replica
	next http.RoundTripper
}

func (r interceptor) RoundTrip(request *http.Request) (*http.Response, error) {
	if r.before != nil {
		if err := r.before(request); err != nil {
			return nil, err
		}
	}
	response, err := r.next.RoundTrip(request)
	if err != nil || request.Method == http.MethodGet {
		return response, err
	}
	r.writes.Add(1)
	r.warnings.Add(int32(len(response.Header["Warning"])))
	if response.StatusCode == http.StatusConflict && writesPolicy(request) {
		r.policyConflicts.Add(1)
	} else if response.StatusCode == http.StatusConflict {
		r.sandboxConflicts.Add(1)
	}
	return response, nil
}

func writesSandbox(r *http.Request) bool { return r.Method == http.MethodPatch }

func writesPolicy(r *http.Request) bool {
	return r.Method != http.MethodGet && strings.Contains(r.URL.Path, "policies")
}

// once runs f before the next call that matches.
func (r *replica) once(matches func(*http.Request) bool, f func()) {
	r.before = func(request *http.Request) error {
		if matches(request) {
			r.before = nil
			f()
		}
		return nil
	}
}

func newPut(id, body string) *http.Request {
	return httptest.NewRequest(http.MethodPut, "/sandboxes/"+id+"/network", strings.NewReader(body))
}

func (r *replica) serve(request *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.networkHandler().ServeHTTP(w, request)
	return w
}

func (r *replica) requirePut(t *testing.T, id, body string, status int, message string) {
	t.Helper()
	w := r.serve(newPut(id, body))
	require.Equal(t, status, w.Code, w.Body.String())
	require.Contains(t, w.Body.String(), message)
}

func (r *replica) info(id string) *httptest.ResponseRecorder {
	w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/sandboxes/"+id, nil)
	request.SetPathValue("id", id)
	r.serveInfo(w, request)
	return w
}

func (r *replica) mustPut(t *testing.T, id, body string) {
	t.Helper()
	r.requirePut(t, id, body, http.StatusNoContent, "")
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	require.Eventually(t, done, time.Minute, 10*time.Millisecond, what)
}

func allowOnly(n int) string {
	return fmt.Sprintf(`{"allowOut":["203.0.113.%d"],"denyOut":["0.0.0.0/0"]}`, n)
}

// entries returns a JSON list of n entries. The format takes two bytes.
func entries(n int, format string) string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf(format, i/100, i%100*2+1)
	}
	return `["` + strings.Join(list, `","`) + `"]`
}
