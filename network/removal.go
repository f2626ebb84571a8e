package network

import (
	"cmp"
	"iter"
	"net/netip"
	"sync"
)

// checkRemovals keeps a removal from failing quietly. If an entry was not listed and some of
// its destinations are allowed, that is an error. If it was, and other entries still allow its host, a warning.
func (c change) checkRemovals(enforced *access) (warnings []Problem, err error) {
	var refused, warned report
	check := removalCheck{
		change: c, search: newSearch(enforced, enforced), unblocked: enforced.blocked.set.complement(),
		added: sync.OnceValue(func() map[string]string { return meanings(c.patch.Add.AllowOut) }),
	}
	for i := 0; i < len(c.removals) && !refused.full() && check.work > 0; i++ {
		r := &c.removals[i]
		if r.wasListed && warned.full() {
			continue
		}
		why, isError := check.whyAllowed(r), !r.wasListed
		if why == "" {
			// Whoever removes a whole address rarely means DNS, and must be able to repeat the patch.
			why, isError = whyOpenForDNS(&r.entry, enforced.policy), isError && !r.ports.isZero()
		}
		switch field := indexed("remove.allowOut", r.index); {
		case why == "":
		case isError:
			refused.addf(field, CodeStillAllowed, "%s is not in allowOut, and %s", shown(r.text), why)
		case r.wasListed:
			warned.addf(field, CodeStillAllowed, "%s was removed, but %s", shown(r.text), why)
		default:
			warned.addf(field, CodeStillAllowed, "%s is not in allowOut, but %s", shown(r.text), why)
		}
	}
	if check.work <= 0 && len(refused.Problems) == 0 {
		warned.addf("remove.allowOut", CodeStillAllowed, "is too complex to compare with the rest of allowOut, so other entries may still allow some of it; read the network to check")
	}
	return warned.Problems, refused.err()
}

// removalCheck searches the enforced network, which is its limit, for what a patch removes.
type removalCheck struct {
	change
	*search
	unblocked rangeSet
	added     func() map[string]string // what the patch adds to allowOut, by meaning
}

// whyAllowed says what still allows a removed entry, or returns "".
func (c removalCheck) whyAllowed(r *removal) string {
	for _, e := range c.parsed.profile.members(r.entry) {
		c.work.spend(2)
		_, exceeds := c.find(&e)
		// Entries for fewer hosts or requests were listed on purpose, and are expected to stay.
		wholeHostOnly := r.wasListed && exceeds
		if wholeHostOnly && (e.request != nil || e.pattern == "" && !e.prefix.IsSingleIP()) {
			continue
		}
		for d := range c.limit.samplesOf(&e, !exceeds, c.unblocked, &c.work) {
			if wholeHostOnly && d.Host != sampleHost(e.pattern) {
				continue
			}
			c.work.spend(4 + (len(c.parsed.names)+len(c.parsed.ports))/32) // a verdict may read every entry
			// The requested policy names the entry that the owner wrote.
			entry := c.policy.Route(d).Entry
			// A patch that narrows or renews an entry can be repeated.
			isAskedFor := entry != "" && c.added()[meaning(entry)] != "" && (exceeds || meaning(entry) == r.meaning)
			if !isAskedFor && c.limit.policy.Route(d).Allowed {
				return stillAllowedBy(entry)
			}
		}
	}
	return ""
}

// whyOpenForDNS names a DNS server in e that the policy's names keep open, or returns "".
func whyOpenForDNS(e *entry, policy *Policy) string {
	for _, server := range policy.dnsServers {
		if e.prefix.Contains(server) && (e.ports.isZero() || e.ports.contains(dnsPort)) {
			return "port 53 of " + server.String() + " is open while allowOut has a name; to close it, set other dnsServers with PUT"
		}
	}
	return ""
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
