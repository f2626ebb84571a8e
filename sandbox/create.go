package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// idLength gives 100 random bits: a public sandbox's ID is all that guards its URLs.
const idLength = 20

// unrepeatable is the RequestHash of a record whose ID may be used again, and whose
// create may not be repeated. It makes the record outlast a kill.
const unrepeatable = "-"

// Create records a sandbox, starts it, and returns it running. If any step
// fails, or ctx ends while it starts, the sandbox is removed, by Reconcile if
// not at once.
func (s *Service) Create(ctx context.Context, spec Spec) (Sandbox, error) {
	if err := s.checkSpec(spec); err != nil {
		return Sandbox{}, err
	}
	op, t := s.operation(ctx, AuditCreate, cmp.Or(spec.KeyID, spec.Owner)), s.newTask(nil)
	sb := newRecord(&spec)
	if s.hasCeiling {
		ceiling, err := s.readCeiling(ctx, &sb)
		t.ceiling = &ceilingReading{ceiling, err}
	}
	if refusal := t.deciding(createChange{&spec})(&sb); refusal != nil {
		if first, err := s.repeated(ctx, spec, t); err == nil { // the ceiling may have been lowered since
			return first, nil
		}
		return Sandbox{}, refusal
	}

	insertCtx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if err := s.insert(insertCtx, &sb); errors.Is(err, ErrExists) {
		return s.repeated(insertCtx, spec, t)
	} else if err != nil {
		return Sandbox{}, err // nothing runs, and a record that did land is due for removal
	}
	admission := t.claim.update.admission
	running, err := s.sync(ctx, sb, t)
	if err != nil {
		running, err = s.discard(ctx, sb, t.claim, err)
	}
	if op.recordChange(ctx, &sb, network.Config{}, sb.RequestedNetwork(), err); err != nil {
		return Sandbox{}, err
	}
	if spec.OnAdmit != nil {
		spec.OnAdmit(admission)
	}
	return running, nil
}

// newRecord shares spec.Network, which admission copies.
func newRecord(spec *Spec) Sandbox {
	sb := Sandbox{
		ID: spec.ID, Owner: spec.Owner, KeyID: spec.KeyID, TemplateID: spec.TemplateID, Metadata: maps.Clone(spec.Metadata),
		Lifecycle: spec.Lifecycle, IAM: IAM{maps.Clone(spec.IAM.Tokens)}, Network: spec.Network,
	}
	if sb.Network.Ingress.TokenSalt = ""; spec.ID == "" {
		sb.ID = strings.ToLower(rand.Text()[:idLength])
		return sb
	}
	if sb.RequestHash = cmp.Or(spec.RequestHash, unrepeatable); sb.Network.Ingress.Private() {
		sb.Network.Ingress.TokenSalt = rand.Text()
	}
	return sb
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
	case lifecycle.AutoPause && !s.canPause:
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
	return cmp.Or(s.limits.checkTimeout(spec.Timeout), s.limits.checkMetadata(spec.Metadata), spec.IAM.check(),
		spec.IAM.checkRules("network.rules", spec.Network.Egress.Rules))
}

// asksFor reports whether Extra has a field that is not empty.
func (s Spec) asksFor(field string) bool {
	return strings.Trim(s.Extra[field].Reveal(), "[]{} \t\r\n") != ""
}

// repeated returns the sandbox of an earlier try of this create.
func (s *Service) repeated(ctx context.Context, spec Spec, t *task) (Sandbox, error) {
	if spec.RequestHash == "" || spec.RequestHash == unrepeatable {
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
	case spec.OnAdmit != nil && t.claim.update != nil:
		spec.OnAdmit(t.claim.update.admission)
	}
	return first.asOf(now()), nil
}

// discard removes a sandbox whose create has failed, and returns the cause. It returns
// the sandbox instead if that is recorded as running, and a repeat may have seen it.
func (s *Service) discard(ctx context.Context, started Sandbox, create claim, cause error) (Sandbox, error) {
	c, t := discardChange{create.instance, create.confirmed && create.spec.RequestHash != ""}, s.newTask(nil)
	writeCtx, cancel := s.detach(ctx)
	defer cancel()
	edit := t.deciding(c)
	held, err := s.editAgain(writeCtx, &started, edit)
	if errors.Is(err, errCommitted) {
		return held, nil
	} else if err != nil {
		held = started
		_ = edit(&held)
	}
	if isNotFound(err) {
		// Reconcile gave up on the start. A new record reserves the ID while the guest
		// is stopped, and lets Reconcile finish if that fails.
		if err = s.save(writeCtx, &held, s.store.Create); errors.Is(err, ErrExists) {
			return Sandbox{}, cause // another sandbox has the ID now
		}
	} else if err != nil && create.confirmed {
		return Sandbox{}, cause // stopping it could leave a running record with no guest
	}
	if err != nil && held.RequestHash != "" { // stop it all the same, but only while the ID is surely its own
		held.Recovery.RetryAt, t.claim.until = started.DueAt, started.DueAt
	}
	if _, err := s.sync(ctx, held, t); err != nil {
		// Only the cause is wrapped: it alone decides what the client is told.
		return Sandbox{}, fmt.Errorf("%w; its removal is left to Reconcile: %s", cause, err.Error())
	}
	return Sandbox{}, cause
}
