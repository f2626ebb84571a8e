package sandbox

import (
	"errors"
	"fmt"
)

// latestFormat is the format of a Sandbox's JSON that this version writes. It reads
// every earlier one. A replica leaves a later one alone, so it drops no restriction.
const latestFormat = 3

// damaged reports whether the record's JSON is lost, and with it the state.
func (sb *Sandbox) damaged() bool {
	switch sb.State {
	case Starting, Running, Pausing, Paused, Resuming, Stopping:
		return false
	}
	return true
}

// stillSealed reports whether the Service could not decrypt the record's secrets.
func (sb *Sandbox) stillSealed() bool { return len(sb.Sealed) > 0 }

// removable reports whether enough of an unreadable record is known to end the
// sandbox. A later format is left to the replicas that understand it.
func (sb *Sandbox) removable() bool { return sb.Version != "" && sb.Format <= latestFormat }

// identity returns what a Store knows of a record without its JSON.
func (sb *Sandbox) identity() Sandbox {
	return Sandbox{Format: sb.Format, Version: sb.Version, ID: sb.ID, Owner: sb.Owner, StartedAt: sb.StartedAt, DueAt: sb.DueAt}
}

// checkStored checks a record and the error that a Store returned with it. With
// ErrUnreadable, sb keeps the part that can be trusted.
func checkStored(sb *Sandbox, err error) error {
	switch {
	case errors.Is(err, ErrUnreadable):
		*sb = sb.identity()
		return err
	case err != nil:
		*sb = Sandbox{}
		return storeError(err)
	case sb.Format > latestFormat: // writing it back would drop what this version does not know
		return fmt.Errorf("%w: %s has format %d, and this version reads up to %d; upgrade", ErrUnreadable, sb.ID, sb.Format, latestFormat)
	case sb.damaged():
		*sb = sb.identity()
		return fmt.Errorf("%w: the JSON of %s is damaged", ErrUnreadable, sb.ID)
	case sb.inTransition() && sb.Format < 3: // its deadline is only in DueAt
		sb.Recovery.RetryAt = sb.DueAt
	}
	return nil
}
