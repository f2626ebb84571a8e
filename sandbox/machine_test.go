package sandbox

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// These tables use no clock, Store or goroutine.

var (
	noon       = time.Date(2030, time.January, 2, 12, 0, 0, 0, time.UTC)
	states     = [...]State{Starting, Running, Pausing, Paused, Resuming, Stopping}
	errDown    = errors.New("down")
	errTooLong = invalid("allowOut", network.CodeLimit, "refused")
)

func allowing(entries ...string) network.Config {
	return network.Config{Egress: network.Egress{AllowOut: entries, DenyOut: []string{network.AllTraffic}}}
}

func put(c network.Config) change { return updateChange{update: network.Update{Egress: c.Egress}} }

// recordIn returns a record at generation 1. A transition is another caller's.
func recordIn(state State) Sandbox {
	sb := Sandbox{ID: "id", State: state, Network: allowing("a.example", "b.example"), Generation: 1, AppliedGeneration: 1, EndAt: noon.Add(time.Hour)}
	if sb.inTransition() {
		sb.Recovery.RetryAt = noon.Add(time.Minute)
	}
	sb.schedule(noon)
	return sb
}

func factsAt(after time.Duration) facts {
	profile := network.E2B()
	profile.Features |= network.FeatureExpiry
	return facts{platform: &platform{profile: profile, canPause: true, lease: 2 * time.Minute}, now: noon.Add(after)}
}

func underCeilingOf(entries ...string) facts {
	f := factsAt(0)
	f.hasCeiling, f.ceiling = true, &ceilingReading{config: allowing(entries...)}
	return f
}

func nameOf(err error) string {
	for _, known := range []struct {
		name string
		err  error
	}{
		{"unchanged", errUnchanged}, {"notApplied", ErrNotApplied}, {"closed", errClosed}, {"notFound", ErrNotFound}, {"notRunning", ErrNotRunning},
		{"notPaused", ErrNotPaused}, {"busy", errInTransition}, {"conflict", ErrConflict}, {"runtime", ErrRuntime}, {"unavailable", ErrUnavailable},
		{"needsCeiling", errNeedsCeiling}, {"committed", errCommitted}, {"unreadable", ErrUnreadable},
	} {
		if errors.Is(err, known.err) {
			return known.name
		}
	}
	if isRefusal(err) {
		return "refused"
	}
	return err.Error()
}

// describe gives the state, the generation, the next step and the verdict.
func describe(sb Sandbox, f facts) string {
	text := fmt.Sprintf("%s/%d %s", sb.State, sb.Generation, next(&sb, &f))
	if text = strings.TrimSpace(text); f.verdict != nil {
		text += " !" + nameOf(f.verdict)
	}
	return text
}

func TestDecideAndNextInEveryState(t *testing.T) {
	const nf, nr, same = "notFound", "notRunning", "unchanged"
	unread := underCeilingOf()
	unread.ceiling = nil
	patch := updateChange{update: network.Update{Patch: &network.Patch{Add: network.Additions{AllowOut: []string{"c.example"}}}}}
	repeated := updateChange{update: network.Update{Patch: &network.Patch{Add: network.Additions{AllowOut: []string{"a.example"}}}}}
	autoPause := func(sb *Sandbox) { sb.Lifecycle.AutoPause = true }
	failed := func(sb *Sandbox) { sb.Recovery.Failures = 1 }
	pending := func(sb *Sandbox) { sb.Generation = 2 }
	expiring := func(sb *Sandbox) { sb.Network = allowing("a.example until 2030-01-02T12:00:05Z") }
	sealed := func(sb *Sandbox) { sb.Generation, sb.Sealed = 2, []byte{1} }
	for name, c := range map[string]struct {
		change change
		facts  facts
		stage  func(*Sandbox)
		// starting, running, pausing, paused, resuming, stopping
		want [len(states)]string
	}{
		"update":                 {put(allowing("c.example")), factsAt(0), nil, [...]string{nf, "running/2 apply", nr, nr, nr, nf}},
		"update after a failure": {put(allowing("c.example")), factsAt(0), failed, [...]string{nf, "running/2 apply", "pausing/2 apply", nr, "resuming/2 apply", nf}},
		"update, unread ceiling": {put(allowing("c.example")), unread, nil, [...]string{nf, "needsCeiling", nr, nr, nr, nf}},
		"update above a ceiling": {put(allowing("c.example")), underCeilingOf("a.example"), nil, [...]string{nf, "refused", nr, nr, nr, nf}},
		"lock-down":              {put(allowing()), unread, nil, [...]string{nf, "running/2 apply", "pausing/2 apply", nr, "resuming/2 apply", nf}},
		"dry run":                {dryRun{put(allowing())}, factsAt(0), nil, [...]string{nf, same, same, nr, same, nf}},
		"patch":                  {patch, factsAt(0), nil, [...]string{nf, "running/2 apply", "pausing/2 apply", "paused/2", "resuming/2 apply", nf}},
		"repeated patch":         {repeated, factsAt(0), nil, [...]string{nf, same, same, same, same, nf}},
		"repeated, not applied":  {repeated, factsAt(0), pending, [...]string{nf, "running/3 apply", "pausing/3 apply", same, "resuming/3 apply", nf}},
		"lower ceiling":          {refreshChange{}, underCeilingOf("a.example"), nil, [...]string{nf, "running/2 apply", "pausing/2 apply", same, "resuming/2 apply", nf}},
		"no new ceiling":         {refreshChange{}, factsAt(0), nil, [...]string{nf, same, same, same, same, nf}},
		"pause":                  {pauseChange{}, factsAt(0), nil, [...]string{nf, "pausing/1 pause", "busy", nr, "busy", nf}},
		"resume":                 {resumeChange{}, factsAt(0), nil, [...]string{nf, same, "busy", "resuming/1 resume", "busy", nf}},
		"resume only if paused":  {resumeChange{ResumeOptions{OnlyIfPaused: true}}, factsAt(0), nil, [...]string{nf, "notPaused", "busy", "resuming/1 resume", "busy", nf}},
		"resume under a ceiling": {resumeChange{}, underCeilingOf("a.example"), nil, [...]string{nf, same, "busy", "resuming/2 recheck", "busy", nf}},
		"resume after an expiry": {resumeChange{}, factsAt(time.Minute), expiring, [...]string{nf, same, "busy", "resuming/1 expire", "busy", nf}},
		"timeout":                {timeoutChange{}, factsAt(0), nil, [...]string{nf, "running/1", nr, nr, nr, nf}},
		"later timeout":          {timeoutChange{onlyLater: true}, factsAt(0), nil, [...]string{nf, same, nr, nr, nr, nf}},
		"kill":                   {killChange{}, factsAt(0), nil, [...]string{nf, "stopping/1 stop", "stopping/1 stop", "stopping/1 stop", "stopping/1 stop", nf}},
		"key gone":               {killChange{keyGone: true}, factsAt(0), nil, [...]string{nf, "stopping/1", "stopping/1", "stopping/1", "stopping/1", nf}},
		"release, not held":      {releaseChange{}, factsAt(0), nil, [...]string{same, same, same, same, same, same}},
		"discard": {discardChange{}, factsAt(0), nil,
			[...]string{"stopping/1 stop", "stopping/1 stop", "stopping/1 stop", "stopping/1 stop", "stopping/1 stop", "stopping/1 stop"}},
		"discard what a repeat may have": {discardChange{keepIfRunning: true}, factsAt(0), nil,
			[...]string{"stopping/1 stop", "committed", "committed", "committed", "committed", "committed"}},
		"nothing due":        {dueChange{}, factsAt(0), nil, [...]string{same, same, same, same, same, same}},
		"due to apply":       {dueChange{}, factsAt(0), pending, [...]string{same, "running/2 apply", same, same, same, same}},
		"due, still sealed":  {dueChange{}, factsAt(0), sealed, [...]string{same, "unreadable", same, same, same, same}},
		"due for an expiry":  {dueChange{}, factsAt(5 * time.Second), expiring, [...]string{same, "running/2 apply", "pausing/2 apply", "paused/2", "resuming/2 apply", same}},
		"overdue":            {dueChange{}, factsAt(time.Minute), nil, [...]string{"stopping/1 stop", same, "pausing/1 pause", same, "resuming/1 pause", "stopping/1 stop"}},
		"overdue, unapplied": {dueChange{}, factsAt(time.Minute), pending, [...]string{"stopping/2 stop", "running/2 apply", "pausing/2 apply", same, "resuming/2 apply", "stopping/2 stop"}},
		"overdue and sealed": {dueChange{}, factsAt(time.Minute), sealed, [...]string{"stopping/2 stop", "unreadable", "pausing/2 pause", same, "resuming/2 pause", "stopping/2 stop"}},
		"timed out":          {dueChange{}, factsAt(time.Hour), nil, [...]string{"stopping/1 stop", "stopping/1 stop", "pausing/1 pause", same, "resuming/1 pause", "stopping/1 stop"}},
		"timed out, to pause": {dueChange{}, factsAt(time.Hour), autoPause,
			[...]string{"stopping/1 stop", "pausing/1 pause", "pausing/1 pause", same, "resuming/1 pause", "stopping/1 stop"}},
	} {
		for i, state := range states {
			sb := recordIn(state)
			if c.stage != nil {
				c.stage(&sb)
				sb.schedule(noon)
			}
			before := sb.Clone()
			decided, f, err := decide(sb, c.change, c.facts)
			got := describe(decided, f)
			if err != nil {
				got = nameOf(err)
			}
			assert.Equal(t, c.want[i], got, "%s while %s", name, state)
			assert.Equal(t, before.RequestedNetwork(), sb.RequestedNetwork(), "%s changes its input", name)
		}
	}
}

// turn is the result of the next step, and what settle makes of it.
type turn struct {
	err  error
	want string
	// meanwhile is another caller's write during the step.
	meanwhile func(*Sandbox)
}

func becomes(state State) func(*Sandbox) {
	return func(sb *Sandbox) { sb.State, sb.Recovery.RetryAt = state, time.Time{} }
}

func TestSettleEveryResultOfEveryStep(t *testing.T) {
	create, update := createChange{&Spec{Timeout: time.Hour}}, put(allowing("a.example"))
	job := func(after time.Duration) facts {
		f := factsAt(after)
		f.background = true
		return f
	}
	with := func(state State, edit func(*Sandbox)) Sandbox {
		sb := recordIn(state)
		edit(&sb)
		sb.schedule(noon)
		return sb
	}
	running, paused := recordIn(Running), recordIn(Paused)
	stored := with(Running, func(sb *Sandbox) { sb.Generation = 2 })
	awaited := with(Running, func(sb *Sandbox) { sb.Generation, sb.Recovery.Awaited = 2, true })
	reusable := with(Running, func(sb *Sandbox) { sb.RequestHash = "hash" })
	expiring := with(Paused, func(sb *Sandbox) { sb.Network = allowing("a.example until 2030-01-02T12:00:05Z") })
	superseded := func(sb *Sandbox) { sb.setNetwork(storedNetwork{Config: allowing()}, 0) }
	closed := func(sb *Sandbox) { f := job(0); f.close(sb, CauseRefused, errTooLong) }
	for name, c := range map[string]struct {
		from   Sandbox
		change change
		facts  facts
		turns  []turn
	}{
		"create":                 {Sandbox{}, create, factsAt(0), []turn{{want: "starting/1 confirm"}, {want: "running/1"}}},
		"create under a ceiling": {Sandbox{}, create, underCeilingOf("a.example"), []turn{{want: "starting/1 confirm"}, {want: "running/1 recheck"}, {want: "running/1"}}},
		"start fails":            {Sandbox{}, create, factsAt(0), []turn{{errDown, "starting/1 !runtime", nil}}},
		"confirm fails":          {Sandbox{}, create, factsAt(0), []turn{{want: "starting/1 confirm"}, {errDown, "starting/1 !down", nil}}},
		"start is overtaken":     {Sandbox{}, create, factsAt(0), []turn{{nil, "stopping/1 !sandbox  was removed while it started", becomes(Stopping)}}},

		"apply":                   {running, update, factsAt(0), []turn{{want: "running/2"}}},
		"apply fails":             {running, update, factsAt(0), []turn{{errDown, "running/2 !notApplied", nil}}},
		"apply is refused":        {running, update, factsAt(0), []turn{{errTooLong, "running/3 apply !refused", nil}, {want: "running/3 !refused"}}},
		"so is the one in force":  {running, update, factsAt(0), []turn{{errTooLong, "running/3 apply !refused", nil}, {errTooLong, "running/3 !refused", nil}}},
		"refused, and superseded": {running, update, factsAt(0), []turn{{errTooLong, "running/3 !refused", superseded}}},
		"closed by another":       {running, update, factsAt(0), []turn{{nil, "running/4 apply !refused", closed}}},
		"apply meets a pause":     {running, update, factsAt(0), []turn{{errDown, "paused/2", becomes(Paused)}}},
		"apply meets a kill":      {running, update, factsAt(0), []turn{{errDown, "stopping/2 !notFound", becomes(Stopping)}}},
		"the guest is gone":       {running, update, factsAt(0), []turn{{ErrGone, "stopping/2 stop !notFound", nil}, {want: "stopping/2 delete !notFound"}}},

		"job applies":            {stored, dueChange{}, job(0), []turn{{want: "running/2"}}},
		"job fails":              {stored, dueChange{}, job(0), []turn{{errDown, "running/2 !notApplied", nil}}},
		"job is refused":         {stored, dueChange{}, job(0), []turn{{errTooLong, "running/3 apply !closed", nil}, {errTooLong, "running/3 !notApplied", nil}}},
		"job waits for a client": {awaited, dueChange{}, job(0), []turn{{errTooLong, "running/2", nil}}},

		"recheck":             {running, update, underCeilingOf("a.example"), []turn{{want: "running/2 recheck"}, {want: "running/2"}}},
		"recheck fails":       {running, update, underCeilingOf("a.example"), []turn{{want: "running/2 recheck"}, {errNoCeiling, "running/2", nil}}},
		"recheck, superseded": {running, update, underCeilingOf("a.example"), []turn{{want: "running/2 recheck"}, {nil, "running/3", superseded}}},
		"refused after a failure": {running, put(allowing("b.example")), underCeilingOf("*.example"), []turn{
			{errDown, "running/2 recheck !notApplied", nil}, {want: "running/3 apply !notApplied"},
			{errTooLong, "running/4 apply !notApplied", nil}, {want: "running/4 !notApplied"}}},
		"recheck finds less": {running, put(allowing("b.example")), underCeilingOf("*.example"),
			[]turn{{want: "running/2 recheck"}, {want: "running/3 apply"}, {want: "running/3 recheck"}, {want: "running/3"}}},

		"pause":              {running, pauseChange{}, factsAt(0), []turn{{want: "paused/1"}}},
		"pause is undone":    {running, pauseChange{}, factsAt(0), []turn{{errDown, "resuming/1 resume !runtime", nil}, {want: "running/1 !runtime"}}},
		"pause meets a kill": {running, pauseChange{}, factsAt(0), []turn{{nil, "stopping/1 !notFound", becomes(Stopping)}}},
		"late pause":         {running, pauseChange{}, factsAt(0), []turn{{nil, "resuming/1 resume !conflict", becomes(Running)}, {want: "running/1 !conflict"}}},
		"job fails to pause": {recordIn(Pausing), dueChange{}, job(time.Minute), []turn{{errDown, "pausing/1 !runtime", nil}}},

		"resume":             {paused, resumeChange{}, factsAt(0), []turn{{want: "running/1"}}},
		"resume fails":       {paused, resumeChange{}, factsAt(0), []turn{{errDown, "resuming/1 pause !runtime", nil}, {want: "paused/1 !runtime"}}},
		"resume finds none":  {paused, resumeChange{}, factsAt(0), []turn{{ErrNotFound, "resuming/1 pause !notFound", nil}, {ErrNotFound, "stopping/1 stop !notFound", nil}}},
		"resume and update":  {paused, resumeChange{}, factsAt(0), []turn{{nil, "running/2 apply", superseded}, {errDown, "running/2", nil}}},
		"late resume":        {paused, resumeChange{}, factsAt(0), []turn{{nil, "pausing/1 pause !conflict", becomes(Paused)}, {want: "paused/1 !conflict"}}},
		"expire, and resume": {expiring, resumeChange{}, factsAt(time.Minute), []turn{{want: "resuming/2 resume"}, {want: "running/2"}}},

		"kill":              {running, killChange{}, factsAt(0), []turn{{want: "stopping/1 delete"}, {want: "stopping/1"}}},
		"kill keeps its ID": {reusable, killChange{}, factsAt(0), []turn{{want: "stopping/1"}}},
		"stop fails":        {running, killChange{}, factsAt(0), []turn{{errDown, "stopping/1 !runtime", nil}}},
		"delete fails":      {running, killChange{}, factsAt(0), []turn{{want: "stopping/1 delete"}, {errDown, "stopping/1 !unavailable", nil}}},
	} {
		sb, f, err := decide(c.from, c.change, c.facts)
		require.NoError(t, err, name)
		for i, turn := range c.turns {
			r := result{step: next(&sb, &f), err: turn.err, on: sb.snapshot(), ceiling: allowing("a.example")}
			if turn.meanwhile != nil {
				turn.meanwhile(&sb)
			}
			sb, f = settle(sb, r, f)
			assert.Equal(t, turn.want, describe(sb, f), "%s, after step %d (%s)", name, i+1, r.step)
		}
	}
}
