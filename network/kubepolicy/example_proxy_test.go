package kubepolicy_test

import (
	"fmt"
	"log"

	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

func ExampleForwardProxy_Render() {
	proxy := kubepolicy.ForwardProxy{Namespace: "egress", PodLabels: map[string]string{"app": "proxy"}, Port: 3128}
	object, err := proxy.Render(kubepolicy.Options{Name: "proxy-only", PodLabels: map[string]string{"role": "sandbox"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(object))
	// Output: {"apiVersion":"networking.k8s.io/v1","kind":"NetworkPolicy","metadata":{"name":"proxy-only"},"spec":{"podSelector":{"matchLabels":{"role":"sandbox"}},"policyTypes":["Egress"],"egress":[{"to":[{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"egress"}},"podSelector":{"matchLabels":{"app":"proxy"}}}],"ports":[{"protocol":"TCP","port":3128}]}]}}
}
