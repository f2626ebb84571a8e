package sandbox_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errFault = errors.New("injected fault")

// lease is how long a transition is left alone, with the default Timeout.
const lease = 2 * time.Minute

// platform is a Service with a hook on its Store, and a second replica without.
type platform struct {
	*sandbox.Service
	t       *testing.T
	replica *sandbox.Service
	store   *hookstore.Sandboxes
	runtime *sandboxtest.Runtime
	options sandbox.Options

	mu     sync.Mutex
	events []sandbox.EventKind
}

// onPlatform runs a test on a fake clock.
func onPlatform(t *testing.T, test func(*testing.T, *platform), edits ...func(*sandbox.Options)) {
	synctest.Test(t, func(t *testing.T) {
		p := &platform{t: t, store: &hookstore.Sandboxes{Inner: sandbox.NewMemoryStore()}, runtime: &sandboxtest.Runtime{}}
		p.options = sandbox.Options{
			Store: p.store.Inner, StoreEncrypts: true, Runtime: p.runtime, Pauser: p.runtime, Profile: network.E2B(),
			OnEvent: func(_ context.Context, e sandbox.Event) {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.events = append(p.events, e.Kind)
			},
		}
		for _, edit := range edits {
			edit(&p.options)
		}
		p.replica = p.another(func(*sandbox.Options) {})
		p.Service = p.another(func(o *sandbox.Options) { o.Store = p.store })
		test(t, p)
	})
}

func (p *platform) another(edit func(*sandbox.Options)) *sandbox.Service {
	options := p.options
	edit(&options)
	service, err := sandbox.NewService(options)
	require.NoError(p.t, err)
	return service
}

func baseSpec() sandbox.Spec {
	return sandbox.Spec{Owner: "red", TemplateID: "base", Timeout: time.Hour}
}

func (p *platform) create(edits ...func(*sandbox.Spec)) sandbox.Ref {
	spec := baseSpec()
	for _, edit := range edits {
		edit(&spec)
	}
	sb, err := p.Create(p.t.Context(), spec)
	require.NoError(p.t, err)
	return sandbox.Ref{Owner: sb.Owner, ID: sb.ID}
}

func (p *platform) get(ref sandbox.Ref) sandbox.Sandbox {
	p.t.Helper()
	sb, err := p.replica.Get(p.t.Context(), ref)
	require.NoError(p.t, err)
	return sb
}

func (p *platform) pause(ref sandbox.Ref) error {
	return p.Pause(p.t.Context(), ref, sandbox.PauseOptions{})
}

func (p *platform) resume(ref sandbox.Ref) error {
	_, _, err := p.Resume(p.t.Context(), ref, sandbox.ResumeOptions{Timeout: time.Hour})
	return err
}

func deny(ctx context.Context, service *sandbox.Service, ref sandbox.Ref, entry string) error {
	_, err := service.UpdateNetwork(ctx, ref, network.Update{Egress: network.Egress{DenyOut: []string{entry}}}, sandbox.UpdateOptions{})
	return err
}

// once runs step at the start of the next call of one kind to the Runtime.
func (p *platform) once(call sandboxtest.Call, step func() error) {
	var done atomic.Bool
	earlier := p.runtime.Before
	p.runtime.Before = func(ctx context.Context, c sandboxtest.Call, sb sandbox.Sandbox) error {
		if c == call && done.CompareAndSwap(false, true) {
			return step()
		} else if earlier != nil {
			return earlier(ctx, c, sb)
		}
		return nil
	}
}

func fail() error { return errFault }

// beforeUpdates runs step before each of the Service's next n updates of the Store.
func (p *platform) beforeUpdates(n int, step func()) {
	p.store.Hook = func(call hookstore.Call, do func() error) error {
		if call.Method == "Update" && n > 0 {
			n--
			step()
		}
		return do()
	}
}

func (p *platform) reconcileAfter(wait time.Duration) {
	p.t.Helper()
	time.Sleep(wait)
	require.NoError(p.t, p.replica.Reconcile(p.t.Context()))
}

// fails makes every call of the given kinds fail, until the next call of fails.
func (p *platform) fails(calls ...sandboxtest.Call) {
	p.runtime.Before = func(_ context.Context, call sandboxtest.Call, _ sandbox.Sandbox) error {
		if slices.Contains(calls, call) {
			return errFault
		}
		return nil
	}
}

// enforced returns the denyOut list that the Runtime has in force.
func (p *platform) enforced(ref sandbox.Ref) []string {
	guest, _ := p.runtime.Guest(ref.ID)
	return guest.Network.Egress.DenyOut
}

// requireInStep checks that the records and the Runtime agree, and on what states.
func (p *platform) requireInStep(want ...sandbox.State) {
	p.t.Helper()
	var states []sandbox.State
	guests := []sandboxtest.Guest{}
	for sb, err := range p.store.Inner.List(p.t.Context(), sandbox.Scan{}) {
		require.NoError(p.t, err)
		states = append(states, sb.State)
		guests = append(guests, sandboxtest.Guest{ID: sb.ID, Paused: sb.State == sandbox.Paused, Generation: sb.Generation, Network: sb.Network})
	}
	assert.ElementsMatch(p.t, want, states)
	require.ElementsMatch(p.t, guests, p.runtime.Guests())
}
