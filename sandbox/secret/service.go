package secret

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/internal/seal"
)

const (
	defaultMaxPerTeam    = 100
	defaultMaxValueBytes = 8 << 10
)

var errNoTeam = errors.New("secret: the team is empty; name the team that owns the secret")

// Options configures a Service.
type Options struct {
	// Store is required.
	Store Store
	// SealKeys is required: keys of at least 32 random bytes, the same on every
	// replica. The first key encrypts; any key decrypts. They may be the keys of
	// sandbox.Options.SealKeys. See [Service.Reseal] for rotation.
	SealKeys []network.Secret

	// MaxPerTeam limits a team's secrets. Zero means 100. One Service never exceeds
	// it. With several replicas, a team can exceed it by one for each other replica.
	MaxPerTeam int
	// MaxValueBytes limits each value. Zero means 8,192.
	MaxValueBytes int
}

// Service manages and resolves secrets. It is safe for concurrent use. A failure
// of the Store is reported as ErrUnavailable, never as a missing secret.
type Service struct {
	store         Store
	ring          seal.Ring
	maxPerTeam    int
	maxValueBytes int

	// Both are by team, so that a team uses at most one connection for each.
	writes, reads sandbox.Queue
	cache         cache
}

// NewService checks the options and returns a Service.
func NewService(o Options) (*Service, error) {
	switch {
	case o.Store == nil:
		return nil, errors.New("secret: Options.Store is nil; give one, such as NewMemoryStore()")
	case len(o.SealKeys) == 0:
		return nil, errors.New("secret: Options.SealKeys is empty; make a key with `openssl rand -hex 32`, and give it to every replica")
	case o.MaxPerTeam < 0:
		return nil, fmt.Errorf("secret: Options.MaxPerTeam is %d; give a positive number, or zero for the default", o.MaxPerTeam)
	case o.MaxValueBytes < 0:
		return nil, fmt.Errorf("secret: Options.MaxValueBytes is %d; give a positive number, or zero for the default", o.MaxValueBytes)
	}
	ring, err := seal.NewRing(o.SealKeys)
	if err != nil {
		return nil, fmt.Errorf("secret: %w", err)
	}
	return &Service{
		store: o.Store, ring: ring,
		maxPerTeam: cmp.Or(o.MaxPerTeam, defaultMaxPerTeam), maxValueBytes: cmp.Or(o.MaxValueBytes, defaultMaxValueBytes),
	}, nil
}

// Create adds a secret to a team. It returns ErrExists if the name is taken, and
// ErrLimit if the team is full.
func (s *Service) Create(ctx context.Context, team string, spec Spec) (Info, error) {
	if team == "" {
		return Info{}, errNoTeam
	}
	var invalid problems
	invalid.checkName(spec.Name)
	invalid.checkValue(spec.Value, s.maxValueBytes)
	invalid.checkMetadata(spec.Metadata)
	if err := invalid.err(); err != nil {
		return Info{}, err
	}
	created := now()
	r := Record{Format: format, Team: team, Revision: 1, Info: Info{
		ID: idPrefix + strings.ToLower(rand.Text()), Name: canonical(spec.Name), Version: 1,
		Metadata: maps.Clone(spec.Metadata), CreatedAt: created, UpdatedAt: created,
	}}
	if err := s.seal(&r, spec.Value); err != nil {
		return Info{}, err
	}
	defer s.cache.forget(team, r.Name)
	err := s.writes.Do(ctx, team, func() error {
		switch existing, err := s.store.List(ctx, team); {
		case err != nil:
			return err
		case slices.ContainsFunc(existing, func(other Record) bool { return other.Name == r.Name }):
			return ErrExists
		case len(existing) >= s.maxPerTeam:
			return fmt.Errorf("%w: the limit is %d; delete one first", ErrLimit, s.maxPerTeam)
		}
		return s.store.Create(ctx, r)
	})
	if err != nil {
		return Info{}, unavailable(err)
	}
	return r.Info, nil
}

// Update gives a secret a new value and the next version. Concurrent updates get
// distinct versions. The value is required, so nobody can widen [HostsKey] for a
// value that they do not know. If the old value does not decrypt, its metadata cannot
// be trusted either, and Update returns ErrUnreadable unless spec has HostsKey.
func (s *Service) Update(ctx context.Context, team string, spec Spec) (Info, error) {
	var invalid problems
	invalid.checkValue(spec.Value, s.maxValueBytes)
	invalid.checkMetadata(spec.Metadata)
	if err := invalid.err(); err != nil {
		return Info{}, err
	}
	return s.change(ctx, team, spec.Name, func(r *Record) error {
		r.Version++
		if updated := now(); updated.After(r.UpdatedAt) { // another replica's clock may be ahead
			r.UpdatedAt = updated
		}
		if _, rebinds := spec.Metadata[HostsKey]; !rebinds {
			if _, err := s.open(r); err != nil { // HostsKey may have been edited in the database
				return err
			}
		}
		if spec.Metadata != nil {
			r.Metadata = withBinding(spec.Metadata, r.Metadata)
		}
		if invalid.checkMetadataSize(r.Metadata); len(invalid) > 0 {
			invalid[0].Message += ", counting the " + HostsKey + " that the secret keeps"
			return invalid.err()
		}
		return s.seal(r, spec.Value)
	})
}

// withBinding returns a copy of next, with the HostsKey of old unless next has one.
func withBinding(next, old map[string]string) map[string]string {
	metadata := map[string]string{}
	if list, bound := old[HostsKey]; bound {
		metadata[HostsKey] = list
	}
	maps.Copy(metadata, next)
	return metadata
}

// change edits a record by compare-and-swap.
func (s *Service) change(ctx context.Context, team, idOrName string, edit func(*Record) error) (Info, error) {
	var r Record
	retry := sandbox.Retry{IsConflict: func(err error) bool { return errors.Is(err, ErrConflict) }}
	err := s.writes.Do(ctx, team, func() error {
		return retry.Do(ctx, func(ctx context.Context) (err error) {
			if r, err = s.load(ctx, team, idOrName); err != nil {
				return err
			}
			if err := r.checkReadable(); err != nil {
				return err
			}
			if err := edit(&r); err != nil {
				return err
			}
			r.Revision++
			defer s.cache.forget(team, r.Name) // even after an error, the write may have happened
			return s.store.Update(ctx, r)
		})
	})
	if err != nil {
		return Info{}, unavailable(err)
	}
	return r.Info, nil
}

// Get returns a team's secret by its ID or name.
func (s *Service) Get(ctx context.Context, team, idOrName string) (Info, error) {
	r, err := s.load(ctx, team, idOrName)
	return r.Info, err
}

// List returns a team's secrets, ordered by CreatedAt and then by ID. A secret whose
// record is damaged has only its ID and Name.
func (s *Service) List(ctx context.Context, team string) ([]Info, error) {
	if team == "" {
		return nil, errNoTeam
	}
	records, err := s.store.List(ctx, team)
	if err != nil {
		return nil, unavailable(err)
	}
	var list []Info
	for _, r := range records {
		if r.Team == team {
			list = append(list, r.Info)
		}
	}
	slices.SortFunc(list, func(a, b Info) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return list, nil
}

// Delete removes a team's secret by its ID or name.
func (s *Service) Delete(ctx context.Context, team, idOrName string) error {
	r, err := s.load(ctx, team, idOrName)
	if err != nil {
		return err
	}
	defer s.cache.forget(team, r.Name)
	return unavailable(s.store.Delete(ctx, team, r.ID))
}

func (s *Service) load(ctx context.Context, team, idOrName string) (Record, error) {
	if team == "" {
		return Record{}, errNoTeam
	}
	if idOrName = canonical(idOrName); idOrName == "" {
		return Record{}, ErrNotFound
	}
	r, err := s.store.Get(ctx, team, idOrName)
	if err != nil {
		return Record{}, unavailable(err)
	}
	if r.Team != team { // checked here so that no Store can forget it
		return Record{}, ErrNotFound
	}
	return r, nil
}

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// unavailable wraps a Store's failure in ErrUnavailable. This package's own errors pass unchanged.
func unavailable(err error) error {
	own := []error{ErrNotFound, ErrExists, ErrLimit, ErrConflict, ErrUnreadable, ErrUnavailable, errNoTeam}
	if err == nil || errors.As(err, new(*network.ValidationError)) || slices.ContainsFunc(own, func(target error) bool { return errors.Is(err, target) }) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
