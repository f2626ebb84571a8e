package sandbox_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func withExpiry(o *sandbox.Options) { o.Profile.Features |= network.FeatureExpiry }

func adding(entries ...string) network.Update {
	return network.Update{Patch: &network.Patch{Add: network.Additions{AllowOut: entries}}}
}

func removing(entries ...string) network.Update {
	return network.Update{Patch: &network.Patch{Remove: network.Removals{AllowOut: entries}}}
}

func (p *platform) patch(ref sandbox.Ref, u network.Update) {
	p.t.Helper()
	_, err := p.UpdateNetwork(p.t.Context(), ref, u, sandbox.UpdateOptions{})
	require.NoError(p.t, err)
}

// neverGiven fails the test if the Runtime gets a network that lists a host.
func (p *platform) neverGiven(host string) {
	p.runtime.Before = func(_ context.Context, call sandboxtest.Call, sb sandbox.Sandbox) error {
		assert.NotContains(p.t, fmt.Sprint(sb.Network.Egress.AllowOut), host, call)
		return nil
	}
}

func TestAPatchWorksWhilePausedAndARepeatChangesNothing(t *testing.T) {
	var audit []sandbox.AuditEvent
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(withEgress(only("a.example")))
		p.patch(ref, adding("b.example"))
		p.patch(ref, adding("b.example"))
		assert.Equal(t, []string{"a", "b"}, p.reachable(ref))
		require.NoError(t, p.pause(ref))

		p.neverGiven("a.example")
		p.patch(ref, removing("A.example."))
		p.patch(ref, removing("a.example"))
		assert.EqualValues(t, 3, p.get(ref).Generation)
		assert.Equal(t, sandbox.Paused, p.get(ref).State)
		require.NoError(t, p.resume(ref))
		assert.Equal(t, []string{"b"}, p.reachable(ref))

		require.Len(t, audit, 5)
		assert.Equal(t, []sandbox.AuditEntry{{Field: "allowOut", Value: "b.example"}}, audit[1].Added)
		assert.Equal(t, []sandbox.AuditEntry{{Field: "allowOut", Value: "a.example"}}, audit[3].Removed)
	}, auditedInto(&audit))
}

func TestAnEntryEndsAtItsTimeOnAnotherReplica(t *testing.T) {
	var audit []sandbox.AuditEvent
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(withEgress(only("a.example")))
		defer p.run()()
		time.Sleep(time.Millisecond) // just after a tick
		_, err := p.replica.UpdateNetwork(t.Context(), ref, adding("b.example for 5s"), sandbox.UpdateOptions{})
		require.NoError(t, err)
		entry := p.get(ref).Network.Egress.AllowOut[1]
		end := p.get(ref).Network.NextExpiry()

		time.Sleep(time.Until(end) - time.Millisecond)
		assert.Equal(t, []string{"a", "b"}, p.reachable(ref))
		time.Sleep(time.Millisecond)
		synctest.Wait()
		assert.Equal(t, []string{"a"}, p.reachable(ref))
		p.requireInStep(sandbox.Running)
		p.requireIdle(ref)
		require.Len(t, audit, 3)
		assert.Equal(t, sandbox.CauseExpired, audit[2].Cause)
		assert.Equal(t, []sandbox.AuditEntry{{Field: "allowOut", Value: entry}}, audit[2].Removed)
	}, withExpiry, auditedInto(&audit))
}

func TestAnEntryThatEndsSoonAfterAnotherIsNotLate(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(withEgress(only("a.example for 3010ms", "b.example for 3020ms", "c.example")))
		defer p.run()()
		time.Sleep(3300 * time.Millisecond)
		assert.Equal(t, []string{"c"}, p.reachable(ref))
	}, withExpiry)
}

func TestAnExpiryThatNoReplicaSawNeverOpensAgain(t *testing.T) {
	for name, c := range map[string]struct {
		before, after func(*platform, sandbox.Ref) error
	}{
		"on resume": {(*platform).pause, (*platform).resume},
		"when a failed apply is repeated": {func(p *platform, ref sandbox.Ref) error {
			p.once(sandboxtest.CallApplyNetwork, fail)
			_, err := p.UpdateNetwork(p.t.Context(), ref, adding("a.example for 1h"), sandbox.UpdateOptions{})
			require.ErrorIs(p.t, err, sandbox.ErrNotApplied)
			return nil
		}, func(p *platform, _ sandbox.Ref) error { return p.Reconcile(p.t.Context()) }},
		"when a refusal restores its network": {func(*platform, sandbox.Ref) error { return nil }, func(p *platform, ref sandbox.Ref) error {
			p.once(sandboxtest.CallApplyNetwork, func() error { return errRefusal })
			require.ErrorIs(p.t, p.update(ref, only("c.example")), errRefusal)
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(t *testing.T, p *platform) {
				ref := p.create(withEgress(only("a.example", "b.example for 1m")))
				require.NoError(t, c.before(p, ref))
				time.Sleep(time.Minute)
				assert.Len(t, p.get(ref).Network.Egress.AllowOut, 1)
				assert.False(t, p.get(ref).NetworkApplied())
				for sb, err := range p.List(t.Context(), sandbox.Query{AnyOwner: true}) { // as a node that restarts does
					require.NoError(t, err)
					assert.Len(t, sb.Network.Egress.AllowOut, 1)
				}
				p.neverGiven("b.example")
				require.NoError(t, c.after(p, ref))
				assert.Equal(t, []string{"a"}, p.reachable(ref))
			}, withExpiry)
		})
	}
}

func TestAnEntryEndsWhileAPauseOrAnApplyHangs(t *testing.T) {
	for _, hung := range []sandboxtest.Call{sandboxtest.CallPause, sandboxtest.CallApplyNetwork} {
		onPlatform(t, func(t *testing.T, p *platform) {
			ref, release := p.create(withEgress(only("a.example", "b.example for 10s")), autoPause), make(chan struct{})
			p.once(hung, func() error { <-release; return nil })
			if hung == sandboxtest.CallPause {
				require.NoError(t, p.SetTimeout(t.Context(), ref, 0))
			} else {
				p.rewrite(ref, func(sb *sandbox.Sandbox) { sb.Generation, sb.DueAt = 2, time.Now() })
			}
			defer p.run()()
			defer close(release)
			time.Sleep(10*time.Second + time.Millisecond)
			assert.Equal(t, []string{"a"}, p.reachable(ref), hung)
		}, withExpiry)
	}
}

func TestALowerCeilingNarrowsAnExpiringEntry(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		o.set("*.example")
		ref := p.create(withEgress(only("*.example for 1m")))
		o.set("a.example")
		require.NoError(t, p.RefreshNetworks(t.Context()))
		assert.Equal(t, []string{"a"}, p.reachable(ref))

		o.after = hang
		p.reconcileAfter(time.Minute)
		assert.Empty(t, p.reachable(ref), "an expiry needs no ceiling")
		assert.Empty(t, p.get(ref).RequestedNetwork().Egress.AllowOut)
		o.after = nil
		o.set("*.example")
		require.NoError(t, p.RefreshNetworks(t.Context()))
		assert.Empty(t, p.reachable(ref))
	}, withExpiry)
}

func TestAnEntryThatEndsDuringAStartIsGoneWhenCreateReturns(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		p.once(sandboxtest.CallStart, func() error {
			time.Sleep(10 * time.Second)
			for sb, err := range p.List(t.Context(), sandbox.Query{AnyOwner: true, HandlePrefix: "node-1/"}) {
				require.NoError(t, err)
				assert.Equal(t, []string{"a.example"}, sb.Network.Egress.AllowOut)
			}
			return nil
		})
		spec := baseSpec()
		spec.Network.Egress = only("a.example", "b.example for 5s")
		sb, err := p.Create(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, []string{"a.example"}, sb.Network.Egress.AllowOut)
		assert.Equal(t, []string{"a"}, p.reachable(sandbox.Ref{ID: sb.ID}))
	}, withExpiry)
}

// An entry expires while the update is being written, so a second write must come before the apply.
func TestAnUpdateThatAnExpiryInterruptsSucceedsOnlyIfItIsInForce(t *testing.T) {
	for name, c := range map[string]struct {
		secondWrite func(*platform) error
		want        error
	}{
		"that write fails": {func(*platform) error { return errFault }, sandbox.ErrNotApplied},
		"Run comes first, and fails to apply": {func(p *platform) error {
			p.once(sandboxtest.CallApplyNetwork, fail)
			require.ErrorIs(p.t, p.replica.Reconcile(p.t.Context()), errFault)
			return nil
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(t *testing.T, p *platform) {
				ref, writes := p.create(withEgress(only("a.example", "b.example for 1s"))), 0
				p.store.Hook = func(call hookstore.Call, do func() error) error {
					if call.Method != "Update" {
						return do()
					}
					time.Sleep(time.Second)
					if writes++; writes == 2 {
						if err := c.secondWrite(p); err != nil {
							return err
						}
					}
					return do()
				}
				_, err := p.UpdateNetwork(t.Context(), ref, removing("a.example"), sandbox.UpdateOptions{})
				require.ErrorIs(t, err, c.want)
				assert.Equal(t, err == nil, len(p.reachable(ref)) == 0)
			}, withExpiry)
		})
	}
}

// BenchmarkIdleSecondWithExpiries does the work of one tick of Run over 10,000 sandboxes.
func BenchmarkIdleSecondWithExpiries(b *testing.B) {
	for name, entry := range map[string]string{"none": "a.example", "pending": "a.example for 30m"} {
		o := sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: &sandboxtest.Runtime{}, Profile: network.E2B(), Limits: sandbox.Limits{MaxSandboxesPerOwner: -1}}
		withExpiry(&o)
		service, err := sandbox.NewService(o)
		require.NoError(b, err)
		spec := baseSpec()
		spec.Network.Egress = only(entry)
		for range 10_000 {
			_, err := service.Create(b.Context(), spec)
			require.NoError(b, err)
		}
		b.Run(name, func(b *testing.B) {
			for second := service.IdleSecond(b.Context()); b.Loop(); {
				second()
			}
		})
	}
}
