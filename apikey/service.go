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

	"github.com/e2bnet/e2bnet/internal/keylock"
)

// Options configures a Service.
type Options struct {
	// Store is required.
	Store Store
	// AdminHash, if set, is the [Hash] of a built-in key that may act for every
	// team and cannot be deleted. It is not stored.
	AdminHash string
	// Fence is notified of each deletion. Nil means a new Fence. If its KeyExists
	// is nil, NewService sets it to the Service's Exists. A KeyExists of your own
	// must also return false for an expired key.
	Fence *Fence

	// MaxKeysPerTeam limits a team's stored keys. Zero means
	// [RecommendedMaxKeysPerTeam], and -1 means no limit. One Service never exceeds
	// it. With several replicas, a team can exceed it by one key for each other
	// replica. Lowering the limit deletes no key. A team at its limit loses an
	// expired key, if it has one, to make room for a new key.
	MaxKeysPerTeam int
	// OnAudit, if set, is called for each key that is created, renamed or deleted,
	// before that call returns. It must be safe for concurrent use.
	OnAudit func(context.Context, AuditEvent)
}

// Service creates, checks and deletes keys. It is safe for concurrent use. A
// failure of the Store is reported as ErrUnavailable, never as a bad key.
type Service struct {
	store Store
	fence *Fence
	admin Key // its Hash is empty if there is none

	maxKeysPerTeam int
	creating       keylock.Set // by team
	uses           recentUses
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
	if o.MaxKeysPerTeam < noLimit {
		return nil, fmt.Errorf("apikey: Options.MaxKeysPerTeam is %d; give a positive number, zero for the recommended limit, or -1 for none", o.MaxKeysPerTeam)
	}
	limit := cmp.Or(o.MaxKeysPerTeam, RecommendedMaxKeysPerTeam)
	s := &Service{store: o.Store, fence: cmp.Or(o.Fence, &Fence{}), maxKeysPerTeam: limit, onAudit: o.OnAudit, admin: Key{
		Format: plainFormat, ID: AdminID, Team: AdminTeam, Name: "admin", Hash: strings.ToLower(o.AdminHash), CreatedAt: time.Unix(0, 0).UTC(),
	}}
	if s.fence.KeyExists == nil {
		s.fence.KeyExists = s.Exists
	}
	return s, nil
}

// Fence returns the Fence that is notified of this Service's deletions.
func (s *Service) Fence() *Fence { return s.fence }

// Authenticate returns the key of a token. It returns ErrInvalid if there is none,
// or if the key has expired. The caller must honor the key's Scope.
//
// About once a minute for each key, Authenticate stores Key.LastUsed. That write
// delays the call by at most a second, and its failure is ignored.
func (s *Service) Authenticate(ctx context.Context, token string) (Key, error) {
	if token == "" {
		return Key{}, ErrInvalid
	}
	hash := Hash(token)
	if subtle.ConstantTimeCompare([]byte(hash), []byte(s.admin.Hash)) == 1 {
		return s.admin, nil
	}
	key, err := s.store.GetByHash(ctx, hash)
	switch {
	case errors.Is(err, ErrNotFound):
		return Key{}, ErrInvalid
	case err != nil:
		return Key{}, unavailable(err)
	case key.expired():
		return Key{}, fmt.Errorf("%w: it expired at %s", ErrInvalid, key.ExpiresAt.Format(time.RFC3339))
	}
	if err := key.checkRestrictions(); err != nil {
		return Key{}, err
	}
	s.recordUse(ctx, key)
	return key, nil
}

// Exists asks the Store whether a key exists and has not expired. An error never
// means that the key is absent.
func (s *Service) Exists(ctx context.Context, id string) (bool, error) {
	if id == AdminID {
		return true, nil // even if this replica was given no admin key
	}
	key, err := s.store.Get(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	if err == nil || errors.Is(err, ErrUnreadable) {
		return !key.expired(), nil
	}
	return false, unavailable(err)
}

// List returns a team's keys, oldest first, including expired ones. A key whose
// record is damaged has only its ID and Team.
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
// ErrForbidden for the admin key, and for a key that the caller may not manage:
// see [Key.MayManage]. Only the caller's ID, Team and Scope are read.
func (s *Service) Delete(ctx context.Context, caller Key, id string) error {
	if id == AdminID {
		return fmt.Errorf("the admin key cannot be deleted: %w", ErrForbidden)
	}
	key, err := s.store.Get(ctx, id)
	if err != nil && (!errors.Is(err, ErrUnreadable) || key.ID == "") {
		return unavailable(err)
	}
	if err := caller.checkMayChange(key); err != nil {
		return err
	}
	return s.remove(ctx, caller.ID, key)
}

func (s *Service) remove(ctx context.Context, actor string, key Key) error {
	// Not canceled with the request, because the Fence must learn of every completed delete.
	if err := detached(ctx, func(ctx context.Context) error { return s.store.Delete(ctx, key.ID) }); err != nil {
		return unavailable(err)
	}
	s.fence.Revoke(key.ID)
	s.audit(ctx, AuditDelete, actor, key)
	return nil
}

func (k Key) checkMayChange(other Key) error {
	if !k.MayManage(other.Team) {
		return errMayNotManage
	}
	return other.checkFormat()
}

var errMayNotManage = fmt.Errorf("the caller has a scope, or belongs to another team: %w", ErrForbidden)

// unavailable wraps a Store's failure in ErrUnavailable. ErrNotFound and
// ErrUnreadable, which are about one key, pass unchanged.
func unavailable(err error) error {
	if err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrUnreadable) || errors.Is(err, ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
