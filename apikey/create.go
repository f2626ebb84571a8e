package apikey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/internal/quote"
)

// maxYear is the last year that RFC 3339 can express.
const maxYear = 9999

// Spec describes a key to create.
type Spec struct {
	// Team is required.
	Team string
	Name string
	// Scope limits what the key may do. Empty means full access to the team.
	Scope Scope
	// ExpiresAt, if set, must be in the future. From then on, the key counts as deleted.
	ExpiresAt time.Time

	// Caller is the key that asks for the new one, or nil if the host itself asks.
	// It must be allowed to manage Team. If it expires, ExpiresAt defaults to its
	// expiry and cannot be later, so that no key outlives itself through another.
	Caller *Key
	// Actor is who asks for the key, such as a user's name. It goes only into the
	// AuditEvent. Empty means the ID of Caller.
	Actor string
}

// SpecError is the error of Create for an invalid Scope or ExpiresAt.
type SpecError struct {
	// Field is the name in a Key's JSON: "scope" or "expiresAt".
	Field string
	// Message gives the value and a fix. It is safe to show to a client.
	Message string
}

// Error names the field, the value and a fix.
func (e *SpecError) Error() string { return "apikey: " + e.Field + " " + e.Message }

// Create creates a key. The token is returned only this once. Create returns a
// *LimitError if the team is at its limit, ErrForbidden if Spec.Caller may not
// manage the team, and a *SpecError for an invalid Scope or ExpiresAt.
func (s *Service) Create(ctx context.Context, spec Spec) (key Key, token string, err error) {
	if spec, err = spec.checked(); err != nil {
		return Key{}, "", err
	}
	token = NewToken()
	key = Key{
		ID: newUUID(), Team: spec.Team, Name: spec.Name, Hash: Hash(token), Mask: maskOf(token),
		CreatedAt: storedTime(time.Now()), Scope: spec.Scope, ExpiresAt: storedTime(spec.ExpiresAt),
	}
	key.Format = key.lowestFormat()
	if err := s.insert(ctx, key); err != nil {
		return Key{}, "", err
	}
	if err := s.confirmRestrictions(ctx, key); err != nil {
		// Nobody has the token, so the record is harmless if this fails too.
		_ = detached(ctx, func(ctx context.Context) error { return s.store.Delete(ctx, key.ID) })
		return Key{}, "", err
	}
	s.audit(ctx, AuditCreate, spec.Actor, key)
	return key, token, nil
}

// checked validates spec, and fills in the defaults that come from its Caller.
func (spec Spec) checked() (Spec, error) {
	var caller Key
	if spec.Caller != nil {
		caller = *spec.Caller
	}
	badExpiry := func(problem string) error {
		return &SpecError{Field: "expiresAt", Message: "is " + spec.ExpiresAt.Format(time.RFC3339Nano) + ", " + problem}
	}
	switch now := time.Now(); {
	case spec.Team == "":
		return spec, errors.New("apikey: Spec.Team is empty; name the team that owns the key")
	case spec.Caller != nil && !caller.MayManage(spec.Team):
		return spec, errMayNotManage
	case caller.expired():
		return spec, fmt.Errorf("the calling key has expired: %w", ErrInvalid)
	case !spec.Scope.known():
		return spec, &SpecError{Field: "scope", Message: fmt.Sprintf("is %s; write %q, or leave it out for a full key", quote.Short(string(spec.Scope)), ScopeSandboxes)}
	case spec.ExpiresAt.IsZero():
		spec.ExpiresAt = caller.ExpiresAt
	case !spec.ExpiresAt.After(now):
		return spec, badExpiry("which has passed; give a time after " + now.UTC().Format(time.RFC3339))
	case !caller.ExpiresAt.IsZero() && storedTime(spec.ExpiresAt).After(caller.ExpiresAt):
		return spec, badExpiry("after the calling key expires; give " + caller.ExpiresAt.Format(time.RFC3339Nano) + " or earlier")
	case spec.ExpiresAt.UTC().Year() > maxYear:
		return spec, badExpiry("after the year 9999 in UTC; leave it out for a key that never expires")
	}
	spec.Actor = cmp.Or(spec.Actor, caller.ID)
	return spec, nil
}

// confirmRestrictions reads a restricted key back. A Store that keeps only the
// fields that it knows would turn the key into a full one.
func (s *Service) confirmRestrictions(ctx context.Context, key Key) error {
	if key.Format == plainFormat {
		return nil
	}
	stored, err := s.store.Get(ctx, key.ID)
	if err != nil {
		return unavailable(err)
	}
	if stored.Format != key.Format || stored.Scope != key.Scope || !stored.ExpiresAt.Equal(key.ExpiresAt) {
		return fmt.Errorf("apikey: the Store does not keep a key's Format, Scope and ExpiresAt; store each Key's whole JSON: %w", errors.ErrUnsupported)
	}
	return nil
}
