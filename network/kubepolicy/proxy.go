package kubepolicy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"

	"github.com/e2bnet/e2bnet/network"
)

// ForwardProxy locates the operator's forward proxy. Set PodLabels, Addrs or both.
type ForwardProxy struct {
	// PodLabels select the proxy's pods.
	PodLabels map[string]string
	// Namespace holds those pods. Empty means the namespace of the sandbox.
	Namespace string
	// Addrs are the addresses of a proxy outside the cluster. A Service's cluster
	// IP does not work, because most plugins see the address of the pod behind it.
	Addrs []netip.Addr
	// Port is the TCP port that the proxy listens on: a Service's targetPort. It is required.
	Port uint16
}

// Render returns a NetworkPolicy, as compact JSON, that lets the pods of o reach
// the proxy and nothing else. DNS is closed too, so give the pods the proxy's IP
// address and not its name. The proxy enforces each sandbox's [network.Policy].
func (p ForwardProxy) Render(o Options) ([]byte, error) {
	if err := errors.Join(o.check(NetworkPolicy), p.check()); err != nil {
		return nil, err
	}
	rule := networkRule{Ports: []port{newPort(network.ProtocolTCP, network.PortRange{First: p.Port, Last: p.Port})}}
	if len(p.PodLabels) > 0 {
		rule.To = append(rule.To, Pods{p.Namespace, p.PodLabels}.peer())
	}
	for _, addr := range p.Addrs {
		addr = addr.Unmap()
		rule.To = append(rule.To, networkPeer{IPBlock: ipBlock{CIDR: netip.PrefixFrom(addr, addr.BitLen())}})
	}
	return json.Marshal(newNetworkPolicy([]networkRule{rule}, o))
}

func (p ForwardProxy) check() error {
	switch {
	case p.Port == 0:
		return errors.New("kubepolicy: ForwardProxy.Port is 0; give the TCP port that the proxy listens on")
	case len(p.PodLabels) == 0 && p.Namespace != "":
		return fmt.Errorf("kubepolicy: ForwardProxy.Namespace is %q, but PodLabels is empty; give a label of the proxy's pods", p.Namespace)
	case len(p.PodLabels) == 0 && len(p.Addrs) == 0:
		return errors.New("kubepolicy: ForwardProxy has no PodLabels or Addrs, which would allow its port at every address; give at least one")
	}
	for i, addr := range p.Addrs {
		if !addr.IsValid() || addr.Unmap().IsUnspecified() {
			return fmt.Errorf("kubepolicy: ForwardProxy.Addrs[%d] is %v; give the address that pods connect to", i, addr)
		}
	}
	return nil
}
