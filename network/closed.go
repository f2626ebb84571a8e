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

func (e Egress) isZero() bool {
	return e.AllowOut == nil && e.DenyOut == nil && e.DNSServers == nil && e.Rules == nil && e.Proxy == nil
}
