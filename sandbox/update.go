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
	if err := s.profile.Validate(configOf(u)); err != nil {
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
	edit := &networkEdit{Service: s, update: u, precondition: o.Precondition}
	if err := edit.prepare(ctx, ref); err != nil {
		return Sandbox{}, err
	}
	stored, err := s.change(ctx, ref, edit.applyTo)
	if err != nil {
		return Sandbox{}, err
	}
	err = s.applyInAnyState(ctx, nil, stored)
	if op.recordChange(ctx, &stored, edit.before, stored.RequestedNetwork(), err); err == nil && stored.State == Running {
		stored.confirm(&stored)
	}
	if edit.ceilingErr == nil && (err == nil || errors.Is(err, ErrNotApplied)) {
		stored = s.recheckCeiling(ctx, stored, &edit.ceiling)
	}
	if err != nil {
		return Sandbox{}, err
	}
	return stored, nil
}

// applyInAnyState is apply for a sandbox that may be paused or in a transition.
func (s *Service) applyInAnyState(ctx context.Context, j *job, stored Sandbox) (err error) {
	if stored.State != Paused { // or else Resume puts the network in force
		err = s.apply(ctx, j, stored)
	}
	if stored.mayBeWaking() && (err == nil || errors.Is(err, ErrNotApplied)) {
		err = s.applyAfterWaking(ctx, stored)
	}
	return err
}

func (s *Service) requireUpdatable(sb *Sandbox, u network.Update) error {
	switch sb.State {
	case Pausing, Resuming:
		if sb.Recovery.Failures > 0 || sb.dueBy(now()) || deniesAll(configOf(u)) {
			return nil
		}
	case Paused:
		if sb.Recovery.Refused || !isValid(s.profile, sb.RequestedNetwork()) {
			return nil
		}
	}
	return requireRunning(sb)
}

func isValid(profile network.Profile, c network.Config) bool { return profile.Validate(c) == nil }

func configOf(u network.Update) network.Config {
	return network.Config{AllowInternetAccess: u.AllowInternetAccess, Egress: u.Egress}
}

func deniesAll(c network.Config) bool {
	return len(c.Egress.AllowOut) == 0 && (internetOff(c) || slices.ContainsFunc(c.Egress.DenyOut, coversEverything))
}

func internetOff(c network.Config) bool {
	return c.AllowInternetAccess != nil && !*c.AllowInternetAccess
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
