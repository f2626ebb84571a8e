package sandbox_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// reach is a set of probes, one bit each. The last probe is in no list.
type reach uint8

var probes = []string{"203.0.113.1", "203.0.113.2", "203.0.113.3", "198.51.100.9"}

const everywhere reach = 0b1111

func reachOf(t *testing.T, c network.Config) (r reach) {
	policy, err := network.Profile{}.Compile(c)
	require.NoError(t, err)
	for i, probe := range probes {
		if policy.Decide(network.Destination{Addr: netip.AddrPortFrom(netip.MustParseAddr(probe), 443)}).Allowed {
			r |= 1 << i
		}
	}
	return r
}

// randomEgress returns lists, and what they allow.
func randomEgress(random *rand.Rand) (network.Egress, reach) {
	var listed []string
	r := reach(random.IntN(8))
	for i, probe := range probes {
		if r&(1<<i) != 0 {
			listed = append(listed, probe)
		}
	}
	if random.IntN(3) == 0 {
		return network.Egress{DenyOut: listed}, everywhere &^ r
	}
	return only(listed...), r
}

// promises knows the most that a sandbox may reach: what the latest request that was
// answered with "stored" asked for, and whatever later requests asked for.
type promises struct{ asked []reach }

func (p *promises) ask(r reach) (answered func()) {
	p.asked = append(p.asked, r)
	position := len(p.asked) - 1
	return func() { clear(p.asked[:position]) }
}

func (p *promises) most() (r reach) {
	for _, asked := range p.asked {
		r |= asked
	}
	return r
}

func TestNothingWiderIsAppliedOnceAClientHasBeenToldStored(t *testing.T) {
	faults := []error{errFault, errRefusal, errRefusal, statusError(422), statusError(502), sandbox.ErrNotFound, context.DeadlineExceeded}
	stored := 0
	for seed := range uint64(400) {
		onPlatform(t, func(t *testing.T, p *platform) {
			random, ctx := rand.New(rand.NewPCG(seed, 21)), t.Context()
			var (
				ref      sandbox.Ref
				promised promises
				depth    int
				act      func()
			)
			p.runtime.Before = func(_ context.Context, call sandboxtest.Call, sb sandbox.Sandbox) error {
				if call == sandboxtest.CallApplyNetwork || call == sandboxtest.CallResume {
					require.Zero(t, reachOf(t, sb.Network)&^promised.most(), "seed %d: %s of generation %d", seed, call, sb.Generation)
				}
				if call == sandboxtest.CallApplyNetwork && depth < 3 && random.IntN(4) == 0 {
					act() // while this call is in flight
				}
				if fault := faults[random.IntN(len(faults))]; random.IntN(5) < 2 && (call == sandboxtest.CallApplyNetwork || !errors.Is(fault, sandbox.ErrNotFound)) {
					return fault
				}
				return nil
			}
			p.store.Hook = func(call hookstore.Call, do func() error) error {
				if call.Method == "Update" && random.IntN(8) == 0 {
					return errFault
				}
				return do()
			}
			act = func() {
				depth++
				defer func() { depth-- }()
				switch random.IntN(8) {
				case 0:
					_ = p.pause(ref)
				case 1:
					_ = p.resume(ref)
				case 2, 3:
					time.Sleep(time.Duration(random.IntN(3)) * time.Second)
					_ = p.Reconcile(ctx)
				default:
					egress, r := randomEgress(random)
					answered := promised.ask(r)
					if err := p.update(ref, egress); err == nil || errors.Is(err, sandbox.ErrNotApplied) {
						answered()
						stored++
					}
				}
			}
			for ref.ID == "" {
				egress, r := randomEgress(random)
				spec := baseSpec()
				spec.Network.Egress, promised = egress, promises{[]reach{r}}
				sb, _ := p.Create(ctx, spec)
				ref = sandbox.Ref{Owner: sb.Owner, ID: sb.ID}
				if sb.ID == "" { // or else jobs for two sandboxes would share the random source
					before := p.runtime.Before
					p.fails()
					p.reconcileAfter(lease)
					p.runtime.Before = before
				}
			}
			for range 25 {
				act()
			}
			p.fails()
			p.store.Hook = nil
			p.reconcileAfter(lease)
			require.NoError(t, p.resume(ref))
			guest, _ := p.runtime.Guest(ref.ID)
			require.Zero(t, reachOf(t, guest.Network)&^promised.most(), "seed %d", seed)
			require.Equal(t, p.get(ref).Network, guest.Network, "seed %d", seed)
		}, func(o *sandbox.Options) {
			o.Profile, o.OnEvent = network.Profile{}, func(context.Context, sandbox.Event) {}
		})
	}
	require.Greater(t, stored, 1000, "too few updates were stored")
}
