//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/shell"
	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

func TestTheDocsSnippetsWork(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	defaultDeny, err := yaml.ToJSON([]byte(docs.Find(t, "docs/platforms.md", "default-deny-egress")))
	require.NoError(t, err)
	c.create(c.policies, string(defaultDeny))

	c.createSandbox("box")
	c.claim("box", "alice", "2026-01-02T03:04:05Z", nil)
	replica := c.newReplica()
	replica.mustPut(t, "box", `{}`)
	replica.mustPut(t, "box", `{"allowOut":["203.0.113.0/24"],"denyOut":["0.0.0.0/0"]}`)
	require.JSONEq(t, docs.Find(t, "docs/platforms.md", "generation"), c.get(c.sandboxes, "box").GetAnnotations()[networkAnnotation])

	script := strings.TrimSpace(docs.Find(t, "docs/platforms.md", "go run ./kubehost")) + " -listen 127.0.0.1:0"
	require.Contains(t, shell.Start(t, script, "KUBECONFIG="+c.settings().kubeconfig), "Annotating pods")
}
