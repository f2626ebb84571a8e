package network

import (
	"net/netip"
	"slices"
)

// addressTable holds the decision on each address.
type addressTable struct {
	spans                // to an index of decisions
	decisions []Decision // in order of precedence
}

// everything is the list that stands for a step with no entries of its own.
var everything = []entry{{prefix: everyAddress.prefix}}

func newAddressTable(c *parsedConfig) addressTable {
	denied, deniedReason := c.deniedEntries(), ReasonDenyOut
	if c.internetOff {
		deniedReason = ReasonInternetOff
	}
	steps := [...]struct {
		entries []entry
		Decision
	}{
		{c.allow, Decision{Allowed: true, Reason: ReasonAllowOut}},
		{denied, Decision{Reason: deniedReason}},
		{everything, Decision{Allowed: true, Reason: ReasonDefault}},
	}
	count := len(c.allow) + len(denied) + 1
	all, decisions := newClaims(count), append(make([]Decision, 0, len(c.blocked.decisions)+count), c.blocked.decisions...)
	for precedence, step := range steps {
		for i := range step.entries {
			all.addEntry(&step.entries[i], int32(precedence), int32(len(decisions)))
			step.Entry = step.entries[i].text
			decisions = append(decisions, step.Decision)
		}
	}
	return addressTable{newSpans(c.blocked.v4.over(flatten(all.v4)), c.blocked.v6.over(flatten(all.v6))), decisions}
}

func (t *addressTable) lookup(addr netip.Addr) *Decision { return &t.decisions[t.find(addr)] }

// where returns the addresses of both families for whose decision want is true.
func (t *addressTable) where(want func(*Decision) bool) (set rangeSet) {
	for _, family := range families {
		for span, i := range t.all(family) {
			if want(&t.decisions[i]) {
				set = appendMerged(set, span)
			}
		}
	}
	return set
}

// unlisted returns the decision on an address that no narrower entry lists.
func (t *addressTable) unlisted(allow []entry) Decision {
	if i := slices.IndexFunc(allow, entry.coversAll); i >= 0 {
		return allowedBy(allow[i].text)
	}
	denied := Decision{Reason: ReasonBlocked}
	for _, outcomes := range [][]int32{t.outcomes6, t.outcomes4} {
		for _, outcome := range outcomes {
			switch decision := &t.decisions[outcome]; decision.Reason {
			case ReasonDefault:
				return *decision
			case ReasonDenyOut, ReasonInternetOff:
				denied = *decision
			}
		}
	}
	return denied
}
