package kubepolicy

import (
	"net/netip"
	"slices"
)

// layers are one family's address rules in a TrafficPolicy, in order: reject,
// allow, reject, allow. They match every address that is not unlisted.
type layers struct{ blocked, allowed, denied, rest []netip.Prefix }

// layouts are in order of preference. Each later one needs fewer peers, and relies
// more on the plugin applying the first matching rule.
var layouts = []func(f family, hasNames bool) (l layers, fits bool){disjointLayout, nestedLayout, compactLayout, untranslatedLayout}

// disjointLayout means the same in any order. It takes up to 128 peers to cut one address out of a range.
func disjointLayout(f family, _ bool) (layers, bool) {
	blocked, blockedFits := prefixes(f.Blocked, maxTrafficPeers)
	allowed, allowedFits := prefixes(f.Allowed, maxTrafficPeers)
	denied, deniedFits := prefixes(f.Denied, maxTrafficPeers)
	return layers{blocked: blocked, allowed: allowed, denied: without(denied, blocked)}, blockedFits && allowedFits && deniedFits
}

// nestedLayout overlaps the tenant's ranges. No allow rule overlaps a blocked range.
func nestedLayout(f family, hasNames bool) (layers, bool) {
	l, fits := nestedLayers(f)
	if !hasNames && slices.Equal(l.denied, []netip.Prefix{f.all}) {
		return l, fits // the rule that rejects everything else covers the blocked ranges
	}
	return l.withBlocked(f, fits)
}

// compactLayout also lets allow rules overlap the narrow blocked ranges.
func compactLayout(f family, _ bool) (layers, bool) {
	l, fits := nestedLayers(f.withoutNarrowBlocks())
	return l.withBlocked(f, fits)
}

func untranslatedLayout(f family, hasNames bool) (layers, bool) {
	return compactLayout(f.withoutTranslation(), hasNames)
}

// nestedLayers leaves the blocked layer empty.
func nestedLayers(f family) (l layers, fits bool) {
	// A peer makes at most one more allowed range, so these cannot fit.
	if len(f.Allowed) > maxTrafficPeers {
		return l, false
	}
	if len(f.unlisted) > 0 {
		allowed, allowedFits := prefixes(f.Allowed, maxTrafficPeers)
		decided, decidedFits := prefixes(f.complement(f.unlisted), 2*maxTrafficPeers)
		return layers{allowed: allowed, denied: without(decided, allowed)}, allowedFits && decidedFits
	}
	// Not the whole family, or a plugin with another order would open the blocked ranges.
	rest, restFits := prefixes(f.complement(f.Blocked), maxTrafficPeers)
	n := nest(f)
	if !restFits || len(n.flat) <= len(n.allowed)+len(n.denied)+len(rest) {
		return layers{allowed: n.flat, denied: []netip.Prefix{f.all}}, true
	}
	return layers{allowed: n.allowed, denied: n.denied, rest: rest}, true
}

func (l layers) withBlocked(f family, fits bool) (layers, bool) {
	blocked, blockedFits := prefixes(f.Blocked, maxTrafficPeers)
	l.blocked, l.denied = blocked, without(l.denied, blocked)
	return l, fits && blockedFits
}

// without removes from list the prefixes that an earlier rule already has.
func without(list, earlier []netip.Prefix) []netip.Prefix {
	seen := make(map[netip.Prefix]bool, len(earlier))
	for _, p := range earlier {
		seen[p] = true
	}
	return slices.DeleteFunc(list, func(p netip.Prefix) bool { return seen[p] })
}
