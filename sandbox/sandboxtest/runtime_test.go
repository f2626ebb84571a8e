package sandboxtest

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func TestEachCheckCatchesABrokenRuntime(t *testing.T) {
	suite.Prove(t, append(runtimeChecks(), pauserChecks()...), map[string]string{
		"starts with no policy":            "StartEnforces",
		"ignores allow_internet_access":    "StartEnforces",
		"adds to the allowed":              "ApplyReplaces",
		"applies an older generation":      "IgnoresOlderGenerations",
		"fails on an older generation":     "IgnoresOlderGenerations",
		"compares, and later applies":      "RacingAppliesEndOnTheLatest",
		"has one generation for all":       "KeepsSandboxesApart",
		"fails to stop what is missing":    "StopCanBeRepeated",
		"stops by the handle":              "StopNeedsOnlyTheID",
		"remembers a stopped generation":   "StopLeavesNothingToInherit",
		"creates on ApplyNetwork":          "ApplyNeverRevives",
		"returns nil when canceled":        "GivingUpIsNotSuccess",
		"sorts the caller's list":          "LeavesArgumentsAlone",
		"fails to pause twice":             "PauseAndResumeCanBeRepeated",
		"resumes with the old policy":      "ResumeEnforces",
		"resumes with an older generation": "ResumeIgnoresOlderGenerations",
		"wakes on ApplyNetwork":            "ApplyNeverWakes",
		"stops only what runs":             "PausedSandboxStopsForGood",
	}, newBrokenPlatform)
}

func TestTheBrokenRuntimeIsSoundWithoutItsFault(t *testing.T) {
	p := newBrokenPlatform("")
	TestRuntime(t, p)
	if left := len(p.Runtime.(*brokenRuntime).states); left > 0 {
		t.Errorf("the suite left %d sandboxes", left)
	}
}

// brokenRuntime is a Runtime in maps, with at most one fault.
type brokenRuntime struct {
	fault       string
	mu          sync.Mutex
	changed     *sync.Cond
	compared    int
	states      map[string]sandbox.State
	networks    map[string]network.Config
	generations map[string]int64
}

func newBrokenPlatform(fault string) Platform {
	r := &brokenRuntime{fault: fault, states: map[string]sandbox.State{}, networks: map[string]network.Config{}, generations: map[string]int64{}}
	r.changed = sync.NewCond(&r.mu)
	return Platform{Runtime: r, Pauser: r, State: r.state, Reaches: r.reaches}
}

func (r *brokenRuntime) state(_ context.Context, id string) (sandbox.State, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.states[id], nil
}

func (r *brokenRuntime) reaches(_ context.Context, id string, addr netip.Addr) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	policy, err := network.Profile{}.Compile(r.networks[id])
	return policy.Decide(network.Destination{Addr: netip.AddrPortFrom(addr, 7)}).Allowed, err
}

func (r *brokenRuntime) enforce(sb sandbox.Sandbox) error {
	latch, config := sb.ID, sb.Network.Clone()
	switch r.fault {
	case "has one generation for all":
		latch = ""
	case "ignores allow_internet_access":
		config.AllowInternetAccess = nil
	case "adds to the allowed":
		config.Egress.AllowOut = append(config.Egress.AllowOut, r.networks[sb.ID].Egress.AllowOut...)
	case "sorts the caller's list":
		slices.Sort(sb.Network.Egress.AllowOut)
	}
	switch {
	case sb.Generation >= r.generations[latch], r.fault == "applies an older generation":
	case r.fault == "resumes with an older generation" && sb.State == sandbox.Resuming:
	case r.fault == "fails on an older generation":
		return errors.New("stale")
	default:
		return nil
	}
	if r.fault == "compares, and later applies" && sb.Generation > 1 {
		// All racers compare before any applies, and the latest applies first.
		r.compared++
		r.changed.Broadcast()
		for r.compared < racers || sb.Generation <= racers && r.generations[latch] == 1 {
			r.changed.Wait()
		}
		r.changed.Broadcast()
	}
	r.networks[sb.ID], r.generations[latch] = config, sb.Generation
	return nil
}

func (r *brokenRuntime) Start(_ context.Context, sb sandbox.Sandbox, _ sandbox.Spec) (sandbox.Instance, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fault == "starts with no policy" {
		sb.Network = network.Config{}
	}
	r.states[sb.ID] = sandbox.Running
	return sandbox.Instance{Handle: sb.ID}, r.enforce(sb)
}

func (r *brokenRuntime) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.fault == "creates on ApplyNetwork", r.fault == "wakes on ApplyNetwork":
		r.states[sb.ID] = sandbox.Running
	case ctx.Err() != nil && r.fault == "returns nil when canceled":
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case r.states[sb.ID] != sandbox.Running:
		return sandbox.ErrNotRunning
	}
	return r.enforce(sb)
}

func (r *brokenRuntime) Stop(_ context.Context, sb sandbox.Sandbox) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.fault == "fails to stop what is missing" && r.states[sb.ID] == "":
		return errors.New("no such sandbox")
	case r.fault == "stops by the handle":
		sb.ID = sb.Instance.Handle
	case r.fault == "stops only what runs" && r.states[sb.ID] == sandbox.Paused:
		return nil
	}
	delete(r.states, sb.ID)
	delete(r.networks, sb.ID)
	if r.fault != "remembers a stopped generation" {
		delete(r.generations, sb.ID)
	}
	return nil
}

func (r *brokenRuntime) Pause(_ context.Context, sb sandbox.Sandbox) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch state := r.states[sb.ID]; {
	case state == "":
		return sandbox.ErrNotFound
	case state == sandbox.Paused && r.fault == "fails to pause twice":
		return sandbox.ErrNotRunning
	}
	r.states[sb.ID] = sandbox.Paused
	return nil
}

func (r *brokenRuntime) Resume(_ context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.states[sb.ID] == "" {
		return sandbox.Instance{}, sandbox.ErrNotFound
	}
	r.states[sb.ID] = sandbox.Running
	if r.fault == "resumes with the old policy" {
		return sb.Instance, nil
	}
	return sb.Instance, r.enforce(sb)
}
