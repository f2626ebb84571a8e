//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
)

const (
	prefix   = kube.SandboxPrefix
	patience = time.Minute
	denyAll  = `{"denyOut":["0.0.0.0/0"]}`
	open     = `{"denyOut":[],"allow_internet_access":true}`
)

func allowOnly(entries ...string) string {
	return `{"allowOut":["` + strings.Join(entries, `","`) + `"],"denyOut":["0.0.0.0/0"]}`
}

// cluster is the lab's node, with kubenode installed from its manifest.
type cluster struct {
	testing.TB
	*lab
}

type lab struct {
	folder string
	client *kube.Client
	world  *internet.Internet
	zone   internet.Zone
	// roots are what pods trust: the servers' certificate, and the agent's CA.
	roots string
	// headers has the headers of the last request for each path.
	headers sync.Map
}

var shared struct {
	once sync.Once
	lab  *lab
}

func newCluster(t testing.TB) cluster {
	folder := requireLab(t)
	t.Cleanup(func() {
		if t.Failed() {
			output, _ := exec.Command("sh", "-c", "kubectl get pods -A -o wide --field-selector spec.nodeName=node; kubectl logs -n kube-system ds/kubenode --tail 30").CombinedOutput()
			t.Logf("%s", output)
		}
	})
	shared.once.Do(func() {
		c := cluster{t, &lab{folder: folder}}
		var err error
		c.client, err = kube.Connect("")
		require.NoError(t, err)
		c.startWorld()
		c.install()
		shared.lab = c.lab
	})
	require.NotNil(t, shared.lab, "kubenode could not be installed")
	return cluster{t, shared.lab}
}

// startWorld serves DNS, HTTP, HTTPS, SOCKS and, on port 7, an echo.
func (c cluster) startWorld() {
	names := []string{"api.example.org", "git.example.org", "db.example.org", "a.cdn.example.org", "other.example.net"}
	for i, name := range names {
		c.zone.Set(name, fmt.Sprint("203.0.113.", 10+i))
	}
	certificate, root, err := internet.Certificate(names...)
	require.NoError(c, err)
	c.roots, c.world = string(root), internet.In("outside")
	web := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.headers.Store(r.URL.Path, r.Header)
		_, _ = fmt.Fprintf(w, "%s%s", r.Host, r.Header.Get("X-Key"))
	})
	require.NoError(c, c.world.ServeDNS("203.0.113.53:5353", &c.zone))
	require.NoError(c, c.world.ServeHTTP(":80", web))
	require.NoError(c, c.world.ServeHTTPS(":443", certificate, web))
	require.NoError(c, c.world.ServeEcho(":7"))
	require.NoError(c, c.world.ServeSOCKS(netip.MustParseAddrPort("203.0.113.99:1080"), "tenant", "proxy-password", &c.zone))
}

// install applies the manifest with what an operator would change: the CNI folders, and some flags.
func (c cluster) install() {
	require.NoError(c, os.MkdirAll(runDir, 0o755))
	require.NoError(c, os.WriteFile(runDir+"/roots.pem", []byte(c.roots), 0o644))
	c.writeCeiling(open)
	manifest, err := os.ReadFile("kubenode.yaml")
	require.NoError(c, err)
	c.kubectl("", "create", "namespace", "sandboxes")
	c.kubectl(strings.NewReplacer(
		"{path: /opt/cni/bin", "{path: "+labState+"/cni/bin",
		"{path: /etc/cni/net.d", "{path: "+labState+"/cni/conf",
		"value: e2bnet/}", "value: "+string(prefix)+"}",
		"- -node=$(NODE)", strings.Join([]string{
			"- -node=$(NODE)", "- -resolver=203.0.113.53:5353", "- -upstream-ca=" + runDir + "/roots.pem",
			"- -ceiling=" + runDir + "/ceiling.json", "- -service=mirror.internal:80=10.0.0.1:80",
		}, "\n            "),
	).Replace(string(manifest)), "apply", "-f", "-")
	c.awaitAgent()
	c.await("the plugin is installed", func() bool { _, err := os.Stat(labState + "/cni/conf/" + confName); return err == nil })
	c.roots += c.readFile(runDir + "/ca.pem")
}

func (c cluster) writeCeiling(text string) {
	require.NoError(c, os.WriteFile(runDir+"/ceiling.json", []byte(text), 0o644))
}

func (c cluster) readFile(path string) string {
	text, err := os.ReadFile(path)
	require.NoError(c, err)
	return string(text)
}

func (c cluster) awaitAgent() {
	c.await("the agent listens", func() bool { return agentPID() != 0 })
}

// agentPID returns 0 if no agent listens.
func agentPID() (pid int) {
	conn, err := net.Dial("unix", socketPath)
	if err != nil {
		return 0
	}
	defer conn.Close()
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

func (c cluster) serverPID(name string) int {
	pid, err := strconv.Atoi(strings.TrimSpace(c.readFile(filepath.Join(labState, name+".pid"))))
	require.NoError(c, err)
	return pid
}

func (c cluster) await(what string, done func() bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(50 * time.Millisecond) {
		require.True(c, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

func kubectl(input string, args ...string) (string, error) {
	command := exec.Command("kubectl", args...)
	command.Stdin = strings.NewReader(input)
	output, err := command.CombinedOutput()
	return string(bytes.TrimSpace(output)), err
}

func (c cluster) kubectl(input string, args ...string) string {
	c.Helper()
	output, err := kubectl(input, args...)
	require.NoError(c, err, output)
	return output
}

func (c cluster) create(in dynamic.ResourceInterface, text string) *unstructured.Unstructured {
	c.Helper()
	var object unstructured.Unstructured
	require.NoError(c, object.UnmarshalJSON([]byte(text)))
	created, err := in.Create(c.Context(), &object, metav1.CreateOptions{})
	require.NoError(c, err)
	return created
}

// pod runs testdata/probe, unless it was given a script.
type pod struct {
	cluster
	name    string
	objects dynamic.ResourceInterface
	addr    string
}

// In a podSpec, metadata and spec are JSON members to add, each with its comma.
type podSpec struct {
	namespace, network, owner string
	script                    string
	metadata, spec            string
}

func (c cluster) createPod(name string, s podSpec) *pod {
	c.Helper()
	if s.namespace == "" {
		s.namespace = "sandboxes"
	}
	container := fmt.Sprintf(`"image":"localhost/probe:1","command":["/probe"],"env":[{"name":"ROOTS","value":%q}],
		"readinessProbe":{"httpGet":{"port":8080,"path":"/health"},"periodSeconds":1,"timeoutSeconds":10}`, c.roots)
	if s.script != "" {
		container = fmt.Sprintf(`"image":"localhost/test:1","command":["sh","-c",%q]`, s.script)
	}
	var annotations []string
	for key, value := range map[string]string{prefix.Network(): s.network, prefix.Owner(): s.owner} {
		if value != "" {
			annotations = append(annotations, fmt.Sprintf("%q:%q", key, value))
		}
	}
	p := &pod{cluster: c, name: name, objects: c.client.Resource(kube.Pods).Namespace(s.namespace)}
	c.create(p.objects, fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{%s"name":%q,"annotations":{%s}},
		"spec":{%s"nodeName":"node","restartPolicy":"Never","terminationGracePeriodSeconds":1,"automountServiceAccountToken":false,
		"containers":[{"name":"main",%s}]}}`, s.metadata, name, strings.Join(annotations, ","), s.spec, container))
	return p
}

func (c cluster) startPod(name string, s podSpec) *pod { return c.createPod(name, s).started() }

// started waits for the kubelet's probe to pass.
func (p *pod) started() *pod {
	p.Helper()
	p.await(p.name+" is ready", func() bool { return kube.PodCondition(p.get(), "Ready").Status == metav1.ConditionTrue })
	p.addr = p.status("podIP")
	return p
}

func (p *pod) get() *unstructured.Unstructured {
	object, err := p.objects.Get(p.Context(), p.name, metav1.GetOptions{})
	require.NoError(p, err)
	return object
}

func (p *pod) status(field string) string {
	value, _, _ := unstructured.NestedString(p.get().Object, "status", field)
	return value
}

func (p *pod) delete() {
	require.NoError(p, p.objects.Delete(p.Context(), p.name, metav1.DeleteOptions{}))
	p.await(p.name+" is gone", func() bool {
		_, err := p.objects.Get(p.Context(), p.name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

// annotate takes the annotation's value as JSON, in which null removes it.
func (p *pod) annotate(value string) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, prefix.Network(), value)
	_, err := p.objects.Patch(p.Context(), p.name, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(p, err)
}

func (p *pod) condition() kube.Condition { return kube.PodCondition(p.get(), kube.EnforcedCondition) }

// setNetwork returns once the condition says that the network is in force.
func (p *pod) setNetwork(text string) {
	p.Helper()
	p.annotate(strconv.Quote(text))
	p.await("the network is in force", func() bool {
		c := p.condition()
		return c.Status == metav1.ConditionTrue && c.Message == kube.Digest(text)
	})
}

func (p *pod) awaitProblem(text string) {
	p.Helper()
	p.await("the condition says "+text, func() bool {
		c := p.condition()
		return c.Status == metav1.ConditionFalse && strings.Contains(c.Message, text)
	})
}

// probeClient keeps no connection, because the next pod may get the same address.
var probeClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// try asks the probe to do something.
func (p *pod) try(action, how, target string) (result string, ok bool) {
	p.Helper()
	response, err := probeClient.PostForm("http://"+p.addr+":8080/"+action, url.Values{"how": {how}, "target": {target}})
	require.NoError(p, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(p, err)
	return string(body), response.StatusCode == http.StatusOK
}

func (p *pod) can(action, how, target string) string {
	p.Helper()
	result, ok := p.try(action, how, target)
	require.True(p, ok, "%s cannot %s %s %s: %s", p.name, action, how, target, result)
	return result
}

func (p *pod) cannot(action, how, target string) string {
	p.Helper()
	result, ok := p.try(action, how, target)
	require.False(p, ok, "%s can %s %s %s", p.name, action, how, target)
	return result
}

// header returns what the world's web server got in the last request for a path.
func (c cluster) header(path, name string) string {
	headers, _ := c.headers.Load(path)
	last, _ := headers.(http.Header)
	return last.Get(name)
}
