//go:build linux

package main

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/e2bnet/e2bnet/internal/netns"
)

func (c cluster) setAgentImage(name string) {
	c.kubectl("", "set", "image", "-n", "kube-system", "daemonset/kubenode", "agent=localhost/"+name+":1")
}

func (p *pod) awaitEvent(text string) {
	p.Helper()
	events := p.client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "events"})
	p.await("an event says "+text, func() bool {
		list, err := events.List(p.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + p.name})
		return err == nil && strings.Contains(fmt.Sprint(list.Items), text)
	})
}

func TestWhileTheAgentIsDown(t *testing.T) {
	c := newCluster(t)
	p, leaving := c.createPod("steady", podSpec{network: allowOnly("203.0.113.7", "api.example.org")}), c.createPod("leaving", podSpec{network: open})
	damaged := c.startPod("damaged", podSpec{network: open})
	damaged.can("echo", "tcp", "203.0.113.7:7")
	p.started()
	leaving.started().can("fetch", "GET", "https://other.example.net/")

	c.setAgentImage("test") // it has no agent
	c.await("the agent has stopped", func() bool { return agentPID() == 0 })
	waiting, outsider := c.createPod("waiting", podSpec{}), c.createPod("unaffected", podSpec{namespace: "default"})
	p.can("echo", "tcp", "203.0.113.7:7")
	p.cannot("echo", "tcp", "203.0.113.8:7")
	p.cannot("dial", "tcp", "10.0.0.2:10250")
	outsider.started().can("echo", "tcp", "203.0.113.8:7")
	waiting.awaitEvent("the kubenode agent does not respond")
	require.Equal(t, "Pending", waiting.status("phase"))
	waiting.delete()
	leaving.delete()

	// A new node has no plugin to stop a sandbox, so the scheduler must not place one there.
	c.kubectl("", "run", "-n", "sandboxes", "scheduled", "--image=localhost/test:1")
	(&pod{cluster: c, name: "scheduled"}).awaitEvent("kubenode agent is not ready")

	stored, err := loadAttachments(filepath.Join(runDir, "pods"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(stored.path(stored.of(podKey{"sandboxes", "damaged"})[0].ID), 40))

	c.setAgentImage("kubenode")
	c.awaitAgent()
	_, err = net.DialTimeout("tcp", damaged.addr+":8080", 5*time.Second)
	require.Error(t, err, "a detached pod cannot even reply to its node")
	damaged.delete()
	p.can("fetch", "GET", "https://api.example.org/")
	p.cannot("echo", "tcp", "203.0.113.8:7")
	c.kubectl("", "wait", "-n", "sandboxes", "--for=condition=Ready", "--timeout=1m", "pod/scheduled")

	// The agent heard no DEL for this address.
	previous := netip.MustParseAddr(leaving.addr).Prev().String()
	require.NoError(t, os.WriteFile("/var/lib/cni/networks/test/last_reserved_ip.0", []byte(previous), 0o600))
	heir := c.startPod("heir", podSpec{})
	require.Equal(t, leaving.addr, heir.addr)
	heir.cannot("echo", "tcp", "203.0.113.7:7")
	heir.cannot("lookup", "", "other.example.net.")
	require.NotContains(t, c.agentLog(heir, c.adminToken(), http.StatusOK), `"allowed"`)
}

func TestWhileTheAPIServerIsDown(t *testing.T) {
	c := newCluster(t)
	c.createSecret("steady", "", "steady-value", "api.example.org")
	p := c.startPod("offline", podSpec{network: withKey("${e2b.secrets.steady}", "api.example.org")})
	p.setNetwork(withKey("${e2b.secrets.steady}", "api.example.org"))
	q := c.startPod("offline-names", podSpec{network: allowOnly("git.example.org")})

	server := c.serverPID("kube-apiserver")
	require.NoError(t, syscall.Kill(server, syscall.SIGSTOP))
	defer func() { require.NoError(t, syscall.Kill(server, syscall.SIGCONT)) }()
	p.can("fetch", "GET", "https://api.example.org/offline")
	require.Equal(t, "steady-value", c.header("/offline", "X-Key"))
	p.cannot("echo", "tcp", "203.0.113.7:7")

	// The kubelet may have a pod that the agent has not yet heard of.
	link := c.newLink("offline")
	_, err := c.runPlugin("ADD", "sandboxes", "unheard-of", link)
	require.ErrorContains(t, err, "check that the API server is up")
	_, err = c.runPlugin("ADD", "default", "unheard-of", link)
	require.NoError(t, err)

	crashed := agentPID()
	require.NoError(t, syscall.Kill(crashed, syscall.SIGKILL))
	q.cannot("echo", "tcp", "203.0.113.7:7")
	c.await("the kubelet restarts the agent", func() bool { pid := agentPID(); return pid != 0 && pid != crashed })
	q.can("fetch", "GET", "https://git.example.org/")
	q.cannot("echo", "tcp", "203.0.113.7:7")
}

// newLink makes what a network plugin would.
func (c cluster) newLink(name string) netns.Link {
	peer, err := netns.Add(name)
	require.NoError(c, err)
	link := netns.Link{Name: name, Peer: peer, Subnets: []netip.Prefix{netip.MustParsePrefix("10.245.0.0/30")}}
	require.NoError(c, link.Create())
	c.Cleanup(func() { _, _ = link.Delete(), peer.Delete() })
	return link
}
