package sandbox

import (
	"context"
	"errors"
	"time"
)

// Reseal rewrites each record whose secrets are in clear, or sealed with any
// but the first of Options.SealKeys. To rotate, give every replica the new key
// in second place, then in first place, then call Reseal, and then drop the old.
func (s *Service) Reseal(ctx context.Context) error {
	var failures failures
	for stored, err := range s.store.List(ctx, Scan{}) {
		if err = storeError(err); err == nil && !s.sealer.isCurrent(&stored) {
			err = s.reseal(ctx, stored.ID)
		}
		failures.add(err)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return failures.err()
}

func (s *Service) reseal(ctx context.Context, id string) error {
	read := func(ctx context.Context) (Sandbox, error) { return s.read(ctx, anyOwner(id)) }
	if _, err := s.edit(ctx, id, read, func(*Sandbox) error { return nil }); !isNotFound(err) {
		return err
	}
	return nil
}

// sealPlainRecords reads each record once, and seals those whose secrets are in clear. It
// leaves the others to Reseal: during a rotation, replicas differ on which key is first.
func (s *Service) sealPlainRecords(b *batch) {
	const recordsPerTick = 250
	ctx, done := context.WithCancel(b.ctx)
	defer done()
	var scan Scan
	s.repeat(ctx, func(ctx context.Context) time.Duration {
		read := 0
		for stored, err := range s.store.List(ctx, scan) {
			if err = storeError(err); err == nil && !stored.stillSealed() && !s.sealer.isCurrent(&stored) {
				err = s.reseal(ctx, stored.ID)
			}
			if err != nil && !errors.Is(err, ErrUnreadable) {
				b.report(stored.ID, err)
				return maxBackoff
			}
			if stored.ID != "" {
				scan.After = stored.Cursor()
			}
			if read++; read == recordsPerTick {
				return tick
			}
		}
		done()
		return 0
	})
}
