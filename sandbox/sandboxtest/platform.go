package sandboxtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Platform is a Runtime under test, with two ways to see what it has done.
// Both should look at the real thing, not at the Runtime's own notes.
type Platform struct {
	// Runtime is required.
	Runtime sandbox.Runtime
	// Pauser, if set, is checked too.
	Pauser sandbox.Pauser

	// State returns sandbox.Running or sandbox.Paused, or "" if nothing of the
	// sandbox exists. It is required.
	State func(ctx context.Context, id string) (sandbox.State, error)
	// Reaches reports whether a running sandbox can reach one of Addrs, by a
	// port and protocol of its own choice. It is required.
	Reaches func(ctx context.Context, id string, addr netip.Addr) (bool, error)

	// Addrs are two IPv4 addresses that a sandbox with no restrictions reaches.
	// Zero means 203.0.113.10 and 203.0.113.20.
	Addrs [2]netip.Addr
	// TemplateID is what the sandboxes start from. Empty means "base".
	TemplateID string
}

// reach says which of a Platform's Addrs a network lets through.
type reach [2]bool

// guest is one sandbox on a Platform, with its record as the Service would keep it.
type guest struct {
	*suite.T
	Platform
	record sandbox.Sandbox
}

// newGuest returns a sandbox that has not started, and is stopped after the test.
func newGuest(t *suite.T, p Platform) *guest {
	t.Helper()
	if p.Runtime == nil || p.State == nil || p.Reaches == nil {
		t.Fatalf("sandboxtest: a Platform needs its Runtime, State and Reaches")
	}
	p.Addrs = cmp.Or(p.Addrs, [2]netip.Addr{netip.MustParseAddr("203.0.113.10"), netip.MustParseAddr("203.0.113.20")})
	g := &guest{T: t, Platform: p}
	g.record = plainRecord(strings.ToLower(rand.Text()[:20]), "team", time.Now().UTC().Truncate(time.Microsecond))
	g.record.TemplateID = cmp.Or(p.TemplateID, "base")
	g.record.Metadata = map[string]string{"purpose": "sandboxtest"}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Ctx), time.Minute)
		defer cancel()
		if err := g.stop(ctx); err != nil {
			t.Errorf("Stop after the test: %v", err)
		}
	})
	return g
}

func startGuest(t *suite.T, p Platform, r reach) *guest {
	t.Helper()
	g := newGuest(t, p)
	t.Must("Start", g.start(t.Ctx, r))
	return g
}

// in returns the record in a state, with a network that has a given reach.
func (g *guest) in(state sandbox.State, generation int64, r reach) sandbox.Sandbox {
	sb := g.record.Clone()
	sb.State, sb.Generation = state, generation
	switch r { // between them, these use every field that all Runtimes enforce
	case reach{false, false}:
		sb.Network.AllowInternetAccess = new(bool)
	case reach{true, false}:
		sb.Network.Egress = network.Egress{AllowOut: []string{g.Addrs[0].String()}, DenyOut: []string{network.AllTraffic}}
	case reach{false, true}:
		sb.Network.Egress.DenyOut = []string{g.Addrs[0].String()}
	}
	return sb
}

func specOf(sb sandbox.Sandbox) sandbox.Spec {
	return sandbox.Spec{Owner: sb.Owner, TemplateID: sb.TemplateID, Timeout: time.Hour, Metadata: sb.Metadata, Network: sb.Network}
}

func (g *guest) start(ctx context.Context, r reach) error {
	sb := g.in(sandbox.Starting, 1, r)
	sb.Instance = sandbox.Instance{}
	return g.keep(g.Runtime.Start(ctx, sb, specOf(sb)))
}

func (g *guest) keep(instance sandbox.Instance, err error) error {
	if err == nil {
		g.record.Instance = instance
	}
	return err
}

func (g *guest) apply(ctx context.Context, generation int64, r reach) error {
	return g.Runtime.ApplyNetwork(ctx, g.in(sandbox.Running, generation, r))
}

func (g *guest) stop(ctx context.Context) error {
	return g.Runtime.Stop(ctx, g.in(sandbox.Stopping, 1, reach{}))
}

func (g *guest) pause(generation int64, r reach) error {
	return g.Pauser.Pause(g.Ctx, g.in(sandbox.Pausing, generation, r))
}

func (g *guest) resume(generation int64, r reach) error {
	return g.keep(g.Pauser.Resume(g.Ctx, g.in(sandbox.Resuming, generation, r)))
}

func (g *guest) requireState(when string, want sandbox.State) {
	g.Helper()
	got, err := g.State(g.Ctx, g.record.ID)
	g.Must("Platform.State "+when, err)
	if got != want {
		g.Fatalf("%s, the sandbox is %s, want %s", when, cmp.Or(got, "gone"), cmp.Or(want, "gone"))
	}
}

func (g *guest) requireReach(when string, want reach) {
	g.Helper()
	g.requireState(when, sandbox.Running)
	for i, addr := range g.Addrs {
		got, err := g.Reaches(g.Ctx, g.record.ID, addr)
		g.Must(fmt.Sprintf("Platform.Reaches %v %s", addr, when), err)
		if got != want[i] {
			g.Fatalf("%s, reaching %v is %t, want %t", when, addr, got, want[i])
		}
	}
}
