package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// UpdateOptions qualifies an update of the network.
type UpdateOptions struct {
	// Precondition, if set, sees the latest record on each attempt, and its
	// error ends the update with nothing changed.
	Precondition func(Sandbox) error
}

// UpdateNetwork validates u, stores it as the next generation, and applies it,
// even if ctx is canceled meanwhile. Success means that the Runtime has taken
// this network or a later one. ErrNotApplied means that it is only stored.
//
// If the Runtime refuses the network, UpdateNetwork returns the Runtime's error
// and restores the previous network, as another generation.
//
// A sandbox that is not running is ErrNotRunning, with these exceptions:
//   - During a pause or resume the guest may be running, so an update that
//     denies everything is accepted. Once that transition has failed, any is.
//   - A paused sandbox is updated if its stored network is no longer valid.
func (s *Service) UpdateNetwork(ctx context.Context, ref Ref, u network.Update, o UpdateOptions) (Sandbox, error) {
	if err := s.profile.Validate(network.Config{AllowInternetAccess: u.AllowInternetAccess, Egress: u.Egress}); err != nil {
		return Sandbox{}, err
	}
	// If Reconcile heard the refusal first, repeat the update to hear it too.
	for range 3 {
		if sb, err := s.tryUpdate(ctx, ref, u, o); !errors.Is(err, errWithdrawn) {
			return sb, err
		}
	}
	return Sandbox{}, fmt.Errorf("%w: %w", ErrConflict, errWithdrawn)
}

func (s *Service) tryUpdate(ctx context.Context, ref Ref, u network.Update, o UpdateOptions) (Sandbox, error) {
	op := s.operation(ctx, AuditNetwork, ref.Owner)
	ctx, cancel := s.detach(ctx)
	defer cancel()
	var before network.Config
	stored, err := s.change(ctx, ref, func(sb *Sandbox) error {
		if err := s.requireUpdatable(sb, u); err != nil {
			return err
		}
		if o.Precondition != nil {
			if err := o.Precondition(*sb); err != nil {
				return err
			}
		}
		before = sb.Network
		next, err := s.withoutUnsupportedIngress(before, u).Replace(u)
		if err != nil {
			return err
		}
		return sb.pushNetwork(next)
	})
	if err != nil {
		return Sandbox{}, err
	}
	if stored.State != Paused { // or else Resume puts the network in force
		err = s.apply(ctx, nil, stored)
	}
	if stored.mayBeWaking() && (err == nil || errors.Is(err, ErrNotApplied)) {
		err = s.applyAfterWaking(ctx, stored)
	}
	if op.recordChange(ctx, &stored, before, stored.Network, err); err != nil {
		return Sandbox{}, err
	}
	if stored.State == Running {
		stored.confirm(&stored)
	}
	return stored, nil
}

func (s *Service) requireUpdatable(sb *Sandbox, u network.Update) error {
	switch sb.State {
	case Pausing, Resuming:
		if sb.Recovery.Failures > 0 || sb.dueBy(now()) || deniesAll(u) {
			return nil
		}
	case Paused:
		if sb.Recovery.Refused || !isValid(s.profile, sb.Network) {
			return nil
		}
	}
	return requireRunning(sb)
}

func isValid(profile network.Profile, c network.Config) bool { return profile.Validate(c) == nil }

func deniesAll(u network.Update) bool {
	internetOff := u.AllowInternetAccess != nil && !*u.AllowInternetAccess
	return len(u.AllowOut) == 0 && (internetOff || slices.ContainsFunc(u.DenyOut, coversEverything))
}

func coversEverything(entry string) bool { return strings.TrimSpace(entry) == network.AllTraffic }

// withoutUnsupportedIngress clears the create-only settings that the Profile no
// longer has, since they would make every later network invalid. A private
// sandbox becomes public only if u asks for that.
func (s *Service) withoutUnsupportedIngress(c network.Config, u network.Update) network.Config {
	lacks := func(feature network.Features) bool { return s.profile.Features&feature == 0 }
	if lacks(network.FeatureMaskHost) {
		c.Ingress.MaskRequestHost = ""
	}
	if lacks(network.FeatureHTTPSPorts) {
		c.Ingress.HTTPSPorts = nil
	}
	if lacks(network.FeaturePrivateIngress) && c.Ingress.Private() && u.AllowPublicTraffic != nil && !u.Private() {
		c.Ingress.AllowPublicTraffic = nil
	}
	return c
}

// mayBeWaking reports whether a call of Pauser.Resume may be in flight.
func (sb *Sandbox) mayBeWaking() bool {
	return sb.State == Resuming && sb.Recovery.Failures == 0 && !sb.dueBy(now())
}

// applyAfterWaking applies a network again once a resume has ended. A Runtime
// may ignore ApplyNetwork for a paused guest, and the resume that was in flight
// would then wake the guest with the older network.
func (s *Service) applyAfterWaking(ctx context.Context, stored Sandbox) error {
	const poll, longestWait = 20 * time.Millisecond, 2 * time.Second
	for giveUp := time.Now().Add(longestWait); ctx.Err() == nil && time.Now().Before(giveUp); sleep(ctx, poll) {
		latest, err := s.loadAgain(ctx, &stored)
		switch {
		case isNotFound(err):
			return err
		case err == nil && !latest.mayBeWaking():
			stored.State = latest.State
			return s.apply(ctx, nil, stored)
		}
	}
	return fmt.Errorf("sandbox %s: %w: %w", stored.ID, ErrNotApplied, errInTransition)
}
