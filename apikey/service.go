package apikey

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Options configures a Service.
type Options struct {
	_ [0]func() // not comparable, so that fields of any type can be added

	// Store is required.
	Store Store
	// AdminHash, if set, is the [Hash] of a built-in key that may act for every
	// team and cannot be deleted. It is not stored.
	AdminHash string
	// Fence is notified of each deletion. Nil means a new Fence. If its KeyExists
	// is nil, NewService sets it to the Service's Exists.
	Fence *Fence

	// MaxKeysPerTeam limits a team's stored keys. Zero means no limit; see
	// [RecommendedMaxKeysPerTeam]. One Service never exceeds it. With several
	// replicas, a team can exceed it by one key for each other replica. Lowering
	// the limit deletes no key.
	MaxKeysPerTeam int
	// OnAudit, if set, is called for each key that is created or deleted, before
	// Create or Delete returns. It must be safe for concurrent use.
	OnAudit func(context.Context, AuditEvent)
}

// Service creates, checks and deletes keys. It is safe for concurrent use. A
// failure of the Store is reported as ErrUnavailable, never as a bad key.
type Service struct {
	store Store
	fence *Fence
	admin Key // its Hash is empty if there is none

	maxKeysPerTeam int
	creating       teamLocks
	onAudit        func(context.Context, AuditEvent)
}

// NewService checks the options and returns a Service.
func NewService(o Options) (*Service, error) {
	if o.Store == nil {
		return nil, errors.New("apikey: Options.Store is nil; give one, such as NewMemoryStore()")
	}
	if sum, err := hex.DecodeString(o.AdminHash); o.AdminHash != "" && (err != nil || len(sum) != sha256.Size) {
		return nil, errors.New("apikey: Options.AdminHash is not a hash; give Hash(token), not the token")
	}
	if o.AdminHash == Hash("") {
		return nil, errors.New("apikey: Options.AdminHash is the hash of an empty token; check where the token comes from")
	}
	if o.MaxKeysPerTeam < 0 {
		return nil, fmt.Errorf("apikey: Options.MaxKeysPerTeam is %d; give a positive number, or zero for no limit", o.MaxKeysPerTeam)
	}
	s := &Service{store: o.Store, fence: cmp.Or(o.Fence, &Fence{}), maxKeysPerTeam: o.MaxKeysPerTeam, onAudit: o.OnAudit, admin: Key{
		Format: format, ID: AdminID, Team: AdminTeam, Name: "admin", Hash: strings.ToLower(o.AdminHash), CreatedAt: time.Unix(0, 0).UTC(),
	}}
	if s.fence.KeyExists == nil {
		s.fence.KeyExists = s.Exists
	}
	return s, nil
}

// Fence returns the Fence that is notified of this Service's deletions.
func (s *Service) Fence() *Fence { return s.fence }

// Spec describes a key to create.
type Spec struct {
	_ [0]func() // not comparable, so that fields of any type can be added

	// Team is required.
	Team string
	Name string
	// Actor is who asks for the key, such as another key's ID. It goes only into
	// the AuditEvent.
	Actor string
}

// Create creates a key. The token is returned only this once. A team that is at
// its limit gets a *LimitError.
func (s *Service) Create(ctx context.Context, spec Spec) (key Key, token string, err error) {
	if spec.Team == "" {
		return Key{}, "", errors.New("apikey: Spec.Team is empty; name the team that owns the key")
	}
	token = NewToken()
	key = Key{
		Format: format, ID: newUUID(), Team: spec.Team, Name: spec.Name, Hash: Hash(token), Mask: maskOf(token),
		CreatedAt: time.Now().UTC().Truncate(time.Microsecond),
	}
	if err := s.insert(ctx, key); err != nil {
		return Key{}, "", err
	}
	s.audit(ctx, AuditCreate, spec.Actor, key)
	return key, token, nil
}

// Authenticate returns the key of a token, or ErrInvalid.
func (s *Service) Authenticate(ctx context.Context, token string) (Key, error) {
	if token == "" {
		return Key{}, ErrInvalid
	}
	hash := Hash(token)
	if subtle.ConstantTimeCompare([]byte(hash), []byte(s.admin.Hash)) == 1 {
		return s.admin, nil
	}
	key, err := checkFormat(s.store.GetByHash(ctx, hash))
	if errors.Is(err, ErrNotFound) {
		return Key{}, ErrInvalid
	}
	return key, err
}

// Exists asks the Store whether a key exists. An error never means that the key is absent.
func (s *Service) Exists(ctx context.Context, id string) (bool, error) {
	if id == AdminID {
		return true, nil // even if this replica was given no admin key
	}
	_, err := s.store.Get(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	if err == nil || errors.Is(err, ErrUnreadable) {
		return true, nil
	}
	return false, unavailable(err)
}

// List returns a team's keys, oldest first. A key whose record is damaged has only
// its ID and Team.
func (s *Service) List(ctx context.Context, team string) ([]Key, error) {
	keys, err := s.store.List(ctx, team)
	if err != nil {
		return nil, unavailable(err)
	}
	if team == AdminTeam && s.admin.Hash != "" {
		keys = append(keys, s.admin)
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return keys, nil
}

// Delete removes a key on behalf of caller, and notifies the Fence. It returns
// ErrForbidden for the admin key, and for another team's key unless the caller
// is the admin key. Only the caller's ID and Team are read.
func (s *Service) Delete(ctx context.Context, caller Key, id string) error {
	if id == AdminID {
		return fmt.Errorf("the admin key cannot be deleted: %w", ErrForbidden)
	}
	key, err := s.store.Get(ctx, id)
	if err != nil && (!errors.Is(err, ErrUnreadable) || key.ID == "") {
		return unavailable(err)
	}
	if !caller.MayManage(key.Team) {
		return fmt.Errorf("the key belongs to another team: %w", ErrForbidden)
	}
	if _, err := checkFormat(key, nil); err != nil {
		return err
	}
	// Not canceled with the request, because the Fence must learn of every completed delete.
	if err := detached(ctx, func(ctx context.Context) error { return s.store.Delete(ctx, id) }); err != nil {
		return unavailable(err)
	}
	s.fence.Revoke(key.ID)
	s.audit(ctx, AuditDelete, caller.ID, key)
	return nil
}

// MayManage reports whether k may create, list and delete a team's keys: its
// own team's, or any team's if it is the admin key.
func (k Key) MayManage(team string) bool { return k.Team == team || k.ID == AdminID }

// checkFormat rejects a record of a later format, whose unknown fields might restrict the key.
func checkFormat(key Key, err error) (Key, error) {
	if err != nil {
		return Key{}, unavailable(err)
	}
	if key.Format > format {
		return Key{}, fmt.Errorf("apikey: key %s has format %d, and this version reads up to %d; upgrade", key.ID, key.Format, format)
	}
	return key, nil
}

// unavailable wraps a Store's failure in ErrUnavailable. ErrNotFound and
// ErrUnreadable, which are about one key, pass unchanged.
func unavailable(err error) error {
	if err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrUnreadable) || errors.Is(err, ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
