package main

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

func (c *cluster) settings() settings {
	file := filepath.Join(c.t.TempDir(), "kubeconfig")
	require.NoError(c.t, os.WriteFile(file, controlPlane.KubeConfig, 0o600))
	return settings{
		Flags:      serve.Flags{Listen: "127.0.0.1:0", AdminKey: apikey.NewToken()},
		kubeconfig: file, namespace: c.namespace, kind: strings.ToLower(string(c.kind)), prefix: kube.SandboxPrefix,
	}
}

func TestServer(t *testing.T) {
	c := newCluster(t, kubepolicy.TrafficPolicy)
	c.createSandbox("box")
	s := c.settings()
	server, err := newServer(t.Context(), s)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- server.run(ctx) }()
	defer func() {
		stop()
		require.NoError(t, <-ended)
	}()
	call := func(method, path, key, body string, status int) (etag, responseBody string) {
		t.Helper()
		request, err := http.NewRequestWithContext(ctx, method, server.URL()+path, strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("X-API-Key", key)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, status, response.StatusCode, string(text))
		return response.Header.Get("ETag"), string(text)
	}

	call(http.MethodPut, "/sandboxes/box/network", apikey.NewToken(), `{}`, http.StatusUnauthorized)
	call(http.MethodGet, "/sandboxes/box", "", "", http.StatusUnauthorized)
	call(http.MethodGet, "/sandboxes/unknown", s.AdminKey, "", http.StatusNotFound)
	call(http.MethodPut, "/kruise/api/sandboxes/box/network", s.AdminKey, allowOnly(1), http.StatusNoContent)
	etag, responseBody := call(http.MethodGet, "/sandboxes/box", s.AdminKey, "", http.StatusOK)
	require.Equal(t, e2bhttp.ETag(1), etag)
	require.JSONEq(t, `{"sandboxID":"box","network":`+allowOnly(1)+`}`, responseBody)

	c.remove(c.policies, "e2bnet-box")
	eventually(t, "the server does not reconcile", func() bool {
		_, err := c.policies.Get(ctx, "e2bnet-box", metav1.GetOptions{})
		return err == nil
	})
	c.requireInSync("box", 1, allowOnly(1))
}

func TestBadFlags(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	for want, change := range map[string]func(*settings){
		`-kind "Firewall": give Node, NetworkPolicy or TrafficPolicy`: func(s *settings) { s.kind = "Firewall" },
		`-ceiling does not work with -kind networkpolicy`:             func(s *settings) { s.Ceiling = "ceiling.json" },
		`a tenant's create metadata could set such annotations`:       func(s *settings) { s.kind, s.prefix = "Node", "e2bnet/" },
		`-namespace ""`: func(s *settings) { s.namespace = "" },
		`-only-listed does not work with -kind networkpolicy`: func(s *settings) { s.onlyListed = true },
		`-kubeconfig "`: func(s *settings) { s.kubeconfig += ".missing" },
	} {
		s := c.settings()
		change(&s)
		_, err := newServer(t.Context(), s)
		require.ErrorContains(t, err, want)
	}
}
