//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
)

// runPlugin calls the installed plugin as a container runtime does.
func (c cluster) runPlugin(command, namespace, pod string, link netns.Link) (string, error) {
	plugin := exec.Command(labState + "/cni/bin/" + pluginType)
	plugin.Env = []string{
		"CNI_COMMAND=" + command, "CNI_CONTAINERID=" + pod, "CNI_NETNS=/run/netns/" + string(link.Peer), "CNI_IFNAME=eth0", "CNI_PATH=/",
		"CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAMESPACE=" + namespace + ";K8S_POD_NAME=" + pod,
	}
	plugin.Stdin = strings.NewReader(fmt.Sprintf(`{"cniVersion":"1.0.0","name":"test","type":"e2bnet","namespaces":["sandboxes"],
		"prevResult":{"cniVersion":"1.0.0","interfaces":[{"name":%q}],"ips":[{"address":"%v/32"}]}}`, link.Name, link.PeerAddrs()[0]))
	output, err := plugin.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return string(output), nil
}

func TestThePluginRefusesWhatCouldGoAroundIt(t *testing.T) {
	c := newCluster(t)
	c.createPod("by-hand", podSpec{script: "true", spec: `"hostNetwork":true,`}) // the kubelet calls no plugin for it
	add := func(link netns.Link) error { _, err := c.runPlugin("ADD", "sandboxes", "by-hand", link); return err }
	tc := func(arguments string) {
		output, err := exec.Command("tc", strings.Fields(arguments)...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	link := c.newLink("byhand")
	_, err := c.runPlugin("CHECK", "sandboxes", "by-hand", link)
	require.ErrorContains(t, err, "is not confined")

	require.NoError(t, netns.Host.IP("link add bridge0 type bridge", "link set byhand master bridge0"))
	require.ErrorContains(t, add(link), "byhand is a port of a bridge")
	require.ErrorContains(t, add(netns.Link{Name: "bridge0", Peer: link.Peer, Subnets: link.Subnets}), "made 0 veths")
	require.NoError(t, netns.Host.IP("link delete bridge0"))

	public := link
	public.Subnets = []netip.Prefix{netip.MustParsePrefix("2001:db8:1::/64")}
	require.ErrorContains(t, add(public), "give the agent -block")

	require.NoError(t, netns.Host.IP("link add shaper type ifb")) // as the bandwidth plugin does
	tc("qdisc add dev byhand ingress")
	tc("filter add dev byhand parent ffff: u32 match u32 0 0 action mirred egress redirect dev shaper")
	require.NoError(t, add(link))
	require.NoError(t, add(link), "the runtime may repeat a call")
	require.NoError(t, netns.Host.IP("link add second type veth peer name second-peer"))
	defer func() { _ = netns.Host.IP("link delete second") }()
	second := netns.Link{Name: "second", Peer: link.Peer, Subnets: []netip.Prefix{netip.MustParsePrefix("10.245.1.0/30")}}
	require.ErrorContains(t, add(second), "already has the interface byhand")
	_, err = c.runPlugin("CHECK", "sandboxes", "by-hand", link)
	require.NoError(t, err)
	tc("filter add dev byhand parent ffff: u32 match u32 0 0 action mirred egress redirect dev uplink")
	_, err = c.runPlugin("CHECK", "sandboxes", "by-hand", link)
	require.ErrorContains(t, err, "byhand has a tc program")
	for range 2 {
		_, err = c.runPlugin("DEL", "sandboxes", "by-hand", link)
		require.NoError(t, err)
	}
	require.ErrorContains(t, add(link), "byhand has a tc program")
}

func TestAPodThatAsksMultusForInterfacesDoesNotStart(t *testing.T) {
	c := newCluster(t)
	c.kubectl("", "run", "-n", "sandboxes", "multus", "--image=localhost/test:1", "--annotations="+multusAnnotation+"=extra",
		`--overrides={"spec":{"nodeName":"node","automountServiceAccountToken":false}}`)
	defer c.kubectl("", "delete", "pod", "-n", "sandboxes", "multus", "--wait=false")
	(&pod{cluster: c, name: "multus"}).awaitEvent("other interfaces cannot be confined")
}

func TestTheInstallerFollowsTheNodesConfiguration(t *testing.T) {
	in := installer{namespaces: []string{"a", "b"}, confDir: t.TempDir()}
	require.ErrorContains(t, in.writeConf(), "install a network plugin")
	const own = `{"type":"e2bnet","namespaces":["a","b"]}`
	for _, step := range []struct{ file, text, want string }{
		{"20-one.conf", `{"cniVersion":"0.4.0","name":"n","type":"ptp","mtu":9007199254740993}`,
			`{"cniVersion":"0.4.0","name":"n","plugins":[{"cniVersion":"0.4.0","name":"n","type":"ptp","mtu":9007199254740993},` + own + `]}`},
		{"10-list.conflist", `{"name":"m","plugins":[{"type":"e2bnet"},{"type":"calico"}]}`, `{"name":"m","plugins":[{"type":"calico"},` + own + `]}`},
		{"10-list.conflist", `{"name":`, `{"name":"m","plugins":[{"type":"calico"},` + own + `]}`}, // it is being written
	} {
		require.NoError(t, os.WriteFile(filepath.Join(in.confDir, step.file), []byte(step.text), 0o600))
		require.Equal(t, step.text == `{"name":`, in.writeConf() != nil)
		installed, err := os.ReadFile(filepath.Join(in.confDir, confName))
		require.NoError(t, err)
		require.JSONEq(t, step.want, string(installed))
	}
	require.NoError(t, os.WriteFile(filepath.Join(in.confDir, "00-a.conf"), nil, 0o600))
	require.ErrorContains(t, in.writeConf(), "sandboxes start open")
}

func TestAConfigurationThatNamesNoNamespaceIsRefused(t *testing.T) {
	for _, members := range []string{`"namespace":"sandboxes"`, `"namespaces":[]`, `"namespaces":["sandbox-*"]`, `"namespaces":["a,b"]`, `"namespaces":"a"`} {
		require.ErrorContains(t, cniAdd(&skel.CmdArgs{StdinData: []byte(`{"type":"e2bnet",` + members + `}`)}), "amespaces", members)
	}
}
