package pgstore

import (
	"context"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/e2bnet/e2bnet/internal/postgres"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	// batchSize fits the API's longest page, plus the row that shows whether more follow.
	batchSize = 128
	// batchBytes ends a batch early, with the record that reaches it.
	batchBytes = 512 << 10
)

// position is a place in an index on a time and an ID.
type position struct {
	micros int64
	id     []byte
}

// List reads in batches, each starting where the previous one ended. It holds no
// connection or snapshot between them.
func (s store) List(ctx context.Context, scan sandbox.Scan) iter.Seq2[sandbox.Sandbox, error] {
	query, filter := queryFor(scan)
	return func(yield func(sandbox.Sandbox, error) bool) {
		for after := startOf(scan); ; {
			batch, err := postgres.Query(ctx, s.db, (*row).columns, query, append([]any{after.micros, after.id}, filter...)...)
			if err != nil {
				yield(sandbox.Sandbox{}, err)
				return
			}
			size := 0
			for i := range batch {
				if size += len(batch[i].record); !yield(batch[i].sandbox()) {
					return
				}
			}
			if len(batch) < batchSize && size < batchBytes {
				return
			}
			last := batch[len(batch)-1]
			if after = (position{last.startedAt, last.id}); !scan.DueBy.IsZero() {
				after.micros = last.dueAt.Int64
			}
		}
	}
}

// queryFor returns a query whose arguments are a position and then filter.
//
// The query gives the planner only one good plan, even if statistics are stale or
// one owner has nearly all rows. The owner is compared as a range, not for
// equality, so that only the owner index provides the order. The limit is a
// subquery, because a planner that expects fewer rows than a constant limit reads
// them all and sorts them.
//
// PostgreSQL knows a large record's length without reading the record.
func queryFor(scan sandbox.Scan) (query string, filter []any) {
	const batch = `SELECT %[1]s FROM (
		SELECT %[1]s, sum(octet_length(record)) OVER (ORDER BY %[3]s%[4]s ROWS UNBOUNDED PRECEDING) AS bytes
		FROM e2bnet_sandboxes WHERE %[2]s ORDER BY %[3]s%[4]s LIMIT (SELECT %[5]d)
	) AS batch WHERE bytes - octet_length(record) < %[6]d ORDER BY %[4]s`
	where, ownerOrder, order := "(started_at, id) > ($1, $2)", "", "started_at, id"
	switch {
	case !scan.DueBy.IsZero():
		where, order, filter = "(due_at, id) > ($1, $2) AND due_at <= $3", "due_at, id", []any{micros(scan.DueBy)}
	case scan.Owner == "" && scan.OldestFirst:
	case scan.Owner == "":
		where, order = "(started_at, id) < ($1, $2)", "started_at DESC, id DESC"
	case scan.OldestFirst:
		where = "(sha256(owner), started_at, id) > (sha256($3), $1, $2) AND sha256(owner) <= sha256($3)"
		ownerOrder, filter = "sha256(owner), ", []any{[]byte(scan.Owner)}
	default:
		where = "(sha256(owner), started_at, id) < (sha256($3), $1, $2) AND sha256(owner) >= sha256($3)"
		ownerOrder, order, filter = "sha256(owner) DESC, ", "started_at DESC, id DESC", []any{[]byte(scan.Owner)}
	}
	return fmt.Sprintf(batch, columns, where, ownerOrder, order, batchSize, batchBytes), filter
}

func ascending(scan sandbox.Scan) bool { return scan.OldestFirst || !scan.DueBy.IsZero() }

func startOf(scan sandbox.Scan) position {
	start := position{micros(scan.After.StartedAt), []byte(scan.After.ID)}
	switch {
	case scan.After.IsZero() && ascending(scan):
		start.micros = math.MinInt64
	case scan.After.IsZero():
		start.micros = math.MaxInt64
	case scan.After.StartedAt.Nanosecond()%1000 != 0:
		// Between two microseconds, which is just before every ID of the later one.
		start = position{start.micros + 1, []byte{}}
	}
	return start
}

// micros rounds down, and does not overflow on an extreme time from a client.
func micros(t time.Time) int64 {
	const maxSeconds = math.MaxInt64/1_000_000 - 1
	return min(max(t.Unix(), -maxSeconds), maxSeconds)*1_000_000 + int64(t.Nanosecond()/1000)
}
