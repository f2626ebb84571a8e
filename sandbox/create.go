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
	op := s.operation(ctx, AuditCreate, cmp.Or(spec.KeyID, spec.Owner))
	sb := Sandbox{
		ID: spec.ID, Owner: spec.Owner, KeyID: spec.KeyID, TemplateID: spec.TemplateID,
		Metadata: spec.Metadata, Lifecycle: spec.Lifecycle, IAM: spec.IAM, RequestHash: spec.RequestHash,
		Network: spec.Network, Generation: 1, StartedAt: now(), EndAt: endAfter(spec.Timeout),
	}.Clone()
	if sb.ID == "" {
		sb.ID = strings.ToLower(rand.Text()[:idLength])
	} else if sb.RequestHash == "" {
		sb.RequestHash = rand.Text() // matches no repeat, and makes the record outlast a kill
	}

	if sb.Network.Ingress.TokenSalt = ""; spec.ID != "" && sb.Network.Ingress.Private() {
		sb.Network.Ingress.TokenSalt = rand.Text()
	}

	ceiling, err := s.readCeiling(ctx, nil, &sb)
	if err != nil {
		return s.repeatedOr(ctx, spec, err)
	}
	admitted, err := s.admit(sb.Network, ceiling, network.Config{})
	if err != nil {
		return s.repeatedOr(ctx, spec, err)
	}
	sb.Network, sb.Requested, spec.Network = admitted.Config, admitted.Requested, admitted.Config
	sb.Recovery.Recheck = s.ceilingFunc != nil

	startCtx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	s.begin(&sb, Starting)
	if err := s.insert(startCtx, &sb); errors.Is(err, ErrExists) {
		return s.repeated(startCtx, spec)
	} else if err != nil {
		return Sandbox{}, err // nothing runs, and a record that did land is due for removal
	}

	var running Sandbox
	instance, err := s.runtime.Start(startCtx, sb, spec)
	if err != nil {
		err = s.discard(ctx, sb, runtimeError("start", sb.ID, err), notCommitted)
	} else {
		sb.Instance = instance
		running, err = s.commit(ctx, sb, spec)
	}
	if op.recordChange(ctx, &sb, network.Config{}, sb.RequestedNetwork(), err); err != nil {
		return Sandbox{}, err
	}
	return s.recheckCeiling(ctx, running, &ceiling), nil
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
	case !s.volumeMounts && spec.asksFor("volumeMounts"):
		return invalid("volumeMounts", network.CodeUnsupported, "this platform does not mount volumes; leave it out")
	case !s.mcp && spec.asksFor("mcp"):
		return invalid("mcp", network.CodeUnsupported, "this platform does not run MCP servers; leave it out")
	}
	if err := cmp.Or(s.checkTimeout(spec.Timeout), s.limits.checkMetadata(spec.Metadata), spec.IAM.check()); err != nil {
		return err
	}
	return s.profile.Validate(spec.Network)
}

// asksFor reports whether Extra has a field that is not empty.
func (s Spec) asksFor(field string) bool {
	return strings.Trim(s.Extra[field].Reveal(), "[]{} \t\r\n") != ""
}

// commit confirms first, so that a crash in between leaves a record that
// Reconcile knows to be unfinished.
func (s *Service) commit(ctx context.Context, started Sandbox, spec Spec) (Sandbox, error) {
	ctx, cancel := s.detach(ctx)
	defer cancel()
	if spec.Confirm != nil {
		if err := spec.Confirm(ctx); err != nil {
			return Sandbox{}, s.discard(ctx, started, err, notCommitted)
		}
	}
	running, err := s.finish(ctx, started, func(sb *Sandbox) {
		sb.State, sb.Instance, sb.AppliedGeneration, sb.EndAt = Running, started.Instance, sb.Generation, endAfter(spec.Timeout)
	})
	switch {
	case err == nil:
		return running, nil
	case isNotFound(err), errors.Is(err, errOvertaken):
		return Sandbox{}, s.discard(ctx, started, fmt.Errorf("sandbox %s was removed while it started", started.ID), notCommitted)
	}
	state := maybeCommitted
	if spec.RequestHash != "" {
		state = maybeReturned
	}
	if err = s.discard(ctx, started, err, state); errors.Is(err, errCommitted) {
		return s.loadAgain(ctx, &started)
	}
	return Sandbox{}, err
}

// repeated handles a create whose ID is taken.
func (s *Service) repeated(ctx context.Context, spec Spec) (Sandbox, error) {
	if spec.RequestHash == "" {
		return Sandbox{}, ErrExists
	}
	first, err := s.load(ctx, anyOwner(spec.ID))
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

// repeatedOr returns the sandbox of an earlier try of this create, or else the refusal.
func (s *Service) repeatedOr(ctx context.Context, spec Spec, refusal error) (Sandbox, error) {
	if first, err := s.repeated(ctx, spec); err == nil {
		return first, nil
	}
	return Sandbox{}, refusal
}

// errCommitted is for a create whose last write failed, but has landed.
var errCommitted = errors.New("the sandbox is recorded as running")

// commitState says whether a failed create may have been recorded as running.
type commitState int

const (
	notCommitted commitState = iota
	maybeCommitted
	maybeReturned // and a repeat of the create may have returned the sandbox
)

// discard removes a sandbox whose create has failed, and returns the cause.
func (s *Service) discard(ctx context.Context, started Sandbox, cause error, state commitState) error {
	stopping := func(sb *Sandbox) error {
		switch {
		case sb.State == Starting: // no one else has called the Runtime, so the ID is free at once
			s.begin(sb, Stopping)
		case state == maybeReturned && sb.AppliedGeneration > 0:
			return errCommitted
		default:
			s.beginKill(sb)
		}
		sb.Instance, sb.AppliedGeneration, sb.Recovery.Stopped = started.Instance, 0, false
		return nil
	}
	markCtx, cancel := s.detach(ctx)
	defer cancel()
	held, err := s.changeAgain(markCtx, &started, stopping)
	if errors.Is(err, errCommitted) {
		return err
	}
	if err != nil {
		held = started
		_ = stopping(&held)
	}
	if isNotFound(err) {
		// Reconcile gave up on the start. A new record reserves the ID while the guest
		// is stopped, and lets Reconcile finish if that fails.
		if err = s.save(markCtx, &held, s.store.Create); errors.Is(err, ErrExists) {
			return cause // another sandbox has the ID now
		}
	} else if err != nil && state != notCommitted {
		return cause // stopping it could leave a running record with no guest
	}
	if err != nil && held.RequestHash != "" {
		held.DueAt = started.DueAt // stop it all the same, but only while the ID is surely its own
	}
	if err := s.remove(ctx, nil, held); err != nil {
		// Only the cause is wrapped: it alone decides what the client is told.
		return fmt.Errorf("%w; its removal is left to Reconcile: %s", cause, err.Error())
	}
	return cause
}
