//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
)

func reportMedian(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
}

// BenchmarkPluginAdd times the plugin's whole process, for a pod with a name in its network.
func BenchmarkPluginAdd(b *testing.B) {
	c := newCluster(b)
	p := c.createPod("timed-add", podSpec{network: allowOnly("api.example.org", "203.0.113.7"), script: "true", spec: `"hostNetwork":true,`})
	defer p.delete()
	link := c.newLink("timed")
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		_, err := c.runPlugin("ADD", "sandboxes", p.name, link)
		times = append(times, time.Since(start))
		require.NoError(b, err)
		_, err = c.runPlugin("DEL", "sandboxes", p.name, link)
		require.NoError(b, err)
	}
	reportMedian(b, times)
}

// BenchmarkUpdate times from before the annotation's write until a watch shows the pod's condition.
func BenchmarkUpdate(b *testing.B) {
	c := newCluster(b)
	p := c.startPod("timed-update", podSpec{network: denyAll})
	defer p.delete()
	var changed kube.Signal
	pods := c.client.NewCache(kube.Query{Resource: kube.Pods, Namespace: "sandboxes", OnChange: func(*unstructured.Unstructured) { changed.Notify() }})
	go pods.Run(b.Context())
	require.NoError(b, pods.Wait(b.Context()))
	var times []time.Duration
	for b.Loop() {
		text, start := allowOnly("api.example.org", fmt.Sprint("203.0.113.", 1+len(times)%2)), time.Now()
		p.annotate(strconv.Quote(text))
		require.NoError(b, changed.Await(b.Context(), func() bool {
			return kube.PodCondition(pods.Get(p.name), kube.EnforcedCondition).Message == kube.Digest(text)
		}))
		times = append(times, time.Since(start))
	}
	reportMedian(b, times)
}

// BenchmarkPodsElsewhere creates a pod and a Secret on another node in each iteration, and
// reports what they all add to the agent. Run it with -benchtime 5000x.
func BenchmarkPodsElsewhere(b *testing.B) {
	received, memory := newCluster(b).costOfPodsElsewhere(b.Loop)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(received), "received-B")
	b.ReportMetric(float64(memory), "memory-kB")
}

func TestTheAgentHearsNothingOfOtherNodesPods(t *testing.T) {
	const pods = 100
	left := pods
	received, _ := newCluster(t).costOfPodsElsewhere(func() bool { left--; return left >= 0 })
	require.Less(t, received, pods*paddingBytes/4) // it may still hear of the last test's pods
}

const paddingBytes = 8000

// costOfPodsElsewhere returns the growth of the bytes that the agent has received from the API server, and of its memory.
func (c cluster) costOfPodsElsewhere(more func() bool) (received, memoryKB int) {
	// Kubernetes would delete the pods of a node that does not exist.
	c.kubectl(`{"apiVersion":"v1","kind":"Node","metadata":{"name":"elsewhere"}}`, "apply", "-f", "-")
	pid := agentPID()
	measure := func() (received, memoryKB int) {
		sockets, err := exec.Command("ss", "-tinpOH", "dst", "10.96.0.1").Output()
		require.NoError(c, err)
		for _, match := range regexp.MustCompile(fmt.Sprintf(`pid=%d,.*bytes_received:(\d+)`, pid)).FindAllSubmatch(sockets, -1) {
			n, _ := strconv.Atoi(string(match[1]))
			received += n
		}
		require.Positive(c, received, "the agent has no connection to the API server")
		memoryKB, _ = strconv.Atoi(regexp.MustCompile(`RssAnon:\s*(\d+)`).FindStringSubmatch(c.readFile(fmt.Sprintf("/proc/%d/status", pid)))[1])
		return received, memoryKB
	}
	receivedBefore, memoryBefore := measure()
	var creates errgroup.Group
	creates.SetLimit(8)
	for more() {
		name := "elsewhere-" + strings.ToLower(rand.Text())
		metadata := fmt.Sprintf(`"metadata":{"name":%q,"labels":{%q:%[1]q},"annotations":{"padding":%[3]q}}`, name, prefix.Secret(), strings.Repeat("x", paddingBytes))
		for resource, rest := range map[schema.GroupVersionResource]string{
			kube.Pods:    `"kind":"Pod","spec":{"nodeName":"elsewhere","containers":[{"name":"main","image":"none"}]}`,
			kube.Secrets: `"kind":"Secret"`,
		} {
			var object unstructured.Unstructured
			require.NoError(c, object.UnmarshalJSON([]byte(`{"apiVersion":"v1",`+metadata+","+rest+"}")))
			creates.Go(func() error {
				_, err := c.client.Resource(resource).Namespace("sandboxes").Create(c.Context(), &object, metav1.CreateOptions{})
				return err
			})
		}
	}
	require.NoError(c, creates.Wait())
	received, memoryKB = measure()
	return received - receivedBefore, memoryKB - memoryBefore
}
