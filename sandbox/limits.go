package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// Limits bounds what one owner can use. A zero field means the value in
// [RecommendedLimits], and -1 means no limit. A request above a limit gets a
// *network.ValidationError with network.CodeLimit. Over HTTP that is a 400, which
// no SDK retries. Lowering a limit removes nothing.
type Limits struct {
	// MaxMetadataBytes limits the total length of a sandbox's metadata keys and values.
	MaxMetadataBytes int
	// MaxMetadataEntries limits the number of a sandbox's metadata keys.
	MaxMetadataEntries int
	// MaxSandboxesPerOwner counts sandboxes in every state, until they have
	// stopped. One Service never exceeds it. With several replicas, an owner can
	// exceed it by the creates that the other replicas are counting at that
	// moment.
	MaxSandboxesPerOwner int
	// MaxTimeout limits the timeout of Create, SetTimeout, ExtendTimeout and
	// Resume. It counts from each call, so it does not limit a sandbox's lifetime.
	MaxTimeout time.Duration
}

const noLimit = -1

// RecommendedLimits returns the default limits, which are far above ordinary use: 32 KiB of
// metadata in 256 entries, 2,000 sandboxes for each owner, and 30 days.
func RecommendedLimits() Limits {
	return Limits{MaxMetadataBytes: 32 << 10, MaxMetadataEntries: 256, MaxSandboxesPerOwner: 2000, MaxTimeout: 30 * 24 * time.Hour}
}

func (l Limits) valid() bool {
	return min(l.MaxMetadataBytes, l.MaxMetadataEntries, l.MaxSandboxesPerOwner) >= noLimit && l.MaxTimeout >= noLimit
}

func (l Limits) withDefaults() Limits {
	recommended := RecommendedLimits()
	return Limits{
		MaxMetadataBytes:     cmp.Or(l.MaxMetadataBytes, recommended.MaxMetadataBytes),
		MaxMetadataEntries:   cmp.Or(l.MaxMetadataEntries, recommended.MaxMetadataEntries),
		MaxSandboxesPerOwner: cmp.Or(l.MaxSandboxesPerOwner, recommended.MaxSandboxesPerOwner),
		MaxTimeout:           cmp.Or(l.MaxTimeout, recommended.MaxTimeout),
	}
}

func (l Limits) checkTimeout(timeout time.Duration) error {
	switch longest := l.MaxTimeout; {
	case timeout < 0:
		return invalid("timeout", network.CodeInvalid, "%v is negative; give the time from now", timeout)
	case longest > 0 && timeout > longest:
		return invalid("timeout", network.CodeLimit,
			"is %v, and the limit is %v; give at most %d seconds, and extend the timeout later", timeout, longest, longest/time.Second)
	}
	return nil
}

func (l Limits) checkMetadata(metadata map[string]string) error {
	if l.MaxMetadataEntries > 0 && len(metadata) > l.MaxMetadataEntries {
		return invalid("metadata", network.CodeLimit, "has %d entries, and the limit is %d; send fewer", len(metadata), l.MaxMetadataEntries)
	}
	if l.MaxMetadataBytes == noLimit {
		return nil
	}
	if size := metadataBytes(metadata); size > l.MaxMetadataBytes {
		return invalid("metadata", network.CodeLimit,
			"has %d bytes of keys and values, and the limit is %d; keep large values in a file in the sandbox", size, l.MaxMetadataBytes)
	}
	return nil
}

func metadataBytes(metadata map[string]string) (size int) {
	for key, value := range metadata {
		size += len(key) + len(value)
	}
	return size
}

// errNearLimit is for a create that fits only if others in flight fail.
var errNearLimit = errors.New("other creates may take the last places")

// admissions counts each owner's creates that may not be in the Store yet.
type admissions struct {
	nearLimit Queue

	mu      sync.Mutex
	byOwner map[string]int
}

// add changes an owner's count, and returns the count from before.
func (a *admissions) add(owner string, delta int) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byOwner == nil {
		a.byOwner = map[string]int{}
	}
	before := a.byOwner[owner]
	if a.byOwner[owner] = before + delta; before+delta == 0 {
		delete(a.byOwner, owner)
	}
	return before
}

// insert adds a new record if its owner has room. Creates run in parallel, and
// are serialized only while they compete for an owner's last places.
func (s *Service) insert(ctx context.Context, sb *Sandbox) error {
	if s.limits.MaxSandboxesPerOwner == noLimit {
		return s.save(ctx, sb, s.store.Create)
	}
	if err := s.tryInsert(ctx, sb); !errors.Is(err, errNearLimit) {
		return err
	}
	return queueError(s.admissions.nearLimit.Do(ctx, sb.Owner, func() error {
		for ; ctx.Err() == nil; sleep(ctx, time.Millisecond) {
			if err := s.tryInsert(ctx, sb); !errors.Is(err, errNearLimit) {
				return err
			}
		}
		return ctx.Err()
	}))
}

func (s *Service) tryInsert(ctx context.Context, sb *Sandbox) error {
	limit, others := s.limits.MaxSandboxesPerOwner, s.admissions.add(sb.Owner, 1)
	defer s.admissions.add(sb.Owner, -1)
	full, err := s.ownsAtLeast(ctx, sb.Owner, limit-others)
	if err == nil && full && others > 0 {
		if full, err = s.ownsAtLeast(ctx, sb.Owner, limit); err == nil && !full {
			return errNearLimit
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("count sandboxes: %w", storeError(err))
	case !full:
		return s.save(ctx, sb, s.store.Create)
	case sb.RequestHash != "": // a repeated create adds nothing, so it needs no room
		if _, err := s.store.Get(ctx, sb.ID); err == nil {
			return ErrExists
		} else if !isNotFound(err) {
			return storeError(err)
		}
	}
	return invalid("", network.CodeLimit, "you have reached the limit of %d sandboxes, running or paused; kill one first", limit)
}

func (s *Service) ownsAtLeast(ctx context.Context, owner string, n int) (bool, error) {
	if n <= 0 {
		return true, nil
	}
	return s.store.OwnsAtLeast(ctx, owner, n)
}
