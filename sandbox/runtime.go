package sandbox

import "context"

// Runtime runs sandboxes and enforces their networks. Package sandboxtest checks an
// implementation, and has a fake.
//
// Any replica may make any call, also twice and at the same time as others.
// Each call must give up when its context ends, and must not change the maps
// and slices that it is given. Its errors are logged, and hidden from clients
// unless they are an *e2bhttp.Error or a *network.ValidationError. Wrap
// ErrUnavailable for an outage that will pass, and clients get 503. Wrap ErrGone if
// the guest will never come back, and the Service removes the sandbox.
//
// All that a Runtime is given can be sent to a node as JSON. Stop and Pause may
// be given a Sandbox without its secrets, if the Service cannot decrypt them.
type Runtime interface {
	// Start puts sb.Network in force and only then starts the guest. If it
	// fails, Stop is called.
	Start(ctx context.Context, sb Sandbox, spec Spec) (Instance, error)
	// ApplyNetwork puts sb.Network in force, all at once. It does nothing and
	// returns nil if a later Generation is in force: see network.Latch. It never
	// wakes a paused sandbox or brings back a stopped one; for those it returns
	// nil or an error, as it likes.
	//
	// To refuse a network, it leaves the one in force alone, and returns a
	// *network.ValidationError or an error whose method IsRefusal() bool returns
	// true. The Service then restores the previous network, or denies all traffic if a
	// client has been told that this one is stored. After any other error it calls
	// again. It must not refuse a network that is in force.
	ApplyNetwork(ctx context.Context, sb Sandbox) error
	// Stop removes all that belongs to sb.ID, running or paused, and returns
	// nil if there is nothing. sb.Instance is empty if Start never returned, or if
	// the record is damaged.
	Stop(ctx context.Context, sb Sandbox) error
}

// Pauser is the part of a platform that pauses sandboxes. The rules of Runtime hold
// for it too. Both calls return ErrNotFound or ErrGone for a sandbox that has stopped,
// and never bring it back.
type Pauser interface {
	// Pause pauses a sandbox, and returns nil if it is paused already.
	Pause(ctx context.Context, sb Sandbox) error
	// Resume puts sb.Network in force, as ApplyNetwork does, and only then
	// wakes the guest. It also succeeds if the sandbox is running already.
	Resume(ctx context.Context, sb Sandbox) (Instance, error)
}
