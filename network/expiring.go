package network

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"time"
)

// NextExpiry returns when the first entry of p expires, or the zero time if none does.
// A Policy reads no clock: at that time, an enforcer replaces it with [Policy.At].
func (p *Policy) NextExpiry() time.Time {
	var next int64
	for _, e := range p.expiring() {
		next = earlier(next, e.until)
	}
	return untilTime(next)
}

// At returns p without the entries that have expired at now. That is p itself if none has.
func (p *Policy) At(now time.Time) *Policy {
	ended := func(e entry) bool { return hasEnded(e.until, now) }
	if !slices.ContainsFunc(p.expiring(), func(e *entry) bool { return ended(*e) }) {
		return p
	}
	c := *p.source
	c.expires = false
	for _, list := range []*[]entry{&c.allow, &c.ports, &c.names} {
		*list = slices.DeleteFunc(slices.Clone(*list), ended)
		c.expires = c.expires || slices.ContainsFunc(*list, entry.expires)
	}
	if len(c.names) == 0 {
		c.dns = nil
	}
	later := newPolicy(&c)
	later.filterDNS = p.filterDNS
	return later
}

// Lasting returns p without any entry that expires.
func (p *Policy) Lasting() *Policy { return p.At(time.UnixMilli(math.MaxInt64)) }

// Expiring returns the addresses and ports that p allows beyond [Policy.Lasting], each with the
// time at which it ends, for an enforcer that can end them by itself. Those that are for
// every protocol are sorted, come first, and do not overlap each other.
func (p *Policy) Expiring() (openings []Opening) {
	entries := p.expiring()
	if len(entries) == 0 {
		return nil
	}
	slices.SortStableFunc(entries, func(a, b *entry) int { return cmp.Compare(b.until, a.until) })
	lasting := p.Lasting()
	closed := lasting.addresses.where(func(d *Decision) bool { return !d.Allowed && d.Reason != ReasonBlocked })
	all := newClaims(len(entries))
	var onPorts []Opening
	for i, e := range entries {
		switch {
		case e.pattern != "":
		case e.ports.isZero():
			all.addEntry(e, int32(i), int32(i))
		default:
			for _, r := range closed.clip(e) {
				onPorts = append(onPorts, Opening{Range: r, Protocol: e.protocol(), Ports: e.ports, Until: untilTime(e.until)})
			}
		}
	}
	latest := all.spans()
	for _, family := range families {
		for span, i := range latest.all(family) {
			if i != unclaimed {
				for _, r := range closed.within(span) {
					openings = append(openings, Opening{Range: r, Until: untilTime(entries[i].until)})
				}
			}
		}
	}
	return slices.Concat(openings, onPorts, p.expiringDNS(entries, lasting))
}

// expiringDNS takes the entries that expire, the latest first.
func (p *Policy) expiringDNS(entries []*entry, lasting *Policy) (openings []Opening) {
	servers := slices.Concat(p.dnsServers, p.openResolvers())
	slices.SortFunc(servers, netip.Addr.Compare)
	for _, server := range slices.Compact(servers) {
		isResolver := p.resolvers[server] != ""
		i := slices.IndexFunc(entries, func(e *entry) bool {
			return e.pattern != "" && slices.ContainsFunc(p.source.dns, func(dns entry) bool { return dns.prefix.Addr() == server }) ||
				isResolver && e.ports.isZero() && e.prefix.Contains(server)
		})
		if i >= 0 && lasting.resolvers[server] == "" && !slices.Contains(lasting.dnsServers, server) {
			openings = appendDNSOpenings(openings, Opening{Range: Range{server, server}, Direct: isResolver, Until: untilTime(entries[i].until)})
		}
	}
	return openings
}

// expiring returns the entries that expire.
func (p *Policy) expiring() (entries []*entry) {
	if p.missing() || p.source == nil {
		return nil
	}
	for _, list := range [][]entry{p.source.allow, p.source.ports, p.source.names} {
		for i := range list {
			if list[i].expires() {
				entries = append(entries, &list[i])
			}
		}
	}
	return entries
}

// withoutExpiring returns the entries that do not expire. It does not change them.
func (c *parsedConfig) withoutExpiring(entries []entry) []entry {
	if !c.expires {
		return entries
	}
	return slices.DeleteFunc(slices.Clone(entries), entry.expires)
}
