//go:build linux

package main

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/internal/testkit/docs"
)

func TestAPodsFirstConnectionIsDenied(t *testing.T) {
	c := newCluster(t)
	var arrived atomic.Int32
	require.NoError(t, c.world.ServeTCP("203.0.113.7:9", func(net.Conn) { arrived.Add(1) }))
	const first = "nc -w 10 203.0.113.7 9 </dev/null"
	finish := func(p *pod) {
		c.await(p.name+" ends", func() bool { return p.status("phase") == "Succeeded" || p.status("phase") == "Failed" })
		require.Equal(t, "Succeeded", p.status("phase"), p.name)
	}
	for batch := range 5 {
		var pods []*pod
		for i := range 10 {
			s := podSpec{script: "! " + first}
			if i%2 == 1 { // its network is in force from the start too
				s = podSpec{network: allowOnly("203.0.113.8"), script: "! " + first + " && nc -w 10 203.0.113.8 7 </dev/null"}
			}
			pods = append(pods, c.createPod(fmt.Sprint("first-", 10*batch+i), s))
		}
		for _, p := range pods {
			finish(p)
		}
	}
	require.Zero(t, arrived.Load())

	finish(c.createPod("first-elsewhere", podSpec{namespace: "default", script: first}))
	require.EqualValues(t, 1, arrived.Load())
	c.await("the ended pods are detached", func() bool { return !strings.Contains(c.attachedPods(), `"first-`) })
}

// attachedPods returns the agent's state.
func (c cluster) attachedPods() string {
	all, err := loadAttachments(runDir + "/pods")
	if err != nil { // a file has just gone
		return c.attachedPods()
	}
	var names []string
	for _, at := range all.all() {
		names = append(names, strconv.Quote(at.Pod.Name))
	}
	return strings.Join(names, " ")
}

func (c cluster) createSecret(name, owner, value, hosts string) {
	secrets, annotations := c.client.Resource(kube.Secrets).Namespace("sandboxes"), ""
	if owner != "" {
		annotations = fmt.Sprintf("%q:%q", prefix.Owner(), owner)
	}
	c.create(secrets, fmt.Sprintf(`{"apiVersion":"v1","kind":"Secret","stringData":{"value":%q,"hosts":%q},
		"metadata":{"name":"%s.%s1","labels":{%q:%[3]q},"annotations":{%[6]s}}}`, value, hosts, name, owner, prefix.Secret(), annotations))
}

func withKey(value string, hosts ...string) string {
	var rules []string
	for _, host := range hosts {
		rules = append(rules, fmt.Sprintf(`%q:[{"transform":{"headers":{"X-Key":%q}}}]`, host, value))
	}
	return `{"rules":{` + strings.Join(rules, ",") + "}," + allowOnly(hosts...)[1:]
}

func TestEachKindOfEntry(t *testing.T) {
	c := newCluster(t)
	p := c.startPod("entries", podSpec{owner: "alice"})
	defer p.delete()
	p.awaitProblem("there is no annotation")
	p.cannot("echo", "tcp", "203.0.113.7:7")

	p.setNetwork(allowOnly("api.example.org", "*.cdn.example.org", "db.example.org:7", "203.0.113.7:7/udp", "[2001:db8::7]:7",
		"GET https://git.example.org/acme/*", "mirror.internal"))
	require.Equal(t, "api.example.org", p.can("fetch", "GET", "https://api.example.org/"))
	p.can("fetch", "GET", "http://a.cdn.example.org/")
	p.can("echo", "tcp", "db.example.org:7")
	p.can("echo", "udp", "203.0.113.7:7")
	p.can("echo", "tcp", "[2001:db8::7]:7")
	p.can("fetch", "GET", "https://git.example.org/acme/app")
	p.can("fetch", "GET", "http://mirror.internal/")
	require.Contains(t, p.cannot("fetch", "POST", "https://git.example.org/acme/app"), "403")
	require.Contains(t, p.cannot("fetch", "GET", "https://other.example.net/"), "no such host")
	p.cannot("fetch", "GET", "https://db.example.org/")
	p.cannot("fetch", "GET", "http://10.0.0.1/")
	p.cannot("echo", "tcp", "api.example.org:7")
	p.cannot("echo", "tcp", "203.0.113.7:7")
	p.cannot("echo", "tcp", "[2001:db8::8]:7")

	// Every lookup goes to the filter, whichever server it names.
	for _, server := range []string{"udp 203.0.113.200:53", "tcp 10.96.0.10:53", "udp 10.0.0.2:53", "udp [2001:db8::53]:53"} {
		require.Equal(t, "[203.0.113.10]", p.can("lookup", server, "api.example.org."))
		p.cannot("lookup", server, "leak.example.net.")
	}
	require.NotContains(t, fmt.Sprint(c.zone.Asked()), "leak")

	until := time.Now().Add(8 * time.Second).Truncate(time.Second)
	p.setNetwork(allowOnly("203.0.113.8 until "+until.UTC().Format(time.RFC3339), "203.0.113.9"))
	_, worked := p.try("echo", "tcp", "203.0.113.8:7")
	require.True(t, worked || time.Now().After(until), "the entry does not work before its time")

	other := c.startPod("entries-other", podSpec{owner: "bob", network: withKey("${e2b.secrets.token}", "api.example.org")})
	defer other.delete()
	time.Sleep(time.Until(until.Add(time.Second)))
	p.cannot("echo", "tcp", "203.0.113.8:7")
	p.can("echo", "tcp", "203.0.113.9:7")

	c.createSecret("token", "alice", "alices-value\n", "api.example.org")
	c.createSecret("token", "", "nobodys-value", "api.example.org")
	p.setNetwork(withKey("Bearer ${e2b.secrets.token}", "api.example.org", "git.example.org"))
	require.NotContains(t, p.can("fetch", "GET", "https://api.example.org/secret"), "alices-value")
	require.Equal(t, "Bearer alices-value", c.header("/secret", "X-Key"))
	p.cannot("fetch", "GET", "https://git.example.org/unbound")
	other.cannot("fetch", "GET", "https://api.example.org/stolen")
	require.Empty(t, c.header("/unbound", "X-Key")+c.header("/stolen", "X-Key"))
	c.kubectl("", "delete", "secret", "-n", "sandboxes", "token.alice1")
	c.await("the Secret is revoked", func() bool { _, ok := p.try("fetch", "GET", "https://api.example.org/"); return !ok })

	const proxied = `{"denyOut":[],"egressProxy":{"address":"203.0.113.99:1080","username":"tenant","password":"${e2b.secrets.proxy}"}}`
	p.annotate(strconv.Quote(proxied))
	p.awaitProblem("egressProxy.password")
	p.cannot("echo", "tcp", "203.0.113.7:7")
	c.createSecret("proxy", "alice", "proxy-password", "203.0.113.99")
	p.setNetwork(proxied)
	p.can("echo", "tcp", "203.0.113.7:7")
}

func TestAnOpenPodCannotReachTheCluster(t *testing.T) {
	c := newCluster(t)
	p, neighbor := c.createPod("open", podSpec{network: `{}`}), c.createPod("neighbor", podSpec{network: `{}`})
	outsider := c.startPod("outsider", podSpec{namespace: "default", metadata: `"labels":{"app":"outsider"},`})
	p.started()
	neighbor.started()
	c.kubectl(`{"apiVersion":"v1","kind":"Service","metadata":{"name":"outsider"},
		"spec":{"type":"NodePort","clusterIP":"10.96.0.80","selector":{"app":"outsider"},"ports":[{"port":8080,"nodePort":30080}]}}
		{"apiVersion":"v1","kind":"Service","metadata":{"name":"public"},"spec":{"clusterIP":"10.96.0.81","ports":[{"port":7}]}}
		{"apiVersion":"discovery.k8s.io/v1","kind":"EndpointSlice","metadata":{"name":"public","labels":{"kubernetes.io/service-name":"public"}},
		"addressType":"IPv4","endpoints":[{"addresses":["203.0.113.7"]}],"ports":[{"port":7}]}`, "create", "-f", "-")

	p.can("fetch", "GET", "https://other.example.net/")
	p.can("echo", "tcp", "[2001:db8::7]:7")
	for _, target := range []string{
		outsider.addr + ":8080", "10.96.0.80:8080", "10.0.0.2:30080",
		"10.96.0.81:7",                   // a Service whose endpoint is public, as a managed API server's is
		"10.96.0.1:443", "10.0.0.2:6443", // the API server
		"10.0.0.2:10250", "10.244.0.1:10250", "[fd00::2]:10250", // the kubelet
		"10.0.0.2:15443", "[fd00::1]:7",
	} {
		// The same attempt works from a pod of another namespace. It cannot reach itself through NAT.
		if !strings.HasSuffix(target, "80") {
			c.await("a pod that is no sandbox reaches "+target, func() bool { _, ok := outsider.try("dial", "tcp", target); return ok })
		} else {
			c.await("the node reaches "+target, func() bool { return reachable(target) })
		}
		p.cannot("dial", "tcp", target)
	}
	p.cannot("dial", "tcp", neighbor.addr+":8080")
	outsider.cannot("dial", "tcp", neighbor.addr+":8080")
	require.Equal(t, metav1.ConditionTrue, kube.PodCondition(p.get(), "Ready").Status)
}

func reachable(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}

func TestTheLastGoodNetworkStays(t *testing.T) {
	c := newCluster(t)
	p := c.startPod("last-good", podSpec{
		network: allowOnly("203.0.113.7"), spec: `"readinessGates":[{"conditionType":"` + kube.EnforcedCondition + `"}],`,
	})
	for _, bad := range []struct{ annotation, problem string }{
		{`{"deny_out":[]}`, "deny_out"},
		{`{"allowOut":["203.0.113.8"]}`, "denyOut"},
		{allowOnly("203.0.113.8 for 5m"), "until"},
		{`{"allowPublicTraffic":false}`, "allowPublicTraffic"},
	} {
		p.annotate(strconv.Quote(bad.annotation))
		p.awaitProblem(bad.problem)
		p.cannot("echo", "tcp", "203.0.113.8:7")
	}
	p.annotate("null")
	p.awaitProblem("the last good network stays")
	p.can("echo", "tcp", "203.0.113.7:7")
	p.cannot("echo", "tcp", "203.0.113.8:7")

	// A ceiling narrows the last good network too, and the rest of a network that exceeds it holds.
	defer func() { c.writeCeiling(open); _ = syscall.Kill(agentPID(), syscall.SIGHUP) }()
	c.writeCeiling(allowOnly("203.0.113.8"))
	require.NoError(t, syscall.Kill(agentPID(), syscall.SIGHUP))
	c.await("the ceiling holds", func() bool { _, ok := p.try("echo", "tcp", "203.0.113.7:7"); return !ok })
	p.annotate(strconv.Quote(allowOnly("203.0.113.8", "203.0.113.9")))
	p.awaitProblem("ceiling")
	p.can("echo", "tcp", "203.0.113.8:7")
	p.cannot("echo", "tcp", "203.0.113.9:7")
}

func TestPodsThatCannotBeConfinedSaySo(t *testing.T) {
	c := newCluster(t)
	c.createPod("on-host", podSpec{network: denyAll, script: "true", spec: `"hostNetwork":true,`}).awaitProblem("hostNetwork")
}

func TestTheDocsPodGetsReady(t *testing.T) {
	c := newCluster(t)
	c.kubectl(strings.Replace(docs.Find(t, "docs/platforms.md", "readinessGates"), "e2bnet/network", prefix.Network(), 1), "create", "-f", "-")
	c.kubectl("", "wait", "-n", "sandboxes", "--for=condition=Ready", "--timeout=1m", "pod/job")
	require.Equal(t, "api.example.org", c.kubectl("", "exec", "-n", "sandboxes", "job", "--", "sh", "-c",
		"grep -q CERTIFICATE /etc/e2bnet/ca.pem && timeout 20 wget -q -O- http://203.0.113.10/ --header 'Host: api.example.org'"))
}
