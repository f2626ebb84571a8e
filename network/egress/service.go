package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dnsfilter"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// Service is a server of the operator's that sandboxes may reach by name, such as a
// package mirror. A sandbox reaches it only if an entry of allowOut allows the name on
// that port. Addr itself stays denied, so no other name and no other port leads to it.
//
// The DNS filter answers the name with an address in [StandInRange]. The connection uses
// neither the tenant's proxy nor [Options.HTTPProxy].
type Service struct {
	Name string
	// Port is the one that sandboxes connect to. Behind a redirect, a port other than 80
	// and 443 needs [network.FeatureNamePorts].
	Port uint16
	// Addr may be private, or the host's own.
	Addr netip.AddrPort
}

// ParseService parses NAME:PORT=ADDRESS:PORT.
func ParseService(text string) (Service, error) {
	from, to, _ := strings.Cut(text, "=")
	name, portText, _ := net.SplitHostPort(strings.TrimSpace(from))
	port, portErr := strconv.ParseUint(portText, 10, 16)
	addr, addrErr := netip.ParseAddrPort(strings.TrimSpace(to))
	s := Service{Name: network.NormalizeHost(name), Port: uint16(port), Addr: addr}
	if portErr != nil || addrErr != nil || !s.isValid() {
		return Service{}, fmt.Errorf("the service %s is not NAME:PORT=ADDRESS:PORT; write a hostname and an IP address, each with its port, such as mirror.internal:443=10.0.0.5:8443", quote.Short(text))
	}
	return s, nil
}

// String returns the form that [ParseService] reads.
func (s Service) String() string { return fmt.Sprintf("%s:%d=%v", s.Name, s.Port, s.Addr) }

func (s Service) isValid() bool {
	return network.NormalizeHost(s.Name) != "" && s.Port != 0 && s.Addr.IsValid() && s.Addr.Port() != 0 && !s.Addr.Addr().IsUnspecified()
}

// StandInRange returns 198.18.0.0/15. The DNS filter answers with an address in this range
// for a [Service], and for a name that [HTTPProxy] resolves. Redirect TCP to it to the gateway.
func StandInRange() netip.Prefix { return dnsfilter.StandInRange() }

func (o Options) services() (flow.Services, error) {
	services := flow.Services{}
	for i, s := range o.Services {
		name := network.NormalizeHost(s.Name)
		switch earlier, repeated := services[name][s.Port]; {
		case !s.isValid():
			return nil, fmt.Errorf("egress: Options.Services[%d] is %q; give a hostname, a port, and an IP address with its port", i, s)
		case repeated && earlier != s.Addr:
			return nil, fmt.Errorf("egress: Options.Services[%d] is %q, but that name and port already lead to %v; keep one", i, s, earlier)
		case o.UnfilteredDNS && !o.ProxyOnly:
			return nil, errors.New("egress: Options.Services needs the DNS filter, which resolves their names; remove Options.UnfilteredDNS")
		case services[name] == nil:
			services[name] = map[uint16]netip.AddrPort{}
		}
		services[name][s.Port] = s.Addr
	}
	return services, nil
}
