//go:build unix

// Package snippets runs the docs' commands in namespaces with no route out.
package snippets

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/shell"
	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

func TestTheServerWithTheSDKAndTheConformanceChecks(t *testing.T) {
	netnstest.Require(t)
	key := regexp.MustCompile(`e2b_\w+`).FindString(shell.Start(t, docs.Find(t, "README.md", "./examples/server"), "E2BNET_ADMIN_KEY="))
	for _, version := range sdktest.Versions() {
		project := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(project, "node_modules"), 0o755))
		require.NoError(t, os.Symlink(sdktest.Package(t, version), filepath.Join(project, "node_modules", "e2b")))
		script := filepath.Join(project, "main.mjs")
		require.NoError(t, os.WriteFile(script, []byte(docs.Find(t, "README.md", "import { Sandbox }")), 0o644))
		assert.Equal(t, "[ 'api.example.com' ]\n", sdktest.Run(t, version, script, "http://127.0.0.1:3000", key))
	}
	shell.Run(t, docs.Find(t, "docs/compatibility.md", "netcheck conform"), "E2B_API_KEY="+key)
}

func TestNetcheckAndTheDemoPrintWhatTheDocsShow(t *testing.T) {
	netnstest.Require(t)
	folder := t.TempDir()
	inTempDir := strings.NewReplacer("body.json", filepath.Join(folder, "body.json"))
	output := shell.Run(t, inTempDir.Replace(docs.Find(t, "docs/policy.md", "netcheck check")), "GOBIN="+folder, "PATH="+folder+":"+os.Getenv("PATH"))
	assert.Equal(t, inTempDir.Replace(docs.Find(t, "docs/policy.md", "body.json: valid")), output)

	assert.Equal(t, docs.Find(t, "README.md", "BLOCKED"), shell.Run(t, docs.Find(t, "README.md", "firewall -demo")))
	assert.Contains(t, shell.Run(t, inTempDir.Replace(docs.Find(t, "docs/node.md", "render nftables"))), "table inet e2bnet")
}

func TestTheInterfacesComeUp(t *testing.T) {
	netnstest.Require(t, "sysctl")
	path := "PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"
	shell.Run(t, "ip netns add box", path)
	t.Cleanup(func() { shell.Run(t, "ip link delete sbx0; ip link delete sbx1; ip netns delete box", path) })
	shell.Run(t, docs.Find(t, "docs/node.md", "ip tuntap add"), path)
	assert.Contains(t, shell.Run(t, "ip -n box route", path), "default via 10.213.0.5")
}

func TestTheGatewayAcceptsTheCA(t *testing.T) {
	netnstest.Require(t, "openssl")
	folder := t.TempDir()
	shell.Run(t, `cd "$FOLDER"; `+docs.Find(t, "docs/credentials.md", "openssl req"), "FOLDER="+folder)
	ca, err := tls.LoadX509KeyPair(filepath.Join(folder, "ca.pem"), filepath.Join(folder, "ca-key.pem"))
	require.NoError(t, err)
	_, err = egress.New(egress.Options{CA: &ca})
	require.NoError(t, err)
}
