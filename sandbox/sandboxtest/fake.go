package sandboxtest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Runtime is a sandbox.Runtime and sandbox.Pauser that runs and enforces
// nothing, and remembers what it was told. The zero value is ready, and is safe
// for concurrent use.
type Runtime struct {
	// Before, if set, runs at the start of each call, with no lock held. Its
	// error fails the call. Use it to inject a fault, or to stage a race by
	// making another request from inside it.
	Before func(ctx context.Context, call Call, sb sandbox.Sandbox) error
	// Instance is what Start returns.
	Instance sandbox.Instance

	mu     sync.Mutex
	guests map[string]*Guest
}

// Call names a method of a Runtime.
type Call string

// The calls.
const (
	CallStart        Call = "Start"
	CallApplyNetwork Call = "ApplyNetwork"
	CallStop         Call = "Stop"
	CallPause        Call = "Pause"
	CallResume       Call = "Resume"
)

// Guest is what the fake Runtime holds of one sandbox.
type Guest struct {
	ID     string
	Paused bool
	// Generation and Network are those in force.
	Generation int64
	Network    network.Config
}

// LogValue logs g without its secrets.
func (g Guest) LogValue() slog.Value {
	return slog.GroupValue(slog.String("id", g.ID), slog.Bool("paused", g.Paused),
		slog.Int64("generation", g.Generation), slog.Any("network", g.Network))
}

// Guest returns a copy of what r holds of one sandbox, and whether it has it.
func (r *Runtime) Guest(id string) (Guest, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if guest := r.guests[id]; guest != nil {
		return guest.clone(), true
	}
	return Guest{}, false
}

// Guests returns a copy of all that r holds, by ID.
func (r *Runtime) Guests() []Guest {
	r.mu.Lock()
	defer r.mu.Unlock()
	guests := make([]Guest, 0, len(r.guests))
	for _, guest := range r.guests {
		guests = append(guests, guest.clone())
	}
	slices.SortFunc(guests, func(a, b Guest) int { return cmp.Compare(a.ID, b.ID) })
	return guests
}

// Start adds a Guest.
func (r *Runtime) Start(ctx context.Context, sb sandbox.Sandbox, _ sandbox.Spec) (sandbox.Instance, error) {
	if err := r.before(ctx, CallStart, sb); err != nil {
		return sandbox.Instance{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.guests == nil {
		r.guests = map[string]*Guest{}
	}
	if r.guests[sb.ID] == nil {
		r.guests[sb.ID] = &Guest{ID: sb.ID}
	}
	r.guests[sb.ID].take(sb)
	return r.Instance, nil
}

// ApplyNetwork gives the Guest its network, unless it has a later one.
func (r *Runtime) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	return r.change(ctx, CallApplyNetwork, sb, func(g *Guest) { g.take(sb) })
}

// Stop removes the Guest.
func (r *Runtime) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	if err := r.before(ctx, CallStop, sb); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.guests, sb.ID)
	return nil
}

// Pause marks the Guest as paused.
func (r *Runtime) Pause(ctx context.Context, sb sandbox.Sandbox) error {
	return r.change(ctx, CallPause, sb, func(g *Guest) { g.Paused = true })
}

// Resume applies the network and marks the Guest as running.
func (r *Runtime) Resume(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	return sb.Instance, r.change(ctx, CallResume, sb, func(g *Guest) {
		g.take(sb)
		g.Paused = false
	})
}

func (r *Runtime) before(ctx context.Context, call Call, sb sandbox.Sandbox) error {
	if r.Before != nil {
		if err := r.Before(ctx, call, sb); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (r *Runtime) change(ctx context.Context, call Call, sb sandbox.Sandbox, edit func(*Guest)) error {
	if err := r.before(ctx, call, sb); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	guest := r.guests[sb.ID]
	if guest == nil {
		return fmt.Errorf("%s %s: %w", call, sb.ID, sandbox.ErrNotFound)
	}
	edit(guest)
	return nil
}

func (g *Guest) take(sb sandbox.Sandbox) {
	if sb.Generation >= g.Generation {
		g.Generation, g.Network = sb.Generation, sb.Network.Clone()
	}
}

func (g Guest) clone() Guest {
	g.Network = g.Network.Clone()
	return g
}
