package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func TestInternetStaysOffAfterPauseAndResume(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.in.ServeEcho(":7"))
	g := f.create(`{}`)
	f.update(g, `{"allow_internet_access":false,"allowOut":["2001:db8:1::10"]}`)
	f.pauseAndResume(g)
	require.Contains(t, string(f.call(http.MethodGet, "/sandboxes/"+g.ID, "", http.StatusOK)), `"allowInternetAccess":false`)
	require.False(t, netnstest.Reaches(t, g.Namespace, "203.0.113.9:7"))
	require.False(t, netnstest.Reaches(t, g.Namespace, "[2001:db8:1::9]:7"))
	require.True(t, netnstest.Reaches(t, g.Namespace, "[2001:db8:1::10]:7"))
}

func TestHeaderRuleIsReplayedAfterPauseAndResume(t *testing.T) {
	f := newFixture(t)
	f.serveWeb(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Key")) })
	f.zone.Set("a.example.org", "203.0.113.2")
	g := f.create(`{"rules":{"a.example.org":[{"transform":{"headers":{"X-Key":"hunter2"}}}]}}`)
	f.pauseAndResume(g)
	seen, err := netnstest.Curl(t, g.Namespace, "--cacert", f.caFile, "--connect-to", "::203.0.113.2:", "https://a.example.org")
	require.NoError(t, err)
	require.Equal(t, "hunter2", seen)
}

func TestSandboxIsClosedFromItsFirstPacket(t *testing.T) {
	f := newFixture(t)
	arrived := netnstest.Count(t, f.in.Namespace, "udp dport 7")
	const id = "eager"
	var sent atomic.Int64
	var guest sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer guest.Wait()
	defer stop()
	guest.Go(func() { // it sends from the moment that it has a namespace and a route
		for pace := time.Tick(200 * time.Microsecond); ctx.Err() == nil; <-pace {
			if conn, err := namespaceOf(id).DialContext(ctx, "udp", "203.0.113.9:7"); err == nil {
				if _, err := conn.Write([]byte("x")); err == nil {
					sent.Add(1)
				}
				_ = conn.Close()
			}
		}
	})
	awaitMore := func() {
		before := sent.Load()
		require.Eventually(t, func() bool { return sent.Load() > before+3 }, netnstest.Patience, time.Millisecond)
	}

	_, err := f.sandboxes.Create(t.Context(), sandbox.Spec{
		ID: id, Owner: apikey.AdminID, TemplateID: "base", Timeout: time.Minute, Network: network.Config{AllowInternetAccess: new(bool)},
	})
	require.NoError(t, err)
	awaitMore()
	require.Zero(t, arrived())

	allow := true
	_, err = f.sandboxes.UpdateNetwork(t.Context(), sandbox.Ref{Owner: apikey.AdminID, ID: id}, network.Update{AllowInternetAccess: &allow}, sandbox.UpdateOptions{})
	require.NoError(t, err)
	// The first ones may wait for the host to find its neighbor.
	for deadline := time.Now().Add(netnstest.Patience); arrived() == 0 && time.Now().Before(deadline); {
		awaitMore()
	}
	require.Positive(t, arrived(), "the same packets pass once they are allowed")
}

// delayed calls a hook before each update reaches the Runtime.
type delayed struct {
	sandbox.Runtime
	before func(sandbox.Sandbox)
}

func (d *delayed) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	d.before(sb)
	return d.Runtime.ApplyNetwork(ctx, sb)
}

func TestDelayedApplyDoesNotUndoALaterUpdate(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.in.ServeEcho(":7"))
	require.NoError(t, f.in.ServeEcho(":80"))
	f.zone.Set("first.example.org", "203.0.113.3")
	f.zone.Set("second.example.org", "203.0.113.3")
	slow, store := &delayed{Runtime: f.runtime}, sandbox.NewMemoryStore()
	replica := func(runtime sandbox.Runtime) *sandbox.Service {
		service, err := sandbox.NewService(sandbox.Options{Store: store, Runtime: runtime, Profile: f.node.Profile()})
		require.NoError(t, err)
		return service
	}
	first, second := replica(slow), replica(f.runtime)
	sb, err := first.Create(t.Context(), sandbox.Spec{Owner: "tenant", TemplateID: "base", Timeout: time.Minute})
	require.NoError(t, err)
	ref := sandbox.Ref{Owner: "tenant", ID: sb.ID}
	put := func(service *sandbox.Service, allow ...string) {
		update, err := f.node.Profile().ParseUpdate([]byte(allowOnly(allow...)))
		require.NoError(t, err)
		_, err = service.UpdateNetwork(t.Context(), ref, update, sandbox.UpdateOptions{})
		require.NoError(t, err)
	}

	slow.before = func(sandbox.Sandbox) { put(second, "second.example.org", "203.0.113.2") }
	put(first, "first.example.org", "203.0.113.1")

	sb, err = first.Get(t.Context(), ref)
	require.NoError(t, err)
	require.Equal(t, []string{"second.example.org", "203.0.113.2"}, sb.Network.Egress.AllowOut)
	g := guest{Namespace: namespaceOf(sb.ID)}
	require.True(t, netnstest.Reaches(t, g.Namespace, "203.0.113.2:7"))
	require.False(t, netnstest.Reaches(t, g.Namespace, "203.0.113.1:7"))
	require.True(t, echoed(t, g, "80", requestFor("second.example.org")))
	require.False(t, echoed(t, g, "80", requestFor("first.example.org")))
}

func TestTenThousandConnectionsLeaveNothingBehind(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	f := newFixture(t)
	require.NoError(t, f.in.ServeEcho(":80"))
	require.NoError(t, f.in.ServeEcho(":443"))
	f.zone.Set("a.example.org", "203.0.113.2")
	g := f.create(allowOnly("a.example.org"))
	descriptors := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(open)
	}
	goroutines, before := goleak.IgnoreCurrent(), descriptors()

	const workers, each = 4, 2500
	var guests sync.WaitGroup
	for range workers {
		guests.Go(func() {
			for i := 0; i < each && !t.Failed(); i++ {
				switch i % 5 {
				case 0:
					assert.True(t, echoed(t, g, "80", requestFor("a.example.org")))
				case 1:
					assert.True(t, echoed(t, g, "443", clientHello("a.example.org", 0)...))
				case 2:
					assert.False(t, echoed(t, g, "80", requestFor("b.example.org")))
				case 3:
					assert.False(t, echoed(t, g, "443", clientHello("b.example.org", 0)...))
				case 4: // it hangs up in the middle of its hello
					conn := netnstest.Dial(t, g.Namespace, "tcp", "203.0.113.66:443")
					_, _ = conn.Write([]byte{22, 3, 1})
					assert.NoError(t, conn.(*net.TCPConn).SetLinger(0))
					assert.NoError(t, conn.Close())
				}
			}
		})
	}
	guests.Wait()
	require.GreaterOrEqual(t, len(f.decisions()), workers*each*4/5)

	for deadline := time.Now().Add(netnstest.Patience); descriptors() > before && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	require.LessOrEqual(t, descriptors(), before)
	require.NoError(t, goleak.Find(goroutines))
}
