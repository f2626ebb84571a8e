package e2bhttp

import (
	"context"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/internal/wire"
	"github.com/e2bnet/e2bnet/sandbox"
)

// A Store cannot count, so X-Total-Running has to read the records. These
// limits keep the cost of a page bounded.
const (
	maxCounted   = 1000
	countTimeout = time.Second
)

func selectsRunning(query sandbox.Query) bool {
	return len(query.States) == 0 || slices.Contains(query.States, sandbox.Running)
}

func runningIn(page []wire.ListItem) (running int) {
	for i := range page {
		if page[i].State == sandbox.Running {
			running++
		}
	}
	return running
}

// countRunning counts the running sandboxes on all pages of a query. It gives
// up at a limit or an error, because no total is better than a wrong one.
func (h *Handler) countRunning(ctx context.Context, query sandbox.Query) (running int, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	query.After = sandbox.Cursor{}
	matched := 0
	for sb, err := range h.sandboxes.List(ctx, query) {
		if matched++; err != nil || matched > maxCounted {
			return 0, false
		}
		if sb.State == sandbox.Running {
			running++
		}
	}
	return running, true
}
