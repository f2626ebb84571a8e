package sandbox_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

var errCrashed = errors.New("the replica has crashed")

// mortal is a replica's only way to the Store and the Runtime. After a number of
// calls, none has any effect.
type mortal struct {
	*sandboxtest.Runtime
	mu   sync.Mutex
	left int
}

func (m *mortal) call(do func() error) error {
	m.mu.Lock()
	m.left--
	dead := m.left < 0
	m.mu.Unlock()
	if dead {
		return errCrashed
	}
	return do()
}

func (m *mortal) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	return sandbox.Instance{}, m.call(func() error { _, err := m.Runtime.Start(ctx, sb, spec); return err })
}

func (m *mortal) Resume(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	return sandbox.Instance{}, m.call(func() error { _, err := m.Runtime.Resume(ctx, sb); return err })
}

func (m *mortal) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	return m.call(func() error { return m.Runtime.ApplyNetwork(ctx, sb) })
}

func (m *mortal) Pause(ctx context.Context, sb sandbox.Sandbox) error {
	return m.call(func() error { return m.Runtime.Pause(ctx, sb) })
}

func (m *mortal) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	return m.call(func() error { return m.Runtime.Stop(ctx, sb) })
}

// Each seed's history is run once for each call that one replica makes in it, with a
// crash just before that call.
func TestACrashBetweenAnyTwoStepsLeavesRecordAndRuntimeInAgreement(t *testing.T) {
	crashes := 0
	for seed := range uint64(24) {
		for calls, crashed := 0, true; crashed; calls++ {
			underCeiling(t, func(t *testing.T, p *platform, o *operator) {
				m := &mortal{Runtime: p.runtime, left: calls}
				p.store.Hook = func(_ hookstore.Call, do func() error) error { return m.call(do) }
				p.Service = p.another(func(o *sandbox.Options) { o.Store, o.Runtime, o.Pauser = p.store, m, m })
				runHistory(p, o, seed)
				crashed = m.left < 0

				p.fails()
				p.reconcileAfter(lease)
				require.NoError(t, p.replica.RefreshNetworks(t.Context()), "seed %d, call %d", seed, calls)
				for range 2 {
					p.reconcileAfter(lease)
				}
				requireAgreement(p, o, seed, calls)
			}, withExpiry)
			crashes++
		}
	}
	require.Greater(t, crashes, 500)
}

func runHistory(p *platform, o *operator, seed uint64) {
	random, ctx := rand.New(rand.NewPCG(seed, 22)), p.t.Context()
	var ref sandbox.Ref
	for range 14 {
		service := []*sandbox.Service{p.Service, p.Service, p.replica}[random.IntN(3)]
		p.fails()
		if call := random.IntN(12); call < 5 {
			calls := []sandboxtest.Call{sandboxtest.CallStart, sandboxtest.CallApplyNetwork, sandboxtest.CallStop, sandboxtest.CallPause, sandboxtest.CallResume}
			fault := []error{errFault, errRefusal}[random.IntN(2)]
			p.once(calls[call], func() error { return fault })
		}
		entry, action := []string{"a.example", "b.example", "b.example for 90s"}[random.IntN(3)], random.IntN(10)
		if _, err := p.replica.Get(ctx, ref); err != nil {
			action = -1
		}
		switch action {
		case -1:
			spec := baseSpec()
			if spec.Lifecycle.AutoPause = seed%3 != 0; seed%2 == 0 {
				repeatable(&spec)
			}
			sb, _ := service.Create(ctx, spec)
			ref = sandbox.Ref{Owner: sb.Owner, ID: sb.ID}
		case 0, 1:
			_, _ = service.UpdateNetwork(ctx, ref, network.Update{Egress: only(entry)}, sandbox.UpdateOptions{})
		case 2:
			_, _ = service.UpdateNetwork(ctx, ref, adding(entry), sandbox.UpdateOptions{})
		case 3:
			_ = service.Pause(ctx, ref, sandbox.PauseOptions{})
		case 4, 5:
			_, _, _ = service.Resume(ctx, ref, sandbox.ResumeOptions{Timeout: time.Hour})
		case 6:
			o.set("a.example", []string{"b.example", "c.example"}[len(entry)%2])
			_ = service.RefreshNetworks(ctx)
		case 7:
			_ = service.SetTimeout(ctx, ref, time.Minute)
			fallthrough
		case 8:
			time.Sleep(lease)
			_ = service.Reconcile(ctx)
		case 9:
			_ = service.Kill(ctx, ref)
		}
	}
}

func requireAgreement(p *platform, o *operator, seed uint64, calls int) {
	records := 0
	for sb, err := range p.store.Inner.List(p.t.Context(), sandbox.Scan{}) {
		require.NoError(p.t, err)
		where := []any{"seed %d, call %d: %s", seed, calls, sb.State}
		guest, exists := p.runtime.Guest(sb.ID)
		require.True(p.t, exists, where...)
		require.Contains(p.t, []sandbox.State{sandbox.Running, sandbox.Paused}, sb.State, where...)
		require.Equal(p.t, sb.State == sandbox.Paused, guest.Paused, where...)
		if records++; sb.State == sandbox.Running {
			require.Equal(p.t, sb.Network, guest.Network, where...)
			require.Equal(p.t, sb.EndAt, sb.DueAt, where...)
			require.Subset(p.t, o.ceiling.AllowOut, guest.Network.Egress.AllowOut, where...)
		}
	}
	require.Len(p.t, p.runtime.Guests(), records, "seed %d, call %d: an orphan", seed, calls)
}
