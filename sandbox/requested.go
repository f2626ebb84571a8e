package sandbox

import (
	"reflect"
	"slices"
	"time"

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
func (sb Sandbox) RequestedNetwork() network.Config { return sb.storedNetwork().requested() }

// NetworkApplied reports whether the Runtime has taken the stored network.
func (sb Sandbox) NetworkApplied() bool {
	return !sb.unapplied() && (!sb.Recovery.Closed || sb.Requested == nil)
}

// asOf returns sb as callers see it: without the entries that have expired, even
// if Run has not removed them yet.
func (sb Sandbox) asOf(now time.Time) Sandbox {
	if n := sb.storedNetwork(); (sb.dueBy(now) || !sb.visible()) && n.expiredBy(now) {
		n = n.withoutExpired(now)
		sb.Network, sb.Requested, sb.AppliedGeneration = n.Config, n.Requested, min(sb.AppliedGeneration, sb.Generation-1)
	}
	return sb
}

// storedNetwork is the part of a record that each generation replaces. Its JSON
// is that of a fallback.
type storedNetwork struct {
	network.Config
	Requested *Requested `json:"requested,omitzero"`
	Origin    int64      `json:"origin,omitzero"`
}

func (sb *Sandbox) storedNetwork() storedNetwork {
	return storedNetwork{sb.Network, sb.Requested, sb.origin()}
}

func admitted(a network.Admission) storedNetwork {
	if !a.Rewritten && !a.Limited {
		return storedNetwork{Config: a.Requested}
	}
	return withLists(a.Requested, a.Enforced.Egress, a.Limited, a.Narrowed)
}

// withLists returns the network that keeps what the owner wrote, and enforces other lists.
func withLists(requested network.Config, enforced network.Egress, limited bool, warnings []network.Problem) storedNetwork {
	lists := requested.Egress
	n := storedNetwork{Config: requested, Requested: &Requested{lists.AllowOut, lists.DenyOut, lists.DNSServers, limited, warnings}}
	n.Egress.AllowOut, n.Egress.DenyOut, n.Egress.DNSServers = enforced.AllowOut, enforced.DenyOut, enforced.DNSServers
	return n
}

func (n storedNetwork) requested() network.Config {
	if r := n.Requested; r != nil {
		n.Egress.AllowOut, n.Egress.DenyOut, n.Egress.DNSServers = r.AllowOut, r.DenyOut, r.DNSServers
	}
	return n.Config
}

func (n storedNetwork) limited() bool { return n.Requested != nil && n.Requested.Limited }

// sameLists reports whether two networks for the same request enforce the same.
func (n storedNetwork) sameLists(other storedNetwork) bool {
	a, b := n.Egress, other.Egress
	return slices.Equal(a.AllowOut, b.AllowOut) && slices.Equal(a.DenyOut, b.DenyOut) &&
		slices.Equal(a.DNSServers, b.DNSServers) && (a.DNSServers == nil) == (b.DNSServers == nil) &&
		n.limited() == other.limited()
}

// equal compares everything, secrets included.
func (n storedNetwork) equal(other storedNetwork) bool {
	return reflect.DeepEqual(n.requested(), other.requested()) && n.sameLists(other)
}

func (n storedNetwork) nextExpiry() time.Time {
	if n.Requested == nil {
		return n.NextExpiry()
	}
	return earliest(n.NextExpiry(), n.requested().NextExpiry())
}

func (n storedNetwork) expiredBy(t time.Time) bool {
	expiry := n.nextExpiry()
	return !expiry.IsZero() && !expiry.After(t)
}

func (n storedNetwork) withoutExpired(now time.Time) storedNetwork {
	if !n.expiredBy(now) {
		return n
	}
	left := storedNetwork{Config: n.requested().Expire(now)}
	if r := n.Requested; r != nil {
		// The warnings name entries by their places, which have changed.
		left = withLists(left.Config, n.Expire(now).Egress, r.Limited, nil)
	}
	return left
}
