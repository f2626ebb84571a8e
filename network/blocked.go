package network

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"go4.org/netipx"
)

var blockedRanges = func() []entry {
	var entries []entry
	for _, text := range []string{
		"0.0.0.0/8", "::/128", // a connection to these reaches the host itself
		"127.0.0.0/8", "::1/128",
		"10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10",
		"169.254.0.0/16", "fe80::/10", // most cloud metadata services
		"168.63.129.16/32", // Azure's host agent
		"192.0.0.0/24",     // protocol assignments, with Oracle's metadata service
		"64:ff9b:1::/48",   // a site's own NAT64, which may translate to private addresses
		"224.0.0.0/4", "ff00::/8",
	} {
		entries = append(entries, entry{prefix: netip.MustParsePrefix(text), text: text})
	}
	return entries
}()

// carriers are the IPv6 ranges that a translator or a tunnel turns into IPv4 addresses.
var carriers = []netip.Prefix{
	netip.MustParsePrefix("64:ff9b::/96"), // NAT64
	netip.MustParsePrefix("2002::/16"),    // 6to4
	netip.MustParsePrefix("::/96"),        // IPv4-compatible
}

// appendEmbedded appends the IPv6 forms of the IPv4 ranges among entries. Each keeps its entry's text.
func appendEmbedded(to, entries []entry) []entry {
	to = slices.Grow(to, len(carriers)*len(entries))
	for _, carrier := range carriers {
		for _, e := range entries {
			if e.prefix.Addr().Is4() {
				bytes, v4 := carrier.Addr().As16(), e.prefix.Addr().As4()
				copy(bytes[carrier.Bits()/8:], v4[:])
				e.prefix = netip.PrefixFrom(netip.AddrFrom16(bytes), carrier.Bits()+e.prefix.Bits())
				to = append(to, e)
			}
		}
	}
	return to
}

// blockedInIPv6 returns the IPv6 forms of blocked ranges, each under its own name.
func blockedInIPv6(entries []entry) []entry {
	embedded := appendEmbedded(nil, entries)
	for i := range embedded {
		embedded[i].text = embedded[i].prefix.String()
	}
	return embedded
}

// blocklist is a Profile's always-denied ranges, in each form that is needed. It is immutable.
type blocklist struct {
	block, unblock []netip.Prefix // what it was made from

	entries   []entry
	set       rangeSet
	v4, v6    cuts // to an index of decisions, or unclaimed
	decisions []Decision
}

// blocklists saves each request from building the same list again. A program has few Profiles.
var blocklists struct {
	sync.RWMutex
	recent []*blocklist
}

func (p Profile) blocklist() (*blocklist, error) {
	blocklists.RLock()
	recent := blocklists.recent
	blocklists.RUnlock()
	for _, b := range recent {
		if slices.Equal(b.block, p.Block) && slices.Equal(b.unblock, p.Unblock) {
			return b, nil
		}
	}
	entries, err := p.blockedEntries()
	if err != nil {
		return nil, err
	}
	b := &blocklist{block: slices.Clone(p.Block), unblock: slices.Clone(p.Unblock), entries: entries}
	all := newClaims(len(entries))
	for i, e := range entries { // not e.prefixes: an operator's 0.0.0.0/0 is IPv4 alone
		all.add(e.prefix, 0, int32(i))
		b.set, b.decisions = append(b.set, rangeOf(e.prefix)), append(b.decisions, Decision{Reason: ReasonBlocked, Entry: e.text})
	}
	b.set, b.v4, b.v6 = mergeRanges(b.set), flatten(all.v4), flatten(all.v6)

	const keep = 4
	blocklists.Lock()
	defer blocklists.Unlock()
	blocklists.recent = append([]*blocklist{b}, recent[:min(len(recent), keep-1)]...)
	return b, nil
}

func (p Profile) blockedEntries() ([]entry, error) {
	holes, err := operatorRanges("Unblock", p.Unblock)
	if err != nil {
		return nil, err
	}
	added, err := operatorRanges("Block", p.Block)
	if err != nil {
		return nil, err
	}
	entries := subtract(blockedRanges, holes)
	return slices.Concat(entries, subtract(blockedInIPv6(entries), holes), added, blockedInIPv6(added)), nil
}

func operatorRanges(field string, prefixes []netip.Prefix) ([]entry, error) {
	entries := make([]entry, len(prefixes))
	for i, prefix := range prefixes {
		canonical, ok := canonicalPrefix(prefix)
		if !ok {
			return nil, fmt.Errorf("network: Profile.%s[%d] is not a valid range: %v", field, i, prefix)
		}
		entries[i] = entry{prefix: canonical, text: canonical.String()}
	}
	return entries, nil
}

// subtract returns the parts of the entries that lie outside the holes. Each keeps its entry's text.
func subtract(entries, holes []entry) (rest []entry) {
	for _, e := range entries {
		var parts netipx.IPSetBuilder
		parts.AddPrefix(e.prefix)
		for _, hole := range holes {
			parts.RemovePrefix(hole.prefix)
		}
		set, _ := parts.IPSet() // the prefixes are valid
		for _, e.prefix = range set.Prefixes() {
			rest = append(rest, e)
		}
	}
	return rest
}
