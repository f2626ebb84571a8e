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

// batchSize holds the API's longest page, and the look beyond it.
const batchSize = 128

// position is a place in an index on a time and an ID.
type position struct {
	micros int64
	id     []byte
}

// List reads in batches, each from where the last one ended, and holds no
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
func queryFor(scan sandbox.Scan) (query string, filter []any) {
	column, beyond, direction, condition := "started_at", "<", "DESC", ""
	if ascending(scan) {
		beyond, direction = ">", "ASC"
	}
	switch {
	case !scan.DueBy.IsZero():
		column, condition, filter = "due_at", "AND due_at <= $3", []any{micros(scan.DueBy)}
	case scan.Owner != "":
		condition, filter = "AND sha256(owner) = sha256($3)", []any{[]byte(scan.Owner)}
	}
	return selectRows + fmt.Sprintf("WHERE (%[1]s, id) %[2]s ($1, $2) %[3]s ORDER BY %[1]s %[4]s, id %[4]s LIMIT %[5]d",
		column, beyond, condition, direction, batchSize), filter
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

// micros rounds down, and does not overflow on a time that a client made up.
func micros(t time.Time) int64 {
	const maxSeconds = math.MaxInt64/1_000_000 - 1
	return min(max(t.Unix(), -maxSeconds), maxSeconds)*1_000_000 + int64(t.Nanosecond()/1000)
}
