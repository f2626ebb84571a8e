package sandbox

import (
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

// Requested holds the lists that an owner wrote, where a ceiling or a preset
// makes Sandbox.Network differ from them.
type Requested struct {
	AllowOut   []string `json:"allowOut,omitzero"`
	DenyOut    []string `json:"denyOut,omitzero"`
	DNSServers []string `json:"dnsServers,omitzero"`
	// Limited says that the sandbox has a ceiling.
	Limited bool `json:"limited,omitzero"`
	// Warnings say where the ceiling gives less than these lists ask for.
	Warnings []network.Problem `json:"warnings,omitzero"`
}

func (r *Requested) clone() *Requested {
	if r == nil {
		return nil
	}
	c := *r
	c.AllowOut, c.DenyOut, c.DNSServers = slices.Clone(r.AllowOut), slices.Clone(r.DenyOut), slices.Clone(r.DNSServers)
	c.Warnings = slices.Clone(r.Warnings)
	return &c
}

// RequestedNetwork returns the network as the owner wrote it. Show this one to
// the owner, and enforce sb.Network. The result shares memory with sb.
func (sb Sandbox) RequestedNetwork() network.Config {
	c := sb.Network
	if r := sb.Requested; r != nil {
		c.Egress.AllowOut, c.Egress.DenyOut, c.Egress.DNSServers = r.AllowOut, r.DenyOut, r.DNSServers
	}
	return c
}

// storedNetwork is the part of a record that each generation replaces. Its JSON
// is that of a fallback.
type storedNetwork struct {
	network.Config
	Requested *Requested `json:"requested,omitzero"`
}

func (sb *Sandbox) storedNetwork() storedNetwork { return storedNetwork{sb.Network, sb.Requested} }

// withLists returns the network that keeps what the owner wrote, and enforces other lists.
func withLists(requested network.Config, enforced network.Egress, limited bool, warnings []network.Problem) storedNetwork {
	lists := requested.Egress
	n := storedNetwork{requested, &Requested{lists.AllowOut, lists.DenyOut, lists.DNSServers, limited, warnings}}
	n.Egress.AllowOut, n.Egress.DenyOut, n.Egress.DNSServers = enforced.AllowOut, enforced.DenyOut, enforced.DNSServers
	return n
}

// sameLists reports whether two networks for the same request enforce the same.
func (n storedNetwork) sameLists(other storedNetwork) bool {
	a, b := n.Egress, other.Egress
	return slices.Equal(a.AllowOut, b.AllowOut) && slices.Equal(a.DenyOut, b.DenyOut) &&
		slices.Equal(a.DNSServers, b.DNSServers) && (a.DNSServers == nil) == (b.DNSServers == nil) &&
		n.limited() == other.limited()
}

func (n storedNetwork) limited() bool { return n.Requested != nil && n.Requested.Limited }
