package sandbox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/parsecount"
	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestOnePutUnderACeilingTakesFiveParsesOneReadAndTwoWrites(t *testing.T) {
	underCeiling(t, func(t *testing.T, p *platform, o *operator) {
		ref, calls := p.create(), map[string]int{}
		p.store.Hook = func(call hookstore.Call, do func() error) error {
			calls[call.Method]++
			return do()
		}
		o.after = func(context.Context, sandbox.Sandbox) error {
			calls["Ceiling"]++
			return nil
		}
		parses := parsecount.Total.Load()
		u, err := p.Profile().ParseUpdate([]byte(`{"allowOut":["a.example"],"denyOut":["0.0.0.0/0"]}`))
		require.NoError(t, err)
		_, err = p.UpdateNetwork(t.Context(), ref, u, sandbox.UpdateOptions{})
		require.NoError(t, err)
		assert.LessOrEqual(t, parsecount.Total.Load()-parses, int64(5))
		assert.Equal(t, map[string]int{"Get": 1, "Update": 2, "Ceiling": 2}, calls)
		p.requireIdle(ref)
	})
}

func randomUpdate(random *rand.Rand) (u network.Update) {
	some := func(entries ...string) (chosen []string) {
		for range random.IntN(3) {
			chosen = append(chosen, entries[random.IntN(len(entries))])
		}
		return chosen
	}
	allow := func() []string {
		return some("a.example", "A.example.", "b.example", "b.example for 1m", "a.example until 1999-01-01T00:00:00Z", "c.example", "10.0.0.1", "not valid")
	}
	if random.IntN(3) == 0 {
		return network.Update{Patch: &network.Patch{Add: network.Additions{AllowOut: allow()}, Remove: network.Removals{AllowOut: allow()}}}
	}
	u.AllowOut, u.DenyOut = allow(), some(network.AllTraffic, network.AllTraffic, network.AllTraffic, "203.0.113.7")
	switch flag := random.IntN(2) == 0; random.IntN(8) {
	case 0:
		u.AllowInternetAccess = &flag
	case 1:
		u.AllowPublicTraffic = &flag
	}
	return u
}

func TestAPreviewAndTheUpdateAgreeInAnyState(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(300) {
		underCeiling(t, func(t *testing.T, p *platform, o *operator) {
			random, ref := rand.New(rand.NewPCG(seed, 23)), p.create(withEgress(only("a.example")))
			compare := func() error {
				u, stale := randomUpdate(random), random.IntN(10) == 0
				try := func(dryRun bool) (outcome string, warnings []network.Problem) {
					_, err := p.replica.UpdateNetwork(t.Context(), ref, u, sandbox.UpdateOptions{
						DryRun:       dryRun,
						OnAdmit:      func(a network.Admission) { outcome, warnings = fmt.Sprint(a.Enforced.Egress), a.Warnings },
						Precondition: func(sandbox.Sandbox) error { return map[bool]error{true: errFault}[stale] },
					})
					if outcome == "" { // or else any error is the Runtime's
						require.Error(t, err)
						return err.Error(), nil
					}
					return outcome, append([]network.Problem{}, warnings...)
				}
				before, _ := p.store.Inner.Get(t.Context(), ref.ID)
				previewed, previewWarnings := try(true)
				after, _ := p.store.Inner.Get(t.Context(), ref.ID)
				require.Equal(t, before, after, "seed %d: the preview has written", seed)
				updated, warnings := try(false)
				require.Equal(t, previewed, updated, "seed %d", seed)
				require.Equal(t, previewWarnings, warnings, "seed %d", seed)
				verdicts[warnings != nil]++
				return nil
			}
			for range 8 {
				switch p.fails(); random.IntN(12) {
				case 0:
					p.once(sandboxtest.CallPause, compare)
					_ = p.pause(ref)
				case 1, 2:
					p.once(sandboxtest.CallResume, compare)
					_ = p.resume(ref)
				case 3:
					p.fails(sandboxtest.CallPause, sandboxtest.CallResume)
					_ = p.pause(ref)
				case 4:
					o.after = func(context.Context, sandbox.Sandbox) error { return errFault }
				case 5:
					o.after, o.ceiling = nil, []network.Egress{{}, only("b.example"), only("not valid")}[random.IntN(3)]
				case 6:
					time.Sleep(time.Minute)
				}
				p.fails()
				_ = compare()
			}
			require.NoError(t, p.Kill(t.Context(), ref))
			_ = compare()
		}, withExpiry)
	}
	assert.Greater(t, min(verdicts[true], verdicts[false]), 400, "both verdicts must be common")
}
