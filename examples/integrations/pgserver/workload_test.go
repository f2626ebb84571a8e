//go:build unix

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/sandbox"
)

// outcome is what may have become of a sandbox. The zero value is gone.
type outcome struct {
	state      sandbox.State
	generation int64
	allowOut   string
}

// tracked is all that a client can know of a sandbox. An acknowledged request
// has taken effect, and one that was cut off or failed may have.
type tracked struct {
	id       string // empty unless its create was acknowledged
	possible map[outcome]bool
	history  []string
}

// operation is a request, and what it makes of each outcome that allows it.
type operation struct {
	name, request, body string
	effect              func(outcome) (_ outcome, allowed bool)
}

// client makes random requests, one at a time, on sandboxes of its own.
type client struct {
	name     int
	random   *rand.Rand
	policies policy
	all      map[string]*tracked // by the tag in their metadata
	active   []*tracked
	// acknowledged and unsure count requests by the operation's name.
	acknowledged, unsure map[string]int
}

// workload is several clients with one key.
type workload struct {
	key     string
	clients []*client
	// failures are the error codes that a 5xx may have.
	failures []string
}

func newWorkload(key string, failures ...string) *workload {
	w := &workload{key: key, failures: failures}
	for i := range 6 {
		w.clients = append(w.clients, &client{
			name: i, random: rand.New(rand.NewPCG(1, uint64(i))),
			all: map[string]*tracked{}, acknowledged: map[string]int{}, unsure: map[string]int{},
		})
	}
	return w
}

// during keeps the clients at work on a replica until disturb returns. Each
// stops at its first request with an unsure outcome.
func (w *workload) during(t *testing.T, r *replica, disturb func()) {
	var working sync.WaitGroup
	var over atomic.Bool
	defer working.Wait()
	defer over.Store(true)
	for _, c := range w.clients {
		working.Go(func() {
			for sure := true; sure && !over.Load(); {
				sure = c.step(t, w, r)
			}
		})
	}
	disturb()
}

func (c *client) choose() (*tracked, operation) {
	c.policies++
	p := c.policies
	if len(c.active) < 3 {
		sb, tag := &tracked{possible: map[outcome]bool{{}: true}}, fmt.Sprint(c.name, "-", len(c.all))
		c.all[tag], c.active = sb, append(c.active, sb)
		body := fmt.Sprintf(`{"templateID":"base","timeout":3600,"metadata":{"tag":%q},"network":%s}`, tag, p.json())
		return sb, operation{"create", "POST /sandboxes", body, func(outcome) (outcome, bool) {
			return outcome{sandbox.Running, 1, p.allowOut()[0]}, true
		}}
	}
	sb := c.active[c.random.IntN(len(c.active))]
	path := "/sandboxes/" + sb.id
	mayRun := slices.ContainsFunc(slices.Collect(maps.Keys(sb.possible)), func(o outcome) bool { return o.state == sandbox.Running })
	switch n := c.random.IntN(6); {
	case n == 0:
		return sb, operation{"kill", "DELETE " + path, "", func(o outcome) (outcome, bool) { return outcome{}, o.state != "" }}
	case !mayRun:
		return sb, operation{"resume", "POST " + path + "/resume", `{"timeout":3600}`, func(o outcome) (outcome, bool) {
			return outcome{sandbox.Running, o.generation, o.allowOut}, o.state == sandbox.Paused
		}}
	case n < 3:
		return sb, operation{"pause", "POST " + path + "/pause", "", func(o outcome) (outcome, bool) {
			return outcome{sandbox.Paused, o.generation, o.allowOut}, o.state == sandbox.Running
		}}
	}
	return sb, operation{"update", "PUT " + path + "/network", p.json(), func(o outcome) (outcome, bool) {
		return outcome{sandbox.Running, o.generation + 1, p.allowOut()[0]}, o.state == sandbox.Running
	}}
}

func (c *client) step(t *testing.T, w *workload, r *replica) (sure bool) {
	sb, op := c.choose()
	a := r.call(w.key, op.request, op.body)
	sb.history = append(sb.history, fmt.Sprint(op.name, " ", a.status))
	var body struct {
		SandboxID string
		Code      string `json:"error_code"`
	}
	_ = json.Unmarshal([]byte(a.body), &body) // many answers have none

	after := map[outcome]bool{}
	for before := range sb.possible {
		if next, allowed := op.effect(before); allowed {
			after[next] = true
		}
	}
	var keep bool
	switch {
	case a.status/100 == 2:
		assert.NotEmpty(t, after, "%s allowed the impossible: %v", sb.id, sb.history)
		sb.id, sb.possible, keep = cmp.Or(sb.id, body.SandboxID), after, op.name != "kill"
		c.acknowledged[op.name]++
		sure = true
	case a.status == http.StatusNotFound, a.status == http.StatusConflict, body.Code == "busy":
		// Only an earlier request, cut off halfway, can explain a refusal.
		explained := len(sb.possible) > 1 && (a.status != http.StatusNotFound || sb.possible[outcome{}])
		assert.True(t, explained, "%s: %v: %s", sb.id, sb.history, a.body)
		sure, keep = true, false
	default:
		assert.True(t, a.status == 0 || slices.Contains(w.failures, body.Code), "%s: %v: %s", sb.id, sb.history, a.body)
		maps.Copy(sb.possible, after)
		c.unsure[op.name]++
		// Some are left as they are, for Reconcile alone.
		keep = sb.id != "" && c.random.IntN(2) == 0
	}
	if !keep {
		c.active = slices.DeleteFunc(c.active, func(other *tracked) bool { return other == sb })
	}
	return sure
}

// unfinished says what Reconcile has yet to do for a record, if anything.
func unfinished(sb sandbox.Sandbox) string {
	switch {
	case sb.State != sandbox.Running && sb.State != sandbox.Paused:
		return string(sb.State)
	case sb.State == sandbox.Running && sb.AppliedGeneration < sb.Generation:
		return "unapplied"
	}
	return ""
}

// requireNothingLost waits for Reconcile, and then compares what the clients
// were told with the records, and the records with the runtime.
func (w *workload) requireNothingLost(t *testing.T, d deployment, r *replica) {
	t.Helper()
	var records []sandbox.Sandbox
	await(t, "Reconcile to finish", func() bool {
		records = d.records(t)
		return !slices.ContainsFunc(records, func(sb sandbox.Sandbox) bool { return unfinished(sb) != "" })
	})
	found, want := map[string]outcome{}, []serve.Guest{}
	for _, sb := range records {
		egress := sb.Network.Egress
		require.NotContains(t, found, sb.Metadata["tag"], "one create made two sandboxes")
		found[sb.Metadata["tag"]] = outcome{sb.State, sb.Generation, strings.Join(egress.AllowOut, " ")}
		want = append(want, serve.Guest{
			SandboxID: sb.ID, Generation: sb.Generation, AllowOut: egress.AllowOut, DenyOut: egress.DenyOut, Paused: sb.State == sandbox.Paused,
		})
	}
	require.Equal(t, want, r.guests(t), "the runtime is out of step with the records")

	acknowledged, unsure := map[string]int{}, map[string]int{}
	for _, c := range w.clients {
		for tag, sb := range c.all {
			require.Contains(t, sb.possible, found[tag], "%s after %v", sb.id, sb.history)
			delete(found, tag)
		}
		for name, n := range c.acknowledged {
			acknowledged[name] += n
			unsure[name] += c.unsure[name]
		}
	}
	require.Empty(t, found, "sandboxes that no one created")
	require.Len(t, acknowledged, 5, "some operation never succeeded")
	t.Logf("acknowledged: %v; unsure: %v; %d sandboxes remain", acknowledged, unsure, len(records))
}
