//go:build linux

package main

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
)

func TestRemovingThePluginOpensNoRunningPod(t *testing.T) {
	c := newCluster(t)
	p := c.startPod("before-removal", podSpec{network: allowOnly("203.0.113.7")})
	installed := func() bool {
		_, confErr := os.Stat(labState + "/cni/conf/" + confName)
		_, binErr := os.Stat(labState + "/cni/bin/" + pluginType)
		return confErr == nil || binErr == nil
	}
	output, err := exec.Command("sh", "-ec", docs.Find(t, "docs/platforms.md", "REMOVE=true")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	defer func() {
		c.kubectl("", "set", "env", "-n", "kube-system", "daemonset/kubenode", "REMOVE=false")
		c.await("the plugin is back", func() bool { _, err := os.Stat(labState + "/cni/conf/" + confName); return err == nil })
	}()
	c.await("the plugin is removed", func() bool { return !installed() })

	later := c.startPod("after-removal", podSpec{network: denyAll})
	later.can("echo", "tcp", "203.0.113.8:7")
	later.awaitProblem("nothing confines it")
	p.can("echo", "tcp", "203.0.113.7:7")
	p.cannot("echo", "tcp", "203.0.113.8:7")
}
