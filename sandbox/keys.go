package sandbox

import (
	"context"
	"fmt"
)

const (
	defaultKeyChecksPerSecond = 25
	// recordsPerKeyCheck paces the sweep when it has to read records.
	recordsPerKeyCheck = 10
)

// KeyDeleted removes the sandboxes that a deleted API key owns. Call it after the
// key has been deleted. It does nothing if teams own sandboxes, or if
// Options.KeyExists still finds the key.
//
// KeyDeleted first records all the sandboxes as stopping, even if ctx ends
// meanwhile. It then stops them, and leaves to Run or Reconcile those that fail
// to stop, or that it has not reached when ctx ends.
func (s *Service) KeyDeleted(ctx context.Context, keyID string) error {
	if s.keyExists == nil || keyID == "" {
		return nil
	}
	return s.pass(ctx, s.reconcileOne, func(b *batch) {
		ctx, cancel := s.detach(ctx)
		defer cancel()
		(&keySweep{Service: s, batch: b}).removeIfKeyGone(ctx, keyID)
	})
}

// keySweep visits the owners of sandboxes, to find keys that were deleted
// without a call of KeyDeleted.
type keySweep struct {
	*Service
	batch *batch

	afterOwner string
	// extraRecords counts the records that were read only to find nothing to
	// remove. Later steps are skipped to make up for them.
	extraRecords int
}

// step checks one second's share of the keys.
func (k *keySweep) step(ctx context.Context) {
	if share := k.keyChecksPerSecond * recordsPerKeyCheck; k.extraRecords >= share {
		k.extraRecords -= share
		return
	}
	owners, _ := k.nextOwners(ctx, k.keyChecksPerSecond)
	for _, owner := range owners {
		k.check(ctx, owner)
	}
}

// all checks every key once.
func (k *keySweep) all(ctx context.Context) {
	const pageSize = 1000
	for more := true; more && ctx.Err() == nil; {
		var owners []string
		owners, more = k.nextOwners(ctx, pageSize)
		for _, owner := range owners {
			k.check(ctx, owner)
		}
	}
}

// nextOwners returns up to limit owners. After the last, it starts over.
func (k *keySweep) nextOwners(ctx context.Context, limit int) (owners []string, more bool) {
	owners, err := k.store.Owners(ctx, k.afterOwner, limit)
	switch {
	case err != nil:
		k.batch.report("", storeError(err))
		return nil, false
	case len(owners) < limit:
		k.afterOwner = ""
		return owners, false
	}
	k.afterOwner = owners[len(owners)-1]
	return owners, true
}

// mayBeOwnedByKey is also true of a damaged record, whose KeyID is lost.
func (sb *Sandbox) mayBeOwnedByKey() bool { return sb.KeyID == sb.Owner || sb.damaged() }

// check reads no record of an owner whose key exists.
func (k *keySweep) check(ctx context.Context, owner string) {
	if ctx.Err() != nil {
		return
	}
	// An error may only mean that the owner is a team, which its records will show.
	if exists, err := k.keyExists(ctx, owner); err != nil || !exists {
		k.removeIfKeyGone(ctx, owner)
	}
}

// removeIfKeyGone asks about a key only after it has seen the key's sandboxes. In
// the other order, a key and a sandbox made in between would look like an orphan.
func (k *keySweep) removeIfKeyGone(ctx context.Context, keyID string) {
	ids := k.ownedByKey(ctx, keyID)
	if len(ids) == 0 {
		return
	}
	if exists, err := k.keyExists(ctx, keyID); err != nil {
		k.extraRecords += len(ids)
		k.batch.report("", fmt.Errorf("check API key %s: %w", keyID, err))
		return
	} else if exists {
		return
	}
	for _, id := range ids {
		if ctx.Err() != nil {
			return
		}
		op := k.backgroundOperation(AuditKill, CauseKeyGone)
		held, err := k.writeDetached(ctx, Ref{Owner: keyID, ID: id}, killChange{keyGone: true}, k.newTask(nil))
		if err == nil {
			op.record(ctx, &held, nil)
			k.scheduler.submit(dueJob(&held, now(), k.batch))
		} else if !isNotFound(err) {
			k.batch.report(id, fmt.Errorf("reconcile %s: %w", id, err))
		}
	}
}

// ownedByKey returns the IDs of a key's sandboxes. It leaves out those that are
// starting: their creator checks the key.
func (k *keySweep) ownedByKey(ctx context.Context, keyID string) []string {
	var ids, damaged []string
	isTeam := false
	for sb, err := range k.store.List(ctx, Scan{Owner: keyID}) {
		switch err = checkStored(&sb, err); {
		case sb.ID == "":
			k.batch.report("", err)
		case !sb.mayBeOwnedByKey():
			isTeam = true
			k.extraRecords++
		case sb.damaged():
			damaged = append(damaged, sb.ID)
		case sb.visible():
			ids = append(ids, sb.ID)
		}
	}
	if isTeam {
		return ids
	}
	return append(ids, damaged...)
}
