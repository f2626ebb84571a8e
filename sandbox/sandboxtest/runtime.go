package sandboxtest

import (
	"errors"
	"fmt"
	"testing"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/sandbox"
)

// TestRuntime checks the requirements documented on [sandbox.Runtime] and
// [sandbox.Pauser], each in a subtest, one at a time. It runs at most two
// sandboxes at once, stops them all, and uses only what the zero
// network.Profile allows.
//
// It checks only after each call has returned, so it cannot see whether the network
// was in force for the guest's very first packet. Test that on the platform.
func TestRuntime(t *testing.T, p Platform) {
	t.Helper()
	checks := runtimeChecks()
	if p.Pauser != nil {
		checks = append(checks, pauserChecks()...)
	}
	suite.Run(t, checks, func(*testing.T) Platform { return p })
}

func runtimeChecks() []suite.Check[Platform] {
	return []suite.Check[Platform]{
		{Name: "StartEnforces", Run: startEnforces},
		{Name: "ApplyReplaces", Run: applyReplaces},
		{Name: "IgnoresOlderGenerations", Run: ignoresOlderGenerations},
		{Name: "RacingAppliesEndOnTheLatest", Run: racingAppliesEndOnTheLatest},
		{Name: "KeepsSandboxesApart", Run: keepsSandboxesApart},
		{Name: "StopCanBeRepeated", Run: stopCanBeRepeated},
		{Name: "StopNeedsOnlyTheID", Run: stopNeedsOnlyTheID},
		{Name: "StopLeavesNothingToInherit", Run: stopLeavesNothingToInherit},
		{Name: "ApplyNeverRevives", Run: applyNeverRevives},
		{Name: "GivingUpIsNotSuccess", Run: givingUpIsNotSuccess},
		{Name: "LeavesArgumentsAlone", Run: leavesArgumentsAlone},
	}
}

func pauserChecks() []suite.Check[Platform] {
	return []suite.Check[Platform]{
		{Name: "PauseAndResumeCanBeRepeated", Run: pauseAndResumeCanBeRepeated},
		{Name: "ResumeEnforces", Run: resumeEnforces},
		{Name: "ResumeIgnoresOlderGenerations", Run: resumeIgnoresOlderGenerations},
		{Name: "ApplyNeverWakes", Run: applyNeverWakes},
		{Name: "PausedSandboxStopsForGood", Run: pausedSandboxStopsForGood},
	}
}

// The networks of the checks, by what they let through.
var (
	neither    = reach{}
	onlyFirst  = reach{true, false}
	onlySecond = reach{false, true}
	both       = reach{true, true}
)

func startEnforces(t *suite.T, p Platform) {
	for _, r := range []reach{both, onlyFirst, onlySecond, neither} {
		g := startGuest(t, p, r)
		g.requireReach("after Start", r)
		t.Must("Stop", g.stop(t.Ctx))
	}
}

func applyReplaces(t *suite.T, p Platform) {
	g := startGuest(t, p, onlyFirst)
	for i, r := range []reach{onlySecond, both, neither, both, onlyFirst, neither} {
		when := fmt.Sprintf("ApplyNetwork of generation %d", i+2)
		t.Must(when, g.apply(t.Ctx, int64(i+2), r))
		g.requireReach("after "+when, r)
		t.Must(when+" again", g.apply(t.Ctx, int64(i+2), r))
	}
	g.requireReach("after a repeated ApplyNetwork", neither)
}

func ignoresOlderGenerations(t *suite.T, p Platform) {
	g := startGuest(t, p, both)
	t.Must("ApplyNetwork of generation 10", g.apply(t.Ctx, 10, onlyFirst))
	for _, older := range []int64{1, 9} {
		when := fmt.Sprintf("ApplyNetwork of generation %d after 10", older)
		t.Must(when, g.apply(t.Ctx, older, both))
		g.requireReach("after "+when, onlyFirst)
	}
	if g.start(t.Ctx, both) == nil { // a Runtime may refuse it
		g.requireReach("after generation 10 and a repeat of the Start", onlyFirst)
	}
}

func racingAppliesEndOnTheLatest(t *suite.T, p Platform) {
	g := startGuest(t, p, both)
	for round := range rounds {
		want, latest := []reach{onlyFirst, onlySecond}[round%2], int64(1+(round+1)*racers)
		errs := suite.Together(racers, func(i int) error {
			if behind := int64((i + round) % racers); behind > 0 {
				return g.apply(t.Ctx, latest-behind, both)
			}
			return g.apply(t.Ctx, latest, want)
		})
		t.Must("ApplyNetwork, several at once", errors.Join(errs...))
		g.requireReach("after several generations were applied at once", want)
	}
}

func keepsSandboxesApart(t *suite.T, p Platform) {
	a, b := startGuest(t, p, onlyFirst), startGuest(t, p, onlySecond)
	a.requireReach("after another sandbox started", onlyFirst)
	t.Must("ApplyNetwork", a.apply(t.Ctx, 5, both))
	b.requireReach("after another sandbox's ApplyNetwork", onlySecond)
	t.Must("ApplyNetwork", b.apply(t.Ctx, 2, onlyFirst))
	t.Must("Stop", a.stop(t.Ctx))
	b.requireReach("after another sandbox reached a later generation and stopped", onlyFirst)
}

func stopCanBeRepeated(t *suite.T, p Platform) {
	g := newGuest(t, p)
	t.Must("Stop of a sandbox that never started", g.stop(t.Ctx))
	g = startGuest(t, p, both)
	t.Must("Stop, several at once", errors.Join(suite.Together(3, func(int) error { return g.stop(t.Ctx) })...))
	g.requireState("after Stop", "")
	t.Must("Stop again", g.stop(t.Ctx))
}

func stopNeedsOnlyTheID(t *suite.T, p Platform) {
	g := startGuest(t, p, both)
	crashed := g.in(sandbox.Stopping, 1, both)
	crashed.Instance = sandbox.Instance{}
	t.Must("Stop with no Instance", p.Runtime.Stop(t.Ctx, crashed))
	g.requireState("after Stop with no Instance", "")
}

func stopLeavesNothingToInherit(t *suite.T, p Platform) {
	first := startGuest(t, p, neither)
	last := first
	// The next sandbox may get its network slot, or even its ID, if a client
	// repeats an idempotent create long afterwards.
	for _, g := range []*guest{newGuest(t, p), first} {
		t.Must("ApplyNetwork", last.apply(t.Ctx, 7, both))
		t.Must("Stop", last.stop(t.Ctx))
		t.Must("Start after a Stop", g.start(t.Ctx, onlyFirst))
		g.requireReach("after a Start that followed a Stop", onlyFirst)
		t.Must("ApplyNetwork", g.apply(t.Ctx, 2, onlySecond))
		g.requireReach("after generation 2, when the last sandbox had reached 7", onlySecond)
		last = g
	}
}

func applyNeverRevives(t *suite.T, p Platform) {
	g := newGuest(t, p)
	_ = g.apply(t.Ctx, 2, both) // here and below, an error is as good as nil
	g.requireState("after ApplyNetwork with no Start", "")
	for range 3 {
		g = startGuest(t, p, neither)
		errs := suite.Together(4, func(i int) error {
			if i == 0 {
				return g.stop(t.Ctx)
			}
			return g.apply(t.Ctx, int64(1+i), both)
		})
		t.Must("Stop during ApplyNetwork", errs[0])
		_ = g.apply(t.Ctx, 9, both)
		g.requireState("after ApplyNetwork during and after Stop", "")
	}
}

func givingUpIsNotSuccess(t *suite.T, p Platform) {
	g := newGuest(t, p)
	if g.start(t.Ended(), onlyFirst) == nil {
		g.requireReach("after Start returned nil on a canceled context", onlyFirst)
	}
	t.Must("Stop", g.stop(t.Ctx))
	g.requireState("after a canceled Start and a Stop", "")

	g = startGuest(t, p, both)
	if g.apply(t.Ended(), 2, onlyFirst) != nil {
		t.Must("ApplyNetwork after a canceled one", g.apply(t.Ctx, 2, onlyFirst))
	}
	g.requireReach("after ApplyNetwork was canceled, and then returned nil", onlyFirst)
	if g.stop(t.Ended()) != nil {
		t.Must("Stop after a canceled one", g.stop(t.Ctx))
	}
	g.requireState("after Stop was canceled, and then returned nil", "")
}

func leavesArgumentsAlone(t *suite.T, p Platform) {
	g := newGuest(t, p)
	call := func(name string, state sandbox.State, generation int64, do func(sandbox.Sandbox) error) {
		t.Helper()
		sb := g.in(state, generation, onlyFirst)
		// Out of order and repeated, to tempt a sort in place.
		sb.Network.Egress.AllowOut = []string{g.Addrs[1].String(), g.Addrs[0].String(), g.Addrs[1].String()}
		before := sb.Clone()
		t.Must(name, do(sb))
		requireSame(t, "the record given to "+name, sb, before)
	}
	call("Start", sandbox.Starting, 1, func(sb sandbox.Sandbox) error { return g.keep(p.Runtime.Start(t.Ctx, sb, specOf(sb))) })
	call("ApplyNetwork", sandbox.Running, 2, func(sb sandbox.Sandbox) error { return p.Runtime.ApplyNetwork(t.Ctx, sb) })
	if p.Pauser != nil {
		call("Pause", sandbox.Pausing, 2, func(sb sandbox.Sandbox) error { return p.Pauser.Pause(t.Ctx, sb) })
		call("Resume", sandbox.Resuming, 2, func(sb sandbox.Sandbox) error { return g.keep(p.Pauser.Resume(t.Ctx, sb)) })
	}
	call("Stop", sandbox.Stopping, 2, func(sb sandbox.Sandbox) error { return p.Runtime.Stop(t.Ctx, sb) })
}

func pauseAndResumeCanBeRepeated(t *suite.T, p Platform) {
	g := startGuest(t, p, onlyFirst)
	for _, when := range []string{"Pause", "Pause of a paused sandbox"} {
		t.Must(when, g.pause(1, onlyFirst))
		g.requireState("after "+when, sandbox.Paused)
	}
	for _, when := range []string{"Resume", "Resume of a running sandbox"} {
		t.Must(when, g.resume(1, onlyFirst))
		g.requireReach("after "+when, onlyFirst)
	}
}

func resumeEnforces(t *suite.T, p Platform) {
	g := startGuest(t, p, both)
	t.Must("Pause", g.pause(1, both))
	t.Must("Resume", g.resume(2, onlySecond))
	g.requireReach("after Resume with a later generation", onlySecond)
	t.Must("Resume", g.resume(3, onlyFirst))
	g.requireReach("after Resume of a running sandbox with a later generation", onlyFirst)
	t.Must("ApplyNetwork", g.apply(t.Ctx, 2, onlySecond))
	g.requireReach("after ApplyNetwork of a generation older than Resume's", onlyFirst)
}

func resumeIgnoresOlderGenerations(t *suite.T, p Platform) {
	g := startGuest(t, p, both)
	t.Must("Pause", g.pause(1, both))
	t.Must("Resume", g.resume(1, both))
	t.Must("ApplyNetwork", g.apply(t.Ctx, 2, onlyFirst))
	t.Must("Resume, repeated late", g.resume(1, both))
	g.requireReach("after generation 2 and a late repeat of the Resume", onlyFirst)
}

func applyNeverWakes(t *suite.T, p Platform) {
	g := startGuest(t, p, both)
	t.Must("Pause", g.pause(1, both))
	_ = g.apply(t.Ctx, 2, onlyFirst)
	g.requireState("after ApplyNetwork on a paused sandbox", sandbox.Paused)
	t.Must("Resume", g.resume(2, onlyFirst))
	g.requireReach("after Resume with a generation that came during the pause", onlyFirst)
}

func pausedSandboxStopsForGood(t *suite.T, p Platform) {
	g := startGuest(t, p, both)
	t.Must("Pause", g.pause(1, both))
	t.Must("Stop of a paused sandbox", g.stop(t.Ctx))
	g.requireState("after Stop of a paused sandbox", "")
	if err := g.resume(1, both); !errors.Is(err, sandbox.ErrGone) {
		t.MustBe("Resume after Stop", err, sandbox.ErrNotFound)
	}
	if err := g.pause(1, both); !errors.Is(err, sandbox.ErrGone) {
		t.MustBe("Pause after Stop", err, sandbox.ErrNotFound)
	}
	g.requireState("after Resume and Pause of a stopped sandbox", "")
}
