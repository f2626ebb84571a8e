package sandbox

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"
)

// Query selects sandboxes. Each filter that is set must match.
type Query struct {
	// Owner is required, unless AnyOwner is set for the platform's own use.
	Owner    string
	AnyOwner bool

	// States are those to list. Stopping is never listed, and Starting only for HandlePrefix.
	States []State
	// Metadata are pairs that a sandbox must have.
	Metadata map[string]string
	// Template is a template's ID or alias.
	Template string
	// HandlePrefix is the start of Instance.Handle. A Runtime that begins each
	// handle with a node's name can list that node's sandboxes with it. The list also
	// has every sandbox that is starting or resuming, since any node may be getting it.
	HandlePrefix string
	// StartedAfter drops the sandboxes that started earlier.
	StartedAfter time.Time

	// OldestFirst reverses the order.
	OldestFirst bool
	// After continues a list after the sandbox whose Cursor it is.
	After Cursor
}

// List yields sandboxes, newest first, reading only as far as the caller does.
//
// For a record that it cannot read, List yields ErrUnreadable and goes on. That
// error comes with a Sandbox that has only ID, Owner and StartedAt, if the Store
// knows them. A record whose JSON is damaged matches every filter but the owner
// and StartedAfter.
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
			switch err = checkStored(&sb, err); {
			case sb.ID == "": // an error about no known record
			case !q.OldestFirst && sb.StartedAt.Before(q.StartedAfter):
				return
			case !q.matches(&sb):
				continue
			case err == nil:
				err = s.sealer.open(&sb)
			}
			if err != nil {
				sb = Sandbox{ID: sb.ID, Owner: sb.Owner, StartedAt: sb.StartedAt}
			}
			if !yield(sb.asOf(now()), err) {
				return
			}
		}
	}
}

func (q *Query) matches(sb *Sandbox) bool {
	arriving := q.HandlePrefix != "" && (sb.State == Starting || sb.State == Resuming)
	switch {
	case !sb.visible() && !arriving,
		!q.AnyOwner && sb.Owner != q.Owner, // checked here too, so that no Store can forget it
		sb.StartedAt.Before(q.StartedAfter):
		return false
	case sb.damaged():
		return true
	case !strings.HasPrefix(sb.Instance.Handle, q.HandlePrefix) && !arriving,
		len(q.States) > 0 && !slices.Contains(q.States, sb.State),
		q.Template != "" && q.Template != sb.TemplateID && q.Template != sb.Instance.Alias:
		return false
	}
	for key, want := range q.Metadata {
		if value, ok := sb.Metadata[key]; !ok || value != want {
			return false
		}
	}
	return true
}
