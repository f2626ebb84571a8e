package sandbox

import (
	"errors"
	"fmt"

	"github.com/e2bnet/e2bnet/network"
)

// Errors of this package. Test for them with errors.Is. Bad input is a
// *network.ValidationError.
var (
	// ErrNotFound is for a sandbox that is missing, another owner's, still
	// starting or being removed.
	ErrNotFound = errors.New("sandbox not found")
	// ErrExists is for an ID that is taken.
	ErrExists = errors.New("sandbox exists already")
	// ErrConflict is for a change that lost to others, and may be tried again.
	ErrConflict = errors.New("sandbox is being changed by someone else")
	// ErrNotRunning is for a sandbox that is paused, pausing or resuming.
	ErrNotRunning = errors.New("sandbox is not running")
	// ErrNotPaused is for resuming a sandbox that is running.
	ErrNotPaused = errors.New("sandbox is not paused")
	// ErrNotApplied is for a network that is stored, but that the Runtime has
	// not taken. Reconcile goes on trying.
	ErrNotApplied = errors.New("network is stored but not applied")
	// ErrGone is for a Runtime or Pauser to wrap when a guest is gone for good, as
	// after the loss of its machine. The Service then calls Stop, removes the record,
	// and returns ErrNotFound. Do not use it for a node that may only be restarting.
	ErrGone = errors.New("the sandbox's guest is gone for good")
	// ErrRuntime wraps the other failures of the Runtime and the Pauser.
	ErrRuntime = errors.New("the runtime failed")
	// ErrUnavailable wraps every failure of the Store.
	ErrUnavailable = errors.New("sandbox store is unavailable")
	// ErrUnreadable is for a record that is damaged, sealed with a key that the
	// Service lacks, or of a later format. The first two can still be killed, and
	// still expire. The last is left as it is.
	ErrUnreadable = errors.New("sandbox record is unreadable")
)

// runtimeError marks a failure, so that a sentinel error inside it is not
// mistaken for the Service's own.
func runtimeError(verb, id string, cause error) error {
	return fmt.Errorf("%s sandbox %s: %w: %w", verb, id, ErrRuntime, cause)
}

// pauserError passes on ErrNotFound, which is a Pauser's one expected error.
func pauserError(verb, id string, cause error) error {
	if isNotFound(cause) {
		return fmt.Errorf("%s sandbox %s: %w", verb, id, cause)
	}
	return runtimeError(verb, id, cause)
}

func isNotFound(err error) bool { return errors.Is(err, ErrNotFound) }

// isRefusal reports whether a Runtime's error blames the request, and will not
// go away by itself.
func isRefusal(err error) bool {
	if err == nil || errors.Is(err, ErrNotApplied) || errors.Is(err, ErrUnavailable) {
		return false
	}
	var (
		invalid *network.ValidationError
		own     interface{ IsRefusal() bool }
	)
	if errors.As(err, &own) {
		return own.IsRefusal()
	}
	return errors.As(err, &invalid)
}
