package network

import (
	"slices"
	"strings"
)

// Restricts reports whether c has lists, or turns the internet off.
func (c Config) Restricts() bool {
	return len(c.Egress.AllowOut)+len(c.Egress.DenyOut) > 0 || c.internetOff()
}

// DeniesAll reports whether c denies everything and allows nothing. It parses no entry.
func (c Config) DeniesAll() bool { return len(c.Egress.AllowOut) == 0 && c.statesDenyAll() }

// LocksDown reports whether u denies everything, whatever it replaces.
func (u Update) LocksDown() bool { return u.config().DeniesAll() }

// statesDenyAll reports whether c has the deny-all that names need.
func (c Config) statesDenyAll() bool {
	return c.internetOff() || slices.ContainsFunc(c.Egress.DenyOut, func(text string) bool { return strings.TrimSpace(text) == AllTraffic })
}

// withDenyAll returns c with a deny-all that it states. It does not change c.
func (c Config) withDenyAll() Config {
	if !c.statesDenyAll() {
		c.Egress.DenyOut = append(slices.Clip(c.Egress.DenyOut), AllTraffic)
	}
	return c
}

func (e Egress) isZero() bool {
	return e.AllowOut == nil && e.DenyOut == nil && e.DNSServers == nil && e.Rules == nil && e.Proxy == nil
}

// wantsDenyAll reports whether Profile.NamesImplyDenyAll would close c.
func (c Config) wantsDenyAll() bool {
	if c.Egress.DenyOut == nil {
		return len(c.Egress.AllowOut) > 0
	}
	_, found := firstRestricted(c.Egress.AllowOut)
	return found
}

// isClosed reports whether c, which is valid, denies the IPv4 addresses that it does not list.
func (c Config) isClosed(impliesDenyAll bool) bool {
	if _, found := firstRestricted(c.Egress.AllowOut); found || c.statesDenyAll() || impliesDenyAll && c.wantsDenyAll() {
		return true
	}
	var denied []entry
	for _, text := range c.Egress.DenyOut {
		if e, err := parseHostEntry(text); err == nil && e.prefix.IsValid() {
			denied = append(denied, e)
		}
	}
	return newRangeSet(denied).containsRange(rangeOf(everyAddress.prefix))
}

// firstRestricted returns the first entry that needs all else denied.
func firstRestricted(allowOut []string) (entry, bool) {
	for i, text := range allowOut {
		if e, err := parseEntry(text); err == nil && !e.isPlainRange() {
			e.text, e.index = text, i
			return e, true
		}
	}
	return entry{}, false
}

func (r *report) needsDenyAll(e entry) {
	what := "is a name"
	switch {
	case e.expires():
		what = "expires"
	case e.preset != "":
		what = "is a preset"
	case e.request != nil:
		what = "is a request entry"
	case !e.ports.isZero():
		what = "has a port"
	}
	r.addf(indexed("allowOut", e.index), CodeNeedsDenyAll,
		"%s %s, which needs all else denied; add %q to denyOut, or set allow_internet_access to false", shown(e.text), what, AllTraffic)
}
