package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
)

// Recovery is the Service's own bookkeeping about unfinished work. A Store
// keeps it with the rest of the record, and a Runtime is not given it. Losing
// it never opens a network, so it needs no format of its own.
type Recovery struct {
	// Failures counts the failed attempts at the work that is pending.
	Failures int `json:"failures,omitzero"`
	// RetryAt is the earliest time to apply a stored network again.
	RetryAt time.Time `json:"retryAt,omitzero"`

	// Fallbacks holds the JSON of earlier networks, by generation, until the
	// Runtime has accepted a later one.
	Fallbacks map[int64]network.Secret `json:"fallbacks,omitzero"`
	// RestoredFrom is the generation whose network was restored after the
	// Runtime refused a later one, or -1 if all traffic was denied instead.
	RestoredFrom int64 `json:"restoredFrom,omitzero"`
	// Refused says that the Runtime refused to resume with the stored network.
	Refused bool `json:"refused,omitzero"`
	// Recheck says that RefreshNetworks may have missed this network, so it must
	// be compared with the current ceiling and presets.
	Recheck bool `json:"recheck,omitzero"`

	// ReservedUntil is when the ID of a stopping sandbox may be used again.
	ReservedUntil time.Time `json:"reservedUntil,omitzero"`
	// Stopped says that the Runtime has stopped the sandbox, and the record only
	// reserves the ID.
	Stopped bool `json:"stopped,omitzero"`
	// KeyGone says that the sandbox is stopping because its key was deleted.
	KeyGone bool `json:"keyGone,omitzero"`
}

// Bounds on Recovery.Fallbacks. The newest fallback is kept whatever its size.
const (
	maxFallbacks     = 32
	maxFallbackBytes = 1 << 20
)

// closedOrigin is the origin of a network that denies everything because no
// fallback was left.
const closedOrigin = -1

var errNoFallback = errors.New("the runtime refuses even a network that denies everything")

// origin returns the generation in which the owner wrote sb.Network. It
// identifies a network that has been restored under a new generation.
func (sb *Sandbox) origin() int64 {
	if sb.Recovery.RestoredFrom != 0 {
		return sb.Recovery.RestoredFrom
	}
	return sb.Generation
}

// accepted reports whether the Runtime is known to have taken the network of an origin.
func (sb *Sandbox) accepted(origin int64) bool {
	return origin != closedOrigin && origin <= sb.AppliedGeneration
}

// pushNetwork stores next as a new generation, and keeps the current network as
// a fallback. Every unconfirmed network is kept, not only the last confirmed
// one: any of them may be a lock-down that a client has been promised.
func (sb *Sandbox) pushNetwork(next storedNetwork) error {
	text, err := jsonscan.Marshal(sb.storedNetwork())
	if err != nil {
		return fmt.Errorf("encode the network of %s: %w", sb.ID, err)
	}
	origin := sb.origin()
	if origin == closedOrigin && sb.AppliedGeneration == sb.Generation {
		origin = 1 // older than every update, and accepted
	}
	kept, size := map[int64]network.Secret{origin: network.NewSecret(string(text))}, len(text)
	for _, older := range slices.Backward(slices.Sorted(maps.Keys(sb.Recovery.Fallbacks))) {
		fallback := sb.Recovery.Fallbacks[older]
		if size += len(fallback.Reveal()); size > maxFallbackBytes || len(kept) == maxFallbacks {
			break
		}
		kept[older] = fallback
	}
	sb.setNetwork(next, 0)
	sb.Recovery.Fallbacks = kept
	return nil
}

// popNetwork replaces the current network with the newest fallback. If there is
// none, it denies everything, which is never more open than a lost network.
func (sb *Sandbox) popNetwork() {
	if len(sb.Recovery.Fallbacks) > 0 {
		newest := slices.Max(slices.Collect(maps.Keys(sb.Recovery.Fallbacks)))
		var restored storedNetwork
		if json.Unmarshal([]byte(sb.Recovery.Fallbacks[newest].Reveal()), &restored) == nil {
			sb.setNetwork(restored, newest)
			sb.dropFallbacks(func(origin int64) bool { return origin == newest })
			return
		}
	}
	sb.setNetwork(storedNetwork{Config: denyAll(sb.Network)}, closedOrigin)
	sb.Recovery.Fallbacks = nil
}

func (sb *Sandbox) setNetwork(next storedNetwork, restoredFrom int64) {
	sb.Network, sb.Requested = next.Config, next.Requested
	sb.Generation++
	sb.Recovery.RestoredFrom, sb.Recovery.Refused = restoredFrom, false
	if sb.State == Running { // in a transition, the failures are the transition's
		sb.Recovery.resetAttempts()
	}
}

func (r *Recovery) resetAttempts() { r.Failures, r.RetryAt = 0, time.Time{} }

// dropFallbacks replaces the map, which copies of the record may share.
func (sb *Sandbox) dropFallbacks(drop func(origin int64) bool) {
	var kept map[int64]network.Secret
	for origin, fallback := range sb.Recovery.Fallbacks {
		if drop(origin) {
			continue
		}
		if kept == nil {
			kept = map[int64]network.Secret{}
		}
		kept[origin] = fallback
	}
	sb.Recovery.Fallbacks = kept
}

// confirm records that the Runtime has taken the network of an earlier copy of sb.
func (sb *Sandbox) confirm(taken *Sandbox) {
	sb.AppliedGeneration = max(sb.AppliedGeneration, taken.Generation)
	sb.dropFallbacks(func(origin int64) bool { return origin < taken.origin() })
	if sb.AppliedGeneration == sb.Generation && sb.State == Running {
		sb.Recovery.resetAttempts()
	}
}

// withdraw takes a network that the Runtime has refused out of the record.
func (sb *Sandbox) withdraw(refused *Sandbox, profile network.Profile) error {
	if r := &sb.Recovery; sb.Generation == refused.Generation && r.Fallbacks == nil && r.RestoredFrom == 0 {
		// A replica of the first release drops Recovery when it writes.
		r.Fallbacks, r.RestoredFrom = refused.Recovery.Fallbacks, refused.Recovery.RestoredFrom
	}
	origin := refused.origin()
	_, isFallback := sb.Recovery.Fallbacks[origin]
	switch current := sb.origin() == origin; {
	case !current && isFallback && !sb.accepted(origin):
		sb.dropFallbacks(func(other int64) bool { return other == origin })
	case !current:
		return errUnchanged
	case sb.AppliedGeneration == sb.Generation:
		return errUnchanged
	case sb.accepted(origin) && isValid(profile, sb.Network):
		// A refusal changes nothing, so this network is still in force. Under a narrower
		// Profile that is not certain: a later one may have been applied before.
		sb.confirm(sb)
	case origin == closedOrigin:
		return errNoFallback
	default:
		sb.popNetwork()
	}
	return nil
}

// withdrew reports whether the network of an origin has been withdrawn, and an
// older one has taken its place.
func (sb *Sandbox) withdrew(origin int64) bool {
	if _, isFallback := sb.Recovery.Fallbacks[origin]; isFallback || sb.origin() == origin {
		return false
	}
	for older := range sb.Recovery.Fallbacks {
		if older < origin {
			return true
		}
	}
	return sb.origin() < origin
}

// denyAll returns c with all outbound traffic denied.
func denyAll(c network.Config) network.Config {
	c.AllowInternetAccess, c.Egress = nil, network.Egress{DenyOut: []string{network.AllTraffic}}
	return c
}
