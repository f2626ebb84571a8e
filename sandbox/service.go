package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

const defaultTimeout = time.Minute

// Options configures a Service.
type Options struct {
	// Store and Runtime are required.
	Store   Store
	Runtime Runtime
	// Profile is what the Runtime enforces. All else is refused.
	Profile network.Profile

	// Pauser, if set, lets sandboxes pause. Without it, Pause returns
	// errors.ErrUnsupported.
	Pauser Pauser
	// SupportsDiskOnly says that the Pauser honors Sandbox.DiskOnly. Otherwise
	// requests to pause or resume without the memory are refused.
	SupportsDiskOnly bool
	// SupportsAutoResume says that the platform honors Lifecycle.AutoResume, by
	// calling Resume when traffic arrives. Otherwise requests for it are refused.
	SupportsAutoResume bool
	// SupportsVolumeMounts and SupportsMCP say that the Runtime reads "volumeMounts"
	// and "mcp" from Spec.Extra. Otherwise a create that has them is refused.
	SupportsVolumeMounts, SupportsMCP bool

	// KeyExists, if set, makes API keys own sandboxes, as on OpenKruise: a sandbox
	// whose Owner is its KeyID is removed once that key is gone. If nil, teams own
	// sandboxes, as on E2B, and the sandboxes outlive their keys. Give it
	// apikey.Service.Exists, or another function that uses no cache.
	KeyExists func(ctx context.Context, keyID string) (bool, error)
	// KeyChecksPerSecond is how many keys Run checks each second, to find those
	// that were deleted without a call of Service.KeyDeleted. Zero means 25, so
	// with 10,000 keys such sandboxes last up to 400 seconds longer. For an owner
	// that is not a key, Run has to read records, and ten count as one check.
	KeyChecksPerSecond int

	// Ceiling, if set, returns the most that a sandbox may reach, or the zero Config
	// for no limit. See [network.Profile.Admit] and [Service.RefreshNetworks].
	// It is given only the ID, Owner, KeyID, TemplateID and Metadata. Each create,
	// update and resume calls it twice, and Run repeats a second call that failed.
	// It must give up when its context ends, after at most 5 seconds. While it fails,
	// creates and resumes fail with ErrUnavailable, and so do updates that would allow more.
	Ceiling func(context.Context, Sandbox) (network.Config, error)

	// Limits bounds what one owner can use. The zero value is RecommendedLimits.
	Limits Limits

	// SealKeys encrypt secrets before the Store sees them. They are required, unless
	// the Store is the one that NewMemoryStore returns, or StoreEncrypts is set. Each
	// has at least 32 random bytes, as `openssl rand -hex 32` prints. The first key
	// encrypts; any key decrypts. See Service.Reseal.
	SealKeys []network.Secret
	// StoreEncrypts says that the Store protects secrets by itself, so that the
	// Service may give them to it in plain text.
	StoreEncrypts bool

	// Timeout limits each step of an operation, such as starting a sandbox.
	// Reconcile takes over a transition after twice as long, so give every
	// replica the same. Zero means one minute.
	Timeout time.Duration
	// Retry handles conflicts with other processes.
	Retry Retry
	// OnEvent receives what an operator may want to count or log. It must be quick
	// and safe for concurrent use, and must not call the Service. If it is nil,
	// failures go to slog.Default.
	OnEvent func(context.Context, Event)
	// OnAudit, if set, receives each create, network change, pause, resume and
	// kill. The rules of OnEvent apply to it too.
	OnAudit func(context.Context, AuditEvent)
}

// Service is the life cycle of sandboxes. It is safe for concurrent use, and
// any number of Services, in any number of processes, may share one Store.
type Service struct {
	platform
	store                         Store
	runtime                       Runtime
	pauser                        Pauser
	autoResume, volumeMounts, mcp bool
	keyExists                     func(context.Context, string) (bool, error)
	ceilingFunc                   func(context.Context, Sandbox) (network.Config, error)
	sealer                        sealer
	timeout                       time.Duration
	retry                         Retry
	onEvent                       func(context.Context, Event)
	onAudit                       func(context.Context, AuditEvent)
	limits                        Limits
	keyChecksPerSecond            int
	queue                         Queue
	admissions                    admissions
	scheduler                     *scheduler
}

// NewService checks the options and returns a Service.
func NewService(o Options) (*Service, error) {
	_, inMemory := o.Store.(*memoryStore)
	switch {
	case o.Store == nil:
		return nil, errors.New("sandbox: Options.Store is nil; give one, such as NewMemoryStore()")
	case o.Runtime == nil:
		return nil, errors.New("sandbox: Options.Runtime is nil; give the platform's, or a fake from package sandboxtest")
	case o.Pauser == nil && (o.SupportsDiskOnly || o.SupportsAutoResume):
		return nil, errors.New("sandbox: Options.SupportsDiskOnly and SupportsAutoResume need a Pauser; give one, or unset them")
	case o.Timeout < 0:
		return nil, fmt.Errorf("sandbox: Options.Timeout is %v; give a positive one, or zero for the default", o.Timeout)
	case o.KeyChecksPerSecond < 0:
		return nil, fmt.Errorf("sandbox: Options.KeyChecksPerSecond is %d; give a positive number, or zero for the default", o.KeyChecksPerSecond)
	case !o.Limits.valid():
		return nil, fmt.Errorf("sandbox: Options.Limits is %+v; give positive limits, zero for the recommended ones, or -1 for none", o.Limits)
	case len(o.SealKeys) == 0 && !o.StoreEncrypts && !inMemory:
		return nil, errors.New("sandbox: Options.SealKeys is empty, so the Store would get header values and passwords in plain text; " +
			"make a key with `openssl rand -hex 32` and give it to every replica, or set Options.StoreEncrypts if the Store encrypts them")
	}
	if err := o.Profile.Validate(network.Config{}); err != nil {
		return nil, fmt.Errorf("sandbox: Options.Profile refuses even an empty network: %w", err)
	}
	sealer, err := newSealer(o.SealKeys)
	if err != nil {
		return nil, err
	}
	timeout := cmp.Or(o.Timeout, defaultTimeout)
	s := &Service{
		platform: platform{profile: o.Profile, canPause: o.Pauser != nil, diskOnly: o.SupportsDiskOnly, hasCeiling: o.Ceiling != nil, lease: 2 * timeout},
		store:    o.Store, runtime: o.Runtime, pauser: o.Pauser, ceilingFunc: o.Ceiling, keyExists: o.KeyExists,
		autoResume: o.SupportsAutoResume, volumeMounts: o.SupportsVolumeMounts, mcp: o.SupportsMCP,
		sealer: sealer, timeout: timeout, retry: o.Retry, onEvent: o.OnEvent, onAudit: o.OnAudit, limits: o.Limits.withDefaults(),
		keyChecksPerSecond: cmp.Or(o.KeyChecksPerSecond, defaultKeyChecksPerSecond), scheduler: newScheduler(),
	}
	if s.pauser == nil {
		s.pauser = noPauser{}
	}
	if s.onEvent == nil {
		s.onEvent = logFailure
	}
	return s, nil
}

// Profile returns what the Service accepts.
func (s *Service) Profile() network.Profile { return s.profile }

// OwnedByKeys reports whether API keys, not teams, own sandboxes: see
// Options.KeyExists.
func (s *Service) OwnedByKeys() bool { return s.keyExists != nil }

// Get returns a sandbox, with its secrets, and without the entries that have expired.
func (s *Service) Get(ctx context.Context, ref Ref) (Sandbox, error) {
	sb, err := s.load(ctx, ref)
	if err == nil && !sb.visible() {
		return Sandbox{}, ErrNotFound
	}
	return sb.asOf(now()), err
}

func invalid(field string, code network.Code, format string, args ...any) error {
	return &network.ValidationError{Problems: []network.Problem{{Field: field, Code: code, Message: fmt.Sprintf(format, args...)}}}
}
