package network

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

const (
	maxDNSServers    = 10
	defaultDNSServer = "8.8.8.8"
)

func (p Profile) checkDefaultDNSServers() error {
	if p.CaptureDNS && (len(p.DefaultDNSServers) == 0 || !p.has(FeatureDNSFilter)) {
		return errors.New("network: Profile.CaptureDNS needs DefaultDNSServers and FeatureDNSFilter; set both")
	}
	for i, addr := range p.DefaultDNSServers {
		if !addr.Is4() || addr.IsUnspecified() || addr.IsMulticast() {
			return fmt.Errorf("network: Profile.DefaultDNSServers[%d] is %v; give a server's IPv4 address", i, addr)
		}
	}
	return nil
}

func (p Profile) defaultDNSServers() (texts []string) {
	if len(p.DefaultDNSServers) == 0 {
		return []string{defaultDNSServer}
	}
	for _, addr := range p.DefaultDNSServers {
		texts = append(texts, addr.String())
	}
	return texts
}

func (in *parser) readDNSServers(servers []string) {
	const field = "dnsServers"
	switch {
	case servers == nil && len(in.names) == 0:
		return
	case servers == nil:
		servers = in.profile.defaultDNSServers()
	case !in.supports(FeatureDNSServers, field) || !in.within(field, len(servers), maxDNSServers, "entries"):
		return
	default:
		in.ownDNSServers = true
	}
	for i, text := range servers {
		addr, err := netip.ParseAddr(strings.TrimSpace(text))
		if addr = addr.Unmap(); err != nil || !addr.Is4() || addr.IsUnspecified() {
			in.addf(indexed(field, i), CodeInvalid, "%s is not a server's IPv4 address; write one such as %q, with no port", shown(text), defaultDNSServer)
		} else if len(in.names) > 0 {
			in.dns = append(in.dns, entry{prefix: netip.PrefixFrom(addr, addr.BitLen()), text: text, index: i})
		}
	}
}

// openDNS finds the DNS servers that the policy opens. It needs p.addresses.
func (p *Policy) openDNS(c *parsedConfig) {
	for _, resolver := range c.profile.DefaultDNSServers {
		// The lists decide as if the resolver were public, so that {} can resolve names.
		has := func(e entry) bool { return e.prefix.Contains(resolver) }
		if slices.ContainsFunc(c.dns, has) || slices.ContainsFunc(c.allow, has) || !c.internetOff && !slices.ContainsFunc(c.deny, has) {
			if p.resolvers == nil {
				p.resolvers = map[netip.Addr]string{}
			}
			p.resolvers[resolver] = resolver.String()
		}
	}
	for _, server := range c.dns {
		addr := server.prefix.Addr()
		if (p.resolvers[addr] != "" || p.addresses.lookup(addr).Reason != ReasonBlocked) && !slices.Contains(p.dnsServers, addr) {
			p.dnsServers, p.dnsEntries = append(p.dnsServers, addr), append(p.dnsEntries, server.text)
		}
	}
}

// DNSServers returns the DNS servers that are open, on port 53 alone, because a name
// is allowed. Each is in the allowed ranges, or else in [Policy.Openings]. If the
// policy captures DNS and has no names, they are the default servers that it leaves open.
func (p *Policy) DNSServers() []netip.Addr {
	switch {
	case p.missing():
		return nil
	case p.captureDNS && !p.hasNames():
		return p.openResolvers()
	}
	return slices.Clone(p.dnsServers)
}

func (p *Policy) openResolvers() []netip.Addr {
	return slices.SortedFunc(maps.Keys(p.resolvers), netip.Addr.Compare)
}

// CapturesDNS reports whether all traffic to port 53 must go to the DNS filter,
// whatever its address. See Profile.CaptureDNS.
func (p *Policy) CapturesDNS() bool { return !p.missing() && p.captureDNS }

func (p *Policy) hasNames() bool { return len(p.nameEntries) > 0 }

// decideCaptured decides traffic to port 53 when its address does not matter.
func (p *Policy) decideCaptured(d *Destination) Decision {
	switch hasNames := p.hasNames(); {
	case hasNames && len(p.dnsServers) == 0, !hasNames && len(p.resolvers) == 0:
		return filteredOut
	case hasNames && d.Protocol == ProtocolDNS:
		return p.decideQuery(d.Host)
	}
	return Decision{Allowed: true, Reason: ReasonDNS}
}

// WithDNSFilter returns p as if its Profile had FeatureDNSFilter. An enforcer
// that filters DNS calls it on each policy that it is given.
func (p *Policy) WithDNSFilter() *Policy {
	if p.missing() || p.filterDNS {
		return p
	}
	filtered := *p
	filtered.filterDNS = true
	return &filtered
}
