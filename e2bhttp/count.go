package e2bhttp

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/sandbox"
)

// X-Total-Running honors the list's filters, so it has to read the records. These
// limits keep the cost of a page bounded.
const (
	maxCounted      = 1000
	maxCountedBytes = 2 << 20
	countTimeout    = time.Second
)

func selectsRunning(query sandbox.Query) bool {
	return len(query.States) == 0 || slices.Contains(query.States, sandbox.Running)
}

// countRunning counts the running sandboxes on all pages of a query. It gives
// up at a limit or an error, because no total is better than a wrong one.
func (h *Handler) countRunning(ctx context.Context, query sandbox.Query) (running int, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	query.After = sandbox.Cursor{}
	matched, size := 0, 0
	for sb, err := range h.sandboxes.List(ctx, query) {
		matched, size = matched+1, size+tenantBytes(&sb)
		if err != nil && !errors.Is(err, sandbox.ErrUnreadable) || matched > maxCounted || size > maxCountedBytes {
			return 0, false
		}
		if sb.State == sandbox.Running {
			running++
		}
	}
	return running, true
}

// tenantBytes estimates the size of the parts of a record that can be large.
func tenantBytes(sb *sandbox.Sandbox) (size int) {
	for key, value := range sb.Metadata {
		size += len(key) + len(value)
	}
	egress := &sb.Network.Egress
	for _, entries := range [][]string{egress.AllowOut, egress.DenyOut} {
		for _, entry := range entries {
			size += len(entry)
		}
	}
	for name, rules := range egress.Rules {
		size += len(name)
		for _, rule := range rules {
			if rule.Transform == nil {
				continue
			}
			for header, value := range rule.Transform.Headers {
				size += len(header) + len(value.Reveal())
			}
		}
	}
	return size
}
