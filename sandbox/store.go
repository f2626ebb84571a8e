package sandbox

import (
	"context"
	"iter"
	"time"
)

// Store keeps records. It should keep each Sandbox's whole JSON, so that the
// fields of later versions survive, beside the few that it searches by. It must
// be safe for concurrent use, and share no memory with its callers. Package
// sandboxtest checks an implementation.
//
// For a record whose JSON it cannot decode, Get and List return an error that
// wraps ErrUnreadable, and with it a Sandbox that holds what the Store knows
// without the JSON: ID, Owner, StartedAt, DueAt and Version, and Format if the
// JSON still shows it. List then goes on with the next record. With those fields
// the Service hides the record from other owners, and can still kill the sandbox.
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
	// far as the caller does. The caller may use the Store meanwhile. After any
	// error but ErrUnreadable it may go on with the next record, or end.
	List(ctx context.Context, s Scan) iter.Seq2[Sandbox, error]

	// OwnsAtLeast reports whether owner has n or more records, not counting those
	// with Recovery.Stopped set. n is positive. The count is never stale.
	OwnsAtLeast(ctx context.Context, owner string, n int) (bool, error)
	// Owners returns the next limit owners that have a record, or fewer only at the
	// end. The order is the Store's own, and never changes. after is empty at the
	// start, and otherwise an earlier result, which may have no record by now.
	Owners(ctx context.Context, after string, limit int) ([]string, error)
}

// Scan selects records from a Store. The zero value selects all, newest first.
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
