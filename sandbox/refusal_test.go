package sandbox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

var errRefusal = &network.ValidationError{Problems: []network.Problem{{Field: "denyOut[0]", Message: "does not fit"}}}

// statusError is like an *e2bhttp.Error.
type statusError int

func (e statusError) Error() string   { return fmt.Sprint("status ", int(e)) }
func (e statusError) IsRefusal() bool { return e < 500 }

// refuses makes the Runtime refuse each network that denies an address in
// 9.0.0.0/8. Like a network.Latch, it ignores old generations before it looks.
func (p *platform) refuses(refusal error) {
	p.runtime.Before = func(_ context.Context, call sandboxtest.Call, sb sandbox.Sandbox) error {
		guest, _ := p.runtime.Guest(sb.ID)
		unfit := slices.ContainsFunc(sb.Network.Egress.DenyOut, func(entry string) bool { return strings.HasPrefix(entry, "9.") })
		if unfit && sb.Generation >= guest.Generation && (call == sandboxtest.CallApplyNetwork || call == sandboxtest.CallResume) {
			return refusal
		}
		return nil
	}
}

func denying(entry string) func(*sandbox.Spec) {
	return func(s *sandbox.Spec) { s.Network.Egress.DenyOut = []string{entry} }
}

func (p *platform) requireSettledOn(ref sandbox.Ref, entry string) {
	p.t.Helper()
	p.reconcileAfter(0)
	p.requireInStep(sandbox.Running)
	require.Equal(p.t, []string{entry}, p.enforced(ref))
}

func TestARuntimesRefusalReachesTheClientAndIsUndone(t *testing.T) {
	for _, refusal := range []error{errRefusal, statusError(422)} {
		onPlatform(t, func(t *testing.T, p *platform) {
			ref := p.create(denying("1.1.1.1"))
			p.refuses(refusal)
			require.Equal(t, refusal, deny(t.Context(), p.Service, ref, "9.0.0.1"))
			p.requireInStep(sandbox.Running)
			p.requireSettledOn(ref, "1.1.1.1")
		})
	}
	onPlatform(t, func(t *testing.T, p *platform) {
		p.refuses(statusError(502))
		require.ErrorIs(t, deny(t.Context(), p.Service, p.create(), "9.0.0.1"), sandbox.ErrNotApplied)
	})
}

func TestARefusalAfterTheClientWasToldStoredDeniesEverything(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.refuses(errRefusal)
		p.once(sandboxtest.CallApplyNetwork, fail)
		require.ErrorIs(t, deny(t.Context(), p.Service, ref, "9.0.0.1"), sandbox.ErrNotApplied)
		assert.False(t, p.get(ref).NetworkApplied())
		p.requireSettledOn(ref, network.AllTraffic)
		assert.True(t, p.get(ref).NetworkApplied())
	})
}

// The crash may have come after the response, so the earlier network does not return.
func TestARefusalAfterACrashDeniesEverything(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		p.refuses(errRefusal)
		p.once(sandboxtest.CallApplyNetwork, func() error { panic("crash") })
		require.Panics(t, func() { _ = deny(t.Context(), p.Service, ref, "9.0.0.1") })
		p.reconcileAfter(0)
		p.requireSettledOn(ref, network.AllTraffic)
	})
}

func TestARequestInFlightGetsARefusalThatReconcileHeardFirst(t *testing.T) {
	for passes, fromRuntime := range map[int]error{1: errRefusal, 2: nil} {
		onPlatform(t, func(t *testing.T, p *platform) {
			ref := p.create(denying("1.1.1.1"))
			p.refuses(errRefusal)
			p.once(sandboxtest.CallApplyNetwork, func() error {
				p.reconcileAfter(0)
				assert.Equal(t, []string{"1.1.1.1"}, p.enforced(ref), "the first pass waits for the request")
				for range passes - 1 {
					p.reconcileAfter(0)
				}
				return fromRuntime // nil, because a later generation is in force
			})
			require.ErrorAs(t, deny(t.Context(), p.Service, ref, "9.0.0.1"), new(*network.ValidationError))
			p.requireSettledOn(ref, "1.1.1.1")
		})
	}
}

func TestOverlappingRefusalsRestoreWhatCameBeforeBoth(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.createWithSecrets()
		before, secondStored, firstDone := p.get(ref).Network, make(chan struct{}), make(chan struct{})
		var second sync.WaitGroup
		p.once(sandboxtest.CallApplyNetwork, func() error {
			p.once(sandboxtest.CallApplyNetwork, func() error {
				close(secondStored)
				<-firstDone
				return errRefusal
			})
			second.Go(func() { assert.ErrorIs(t, deny(t.Context(), p.replica, ref, "9.0.0.2"), errRefusal) })
			<-secondStored
			return errRefusal
		})
		require.ErrorIs(t, deny(t.Context(), p.Service, ref, "9.0.0.1"), errRefusal)
		assert.Zero(t, secretsIn(t, p.stored(ref)), "the fallback is sealed too")
		close(firstDone)
		second.Wait()
		assert.Equal(t, before, p.get(ref).Network)
		guest, _ := p.runtime.Guest(ref.ID)
		assert.Equal(t, before, guest.Network)
	}, sealedWith("a"))
}

func TestARefusalNeverUndoesAnotherUpdate(t *testing.T) {
	for name, stage := range map[string]func(*platform, sandbox.Ref){
		"an earlier one in flight": func(p *platform, ref sandbox.Ref) {
			p.once(sandboxtest.CallApplyNetwork, func() error {
				assert.ErrorIs(p.t, deny(p.t.Context(), p.replica, ref, "9.0.0.1"), errRefusal)
				return nil
			})
			require.NoError(p.t, deny(p.t.Context(), p.Service, ref, network.AllTraffic))
		},
		"a later one": func(p *platform, ref sandbox.Ref) {
			p.once(sandboxtest.CallApplyNetwork, func() error {
				assert.NoError(p.t, deny(p.t.Context(), p.replica, ref, network.AllTraffic))
				return errRefusal
			})
			require.ErrorIs(p.t, deny(p.t.Context(), p.Service, ref, "9.0.0.1"), errRefusal)
		},
		"one that is only stored": func(p *platform, ref sandbox.Ref) {
			for _, entry := range []string{network.AllTraffic, "9.0.0.1", "9.0.0.2"} {
				p.once(sandboxtest.CallApplyNetwork, fail)
				require.ErrorIs(p.t, deny(p.t.Context(), p.Service, ref, entry), sandbox.ErrNotApplied)
			}
		},
		"one whose confirmation was lost": func(p *platform, ref sandbox.Ref) {
			p.once(sandboxtest.CallApplyNetwork, func() error {
				p.store.Hook = hookstore.Failing("Update", errFault)
				return nil
			})
			require.NoError(p.t, deny(p.t.Context(), p.Service, ref, network.AllTraffic))
			require.ErrorIs(p.t, deny(p.t.Context(), p.replica, ref, "9.0.0.1"), errRefusal)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(_ *testing.T, p *platform) {
				ref := p.create()
				p.refuses(errRefusal)
				stage(p, ref)
				p.requireSettledOn(ref, network.AllTraffic)
			})
		})
	}
}

// The patch finds nothing to remove, because of an update that is then refused.
func TestARefusalNeverUndoesAPatchThatChangedNothing(t *testing.T) {
	for name, meanwhile := range map[string]func(*platform, sandbox.Ref){
		"closed": func(p *platform, _ sandbox.Ref) {
			p.reconcileAfter(0)
			p.reconcileAfter(0)
		},
		"paused": func(p *platform, ref sandbox.Ref) {
			p.reconcileAfter(0)
			require.NoError(p.t, p.pause(ref))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(t *testing.T, p *platform) {
				ref := p.create(withEgress(only("a.example")))
				p.refuses(errRefusal)
				p.once(sandboxtest.CallApplyNetwork, func() error {
					meanwhile(p, ref)
					p.patch(ref, removing("a.example"))
					return errRefusal
				})
				require.ErrorIs(t, p.update(ref, network.Egress{DenyOut: []string{network.AllTraffic, "9.0.0.1"}}), errRefusal)
				assert.Empty(t, p.get(ref).Network.Egress.AllowOut)
			})
		})
	}
}

func TestManyRefusalsAtOnceChangeNothing(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(denying("1.1.1.1"))
		p.refuses(errRefusal)
		var clients sync.WaitGroup
		for i := range 16 {
			clients.Go(func() { assert.Error(t, deny(t.Context(), p.Service, ref, fmt.Sprint("9.0.0.", i))) })
		}
		clients.Wait()
		p.requireSettledOn(ref, "1.1.1.1")
	})
}

func TestARuntimeThatRefusesEveryUpdateKeepsTheNetworkInForce(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(denying("9.0.0.1"))
		p.refuses(errRefusal)
		require.ErrorIs(t, deny(t.Context(), p.Service, ref, "9.0.0.2"), errRefusal)
		p.reconcileAfter(0)
		assert.Equal(t, []string{"9.0.0.1"}, p.get(ref).Network.Egress.DenyOut)
		assert.Equal(t, []string{"9.0.0.1"}, p.enforced(ref))
	})
}

func TestARefusedNetworkWithNoKnownPredecessorIsReplacedByDenyAll(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(denying("1.1.1.1"))
		pending := p.stored(ref)
		pending.Network.Egress.DenyOut, pending.Generation, pending.DueAt = []string{"9.0.0.1"}, 2, time.Now()
		_, err := p.store.Update(t.Context(), pending)
		require.NoError(t, err)
		p.refuses(errRefusal)
		p.requireSettledOn(ref, network.AllTraffic)
	})
}

// narrowed returns a Service whose Profile and Runtime have only the basic features.
func (p *platform) narrowed() *sandbox.Service {
	p.runtime.Before = func(_ context.Context, call sandboxtest.Call, sb sandbox.Sandbox) error {
		if call == sandboxtest.CallApplyNetwork || call == sandboxtest.CallResume {
			return network.Profile{}.Validate(sb.Network)
		}
		return nil
	}
	return p.another(func(o *sandbox.Options) { o.Profile = network.Profile{} })
}

func TestAPausedSandboxSurvivesANarrowerProfile(t *testing.T) {
	yes, no := true, false
	for name, c := range map[string]struct {
		stored network.Config
		fix    network.Ingress
		advice string
	}{
		"a name":  {stored: network.Config{Egress: network.Egress{AllowOut: []string{"a.com"}, DenyOut: []string{network.AllTraffic}}}},
		"a mask":  {stored: network.Config{Ingress: network.Ingress{MaskRequestHost: "a.com", HTTPSPorts: []int{8443}}}},
		"private": {network.Config{Ingress: network.Ingress{AllowPublicTraffic: &no}}, network.Ingress{AllowPublicTraffic: &yes}, `"allowPublicTraffic": true`},
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(t *testing.T, p *platform) {
				ref := p.create(func(s *sandbox.Spec) { s.Network = c.stored })
				require.NoError(t, p.pause(ref))
				p.Service = p.narrowed()
				var problems *network.ValidationError
				require.ErrorAs(t, p.resume(ref), &problems)
				assert.ErrorContains(t, problems, "update the network while the sandbox is paused")
				assert.ErrorContains(t, problems, c.advice)

				fix := network.Update{Egress: network.Egress{DenyOut: []string{"1.1.1.1"}}, Ingress: c.fix}
				_, err := p.UpdateNetwork(t.Context(), ref, fix, sandbox.UpdateOptions{})
				require.NoError(t, err)
				require.ErrorIs(t, deny(t.Context(), p.Service, ref, "2.2.2.2"), sandbox.ErrNotRunning, "its network is valid again")
				require.NoError(t, p.resume(ref))
				p.requireSettledOn(ref, "1.1.1.1")
			})
		})
	}
}

func TestAPausedSandboxThatOnlyTheRuntimeRefusesCanBeUpdated(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create(denying("9.0.0.1"))
		require.NoError(t, p.pause(ref))
		p.refuses(errRefusal)
		require.ErrorContains(t, p.resume(ref), "does not fit")
		require.NoError(t, deny(t.Context(), p.Service, ref, "1.1.1.1"))
		require.NoError(t, p.resume(ref))
		p.requireSettledOn(ref, "1.1.1.1")
	})
}
