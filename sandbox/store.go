package sandbox

import (
	"context"
	"iter"
	"time"
)

// Store keeps records. It should keep each Sandbox's whole JSON, so that the
// fields of later versions survive, beside the few that it searches by. It must
// be safe for concurrent use, and share no memory with its callers. It will
// never gain a method. Package sandboxtest checks an implementation.
type Store interface {
	// Create adds a record and returns its Version, or ErrExists.
	Create(ctx context.Context, sb Sandbox) (version string, err error)
	// Get returns the latest record, never one from a stale cache. It returns
	// ErrNotFound only if there surely is none.
	Get(ctx context.Context, id string) (Sandbox, error)
	// Update replaces a record if sb.Version is its latest, and returns the new
	// Version. Otherwise it returns ErrConflict, or ErrNotFound. A Version is
	// never used twice for one ID, even after a Delete. Owner and StartedAt
	// never change.
	Update(ctx context.Context, sb Sandbox) (version string, err error)
	// Delete removes a record, and returns nil if there is none.
	Delete(ctx context.Context, id string) error
	// List yields the records that s selects, in every state, reading only as
	// far as the caller does. The caller may use the Store meanwhile. After an
	// error it may go on with the next record, or end.
	List(ctx context.Context, s Scan) iter.Seq2[Sandbox, error]
}

// Scan selects records from a Store. The zero value selects all, newest first.
// It will never gain a field that a Store has to heed.
type Scan struct {
	// Owner, if set, selects one owner's.
	Owner string
	// OldestFirst reverses the order, which is that of [Cursor.Compare].
	OldestFirst bool
	// After, if set, selects those that come after it in the order of the scan.
	After Cursor

	// DueBy, if set, selects those whose DueAt is set and no later, in any
	// order. The other fields are then zero.
	DueBy time.Time
}
