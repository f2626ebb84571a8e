package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

const (
	maxDNSServers    = 10
	defaultDNSServer = "8.8.8.8"
)

func (p Profile) checkDefaultDNSServers() error {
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

// fullyOpenDNSServers returns the servers that E2B opens on every port. The
// operator's resolvers are open on port 53 alone.
func (c *parsedConfig) fullyOpenDNSServers() []entry {
	return slices.DeleteFunc(slices.Clone(c.dns), func(server entry) bool {
		return slices.Contains(c.profile.DefaultDNSServers, server.prefix.Addr())
	})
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
		if (p.resolvers[addr] != "" || p.addresses.lookup(addr).Allowed) && !slices.Contains(p.dnsServers, addr) {
			p.dnsServers = append(p.dnsServers, addr)
		}
	}
}

// DNSServers returns the DNS servers that are open because a name is allowed.
// Each is in the allowed ranges, or else in [Policy.Openings].
func (p *Policy) DNSServers() []netip.Addr {
	if p.missing() {
		return nil
	}
	return slices.Clone(p.dnsServers)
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
