package secret

import (
	"context"
	"errors"
	"fmt"

	"github.com/e2bnet/e2bnet/network"
)

// seal must be called after the record's other fields are set.
func (s *Service) seal(r *Record, value network.Secret) (err error) {
	r.Sealed, err = s.ring.Seal(r.label(), []byte(value.Reveal()))
	return err
}

func (s *Service) open(r *Record) (network.Secret, error) {
	if err := r.checkReadable(); err != nil {
		return network.Secret{}, err
	}
	value, err := s.ring.Open(r.label(), r.Sealed)
	if err != nil {
		return network.Secret{}, fmt.Errorf("%w: %s %w", ErrUnreadable, r.ID, err)
	}
	return network.NewSecret(string(value)), nil
}

// Reseal encrypts with the first of Options.SealKeys each value that another key
// sealed. Versions and times do not change. To rotate, give every replica the new
// key in second place, then in first place, then call Reseal, and drop the old key
// once Reseal returns nil. Reseal continues past a record that it cannot read.
func (s *Service) Reseal(ctx context.Context) error {
	teams, err := s.store.Teams(ctx)
	if err != nil {
		return unavailable(err)
	}
	var first error
	failed := 0
	for _, team := range teams {
		records, err := s.store.List(ctx, team)
		if err != nil {
			return unavailable(err)
		}
		for _, r := range records {
			switch err := s.reseal(ctx, &r); {
			case errors.Is(err, ErrUnavailable):
				return err
			case err != nil && !errors.Is(err, ErrNotFound):
				if failed++; first == nil {
					first = err
				}
			}
		}
	}
	if first != nil {
		return fmt.Errorf("secret: %d records were not resealed; the first: %w", failed, first)
	}
	return nil
}

func (s *Service) reseal(ctx context.Context, listed *Record) error {
	if s.ring.IsCurrent(listed.Sealed) {
		return nil
	}
	_, err := s.change(ctx, listed.Team, listed.ID, func(r *Record) error {
		value, err := s.open(r)
		if err != nil {
			return err
		}
		return s.seal(r, value)
	})
	return err
}
