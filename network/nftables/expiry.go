package nftables

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// An entry that expires ends in two ways. Its rules compare the time, which works
// while the process is down or frozen. And Repair applies the policy without it,
// which also ends its names in the gateway, and its idle flows.

// maxTimedMatches bounds the rules that a packet tries, and the size of an update.
// The entries beyond it end with the earliest of them, unless a later plan extends them.
const maxTimedMatches = 32

// timeStep is how late the rules may end an entry, so that close times share them.
// Repair then makes the next plan long before the entries beyond the bound would end.
const timeStep = 500 * time.Millisecond

// addExpiring adds the openings that expire to a plan's matches.
func (p *plan) addExpiring(m *matches) {
	rest := slices.SortedStableFunc(slices.Values(p.expiring), func(a, b network.Opening) int { return a.Until.Compare(b.Until) })
	for limit := m.len() + maxTimedMatches; len(rest) > 0; {
		n, until := len(rest), rest[0].Until
		if m.len() < limit {
			n, _ = slices.BinarySearchFunc(rest, until.Add(timeStep), func(o network.Opening, t time.Time) int { return o.Until.Compare(t) })
			until = rest[n-1].Until
		}
		m.add(p.useTimed(rest[:n]), before(until))
		rest = rest[n:]
	}
}

func (p *plan) useTimed(openings []network.Opening) (m matches) {
	var whole []network.Range
	var ordinary, direct []network.Opening
	for _, o := range openings {
		switch {
		case o.Protocol == "":
			whole = append(whole, o.Range)
		case !o.Direct:
			ordinary = append(ordinary, o)
		case !p.filtersAt(o):
			direct = append(direct, o)
		}
	}
	slices.SortFunc(whole, func(a, b network.Range) int { return a.First.Compare(b.First) })
	for _, f := range families {
		ranges := slices.DeleteFunc(slices.Clone(whole), func(r network.Range) bool { return familyOf(r.First) != f })
		m.addresses = append(m.addresses, p.useRanges("allowed"+f.version, f.destination, addressElements(ranges), fewRanges)...)
	}
	m.tcp, m.udp = p.useOpenings(ordinary)
	m.direct = p.useDNSOpenings(direct)
	return m
}

// hasExpired reports whether v has an entry whose time has passed.
func (v *version) hasExpired(now time.Time) bool {
	return v.expires != 0 && v.expires <= now.UnixMilli()
}

// newVersion leaves out the entries that have expired already.
func newVersion(generation int64, p *network.Policy) *version {
	v := &version{generation: generation, policy: p.At(time.Now())}
	if next := v.policy.NextExpiry(); !next.IsZero() {
		v.expires = next.UnixMilli()
	}
	return v
}

// finish completes a call that was cut short, and ends the entries that have expired.
// It reports whether there was such a call.
func (f *Firewall) finish(ctx context.Context, a *attachment) (wasCutShort bool, err error) {
	if !a.repairing.CompareAndSwap(false, true) {
		return false, nil
	}
	defer a.repairing.Store(false)
	err = f.withSandbox(ctx, a, func(c *connection) error {
		var failure error
		pending := a.unfinished()
		if wasCutShort = pending != nil; wasCutShort {
			v := newVersion(pending.generation, pending.policy)
			a.pending.CompareAndSwap(pending, v)
			if failure = f.enforce(ctx, c, a, v); failure == nil || v.generation == a.current.Load().generation {
				return failure
			}
		}
		// An update that keeps failing must not extend the entries that are in force.
		if v := a.current.Load(); v.hasExpired(time.Now()) {
			return cmp.Or(failure, f.enforce(ctx, c, a, newVersion(v.generation, v.policy)))
		}
		return failure
	})
	return wasCutShort, err
}
