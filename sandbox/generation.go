package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
)

// This file has the ways in which a record gets a network that no request has sent.

// errClosed is for work that has ended by denying everything.
var errClosed = errors.New("all traffic is now denied")

// Bounds on Recovery.Fallbacks. Without its fallback, a refused network is closed.
const (
	maxFallbacks     = 32
	maxFallbackBytes = 1 << 20
)

// origin returns the generation in which the owner wrote sb's network.
func (sb *Sandbox) origin() int64 {
	if sb.Recovery.RestoredFrom != 0 {
		return sb.Recovery.RestoredFrom
	}
	return sb.Generation
}

// setNetwork starts a generation. origin is zero if the owner has just written n.
func (sb *Sandbox) setNetwork(n storedNetwork, origin int64) {
	sb.Network, sb.Requested = n.Config, n.Requested
	sb.Generation++
	sb.Recovery.RestoredFrom, sb.Recovery.Closed = origin, false
	if sb.State == Running {
		sb.Recovery.resetAttempts()
	}
}

// confirm records that the Runtime has taken the network of an earlier copy of sb.
func (sb *Sandbox) confirm(taken snapshot) {
	sb.AppliedGeneration = max(sb.AppliedGeneration, taken.generation)
	if sb.origin() == taken.origin {
		if sb.Recovery.Awaited = false; sb.Recovery.RestoredFrom == 0 {
			sb.Recovery.Fallbacks = nil // whatever they stand in for, nothing returns to it now
		}
	}
}

// replace stores n, and makes the caller apply and audit it.
func (f *facts) replace(sb *Sandbox, n storedNetwork, origin int64, cause AuditCause) {
	audit := pendingAudit{AuditNetwork, cause, sb.Generation + 1, sb.RequestedNetwork(), n.requested()}
	if reflect.DeepEqual(audit.before, audit.after) {
		audit.before, audit.after = sb.Network, n.Config
	}
	sb.setNetwork(n, origin)
	f.audits, f.claim.apply = append(f.audits, audit), sb.Generation
}

// expire drops the entries whose time has come.
func (f *facts) expire(sb *Sandbox) {
	if n, closed := sb.storedNetwork(), sb.Recovery.Closed; n.expiredBy(f.now) {
		f.replace(sb, n.withoutExpired(f.now), sb.origin(), CauseExpired)
		sb.Recovery.Closed = closed
	}
}

func (p *platform) mayNeedRefresh(sb *Sandbox) bool { return p.hasCeiling || sb.Requested != nil }

// rederive makes the enforced lists follow the ceiling and the presets.
func (f *facts) rederive(sb *Sandbox) error {
	f.expire(sb)
	admission, err := f.admit(func(ceiling network.Config) (network.Admission, error) {
		return f.profile.Readmit(sb.RequestedNetwork(), ceiling, f.now)
	})
	if err != nil {
		return err
	}
	if n := admitted(admission); !n.sameLists(sb.storedNetwork()) {
		f.replace(sb, n, sb.origin(), CauseCeiling)
		sb.Recovery.Recheck = f.hasCeiling
	}
	f.claim.derived = sb.Generation
	return nil
}

// rederiveOrClose is rederive for a guest that runs, and so cannot be refused.
func (f *facts) rederiveOrClose(sb *Sandbox) error {
	err := f.rederive(sb)
	if !isRefusal(err) {
		return err
	}
	if sb.Recovery.Closed || !f.close(sb, CauseCeiling, err) {
		f.failInBackground(fmt.Errorf("%w: %w", errClosed, err))
	}
	return nil
}

// close denies all traffic in place of a network that cannot be enforced. It reports
// false if nothing is left to take away.
func (f *facts) close(sb *Sandbox, cause AuditCause, refusal error) bool {
	n := storedNetwork{Config: denyAll(sb.Network)}
	switch derived := sb.Requested != nil || cause == CauseCeiling; {
	case derived && !sb.Recovery.Closed: // keep what the owner wrote, which another ceiling may let in
		n = withLists(sb.RequestedNetwork(), n.Egress, sb.storedNetwork().limited(), []network.Problem{{
			Field: "allowOut", Code: network.CodeNarrowed, Message: "cannot be enforced by the platform, so all traffic is denied; update the network",
		}})
	case reflect.DeepEqual(n.Config, sb.Network):
		return false
	}
	f.replace(sb, n, sb.origin(), cause)
	sb.Recovery.Closed, sb.Recovery.Awaited, sb.Recovery.Recheck = true, false, false
	f.failInBackground(fmt.Errorf("%w: %w", errClosed, refusal))
	return true
}

// withdraw takes the caller's own update out of the record.
func (f *facts) withdraw(sb *Sandbox, refusal error) {
	f.fail(refusal)
	u := f.claim.update
	previous := u.previous
	for range maxFallbacks { // the previous network may have been refused too
		var earlier storedNetwork
		if json.Unmarshal([]byte(sb.Recovery.Fallbacks[previous.Origin].Reveal()), &earlier) != nil || earlier.Origin == 0 {
			break
		}
		previous = earlier
	}
	if sb.origin() != u.generation {
		sb.Recovery.addFallback(u.generation, previous)
		return
	}
	f.replace(sb, previous, previous.Origin, CauseRefused)
	// The restored network may predate the ceiling, and its own request may be in flight.
	sb.Recovery.Recheck, sb.Recovery.Awaited, f.claim.rechecks = f.mayNeedRefresh(sb), sb.State != Paused, maxRechecks
}

// addFallback replaces the map, which copies of the record may share.
func (r *Recovery) addFallback(refused int64, instead storedNetwork) {
	text, err := jsonscan.Marshal(instead)
	size := len(text)
	for _, fallback := range r.Fallbacks {
		size += len(fallback.Reveal())
	}
	if err == nil && size <= maxFallbackBytes && len(r.Fallbacks) < maxFallbacks {
		fallbacks := map[int64]network.Secret{refused: network.NewSecret(string(text))}
		maps.Copy(fallbacks, r.Fallbacks)
		r.Fallbacks = fallbacks
	}
}

// denyAll returns c with all outbound traffic denied.
func denyAll(c network.Config) network.Config {
	c.Egress = network.Egress{DenyOut: []string{network.AllTraffic}}
	return c
}
