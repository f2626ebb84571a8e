package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// aboveAnyGeneration is more updates than a sandbox gets, and exact in a float64.
const aboveAnyGeneration = 1 << 52

// Kill removes a sandbox, running or paused. Once it is recorded as stopping it
// is ErrNotFound to everyone. If the Runtime then fails to stop it, the Service
// tries to deny all its traffic, and Reconcile goes on.
//
// Kill also removes a sandbox whose record is damaged or sealed with a missing
// key, but not one of a later format.
func (s *Service) Kill(ctx context.Context, ref Ref) error {
	op := s.operation(ctx, AuditKill, ref.Owner)
	held, err := s.markStopping(ctx, ref, func(*Sandbox) {})
	if err != nil {
		return err
	}
	err = s.remove(ctx, nil, held)
	op.record(ctx, &held, err)
	return err
}

func (s *Service) markStopping(ctx context.Context, ref Ref, edit func(*Sandbox)) (Sandbox, error) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	return s.changeEvenIfDamaged(ctx, ref, func(sb *Sandbox) error {
		if !sb.visible() {
			return ErrNotFound
		}
		s.beginKill(sb)
		edit(sb)
		return nil
	})
}

// beginKill starts the removal of a sandbox for which calls may be in flight.
func (s *Service) beginKill(sb *Sandbox) {
	if sb.damaged() {
		sb.RequestHash = rand.Text() // the ID may be one that is used again
	}
	s.begin(sb, Stopping)
	sb.reserveID()
	sb.Recovery.Fallbacks = nil
}

// reserveID keeps the record until the deadline of its transition, so that no
// call for this sandbox reaches the next one with its ID. A random ID is never
// used again, and needs no reservation.
func (sb *Sandbox) reserveID() {
	if sb.RequestHash != "" {
		sb.Recovery.ReservedUntil = sb.DueAt
	}
}

// shrink drops the large fields of a record that only reserves its ID. No limit
// counts such records, so an owner could otherwise fill the Store with them.
func (sb *Sandbox) shrink() {
	sb.Metadata, sb.IAM, sb.Requested, sb.Network = nil, IAM{}, nil, denyAll(sb.Network)
}

// remove deletes the record last: it is the only way to find the sandbox.
func (s *Service) remove(ctx context.Context, j *job, held Sandbox) error {
	if !held.Recovery.Stopped {
		if err := s.stop(ctx, j, held); err != nil {
			return err
		}
	}
	ctx, cancel := s.whileHeld(ctx, &held)
	defer cancel()
	if held.Recovery.ReservedUntil.After(now()) {
		// If this write fails, Reconcile merely stops the sandbox again.
		_, _ = s.finish(ctx, held, func(sb *Sandbox) {
			sb.Recovery.Stopped, sb.DueAt = true, held.Recovery.ReservedUntil
			sb.Recovery.resetAttempts()
			sb.shrink()
		})
		return nil
	}
	err := ctx.Err()
	if err == nil {
		err = s.store.Delete(ctx, held.ID)
	}
	// If the ID may be used again, a Delete that may yet arrive gets until the deadline.
	if err != nil && held.RequestHash == "" {
		s.abandon(ctx, j, held)
	}
	return storeError(err)
}

func (s *Service) stop(ctx context.Context, j *job, held Sandbox) error {
	ctx, cancel := s.whileHeld(ctx, &held)
	defer cancel()
	err := j.call(ctx, held, s.runtime.Stop)
	if err == nil || isNotFound(err) {
		return nil
	}
	// A failed create keeps its ID only if it must, because the client will repeat it.
	if cutOffErr := s.cutOff(ctx, j, held); held.AppliedGeneration > 0 || mayStillArrive(err) || mayStillArrive(cutOffErr) {
		held.reserveID()
	}
	s.abandon(ctx, j, held)
	return runtimeError("stop", held.ID, err)
}

// cutOff denies all traffic to a guest that did not stop. Its owner no longer
// sees the sandbox, and so cannot do that.
func (s *Service) cutOff(ctx context.Context, j *job, held Sandbox) error {
	const longestWait = 5 * time.Second
	ctx, cancel := s.whileHeld(ctx, &held)
	defer cancel()
	ctx, cancelWait := context.WithTimeout(ctx, longestWait)
	defer cancelWait()
	if held.Generation == 0 { // the record was damaged, so its generation and ingress settings are lost
		held.Generation = aboveAnyGeneration
		if s.profile.Features&network.FeaturePrivateIngress != 0 {
			held.Network.Ingress.AllowPublicTraffic = new(bool)
		}
	}
	held.setNetwork(storedNetwork{Config: denyAll(held.Network)}, closedOrigin)
	return j.call(ctx, held, s.runtime.ApplyNetwork)
}

// mayStillArrive reports whether a call ended with no response from the Runtime's node.
func mayStillArrive(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		errors.Is(err, errInterrupted) || errors.Is(err, ErrUnavailable)
}
