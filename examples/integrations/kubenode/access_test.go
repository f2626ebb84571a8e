//go:build linux

package main

import (
	"crypto/tls"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
)

func (c cluster) adminToken() string {
	_, _ = kubectl("", "create", "clusterrolebinding", "tests", "--clusterrole=cluster-admin", "--serviceaccount=default:default") // it may exist
	return c.kubectl("", "create", "token", "default")
}

func (c cluster) agentLog(p *pod, token string, status int, certificates ...tls.Certificate) string {
	c.Helper()
	request, err := http.NewRequest(http.MethodGet, "https://10.0.0.2:15443"+kube.LogPath("sandboxes", p.name), nil)
	require.NoError(c, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	transport := http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	require.NoError(c, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(c, err)
	require.Equal(c, status, response.StatusCode, "%s", body)
	return string(body)
}

func TestOnlyThoseWhoMayReadAPodsLogsGetItsConnectionLog(t *testing.T) {
	c := newCluster(t)
	p := c.startPod("logged", podSpec{network: allowOnly("api.example.org")})
	p.can("fetch", "GET", "https://api.example.org/")

	log := c.agentLog(p, c.adminToken(), http.StatusOK)
	require.Contains(t, log, `"api.example.org"`)
	require.NotContains(t, log, "cluster.local")
	admin, err := tls.LoadX509KeyPair(labState+"/cert.pem", labState+"/key.pem")
	require.NoError(t, err)
	c.agentLog(p, "", http.StatusOK, admin)

	stranger, _, err := internet.Certificate("admin")
	require.NoError(t, err)
	c.agentLog(p, "", http.StatusUnauthorized, stranger)
	c.agentLog(p, "", http.StatusUnauthorized)
	c.agentLog(p, "made-up", http.StatusUnauthorized)
	c.agentLog(p, c.kubectl("", "create", "token", "default", "--audience=elsewhere"), http.StatusUnauthorized)
	c.agentLog(p, c.kubectl("", "create", "token", "default", "-n", "sandboxes"), http.StatusForbidden)
}

func TestTheAgentsAccountCannotChangeAPolicy(t *testing.T) {
	c := newCluster(t)
	c.createPod("guarded", podSpec{script: "true", spec: `"hostNetwork":true,`})
	patchFrom := func(node, patch string) error {
		config := rest.CopyConfig(c.client.Config)
		config.Impersonate.UserName = "system:serviceaccount:kube-system:kubenode"
		config.Impersonate.Extra = map[string][]string{"authentication.kubernetes.io/node-name": {node}}
		client, err := kube.NewClient(config)
		require.NoError(t, err)
		_, err = client.Resource(kube.Pods).Namespace("sandboxes").Patch(t.Context(), "guarded", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
		return err
	}
	const condition = `{"status":{"conditions":[{"type":"example","status":"True"}]}}`
	require.NoError(t, patchFrom("node", condition))
	require.ErrorContains(t, patchFrom("elsewhere", condition), "only on its own node's pods")
	require.ErrorContains(t, patchFrom("node", `{"metadata":{"annotations":{"`+prefix.Network()+`":"{}"}}}`), "may not change a pod's annotations")
}
