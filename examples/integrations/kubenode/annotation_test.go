//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/node"
)

func podWith(annotations map[string]string) *unstructured.Unstructured {
	pod := new(unstructured.Unstructured)
	pod.SetAnnotations(annotations)
	return pod
}

func TestOpenKruisesPodsIgnoreAnnotationsThatATenantCanSet(t *testing.T) {
	pod := podWith(map[string]string{"e2bnet/network": "{}", "e2bnet/owner": "victim"})
	at, found := attachment{}.accept(pod, kube.PlainPrefix, kube.Profile(), network.Config{})
	require.Zero(t, found)
	require.Equal(t, "victim", at.Owner)

	pod.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "agents.kruise.io/v1alpha1", Kind: "Sandbox"}})
	at, found = attachment{}.accept(pod, kube.PlainPrefix, kube.Profile(), network.Config{})
	require.Contains(t, found.message, "-prefix agents.kruise.io/e2bnet-; the pod is closed")
	require.Zero(t, at)
}

func TestAnOmissionInAnAnnotationOpensNothing(t *testing.T) {
	const onlyRules = `{"rules":{"api.example.org":[{}]}}`
	for _, annotations := range [][]string{{`{"allow_internet_access":false}`, `{}`, onlyRules}, {denyAll, onlyRules}} {
		var at attachment
		for _, text := range annotations {
			at, _ = at.accept(podWith(map[string]string{"e2bnet/network": text}), kube.PlainPrefix, kube.Profile(), network.Config{})
			require.True(t, at.Requested.DeniesAll(), text)
		}
	}
}

func TestAPodsNextOwnerDoesNotInheritTheLastGoodNetwork(t *testing.T) {
	const proxy = `{"denyOut":[],"egressProxy":{"address":"proxy.example.org:1080","username":"u"%s}}`
	accept := func(at attachment, annotations map[string]string) attachment {
		at, _ = at.accept(podWith(annotations), kube.PlainPrefix, kube.Profile(), network.Config{})
		return at
	}
	alices := accept(attachment{}, map[string]string{"e2bnet/owner": "alice", "e2bnet/network": fmt.Sprintf(proxy, `,"password":"hers"`)})
	require.NotNil(t, alices.Requested.Egress.Proxy)

	require.True(t, accept(alices, map[string]string{"e2bnet/owner": "bob"}).Requested.DeniesAll())
	require.True(t, accept(alices, map[string]string{"e2bnet/owner": "bob", "e2bnet/network": "{"}).Requested.DeniesAll())
	if bobs := accept(alices, map[string]string{"e2bnet/owner": "bob", "e2bnet/network": fmt.Sprintf(proxy, "")}).Requested; !bobs.DeniesAll() {
		require.Empty(t, bobs.Egress.Proxy.Password.Reveal())
	}
}

func TestLookupsGoToTheNodesOwnServersByDefault(t *testing.T) {
	file := filepath.Join(t.TempDir(), "resolv.conf")
	require.ErrorContains(t, captureDNS(new(node.Options), file), "give one with -resolver")

	require.NoError(t, os.WriteFile(file, []byte("# nameserver 192.0.2.1\nnameserver ::1\r\n nameserver\t127.0.0.53 # local\n"), 0o600))
	var o node.Options
	require.NoError(t, captureDNS(&o, file))
	require.Len(t, o.Profile.DefaultDNSServers, 2)
	conn, err := o.Gateway.Dialer.DialContext(t.Context(), "udp", o.Profile.DefaultDNSServers[1].String()+":53") // it sends nothing
	require.NoError(t, err)
	defer conn.Close()
	require.Equal(t, "127.0.0.53:53", conn.RemoteAddr().String())
}
