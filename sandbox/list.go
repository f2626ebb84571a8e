package sandbox

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
)

// Query selects sandboxes. Each filter that is set must match.
type Query struct {
	// Owner is required, unless AnyOwner is set for the platform's own use.
	Owner    string
	AnyOwner bool

	// States are those to list. Starting and Stopping are never listed.
	States []State
	// Metadata are pairs that a sandbox must have.
	Metadata map[string]string
	// Template is a template's ID or alias.
	Template string
	// StartedAfter drops the sandboxes that started earlier.
	StartedAfter time.Time

	// OldestFirst reverses the order.
	OldestFirst bool
	// After continues a list after the sandbox whose Cursor it is.
	After Cursor
}

// List yields sandboxes, newest first, reading only as far as the caller does.
// After an error about one record it may go on with the next.
func (s *Service) List(ctx context.Context, q Query) iter.Seq2[Sandbox, error] {
	return func(yield func(Sandbox, error) bool) {
		scan := Scan{Owner: q.Owner, OldestFirst: q.OldestFirst, After: q.After}
		if q.AnyOwner {
			scan.Owner = ""
		} else if q.Owner == "" {
			yield(Sandbox{}, errors.New("sandbox: Query.Owner is empty; name the owner, or set AnyOwner"))
			return
		}
		if earliest := (Cursor{StartedAt: q.StartedAfter}); q.OldestFirst && earliest.Compare(scan.After) > 0 {
			scan.After = earliest
		}
		for sb, err := range s.store.List(ctx, scan) {
			switch {
			case err != nil:
				err = storeError(err)
			case !q.OldestFirst && sb.StartedAt.Before(q.StartedAfter):
				return
			case !q.matches(&sb):
				continue
			default:
				err = s.open(&sb)
			}
			if err != nil {
				sb = Sandbox{}
			}
			if !yield(sb, err) {
				return
			}
		}
	}
}

func (q *Query) matches(sb *Sandbox) bool {
	switch {
	case !sb.visible(),
		!q.AnyOwner && sb.Owner != q.Owner, // checked here too, so that no Store can forget it
		len(q.States) > 0 && !slices.Contains(q.States, sb.State),
		q.Template != "" && q.Template != sb.TemplateID && q.Template != sb.Instance.Alias,
		sb.StartedAt.Before(q.StartedAfter):
		return false
	}
	for key, want := range q.Metadata {
		if value, ok := sb.Metadata[key]; !ok || value != want {
			return false
		}
	}
	return true
}
