package network

import (
	"fmt"
	"net/netip"
	"slices"
)

var defaultBlocked = func() []addressEntry {
	var entries []addressEntry
	for _, text := range []string{
		"0.0.0.0/8", "::/128", // a connection to these reaches the host itself
		"127.0.0.0/8", "::1/128",
		"10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7",
		"169.254.0.0/16", "fe80::/10", // cloud metadata services live here
		"224.0.0.0/4", "ff00::/8",
	} {
		entries = append(entries, addressEntry{prefix: netip.MustParsePrefix(text), text: text})
	}
	return entries
}()

// blocked returns the always-denied ranges, which the caller must not change.
func (p Profile) blocked() ([]addressEntry, error) {
	entries := slices.Clip(defaultBlocked)
	for i, prefix := range p.Unblock {
		hole, ok := canonicalPrefix(prefix)
		if !ok {
			return nil, fmt.Errorf("network: Profile.Unblock[%d] is not a valid range: %v", i, prefix)
		}
		var rest []addressEntry
		for _, entry := range entries {
			rest = appendWithout(rest, entry, hole)
		}
		entries = rest
	}
	for i, prefix := range p.Block {
		canonical, ok := canonicalPrefix(prefix)
		if !ok {
			return nil, fmt.Errorf("network: Profile.Block[%d] is not a valid range: %v", i, prefix)
		}
		entries = append(entries, addressEntry{prefix: canonical, text: canonical.String()})
	}
	return entries, nil
}

// appendWithout appends the parts of entry that lie outside hole.
func appendWithout(entries []addressEntry, entry addressEntry, hole netip.Prefix) []addressEntry {
	switch {
	case !entry.prefix.Overlaps(hole):
		return append(entries, entry)
	case hole.Bits() <= entry.prefix.Bits():
		return entries
	}
	lower, upper := entry, entry
	lower.prefix = netip.PrefixFrom(entry.prefix.Addr(), entry.prefix.Bits()+1)
	upper.prefix = netip.PrefixFrom(lastAddr(lower.prefix).Next(), lower.prefix.Bits())
	return appendWithout(appendWithout(entries, lower, hole), upper, hole)
}
