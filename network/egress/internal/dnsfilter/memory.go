package dnsfilter

import (
	"container/list"
	"net/netip"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// NamesOf returns the names whose lookups gave a sandbox addr, the latest first.
func NamesOf(sb *flow.Sandbox, addr netip.Addr) []string { return stateOf(sb).addresses.names(addr) }

// Attach lets the reports of a sandbox name an address that the guest looked up.
func Attach(sb *flow.Sandbox) {
	table := &stateOf(sb).addresses // and not sb, which the log outlives
	sb.UseLookups(func(addr netip.Addr) string {
		if names := table.names(addr); len(names) > 0 {
			return names[0]
		}
		return ""
	})
}

// Lookup has the fields of egress.Lookup.
type Lookup struct {
	Name      string
	Addr      netip.Addr
	OtherPort bool
	Target    string
	Expires   time.Time
}

// Save returns what the filter remembers for a sandbox, the least recently used first.
func Save(sb *flow.Sandbox) (saved []Lookup) {
	addresses, aliases := &stateOf(sb).addresses, &stateOf(sb).aliases
	addresses.mu.Lock()
	for _, queue := range []*list.List{&addresses.others, &addresses.portNames} {
		for element := queue.Front(); element != nil; element = element.Next() {
			p := element.Value.(*pair)
			saved = append(saved, Lookup{Name: p.name, Addr: p.addr, OtherPort: queue == &addresses.portNames})
		}
	}
	addresses.mu.Unlock()
	aliases.mu.Lock()
	defer aliases.mu.Unlock()
	for _, a := range aliases.aliases {
		saved = append(saved, Lookup{Name: a.origin, Target: a.target, Expires: a.expires})
	}
	return saved
}

// Restore adds one element of Save's result.
func Restore(sb *flow.Sandbox, l Lookup) {
	if s, now := stateOf(sb), time.Now(); l.Target == "" {
		s.addresses.learn(l.Name, []netip.Addr{flow.Plain(l.Addr)}, l.OtherPort)
	} else if now.Before(l.Expires) {
		s.aliases.learn(l.Name, []cname{{l.Target, l.Expires.Sub(now)}}, func(string) bool { return true }, now)
	}
}
