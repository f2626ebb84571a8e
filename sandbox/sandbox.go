package sandbox

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// State is where a sandbox is in its life. Later versions may add more.
type State string

// The states. Running and Paused are stable; the others are transitions.
const (
	Starting State = "starting"
	Running  State = "running"
	Pausing  State = "pausing"
	Paused   State = "paused"
	Resuming State = "resuming"
	Stopping State = "stopping"
)

// Sandbox is the record of one sandbox. Its JSON is a stored form that every
// later version reads, and holds secrets in clear unless they are sealed.
type Sandbox struct {
	// Format is the version of the record's JSON. The Service writes the newest.
	Format int `json:"format"`
	// Version is the Store's own, and changes with every write.
	Version string `json:"-"`

	ID    string `json:"id"`
	Owner string `json:"owner"`
	// KeyID is the API key that created the sandbox, if one did.
	KeyID      string            `json:"keyID,omitzero"`
	TemplateID string            `json:"templateID"`
	Metadata   map[string]string `json:"metadata,omitzero"`
	Lifecycle  Lifecycle         `json:"lifecycle,omitzero"`
	// IAM describes the identity tokens that the host may mint for the sandbox.
	IAM IAM `json:"iam,omitzero"`
	// RequestHash is that of the Spec, or random if that had only an ID.
	RequestHash string `json:"requestHash,omitzero"`

	State State `json:"state"`
	// DiskOnly says that the latest pause or resume is without the memory. A
	// resume that fails does not change it.
	DiskOnly bool     `json:"diskOnly,omitzero"`
	Instance Instance `json:"instance,omitzero"`

	// Network is the network to enforce: under the ceiling, and with presets expanded.
	Network network.Config `json:"network,omitzero"`
	// Requested is nil if Network is just what the owner wrote. See [Sandbox.RequestedNetwork].
	Requested *Requested `json:"requested,omitzero"`
	// Generation starts at 1 and rises with each update of Network.
	Generation int64 `json:"generation"`
	// AppliedGeneration is a generation that the Runtime is known to have taken.
	AppliedGeneration int64 `json:"appliedGeneration"`

	// StartedAt is when the sandbox was created, and never changes. Like the
	// other times, it is in whole microseconds.
	StartedAt time.Time `json:"startedAt"`
	// EndAt is when a running sandbox times out.
	EndAt time.Time `json:"endAt"`
	// DueAt is when Reconcile next has work here. Zero means never.
	DueAt time.Time `json:"dueAt,omitzero"`
	// Recovery is for the Service's own use.
	Recovery Recovery `json:"recovery,omitzero"`

	// Sealed holds the header rules, proxy password, agent token and fallbacks,
	// encrypted, in place of their fields. Only a Store sees it set.
	Sealed []byte `json:"sealed,omitzero"`
}

// Lifecycle says what happens when a sandbox times out. By default it is killed.
type Lifecycle struct {
	// AutoPause pauses it instead.
	AutoPause bool `json:"autoPause,omitzero"`
	// DiskOnly makes that pause drop the memory.
	DiskOnly bool `json:"diskOnly,omitzero"`
	// AutoResume asks the platform to resume it when traffic arrives.
	AutoResume bool `json:"autoResume,omitzero"`
}

// Instance is what a Runtime says of a sandbox that it runs. All is optional.
type Instance struct {
	// Handle is the Runtime's own note, such as a node and a VM. No client sees it.
	Handle string `json:"handle,omitzero"`
	// Domain is the base of the sandbox's URLs.
	Domain string `json:"domain,omitzero"`
	// Alias is another name of the template.
	Alias string `json:"alias,omitzero"`
	// EnvdVersion and EnvdToken are those of E2B's agent in the sandbox.
	EnvdVersion string         `json:"envdVersion,omitzero"`
	EnvdToken   network.Secret `json:"envdToken,omitzero"`
	CPUCount    int            `json:"cpuCount,omitzero"`
	MemoryMB    int            `json:"memoryMB,omitzero"`
	DiskSizeMB  int            `json:"diskSizeMB,omitzero"`
}

// Spec describes a sandbox to create. A Runtime can send it to a node as JSON,
// which has every field but the functions, and holds secrets in clear.
type Spec struct {
	// Owner, TemplateID and a positive Timeout are required.
	Owner      string        `json:"owner"`
	TemplateID string        `json:"templateID"`
	Timeout    time.Duration `json:"timeout"`

	// KeyID is the API key that makes the request, if one does.
	KeyID     string            `json:"keyID,omitzero"`
	Metadata  map[string]string `json:"metadata,omitzero"`
	Lifecycle Lifecycle         `json:"lifecycle,omitzero"`
	Network   network.Config    `json:"network,omitzero"`
	// IAM is stored in the record. Package e2bhttp also leaves its JSON in Extra.
	IAM IAM `json:"iam,omitzero"`

	// Env holds environment variables. It reaches the Runtime and is not stored.
	Env map[string]network.Secret `json:"env,omitzero"`
	// Extra holds the JSON text of each field of the request that this library
	// does not interpret, such as "mcp" and "volumeMounts". It reaches the
	// Runtime and is not stored.
	Extra map[string]network.Secret `json:"extra,omitzero"`

	// ID, if set, is used in place of a random one. It stays taken for twice
	// Options.Timeout after a kill, while calls for the old sandbox may be in
	// flight. A later sandbox with the same ID gets a new traffic token.
	ID string `json:"id,omitzero"`
	// RequestHash, with an ID, makes the create safe to repeat: if the owner has
	// a sandbox with both, Create returns that one, or ErrConflict while it is
	// starting. That holds until shortly after the sandbox has been removed, but
	// the result then lacks the metadata, IAM and outbound settings.
	RequestHash string `json:"requestHash,omitzero"`

	// Confirm, if set, is called after the sandbox has started and before its
	// record says so. An error removes the sandbox. See apikey.Fence.Pin.
	Confirm func(context.Context) error `json:"-"`
	// OnAdmit, if set, is called once before Create returns a sandbox, with the network's
	// warnings. A repeat whose network would no longer be admitted does not call it.
	OnAdmit func(network.Admission) `json:"-"`
}

// Ref names a sandbox and who asks for it. Another owner's is ErrNotFound.
type Ref struct {
	Owner, ID string
	// AnyOwner lifts that check, for the platform's own use.
	AnyOwner bool
}

// Cursor is a sandbox's place in a list. The zero value is before the first.
type Cursor struct {
	StartedAt time.Time
	ID        string
}

// Cursor returns the place of sb in a list.
func (sb Sandbox) Cursor() Cursor { return Cursor{StartedAt: sb.StartedAt, ID: sb.ID} }

// Compare orders cursors from oldest to newest: by StartedAt, then by the bytes of ID.
func (c Cursor) Compare(other Cursor) int {
	if order := c.StartedAt.Compare(other.StartedAt); order != 0 {
		return order
	}
	return cmp.Compare(c.ID, other.ID)
}

// IsZero reports whether c is before the first sandbox.
func (c Cursor) IsZero() bool { return c.ID == "" && c.StartedAt.IsZero() }

// Clone returns a copy of sb that shares no memory with it.
func (sb Sandbox) Clone() Sandbox {
	sb.Metadata, sb.IAM.Tokens = maps.Clone(sb.Metadata), maps.Clone(sb.IAM.Tokens)
	sb.Network, sb.Requested = sb.Network.Clone(), sb.Requested.clone()
	sb.Recovery.Fallbacks = maps.Clone(sb.Recovery.Fallbacks)
	sb.Sealed = slices.Clone(sb.Sealed)
	return sb
}

// forRuntime returns sb without the fields that only a Store sees.
func (sb Sandbox) forRuntime() Sandbox {
	sb.Recovery, sb.Sealed = Recovery{}, nil
	return sb
}

// visible reports whether callers may know of the sandbox.
func (sb *Sandbox) visible() bool { return sb.State != Starting && sb.State != Stopping }

// LogValue logs sb without its secrets.
func (sb Sandbox) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("id", sb.ID), slog.String("owner", sb.Owner), slog.String("templateID", sb.TemplateID),
		slog.String("state", string(sb.State)), slog.Int64("generation", sb.Generation), slog.Any("network", sb.Network),
	)
}

// LogValue logs r without its fallbacks, which hold secrets.
func (r Recovery) LogValue() slog.Value {
	return slog.GroupValue(slog.Int("failures", r.Failures), slog.Int("fallbacks", len(r.Fallbacks)), slog.Bool("stopped", r.Stopped))
}

// LogValue logs i without its token.
func (i Instance) LogValue() slog.Value {
	return slog.GroupValue(slog.String("handle", i.Handle), slog.String("domain", i.Domain), slog.String("envdVersion", i.EnvdVersion))
}

// LogValue logs s without its secrets.
func (s Spec) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("owner", s.Owner), slog.String("templateID", s.TemplateID),
		slog.Duration("timeout", s.Timeout), slog.Any("network", s.Network),
	)
}
