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

// batchSize fits the API's longest page, plus the row that shows whether more follow.
const batchSize = 128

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
			for i := range batch {
				if !yield(batch[i].sandbox()) {
					return
				}
			}
			if len(batch) < batchSize {
				return
			}
			last := batch[batchSize-1]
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
func queryFor(scan sandbox.Scan) (query string, filter []any) {
	var clauses string
	switch {
	case !scan.DueBy.IsZero():
		clauses, filter = "(due_at, id) > ($1, $2) AND due_at <= $3 ORDER BY due_at, id", []any{micros(scan.DueBy)}
	case scan.Owner == "" && scan.OldestFirst:
		clauses = "(started_at, id) > ($1, $2) ORDER BY started_at, id"
	case scan.Owner == "":
		clauses = "(started_at, id) < ($1, $2) ORDER BY started_at DESC, id DESC"
	case scan.OldestFirst:
		clauses, filter = `(sha256(owner), started_at, id) > (sha256($3), $1, $2) AND sha256(owner) <= sha256($3)
			ORDER BY sha256(owner), started_at, id`, []any{[]byte(scan.Owner)}
	default:
		clauses, filter = `(sha256(owner), started_at, id) < (sha256($3), $1, $2) AND sha256(owner) >= sha256($3)
			ORDER BY sha256(owner) DESC, started_at DESC, id DESC`, []any{[]byte(scan.Owner)}
	}
	return fmt.Sprintf("%sWHERE %s LIMIT (SELECT %d)", selectRows, clauses, batchSize), filter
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
