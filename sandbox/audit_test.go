package sandbox_test

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func auditedInto(events *[]sandbox.AuditEvent) func(*sandbox.Options) {
	return func(o *sandbox.Options) {
		o.OnAudit = func(_ context.Context, e sandbox.AuditEvent) { *events = append(*events, e) }
	}
}

func TestEachChangeIsAudited(t *testing.T) {
	var events []sandbox.AuditEvent
	onPlatform(t, func(t *testing.T, p *platform) {
		start := time.Now().UTC()
		p.once(sandboxtest.CallStart, func() error { time.Sleep(time.Second); return nil })
		ref := p.create(denying("1.1.1.1"), autoPause, func(s *sandbox.Spec) { s.KeyID = "key-1" })
		require.NoError(t, deny(sandbox.WithActor(t.Context(), "key-2"), p.Service, ref, "2.2.2.2"))
		require.Error(t, deny(t.Context(), p.Service, ref, "not valid"))
		p.refuses(errRefusal)
		require.Error(t, deny(t.Context(), p.Service, ref, "9.0.0.1"))
		require.NoError(t, p.pause(ref))
		require.NoError(t, p.resume(ref))
		require.NoError(t, p.resume(ref))
		p.reconcileAfter(time.Hour)
		require.NoError(t, p.Kill(t.Context(), ref))
		p.create()
		p.reconcileAfter(time.Hour)
		p.create(ownedBy("deleted"))
		p.reconcileAfter(0)

		var lines []string
		for _, e := range events {
			lines = append(lines, fmt.Sprintf("%s %s by %q: %d +%v -%v %t", e.Action, e.Cause, e.Actor, e.Generation, e.Added, e.Removed, e.Failed))
		}
		assert.Equal(t, []string{
			`create request by "key-1": 1 +[{denyOut 1.1.1.1}] -[] false`,
			`network request by "key-2": 2 +[{denyOut 2.2.2.2}] -[{denyOut 1.1.1.1}] false`,
			`network refused by "": 4 +[{denyOut 2.2.2.2}] -[{denyOut 9.0.0.1}] false`,
			`network request by "red": 3 +[{denyOut 9.0.0.1}] -[{denyOut 2.2.2.2}] true`,
			`pause request by "red": 4 +[] -[] false`,
			`resume request by "red": 4 +[] -[] false`,
			`pause timeout by "": 4 +[] -[] false`,
			`kill request by "red": 4 +[] -[] false`,
			`create request by "red": 1 +[] -[] false`,
			`kill timeout by "": 1 +[] -[] false`,
			`create request by "deleted": 1 +[] -[] false`,
			`kill key_gone by "": 1 +[] -[] false`,
		}, lines)
		first := events[0]
		assert.Equal(t, []any{ref.ID, "red", start, time.Second}, []any{first.SandboxID, first.Owner, first.Time, first.Duration})
		assert.Equal(t, []sandbox.EventKind{sandbox.EventApplyFailed, sandbox.EventExpired, sandbox.EventExpired, sandbox.EventKeyGone}, p.events)
	}, auditedInto(&events), deletedKeysAreGone(new(atomic.Int64)))
}

func TestAnAuditShowsThatASecretChangedButNotTheSecret(t *testing.T) {
	var events []sandbox.AuditEvent
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.createWithSecrets()
		egress := p.get(ref).Network.Egress
		egress.Rules["a.com"][0].Transform.Headers["X"] = network.NewSecret("hunter3")
		_, err := p.UpdateNetwork(t.Context(), ref, network.Update{Egress: egress}, sandbox.UpdateOptions{})
		require.NoError(t, err)
		rule := []sandbox.AuditEntry{{Field: "rules", Value: "a.com X"}}
		assert.Equal(t, [][]sandbox.AuditEntry{rule, rule}, [][]sandbox.AuditEntry{events[1].Added, events[1].Removed})
		text, err := json.Marshal(events)
		require.NoError(t, err)
		assert.Contains(t, string(text), "p.com:1")
		assert.NotContains(t, fmt.Sprintf("%s %#v", text, events), "hunter")
	}, auditedInto(&events))
}

func TestAnEventHasTheDurationOfItsWork(t *testing.T) {
	var took time.Duration
	onPlatform(t, func(t *testing.T, p *platform) {
		p.create()
		p.once(sandboxtest.CallStop, func() error { time.Sleep(3 * time.Second); return nil })
		p.reconcileAfter(time.Hour)
		assert.Equal(t, 3*time.Second, took)
	}, func(o *sandbox.Options) { o.OnEvent = func(_ context.Context, e sandbox.Event) { took = e.Duration } })
}
