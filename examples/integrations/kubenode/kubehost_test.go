//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// background runs a server until the test ends.
func (c cluster) background(program string, args ...string) {
	log, err := os.Create(filepath.Join(c.folder, filepath.Base(program)+".log"))
	require.NoError(c, err)
	server := exec.Command(program, args...)
	server.Stdout, server.Stderr = log, log
	require.NoError(c, server.Start())
	c.Cleanup(func() { _, _, _ = server.Process.Kill(), server.Wait(), log.Close() })
}

func TestTheOfficialSDKLocksDownASandbox(t *testing.T) {
	c := newCluster(t)
	const api, id = "http://127.0.0.1:3000", "sandboxes--box"
	c.kubectl("", "create", "-f", testenv.Reference(t, "agents.kruise.io_sandboxes.yaml"))
	c.kubectl("", "create", "namespace", "platform")
	c.kubectl("", "apply", "-f", "../kubehost/rbac.yaml")
	c.kubectl("", "wait", "--for=condition=Established", "crd/sandboxes.agents.kruise.io")
	kubeconfig, key := filepath.Join(t.TempDir(), "kubeconfig"), apikey.NewToken()
	account := "user: {token: " + c.kubectl("", "create", "token", "kubehost", "-n", "platform") + "}"
	require.NoError(t, os.WriteFile(kubeconfig, []byte(regexp.MustCompile(`user: \{client.*?\}`).ReplaceAllString(c.readFile(labState+"/kubeconfig"), account)), 0o600))
	c.background(filepath.Join(c.folder, "kubehost"), "-kind", "Node", "-namespace", "sandboxes", "-kubeconfig", kubeconfig, "-admin-key", key)
	c.await("kubehost listens", func() bool { return reachable("127.0.0.1:3000") })
	call := func(method, path, body string) string {
		t.Helper()
		request, err := http.NewRequest(method, api+"/sandboxes/"+id+path, strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("X-API-Key", key)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Less(t, response.StatusCode, 300, "%s", text)
		return string(text)
	}

	// The test creates the pod, as OpenKruise's controller would.
	sandboxes := c.client.Resource(schema.GroupVersionResource{Group: "agents.kruise.io", Version: "v1alpha1", Resource: "sandboxes"}).Namespace("sandboxes")
	box := c.create(sandboxes, `{"apiVersion":"agents.kruise.io/v1alpha1","kind":"Sandbox","metadata":{"name":"box"},"spec":{}}`)
	owned := podSpec{metadata: fmt.Sprintf(`"ownerReferences":[{"apiVersion":"agents.kruise.io/v1alpha1","kind":"Sandbox","name":"box","uid":%q}],`, box.GetUID())}
	p := c.startPod("box", owned)
	p.cannot("echo", "tcp", "203.0.113.7:7")

	// One stream goes through the kernel alone, and the other through the gateway.
	for i, version := range sdktest.Versions() {
		call(http.MethodPut, "/network", allowOnly("203.0.113.7", "db.example.org:7"))
		p.can("open", "tcp", []string{"203.0.113.7:7", "db.example.org:7"}[i])
		p.can("stream", "", "")
		sdktest.Run(t, version, "testdata/update.cjs", api, key, "SANDBOX_ID="+id, "NETWORK="+allowOnly("api.example.org"))
		require.Regexp(t, "reset|broken pipe", p.cannot("stream", "", ""))
	}

	call(http.MethodPut, "/network", withKey("literal-value", "api.example.org"))
	require.Equal(t, "api.example.orgliteral-value", p.can("fetch", "GET", "https://api.example.org/"))
	p.cannot("fetch", "GET", "https://other.example.net/")
	require.NotContains(t, fmt.Sprint(p.get()), "literal-value")
	require.Contains(t, call(http.MethodGet, "", ""), `"networkStatus":"enforced"`)
	require.Contains(t, call(http.MethodGet, "/network/log?outcome=denied", ""), `"other.example.net"`)
	require.Regexp(t, `"allowOut":\[[^]]*"api.example.org".*"denied":\[[^]]*"other.example.net"`, call(http.MethodGet, "/network/suggestion", ""))

	p.delete()
	p = c.startPod("box", owned)
	c.await("the new pod has the network", func() bool { return strings.Contains(call(http.MethodGet, "", ""), `"enforced"`) })
	require.Equal(t, "api.example.orgliteral-value", p.can("fetch", "GET", "https://api.example.org/"))

	c.kubectl("", "annotate", "sandbox", "-n", "sandboxes", "box", "agents.kruise.io/owner=next-tenant")
	call(http.MethodPut, "/network", denyAll)
	require.NotContains(t, call(http.MethodGet, "/network/log", ""), "api.example.org")
}
