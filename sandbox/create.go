package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// idLength gives 100 random bits: a public sandbox's ID is all that guards its URLs.
const idLength = 20

// Create records a sandbox, starts it, and returns it running. If any step
// fails, or ctx ends while it starts, the sandbox is removed, by Reconcile if
// not at once.
func (s *Service) Create(ctx context.Context, spec Spec) (Sandbox, error) {
	if err := s.checkSpec(spec); err != nil {
		return Sandbox{}, err
	}
	sb := Sandbox{
		ID: spec.ID, Owner: spec.Owner, KeyID: spec.KeyID, TemplateID: spec.TemplateID,
		Metadata: spec.Metadata, Lifecycle: spec.Lifecycle, RequestHash: spec.RequestHash,
		Network: spec.Network, Generation: 1, StartedAt: now(), EndAt: endAfter(spec.Timeout),
	}.Clone()
	if sb.ID == "" {
		sb.ID = strings.ToLower(rand.Text()[:idLength])
	} else if sb.RequestHash == "" {
		sb.RequestHash = rand.Text() // matches no repeat, and makes the record outlast a kill
	}

	startCtx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	s.begin(&sb, Starting)
	if err := s.save(startCtx, &sb, s.store.Create); errors.Is(err, ErrExists) {
		return s.repeated(startCtx, spec)
	} else if err != nil {
		return Sandbox{}, err // nothing runs, and a record that did land is due for removal
	}

	instance, err := s.runtime.Start(startCtx, sb, spec)
	if err != nil {
		return Sandbox{}, s.discard(ctx, sb, runtimeError("start", sb.ID, err), false)
	}
	sb.Instance = instance
	return s.commit(ctx, sb, spec)
}

func (s *Service) checkSpec(spec Spec) error {
	lifecycle := spec.Lifecycle
	switch {
	case spec.Owner == "":
		return errors.New("sandbox: Spec.Owner is empty; name who owns the sandbox")
	case spec.RequestHash != "" && spec.ID == "":
		return errors.New("sandbox: Spec.RequestHash needs an ID; derive one from the idempotency key")
	case spec.TemplateID == "":
		return invalid("templateID", network.CodeRequired, `is missing; name a template, such as "base"`)
	case spec.Timeout <= 0:
		return invalid("timeout", network.CodeInvalid, "is %v; give a positive one", spec.Timeout)
	case lifecycle.AutoPause && s.pauser == nil:
		return invalid("autoPause", network.CodeUnsupported, "this platform cannot pause sandboxes; leave it out")
	case lifecycle.DiskOnly && !s.diskOnly:
		return noDiskOnly("autoPauseMemory")
	case lifecycle.AutoResume && !s.autoResume:
		return invalid("autoResume", network.CodeUnsupported, "this platform does not resume on traffic; leave it out, and call connect")
	case lifecycle.AutoResume && lifecycle.DiskOnly:
		return invalid("autoResume", network.CodeInvalid, "needs the memory; leave out either it or autoPauseMemory")
	}
	return s.profile.Validate(spec.Network)
}

// commit confirms first, so that a crash in between leaves a record that
// Reconcile knows to be unfinished.
func (s *Service) commit(ctx context.Context, started Sandbox, spec Spec) (Sandbox, error) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	if spec.Confirm != nil {
		if err := spec.Confirm(ctx); err != nil {
			return Sandbox{}, s.discard(ctx, started, err, false)
		}
	}
	running, err := s.finish(ctx, started, func(sb *Sandbox) {
		sb.State, sb.Instance, sb.AppliedGeneration, sb.EndAt = Running, started.Instance, sb.Generation, endAfter(spec.Timeout)
	})
	if isNotFound(err) || errors.Is(err, errOvertaken) {
		return Sandbox{}, s.discard(ctx, started, fmt.Errorf("sandbox %s was removed while it started", started.ID), false)
	} else if err != nil {
		return Sandbox{}, s.discard(ctx, started, err, true)
	}
	return running, nil
}

// repeated answers a create whose ID is taken.
func (s *Service) repeated(ctx context.Context, spec Spec) (Sandbox, error) {
	if spec.RequestHash == "" {
		return Sandbox{}, ErrExists
	}
	first, err := s.load(ctx, own(spec.ID))
	switch {
	case isNotFound(err): // the first has just failed
		return Sandbox{}, ErrConflict
	case err != nil:
		return Sandbox{}, err
	case first.Owner != spec.Owner || first.RequestHash != spec.RequestHash:
		return Sandbox{}, ErrExists
	case first.AppliedGeneration == 0:
		return Sandbox{}, ErrConflict
	}
	return first, nil
}

// discard removes a sandbox whose create has failed, and returns the cause.
// maybeCommitted says that the write which failed may have landed all the same.
func (s *Service) discard(ctx context.Context, started Sandbox, cause error, maybeCommitted bool) error {
	stopping := func(sb *Sandbox) error {
		if !sb.StartedAt.Equal(started.StartedAt) {
			return errOvertaken
		}
		s.begin(sb, Stopping)
		sb.Instance, sb.AppliedGeneration = started.Instance, 0
		return nil
	}
	markCtx, cancel := s.detach(ctx)
	defer cancel()
	held, markErr := s.change(markCtx, own(started.ID), stopping)
	switch {
	case errors.Is(markErr, errOvertaken): // a repeat of this create has the ID now
		return cause
	case markErr != nil && !isNotFound(markErr) && maybeCommitted:
		// Stopping it could leave a running record with nothing behind it.
		return cause
	case markErr != nil: // stop it all the same
		held = started
		_ = stopping(&held)
	}
	err := s.remove(ctx, held)
	if err == nil {
		return cause
	}
	if isNotFound(markErr) {
		// Reconcile gave up on the start, and can only find the rest by a record.
		againCtx, cancel := s.detach(ctx)
		defer cancel()
		held.DueAt = now()
		err = cmp.Or(s.save(againCtx, &held, s.store.Create), err)
	}
	// Only the cause is wrapped: it alone decides what the client is told.
	return fmt.Errorf("%w; its removal is left to Reconcile: %s", cause, err.Error())
}
