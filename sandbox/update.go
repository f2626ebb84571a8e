package sandbox

import (
	"context"

	"github.com/e2bnet/e2bnet/network"
)

// UpdateOptions qualifies an update of the network.
type UpdateOptions struct {
	// Precondition, if set, sees the latest record on each attempt, and its
	// error ends the update with nothing changed.
	Precondition func(Sandbox) error
	// DryRun ends the update just before its write, and returns the record as it
	// would be. Only the Store or the Runtime could make the real update differ.
	DryRun bool
	// OnAdmit, if set, is called once if the update is admitted, with its warnings
	// and its policy. It must not change what it is given.
	OnAdmit func(network.Admission)
}

// UpdateNetwork admits u, stores it as the next generation, and applies it, even if
// ctx is canceled meanwhile. Success means that the Runtime has taken this network or
// a later one, or that the sandbox is paused. ErrNotApplied means that it is only
// stored. If the Runtime refuses it after that, all traffic is denied.
//
// If the Runtime refuses the network at once, UpdateNetwork returns the Runtime's
// error and restores the previous network, as another generation.
//
// A patch is accepted in every state, and one that changes nothing makes no new
// generation. For any other update, a sandbox that is not running is ErrNotRunning,
// with these exceptions:
//   - During a pause or resume the guest may be running, so an update that
//     denies everything is accepted. Once that transition has failed, any is.
//   - A paused sandbox is updated if its stored network is no longer valid.
func (s *Service) UpdateNetwork(ctx context.Context, ref Ref, u network.Update, o UpdateOptions) (Sandbox, error) {
	op, t := s.operation(ctx, AuditNetwork, ref.Owner), s.newTask(nil)
	var c change = updateChange{u, o.Precondition}
	if o.DryRun {
		c = dryRun{c}
	}
	stored, err := s.writeDetached(ctx, ref, c, t)
	if err != nil {
		return Sandbox{}, err
	}
	update := t.claim.update
	if o.OnAdmit != nil {
		o.OnAdmit(update.admission)
	}
	if o.DryRun || update.generation == 0 {
		return stored, nil
	}
	synced, err := s.sync(ctx, stored, t)
	if op.recordChange(ctx, &stored, update.previous.requested(), stored.RequestedNetwork(), err); err != nil {
		return Sandbox{}, err
	}
	if synced.Generation != stored.Generation && synced.origin() != update.generation {
		return stored, nil // another update has followed
	}
	return synced, nil
}

// dryRun decides on a change, and stores nothing.
type dryRun struct{ change }

func (c dryRun) edit(sb *Sandbox, f *facts) error {
	if err := c.change.edit(sb, f); err != nil {
		return err
	}
	return errUnchanged
}
