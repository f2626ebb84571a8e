package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// Status is what a Node enforces now. Its maps are by sandbox ID.
type Status struct {
	// InForce has the generation that both the kernel and the gateway took. A
	// sandbox at 0 is closed.
	InForce map[string]int64 `json:"inForce"`
	// Problems says why a sandbox's latest network is not in force, or not saved.
	Problems map[string]string `json:"problems,omitempty"`
}

// Status reports on every sandbox. A closed Node reports nothing as in force.
func (n *Node) Status() Status {
	inForce, err := n.firewall.Generations(context.Background())
	status := Status{InForce: inForce, Problems: map[string]string{}}
	if err != nil {
		status.InForce = map[string]int64{}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, r := range n.records {
		if problem := cmp.Or(r.problem, r.failure, context.Cause(n.healthy), err); problem != nil {
			status.Problems[id] = problem.Error()
		}
	}
	return status
}

// Sync attaches or updates the desired sandboxes, and detaches all others. It is for
// a host that watches its records, or that reconnects. Do not give it a list that was
// read before an Attach, or it detaches that sandbox.
//
// One sandbox's failure stops no other, and is in the Status and not in the error. A
// sandbox whose network is invalid keeps its last valid one, or is attached closed.
func (n *Node) Sync(ctx context.Context, desired []Sandbox) (Status, error) {
	err := n.use(func() error {
		byID := make(map[string]Sandbox, len(desired))
		for i, sb := range desired {
			if _, repeated := byID[sb.ID]; repeated {
				return fmt.Errorf("desired[%d] repeats the ID %s; list each sandbox once", i, quote.Short(sb.ID))
			}
			byID[sb.ID] = sb.clone()
		}
		// First, since a new sandbox may take the place of one that has gone or moved.
		leaving := n.ids(func(r record) bool {
			sb, listed := byID[r.ID]
			return !listed || r.attached && !r.isAt(sb) && sb.Generation >= r.Generation
		})
		n.forEach(ctx, leaving, func(r record) error { return n.remove(ctx, r) })

		var changed []string
		for id, sb := range byID {
			if !n.record(id).isSettledAt(sb) {
				changed = append(changed, id)
			}
		}
		n.forEach(ctx, changed, func(r record) error { return n.reconcile(ctx, r, byID[r.ID]) })
		return context.Cause(ctx)
	})
	if err != nil {
		err = fmt.Errorf("node: sync: %w", err)
	}
	return n.Status(), err
}

// forEach changes several sandboxes at once, so that they share the kernel's work.
func (n *Node) forEach(ctx context.Context, ids []string, change func(record) error) {
	const atOnce = 64
	var changes errgroup.Group
	changes.SetLimit(atOnce)
	for _, id := range ids {
		changes.Go(func() error { return n.withSandbox(ctx, id, change) })
	}
	_ = changes.Wait() // the records have the errors
}

// reconcile is put for a caller that gets no error, and so keeps the error for Status.
func (n *Node) reconcile(ctx context.Context, before record, sb Sandbox) error {
	err := n.put(ctx, before, sb)
	var invalid *network.ValidationError
	if !before.attached && errors.As(err, &invalid) {
		sb.Generation, sb.Network = 0, network.Config{}
		err = errors.Join(err, n.put(ctx, before, sb))
	}
	r := n.record(sb.ID)
	if r.problem = err; errors.Is(r.failure, err) {
		r.problem = nil // the Node tries again, and then forgets the failure
	}
	if r.problem != nil && (before.problem == nil || before.problem.Error() != err.Error()) {
		n.logger.Error("node: a sandbox's network is not in force", "sandbox", r.ID, "err", err)
	}
	n.store(r)
	return err
}
