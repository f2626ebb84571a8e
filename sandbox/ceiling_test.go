package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func only(entries ...string) network.Egress {
	return network.Egress{AllowOut: entries, DenyOut: []string{network.AllTraffic}}
}

// operator holds a ceiling that a test can change, break or hang.
type operator struct {
	mu      sync.Mutex
	ceiling network.Egress
	// after, if set, runs once the ceiling has been read, and can fail the call.
	after func(context.Context, sandbox.Sandbox) error
}

func (o *operator) set(entries ...string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ceiling = only(entries...)
}

func (o *operator) read(ctx context.Context, sb sandbox.Sandbox) (network.Config, error) {
	o.mu.Lock()
	ceiling, after := network.Config{Egress: o.ceiling}, o.after
	o.mu.Unlock()
	if after != nil {
		return ceiling, after(ctx, sb)
	}
	return ceiling, nil
}

func hang(ctx context.Context, _ sandbox.Sandbox) error {
	<-ctx.Done()
	return ctx.Err()
}

// underCeiling starts with a ceiling that allows a.example and b.example.
func underCeiling(t *testing.T, test func(*testing.T, *platform, *operator), edits ...func(*sandbox.Options)) {
	o := &operator{ceiling: only("a.example", "b.example")}
	edits = append(edits, func(options *sandbox.Options) {
		options.Ceiling = o.read
		options.Profile.Features |= network.FeaturePresets
	})
	onPlatform(t, func(t *testing.T, p *platform) { test(t, p, o) }, edits...)
}

func withEgress(e network.Egress) func(*sandbox.Spec) {
	return func(spec *sandbox.Spec) { spec.Network.Egress = e }
}

func (p *platform) update(ref sandbox.Ref, e network.Egress) error {
	_, err := p.UpdateNetwork(p.t.Context(), ref, network.Update{Egress: e}, sandbox.UpdateOptions{})
	return err
}

// reachable compiles the guest's network as a Runtime that knows no presets or ceilings does.
func (p *platform) reachable(ref sandbox.Ref) []string {
	p.t.Helper()
	guest, found := p.runtime.Guest(ref.ID)
	require.True(p.t, found)
	profile := network.E2B()
	profile.Features |= network.FeatureExpiry
	policy, err := profile.Compile(guest.Network)
	require.NoError(p.t, err)
	hosts := []string{}
	for _, host := range []string{"a.example", "b.example", "c.example"} {
		if policy.Decide(network.Destination{Addr: netip.MustParseAddrPort("203.0.113.7:443"), Host: host}).Allowed {
			hosts = append(hosts, host[:1])
		}
	}
	return hosts
}

func requireAboveCeiling(t *testing.T, err error) {
	t.Helper()
	var invalid *network.ValidationError
	require.ErrorAs(t, err, &invalid)
	require.Equal(t, network.CodeAboveCeiling, invalid.Problems[0].Code)
}

func TestAnOpenPolicyGetsTheCeilingAndIsStoredAsWritten(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, _ *operator) {
		ref := p.create()
		assert.Equal(t, []string{"a", "b"}, p.reachable(ref))
		assert.Zero(t, p.get(ref).RequestedNetwork())

		require.NoError(t, p.update(ref, only("a.example")))
		assert.Equal(t, []string{"a"}, p.reachable(ref))
		require.NoError(t, p.update(ref, network.Egress{}))
		assert.Equal(t, []string{"a", "b"}, p.reachable(ref))
		p.requireInStep(sandbox.Running)
	})
}

type specRecorder struct {
	sandbox.Runtime
	spec sandbox.Spec
}

func (r *specRecorder) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	r.spec = spec
	return r.Runtime.Start(ctx, sb, spec)
}

func TestTheSpecThatARuntimeGetsIsUnderTheCeilingToo(t *testing.T) {
	recorder := &specRecorder{}
	underCeiling(t, func(t *testing.T, p *platform, _ *operator) {
		ref := p.create()
		assert.Equal(t, p.get(ref).Network, recorder.spec.Network)
	}, func(o *sandbox.Options) { recorder.Runtime, o.Runtime = o.Runtime, recorder })
}

func TestWhatIsAboveTheCeilingIsRefusedAndChangesNothing(t *testing.T) {
	withDNS, withProxy := only("a.example"), only("a.example")
	withDNS.DNSServers, withProxy.Proxy = []string{"203.0.113.53"}, &network.Proxy{Address: "203.0.113.9:1080"}
	underCeiling(t, func(t *testing.T, p *platform, _ *operator) {
		ref := p.create(withEgress(only("a.example")))
		for _, above := range []network.Egress{only("c.example"), only("*.example"), only("@pypi"), withDNS, withProxy} {
			spec := baseSpec()
			spec.Network.Egress = above
			_, err := p.Create(t.Context(), spec)
			requireAboveCeiling(t, err)
			requireAboveCeiling(t, p.update(ref, above))
		}
		assert.EqualValues(t, 1, p.get(ref).Generation)
		p.requireInStep(sandbox.Running)
	})
}

func TestALiftedCeilingLeavesNoSecondLists(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		ref := p.create()
		o.ceiling = network.Egress{}
		require.NoError(t, p.RefreshNetworks(t.Context()))
		assert.Equal(t, []string{"a", "b", "c"}, p.reachable(ref))
		assert.Nil(t, p.get(ref).Requested)
	})
}

func TestRefreshFollowsTheCeilingAndPausedSandboxesFollowOnResume(t *testing.T) {
	var audit []sandbox.AuditEvent
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		open, listed, paused := p.create(), p.create(withEgress(only("a.example"))), p.create()
		require.NoError(t, p.pause(paused))
		audit = nil

		o.set("a.example")
		require.NoError(t, p.RefreshNetworks(t.Context()))
		assert.Equal(t, []string{"a"}, p.reachable(open))
		assert.EqualValues(t, 1, p.get(listed).Generation, "its network has not changed")
		require.Len(t, audit, 1)
		assert.Equal(t, sandbox.CauseCeiling, audit[0].Cause)
		assert.Equal(t, []sandbox.AuditEntry{{Field: "allowOut", Value: "b.example"}}, audit[0].Removed)

		p.runtime.Before = func(_ context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
			assert.NotContains(t, sb.Network.Egress.AllowOut, "b.example", "the guest must not wake with the old ceiling")
			return nil
		}
		require.NoError(t, p.resume(paused))
		assert.Equal(t, []string{"a"}, p.reachable(paused))
		p.requireInStep(sandbox.Running, sandbox.Running, sandbox.Running)
	}, func(o *sandbox.Options) {
		o.OnAudit = func(_ context.Context, e sandbox.AuditEvent) { audit = append(audit, e) }
	})
}

func TestARaisedCeilingGivesBackWhatTheOwnerWrote(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		ref := p.create(withEgress(only("a.example", "b.example")))
		o.set("c.example")
		require.NoError(t, p.RefreshNetworks(t.Context()))
		assert.Empty(t, p.reachable(ref))

		require.NoError(t, p.update(ref, only("b.example")), "a stricter update")
		assert.Equal(t, network.CodeAboveCeiling, p.get(ref).Requested.Warnings[0].Code)
		o.set("*.example")
		require.NoError(t, p.RefreshNetworks(t.Context()))
		assert.Equal(t, []string{"b"}, p.reachable(ref))
	})
}

func TestRefreshFollowsPresets(t *testing.T) {
	withPreset := func(entries ...string) func(*sandbox.Options) {
		return func(o *sandbox.Options) {
			o.Profile.Features |= network.FeaturePresets
			o.Profile.Presets = map[string][]string{"ours": entries}
		}
	}
	onPlatform(t, func(t *testing.T, p *platform) {
		running, paused := p.create(withEgress(only("@ours"))), p.create(withEgress(only("@ours")))
		require.NoError(t, p.pause(paused))
		assert.Equal(t, []string{"a"}, p.reachable(running))

		require.NoError(t, p.another(withPreset("b.example")).RefreshNetworks(t.Context()))
		assert.Equal(t, []string{"b"}, p.reachable(running))
		assert.Equal(t, only("@ours"), p.get(running).RequestedNetwork().Egress)

		p.Service = p.another(withPreset())
		require.ErrorContains(t, p.RefreshNetworks(t.Context()), "all traffic is now denied")
		assert.Empty(t, p.reachable(running))
		require.ErrorContains(t, p.resume(paused), "update the network while the sandbox is paused")
		require.NoError(t, p.update(paused, only("c.example")))
		require.NoError(t, p.resume(paused))
		assert.Equal(t, []string{"c"}, p.reachable(paused))
	}, withPreset("a.example"))
}

func TestAnUnreadableCeilingOpensNothingAndStopsNothingStricter(t *testing.T) {
	for name, breakIt := range map[string]func(*operator){
		"fails": func(o *operator) {
			o.after = func(context.Context, sandbox.Sandbox) error { return sandbox.ErrNotFound }
		},
		"hangs":     func(o *operator) { o.after = hang },
		"not valid": func(o *operator) { o.set("not a name") },
	} {
		t.Run(name, func(t *testing.T) {
			underCeiling(t, func(t *testing.T, p *platform, o *operator) {
				o.set("*.example")
				both := only("a.example", "b.example")
				both.Proxy = &network.Proxy{Address: "proxy.example:443"}
				ref, paused := p.create(withEgress(both)), p.create()
				breakIt(o)
				require.NoError(t, p.pause(paused))

				_, createErr := p.Create(t.Context(), baseSpec())
				for _, err := range []error{
					createErr, p.resume(paused), p.update(ref, only("c.example")), p.update(ref, network.Egress{}), p.RefreshNetworks(t.Context()),
				} {
					require.ErrorIs(t, err, sandbox.ErrUnavailable)
					require.NotErrorIs(t, err, sandbox.ErrNotFound)
					require.NotErrorAs(t, err, new(*network.ValidationError))
				}
				assert.Equal(t, []string{"a", "b"}, p.reachable(ref))
				p.requireInStep(sandbox.Running, sandbox.Paused)

				both.AllowOut = []string{"b.example"}
				require.NoError(t, p.update(ref, both))
				assert.Equal(t, []string{"b"}, p.reachable(ref))
				started := time.Now()
				require.NoError(t, p.update(ref, only()))
				assert.Empty(t, p.reachable(ref))
				require.NoError(t, p.Kill(t.Context(), ref))
				assert.Zero(t, time.Since(started), "a lock-down and a kill do not wait for the ceiling")
			})
		})
	}
}

func TestAHungCeilingDelaysNoKill(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		ref := p.create()
		o.after = hang
		updated := make(chan error)
		go func() { updated <- p.update(ref, only("a.example")) }()
		synctest.Wait()
		started := time.Now()
		require.NoError(t, p.Kill(t.Context(), ref))
		assert.Zero(t, time.Since(started))
		require.ErrorIs(t, <-updated, sandbox.ErrNotFound)
	})
}

// The operation reads the old ceiling, and writes after RefreshNetworks has ended.
func TestACeilingThatIsLoweredDuringAnOperationHolds(t *testing.T) {
	for name, operation := range map[string]func(*platform, sandbox.Ref, func()) sandbox.Ref{
		"create": func(p *platform, _ sandbox.Ref, arm func()) sandbox.Ref {
			arm()
			return p.create()
		},
		"update": func(p *platform, ref sandbox.Ref, arm func()) sandbox.Ref {
			arm()
			require.NoError(p.t, p.update(ref, network.Egress{}))
			return ref
		},
		"resume": func(p *platform, ref sandbox.Ref, arm func()) sandbox.Ref {
			require.NoError(p.t, p.pause(ref))
			arm()
			require.NoError(p.t, p.resume(ref))
			return ref
		},
		"refresh": func(p *platform, ref sandbox.Ref, arm func()) sandbox.Ref {
			arm()
			require.NoError(p.t, p.RefreshNetworks(p.t.Context()))
			return ref
		},
	} {
		t.Run(name, func(t *testing.T) {
			underCeiling(t, func(t *testing.T, p *platform, o *operator) {
				ref := operation(p, p.create(), func() {
					o.after = func(ctx context.Context, _ sandbox.Sandbox) error {
						o.after = nil
						o.set("a.example")
						if err := p.replica.RefreshNetworks(ctx); !errors.Is(err, sandbox.ErrNotApplied) { // as it is during a resume
							return err
						}
						return nil
					}
				})
				assert.Equal(t, []string{"a"}, p.reachable(ref))
			})
		})
	}
}

func TestARefusedUpdateRestoresWhatTheOwnerWrote(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, _ *operator) {
		ref := p.create()
		p.once(sandboxtest.CallApplyNetwork, func() error { return &network.ValidationError{} })
		require.Error(t, p.update(ref, only("a.example")))
		assert.Zero(t, p.get(ref).RequestedNetwork())
		assert.Equal(t, []string{"a", "b"}, p.reachable(ref))
		p.requireInStep(sandbox.Running)
	}, sealedWith("a"))
}

func TestARuntimeThatRefusesTheLowerCeilingGetsADenyAll(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		ref := p.create()
		p.runtime.Before = func(_ context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
			if len(sb.Network.Egress.AllowOut) == 1 {
				return &network.ValidationError{}
			}
			return nil
		}
		o.set("a.example")
		require.ErrorContains(t, p.RefreshNetworks(t.Context()), "all traffic is now denied")
		assert.Empty(t, p.reachable(ref))
		assert.Zero(t, p.get(ref).RequestedNetwork())
		p.requireInStep(sandbox.Running)
	})
}

func TestAFailedRefreshIsFinishedByReconcile(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		ref := p.create()
		o.set("a.example")
		p.once(sandboxtest.CallApplyNetwork, fail)
		require.ErrorIs(t, p.RefreshNetworks(t.Context()), sandbox.ErrNotApplied)
		p.reconcileAfter(time.Second)
		assert.Equal(t, []string{"a"}, p.reachable(ref))
	})
}

func TestOneOwnersHungCallsDelayNoOtherOwnersRefresh(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		blue := p.create(func(spec *sandbox.Spec) { spec.Owner = "blue" })
		time.Sleep(time.Second) // so that the list has it last
		for range 200 {
			p.create()
		}
		p.runtime.Before = func(ctx context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
			if sb.Owner == "red" {
				return hang(ctx, sb)
			}
			return nil
		}
		o.set("a.example")
		ctx, cancel := context.WithCancel(t.Context())
		refreshed := make(chan error)
		go func() { refreshed <- p.RefreshNetworks(ctx) }()
		time.Sleep(time.Second)
		assert.Equal(t, []string{"a"}, p.reachable(blue))
		cancel()
		require.Error(t, <-refreshed)
	})
}

func TestARepeatedCreateSucceedsThoughTheCeilingHasChanged(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		repeatable := func(spec *sandbox.Spec) {
			spec.ID, spec.RequestHash, spec.Network.Egress = "id", "hash", only("b.example")
		}
		first := p.create(repeatable)
		o.set("a.example")
		assert.Equal(t, first, p.create(repeatable))
		o.after = func(context.Context, sandbox.Sandbox) error { return errors.ErrUnsupported }
		assert.Equal(t, first, p.create(repeatable))
	})
}

// Both lists are for one host, so that no index by name can keep their entries apart.
func TestALowerCeilingLandsOnTheLongestList(t *testing.T) {
	requests := func(folder string, n int) (entries []string) {
		for i := range n {
			entries = append(entries, fmt.Sprintf("GET https://a.example/%s%d/*", folder, i))
		}
		return entries
	}
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		o.ceiling = network.Egress{}
		ref := p.create(withEgress(only(append(requests("repo", 9999), "203.0.113.7")...)))
		require.NotEmpty(t, p.get(ref).Network.Egress.AllowOut)
		o.set(requests("other", 1000)...)
		require.NoError(t, p.RefreshNetworks(t.Context()))
		assert.Empty(t, p.reachable(ref))
		assert.Empty(t, p.get(ref).Network.Egress.AllowOut)
		p.requireInStep(sandbox.Running)
	}, func(o *sandbox.Options) { o.Profile.Features |= network.FeatureRequests })
}

func TestACeilingThatLimitsNothingIsNotUsed(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		sb := p.get(p.create())
		o.ceiling = network.Egress{AllowOut: []string{"203.0.113.7"}}
		require.ErrorIs(t, p.tryCreate(inSlot), sandbox.ErrUnavailable)
		_, err := p.Ceiling(t.Context(), sb)
		require.ErrorIs(t, err, sandbox.ErrUnavailable)
		require.ErrorIs(t, p.RefreshNetworks(t.Context()), sandbox.ErrUnavailable)
		assert.Equal(t, sb.Network, p.get(sandbox.Ref{Owner: sb.Owner, ID: sb.ID}).Network)
	})
}
