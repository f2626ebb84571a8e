package sandbox

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// AuditEvent reports an operation that changed a sandbox's record. It holds no
// secret, so its JSON can be logged. A request that changes nothing has no event.
//
// The Service sends the event when the operation ends. So a crash can lose it,
// and so can a write that the Store reports as failed but has made. Order one
// sandbox's network changes by Generation.
type AuditEvent struct {
	Action AuditAction `json:"action"`
	Cause  AuditCause  `json:"cause"`
	// Actor is who made the request: see [WithActor]. Without that, it is
	// Spec.KeyID, Spec.Owner or Ref.Owner. It is empty for the other causes.
	Actor string `json:"actor,omitzero"`
	// Time is when the operation began, and Duration is how long it took.
	Time     time.Time     `json:"time"`
	Duration time.Duration `json:"duration"`

	SandboxID  string `json:"sandboxID"`
	Owner      string `json:"owner"`
	Generation int64  `json:"generation"`
	// Added and Removed are the changes to the network, for a create and a
	// network change. A setting whose secret has changed is in both. They compare
	// what the owner wrote, or what is enforced if only that has changed.
	Added   []AuditEntry `json:"added,omitzero"`
	Removed []AuditEntry `json:"removed,omitzero"`

	// Failed says that the operation returned an error. Reconcile still finishes
	// a failed kill, and applies a network that the Runtime has not refused.
	Failed bool `json:"failed,omitzero"`
}

// AuditAction is what an operation did. Later versions may add more.
type AuditAction string

// The actions.
const (
	AuditCreate  AuditAction = "create"
	AuditNetwork AuditAction = "network"
	AuditPause   AuditAction = "pause"
	AuditResume  AuditAction = "resume"
	AuditKill    AuditAction = "kill"
)

// AuditCause is why an operation ran. Later versions may add more.
type AuditCause string

// The causes.
const (
	CauseRequest  AuditCause = "request"  // a call of the Service
	CauseTimeout  AuditCause = "timeout"  // the sandbox timed out
	CauseKeyGone  AuditCause = "key_gone" // the key that owned it was deleted
	CauseRefused  AuditCause = "refused"  // the Runtime refused a network, which was withdrawn or closed
	CauseLost     AuditCause = "lost"     // the Runtime no longer has the sandbox
	CauseRecovery AuditCause = "recovery" // Reconcile ended an unfinished pause or resume
	CauseCeiling  AuditCause = "ceiling"  // a ceiling or a preset changed
	CauseExpired  AuditCause = "expired"  // entries of the network have expired
)

// AuditEntry is one entry or setting of a network.
type AuditEntry struct {
	// Field is the name in the API, such as "allowOut".
	Field string `json:"field"`
	// Value is the entry. For "rules" it is a hostname and a header's name, and
	// for "egressProxy" it is the address.
	Value string `json:"value"`
}

type actorKey struct{}

// WithActor returns a context whose calls of a Service are audited as made by
// actor, such as an API key's ID. Where a team owns sandboxes, a Ref names only the team.
func WithActor(ctx context.Context, actor string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// operation is an audited operation in progress.
type operation struct {
	onAudit func(context.Context, AuditEvent)
	action  AuditAction
	cause   AuditCause
	actor   string
	started time.Time
}

func (s *Service) operation(ctx context.Context, action AuditAction, defaultActor string) operation {
	op := s.backgroundOperation(action, CauseRequest)
	if op.actor, _ = ctx.Value(actorKey{}).(string); op.actor == "" {
		op.actor = defaultActor
	}
	return op
}

func (s *Service) backgroundOperation(action AuditAction, cause AuditCause) operation {
	return operation{onAudit: s.onAudit, action: action, cause: cause, started: time.Now()}
}

func (op operation) record(ctx context.Context, sb *Sandbox, err error) {
	op.recordChange(ctx, sb, network.Config{}, network.Config{}, err)
}

func (op operation) recordChange(ctx context.Context, sb *Sandbox, before, after network.Config, err error) {
	if op.onAudit == nil {
		return
	}
	was, is := settingsOf(before), settingsOf(after)
	op.onAudit(context.WithoutCancel(ctx), AuditEvent{
		Action: op.action, Cause: op.cause, Actor: op.actor, Time: op.started.UTC(), Duration: time.Since(op.started),
		SandboxID: sb.ID, Owner: sb.Owner, Generation: sb.Generation,
		Added: missingFrom(was, is), Removed: missingFrom(is, was), Failed: err != nil,
	})
}

// audit reports the changes that t has stored on no one's request.
func (s *Service) audit(ctx context.Context, sb *Sandbox, t *task) {
	for _, a := range t.audits {
		at := Sandbox{ID: sb.ID, Owner: sb.Owner, Generation: a.generation}
		s.backgroundOperation(a.action, a.cause).recordChange(ctx, &at, a.before, a.after, nil)
	}
	t.audits = nil
}

// setting is an entry, with the details that are compared but never shown.
type setting struct {
	AuditEntry
	hidden string
}

func settingsOf(c network.Config) (settings []setting) {
	add := func(field string, values ...string) {
		for _, value := range values {
			settings = append(settings, setting{AuditEntry: AuditEntry{field, value}})
		}
	}
	if c.AllowInternetAccess != nil {
		add("allowInternetAccess", strconv.FormatBool(*c.AllowInternetAccess))
	}
	add("allowOut", c.Egress.AllowOut...)
	add("denyOut", c.Egress.DenyOut...)
	add("dnsServers", c.Egress.DNSServers...)
	if c.Egress.DNSServers != nil && len(c.Egress.DNSServers) == 0 {
		add("dnsServers", "none")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Egress.Rules)) {
		for _, rule := range c.Egress.Rules[name] {
			if rule.Transform == nil {
				continue
			}
			for _, header := range slices.Sorted(maps.Keys(rule.Transform.Headers)) {
				settings = append(settings, setting{AuditEntry{"rules", name + " " + header}, rule.Transform.Headers[header].Reveal()})
			}
		}
	}
	if proxy := c.Egress.Proxy; proxy != nil {
		whole, _ := json.Marshal(proxy) // a Proxy always encodes
		settings = append(settings, setting{AuditEntry{"egressProxy", proxy.Address}, string(whole)})
	}
	if c.Ingress.AllowPublicTraffic != nil {
		add("allowPublicTraffic", strconv.FormatBool(*c.Ingress.AllowPublicTraffic))
	}
	if c.Ingress.MaskRequestHost != "" {
		add("maskRequestHost", c.Ingress.MaskRequestHost)
	}
	for _, port := range c.Ingress.HTTPSPorts {
		add("httpsPorts", strconv.Itoa(port))
	}
	return settings
}

// missingFrom returns the entries of candidates that known lacks, each once.
func missingFrom(known, candidates []setting) (missing []AuditEntry) {
	seen := make(map[setting]bool, len(known))
	for _, s := range known {
		seen[s] = true
	}
	for _, s := range candidates {
		if !seen[s] {
			seen[s], missing = true, append(missing, s.AuditEntry)
		}
	}
	return missing
}
