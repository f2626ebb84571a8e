package sandbox_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// undecodable is a Store that cannot decode the records of the template "garbage".
type undecodable struct{ sandbox.Store }

func decode(sb sandbox.Sandbox, err error) (sandbox.Sandbox, error) {
	if sb.TemplateID != "garbage" {
		return sb, err
	}
	return sandbox.Sandbox{ID: sb.ID, Owner: sb.Owner, StartedAt: sb.StartedAt, DueAt: sb.DueAt, Version: sb.Version}, sandbox.ErrUnreadable
}

func (s undecodable) Get(ctx context.Context, id string) (sandbox.Sandbox, error) {
	return decode(s.Store.Get(ctx, id))
}

func (s undecodable) List(ctx context.Context, scan sandbox.Scan) iter.Seq2[sandbox.Sandbox, error] {
	return func(yield func(sandbox.Sandbox, error) bool) {
		for sb, err := range s.Store.List(ctx, scan) {
			if !yield(decode(sb, err)) {
				return
			}
		}
	}
}

func (p *platform) rewrite(ref sandbox.Ref, edit func(*sandbox.Sandbox)) {
	sb := p.stored(ref)
	edit(&sb)
	_, err := p.store.Update(p.t.Context(), sb)
	require.NoError(p.t, err)
}

func TestAnUnreadableRecordHarmsOnlyItself(t *testing.T) {
	for name, damage := range map[string]func(*sandbox.Sandbox){
		"JSON":         func(sb *sandbox.Sandbox) { sb.TemplateID = "garbage" },
		"state":        func(sb *sandbox.Sandbox) { sb.State = "" },
		"sealed bytes": func(sb *sandbox.Sandbox) { sb.Sealed[20]++ },
		"missing key":  func(sb *sandbox.Sandbox) { sb.Sealed[0]++ },
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(t *testing.T, p *platform) {
				p.Service = p.another(func(o *sandbox.Options) { o.Store = undecodable{p.store.Inner} })
				p.createWithSecrets()
				damaged := func(edit func(*sandbox.Spec)) sandbox.Ref {
					ref := p.create(edit)
					p.rewrite(ref, damage)
					return ref
				}
				killed, expiring, keyless := damaged(lasting(time.Hour)), damaged(lasting(time.Minute)), damaged(ownedBy("deleted"))

				var unreadable []string
				for sb, err := range p.List(t.Context(), sandbox.Query{Owner: "red"}) {
					if err != nil {
						require.ErrorIs(t, err, sandbox.ErrUnreadable)
						unreadable = append(unreadable, sb.ID)
					}
				}
				assert.ElementsMatch(t, []string{killed.ID, expiring.ID}, unreadable)
				require.ErrorIs(t, deny(t.Context(), p.Service, killed, "1.1.1.1"), sandbox.ErrUnreadable)
				foreign := sandbox.Ref{Owner: "blue", ID: killed.ID}
				_, err := p.Get(t.Context(), foreign)
				require.ErrorIs(t, err, sandbox.ErrNotFound)
				require.ErrorIs(t, p.Kill(t.Context(), foreign), sandbox.ErrNotFound)

				require.NoError(t, p.Kill(t.Context(), killed))
				_, err = p.Get(t.Context(), killed)
				require.ErrorIs(t, err, sandbox.ErrNotFound)
				require.NoError(t, p.Reconcile(t.Context()))
				assert.Equal(t, []bool{false, true, false}, []bool{p.isRunning(killed), p.isRunning(expiring), p.isRunning(keyless)})
				for range 2 {
					time.Sleep(lease)
					require.NoError(t, p.Reconcile(t.Context()))
				}
				assert.Len(t, p.runtime.Guests(), 1)
				_, err = p.store.Get(t.Context(), expiring.ID)
				assert.ErrorIs(t, err, sandbox.ErrNotFound)
			}, sealedWith("a"), deletedKeysAreGone(new(atomic.Int64)))
		})
	}
}

func TestAReplicaWithoutTheSealKeyLosesNoSecret(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.createWithSecrets()
		p.rewrite(ref, func(sb *sandbox.Sandbox) { sb.Lifecycle.AutoPause, sb.Generation, sb.DueAt = true, 2, time.Now() })
		keyless := p.another(sealedWith("b"))
		require.ErrorContains(t, keyless.Reconcile(t.Context()), "add that key")
		guest, _ := p.runtime.Guest(ref.ID)
		assert.EqualValues(t, 1, guest.Generation, "a network was applied without its secrets")

		time.Sleep(time.Hour)
		require.NoError(t, keyless.Reconcile(t.Context()))
		assert.Equal(t, sandbox.Paused, p.get(ref).State)
		assert.Equal(t, 3, secretsIn(t, p.get(ref)))
	}, sealedWith("a"))
}

func TestRunLeavesALaterFormatToOtherReplicasAndSaysSoRarely(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(lasting(time.Second))
		p.rewrite(ref, func(sb *sandbox.Sandbox) { sb.Format = 1000 })
		before, stop := p.stored(ref), p.run()
		time.Sleep(59 * time.Second)
		stop()
		assert.Equal(t, before, p.stored(ref))
		assert.Equal(t, slices.Repeat([]sandbox.EventKind{sandbox.EventReconcileFailed}, 2), p.events)
	})
}

func TestATeamsDamagedRecordIsNotTakenForADeletedKeys(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		team := func(s *sandbox.Spec) { s.Owner = "team that looks deleted" }
		p.create(team)
		p.rewrite(p.create(team), func(sb *sandbox.Sandbox) { sb.State = "" })
		p.reconcileAfter(0)
		assert.Len(t, p.runtime.Guests(), 2)
	}, deletedKeysAreGone(new(atomic.Int64)))
}

func TestADamagedSandboxThatDoesNotStopLosesItsNetwork(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(func(s *sandbox.Spec) { s.Network.Ingress.AllowPublicTraffic = new(bool) })
		require.NoError(t, deny(t.Context(), p.Service, ref, "198.51.100.1"))
		p.rewrite(ref, func(sb *sandbox.Sandbox) { sb.State = "" })
		p.fails(sandboxtest.CallStop)
		require.ErrorIs(t, p.Kill(t.Context(), ref), errFault)
		guest, _ := p.runtime.Guest(ref.ID)
		assert.Equal(t, []string{network.AllTraffic}, guest.Network.Egress.DenyOut)
		assert.True(t, guest.Network.Ingress.Private())
	})
}

// FuzzStoredRecord checks that no record's JSON stops the Service from serving,
// and then removing, a sandbox.
func FuzzStoredRecord(f *testing.F) {
	fixtures, err := filepath.Glob("testdata/format*/*.json")
	require.NoError(f, err)
	for _, name := range fixtures {
		text, err := os.ReadFile(name)
		require.NoError(f, err)
		f.Add(text)
	}
	f.Add([]byte(`{"state":"running","generation":2,"recovery":{"failures":-9,"fallbacks":{"7":"[]"},"restoredFrom":7}}`))
	f.Add([]byte(`{"state":"paused","metadata":{"":"","a":"\u0000","b":"","c":"","d":"","e":"","f":"","g":"","h":"é"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var sb sandbox.Sandbox
		if json.Unmarshal(text, &sb) != nil || sb.Format > 3 {
			return
		}
		onPlatform(t, func(t *testing.T, p *platform) {
			ref := sandbox.Ref{Owner: "red", ID: cmp.Or(sb.ID, "id")}
			sb.ID, sb.Owner, sb.EndAt, sb.DueAt = ref.ID, ref.Owner, time.Now().Add(time.Hour), time.Now()
			sb.Recovery.ReservedUntil = time.Time{}
			_, err := p.store.Create(t.Context(), sb)
			require.NoError(t, err)
			require.Equal(t, sb.Metadata, p.stored(ref).Metadata)

			p.Service = p.another(func(o *sandbox.Options) {
				o.SealKeys = []network.Secret{network.NewSecret(format1SealKey)}
				o.OnEvent = func(_ context.Context, e sandbox.Event) {
					assert.NotContains(t, fmt.Sprint(e.Err), "panic: runtime error")
				}
			})
			p.once(sandboxtest.CallApplyNetwork, fail)
			p.once(sandboxtest.CallApplyNetwork, func() error { return &network.ValidationError{} })
			stop := p.run()
			time.Sleep(3 * time.Second)
			stop()
			_ = p.Kill(t.Context(), ref)
			p.reconcileAfter(lease)
			p.reconcileAfter(lease)
			p.requireInStep()
		})
	})
}
