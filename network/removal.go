package network

import (
	"cmp"
	"iter"
	"net/netip"
	"sync"
)

// checkRemovals keeps a removal from failing quietly. If an entry was not listed and some of
// its destinations are allowed, that is an error. If it was, and other entries cover it, a warning.
func (c change) checkRemovals(enforced *access) (warnings []Problem, err error) {
	var refused, warned report
	added := sync.OnceValue(func() map[string]string { return meanings(c.patch.Add.AllowOut) })
	s, unblocked := newSearch(enforced, enforced), enforced.blocked.set.complement()
	// The requested policy names the entry that the owner wrote.
	allowedBy := func(d Destination) (string, bool) {
		s.work.spend(4 + (len(c.parsed.names)+len(c.parsed.ports))/32) // a verdict may read every entry
		entry := c.policy.Route(d).Entry
		return entry, enforced.policy.Route(d).Allowed
	}
	for i := 0; i < len(c.removals) && !refused.full() && s.work > 0; i++ {
		r := &c.removals[i]
		text, wasListed := r.text, r.wasListed
		if wasListed && warned.full() {
			continue
		}
		field := indexed("remove.allowOut", r.index)
	members:
		for _, e := range c.parsed.profile.members(r.entry) {
			s.work.spend(2)
			_, exceeds := s.find(&e)
			if wasListed && exceeds {
				continue
			}
			for d := range enforced.samplesOf(&e, !exceeds, unblocked, &s.work) {
				entry, allowed := allowedBy(d)
				switch {
				case !allowed, exceeds && entry != "" && added()[meaning(entry)] != "": // a patch that narrows an entry can be repeated
					continue
				case wasListed:
					warned.addf(field, CodeStillAllowed, "%s was removed, but %s", shown(text), stillAllowedBy(entry))
				default:
					refused.addf(field, CodeStillAllowed, "%s is not in allowOut, and %s", shown(text), stillAllowedBy(entry))
				}
				break members
			}
		}
	}
	if s.work <= 0 && len(refused.Problems) == 0 {
		warned.addf("remove.allowOut", CodeStillAllowed, "is too complex to compare with the rest of allowOut, so other entries may still allow some of it; read the network to check")
	}
	return warned.Problems, refused.err()
}

func stillAllowedBy(entry string) string {
	if entry == "" {
		return `it is still allowed by default; add "` + AllTraffic + `" to denyOut, and list what you need in allowOut`
	}
	return "it is still allowed by " + shown(entry) + "; remove that entry"
}

// samplesOf yields a destination from each part of e that a may allow. If isCovered, the first is from all of e.
func (a *access) samplesOf(e *entry, isCovered bool, unblocked rangeSet, work *budget) iter.Seq[Destination] {
	return func(yield func(Destination) bool) {
		try := func(d Destination) bool { return *work > 0 && yield(d) }
		if e.pattern != "" {
			if (isCovered || a.policy.unlisted.Allowed) && !try(sampleName(e)) {
				return
			}
			for _, part := range a.nameOverlap(e, work) {
				if !try(sampleName(&part)) {
					return
				}
			}
			return
		}
		whole := portPart{a.allowed.clip(e), cmp.Or(e.ports, onePort(httpsPort)), e.udp}
		for _, part := range append([]portPart{whole}, a.portOverlap(e, work)...) {
			work.spend(len(part.addresses))
			for _, r := range unblocked.intersect(part.addresses) {
				if !try(Destination{Addr: netip.AddrPortFrom(r.First, part.ports.First), Protocol: entry{udp: part.udp}.protocol()}) {
					return
				}
			}
		}
	}
}

// sampleName returns one destination of an entry that has a name.
func sampleName(e *entry) Destination {
	d := Destination{Host: sampleHost(e.pattern), Addr: netip.AddrPortFrom(netip.Addr{}, cmp.Or(e.ports.First, httpsPort))}
	if e.request != nil {
		methods, paths := sampleRequests(e.request)
		for path := range paths {
			d.Method, d.Path = methods[0], path.text()
			break
		}
	}
	return d
}
