package enforce

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

const (
	maxPrintedLines = 200
	maxRequestBytes = 200
	maxKnownHosts   = 1 << 16
)

// denialPrinter prints each denial and each failure once, when it first happens.
type denialPrinter struct {
	out     io.Writer
	profile network.Profile
	search  []string

	mu      sync.Mutex
	printed map[string]bool
	hosts   map[string]bool // the names in those lines, of services, of /etc/hosts, and full names that were allowed
}

func newDenialPrinter(out io.Writer, s Settings) *denialPrinter {
	p := &denialPrinter{out: out, search: s.DNS.Search, printed: map[string]bool{}, hosts: map[string]bool{}}
	for _, service := range s.Services {
		p.hosts[network.NormalizeHost(service.Name)] = true
	}
	for name := range s.DNS.Hosts {
		p.hosts[name] = true
	}
	return p
}

func (p *denialPrinter) print(e egress.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e.Decision.Allowed && e.Failure == "" {
		if strings.Contains(e.Destination.Host, ".") && len(p.hosts) < maxKnownHosts {
			p.hosts[e.Destination.Host] = true
		}
		return
	}
	line := p.describe(e)
	if p.printed[line] || len(p.printed) > maxPrintedLines || p.isNoise(e.Destination) {
		return
	}
	p.hosts[e.Destination.Host] = true
	if p.printed[line] = true; len(p.printed) > maxPrintedLines {
		line = "further denials are not shown"
	}
	fmt.Fprintln(p.out, "netcheck:", line)
}

// isNoise reports a lookup that programs make by themselves, and can do without: of an
// address's name, the machine's own name, apt's SRV records, or a full name under a search domain.
func (p *denialPrinter) isNoise(d network.Destination) bool {
	if d.Protocol != network.ProtocolDNS {
		return false
	}
	hostname, _ := os.Hostname()
	isOwn := func(name string) bool { return strings.EqualFold(name, hostname) }
	if IsReverseLookup(d.Host) || isOwn(d.Host) || strings.HasPrefix(d.Host, "_http._tcp.") || strings.HasPrefix(d.Host, "_https._tcp.") {
		return true
	}
	return slices.ContainsFunc(p.search, func(domain string) bool {
		name, ok := strings.CutSuffix(d.Host, "."+domain)
		return ok && (p.hosts[name] || isOwn(name))
	})
}

var failureAdvice = map[network.Reason]string{
	connlog.ReasonCertificate: "; if the server has a private CA, add -upstream-ca FILE",
	connlog.ReasonProxy:       "; the proxy refused it or cannot be reached. To bypass the one in HTTPS_PROXY or the like, add the host to NO_PROXY",
}

// describe returns printable ASCII. The command chose the destination, and the
// gateway has normalized only its Host.
func (p *denialPrinter) describe(e egress.Event) string {
	d, target := e.Destination, targetOf(e.Destination)
	switch {
	case d.Protocol == network.ProtocolUDP || d.Protocol == network.ProtocolICMP:
		return fmt.Sprintf("denied %s; only TCP and DNS can pass", target)
	case e.Decision.Allowed:
		return fmt.Sprintf("allowed %s, but it failed (%s)%s", target, e.Failure, failureAdvice[e.Failure])
	case d.Protocol == network.ProtocolDNS && d.Host != "" && e.Decision.Reason != egress.ReasonLimit:
		return fmt.Sprintf("denied %s; to allow it, add the entry %q, with \":PORT\" for a port other than 80 and 443", target, d.Host)
	case e.Decision.Reason == network.ReasonBlocked || e.Decision.Reason == egress.ReasonLocal:
		return fmt.Sprintf("denied %s; no entry opens a private address or this machine's own, but -service %s does", target, serviceFor(d))
	}
	if entry, ok := p.profile.EntryAfter(d, e.Decision); ok && len(d.Method+d.Path) < maxRequestBytes {
		return fmt.Sprintf("denied %s; to allow it, add the entry %+q", target, entry)
	}
	return fmt.Sprintf("denied %s (%s)", target, e.Decision.Reason)
}

func targetOf(d network.Destination) string {
	target := d.Addr.String()
	if d.Host != "" {
		target = d.Host + ":" + strconv.Itoa(int(d.Addr.Port()))
	}
	switch request := d.Method + " " + d.Path; {
	case d.Protocol == network.ProtocolDNS && d.Host == "":
		return "a DNS query"
	case d.Protocol == network.ProtocolDNS:
		return "the lookup of " + d.Host
	case d.Protocol == network.ProtocolUDP:
		return "UDP to " + target
	case d.Protocol == network.ProtocolICMP:
		return "ICMP to " + d.Addr.Addr().String()
	case d.Method != "":
		return fmt.Sprintf("%+q to %s", request[:min(len(request), maxRequestBytes)], target)
	}
	return target
}

func serviceFor(d network.Destination) string {
	return fmt.Sprintf("%s:%d=%s", cmp.Or(d.Host, "NAME"), d.Addr.Port(), d.Addr)
}
