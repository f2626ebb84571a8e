package nftables_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// idleSandbox returns sandbox n, whose interface does not exist.
func idleSandbox(n int) nftables.Sandbox {
	name := fmt.Sprint("guest-", n)
	return nftables.Sandbox{ID: name, Interface: name, Addrs: []netip.Addr{offsetAddr("198.18.0.0", n+1), offsetAddr("2001:db8:f100::", n+1)}}
}

func waitUntil(t *testing.T, condition func() bool) {
	t.Helper()
	assert.Eventually(t, condition, netnstest.Patience, time.Millisecond)
}

func TestWaitingUpdatesShareATransactionAndABadOneFailsAlone(t *testing.T) {
	const sandboxes = 20
	for _, bad := range []string{"", "guest-7"} {
		t.Run("bad="+bad, func(t *testing.T) {
			h := newHost(t, nftables.Options{})
			h.guest(0, onlyServer) // so that the sets exist, and each update is one transaction
			for n := range sandboxes {
				require.NoError(t, h.Attach(t.Context(), idleSandbox(n)))
			}
			var commits int
			h.Hook(nftables.Hooks{Commit: func(tx nftables.Transaction) bool {
				if commits++; commits == 1 {
					waitUntil(t, func() bool { return h.Queued() == sandboxes })
				}
				return !slices.Contains(tx.Chains, "outbound_"+bad)
			}})
			var updates sync.WaitGroup
			policy := compile(t, onlyServer)
			for n := range sandboxes {
				updates.Go(func() {
					id := idleSandbox(n).ID
					if err := h.Apply(t.Context(), id, 1, policy); id == bad {
						assert.ErrorIs(t, err, syscall.ENOENT)
					} else {
						assert.NoError(t, err)
					}
				})
			}
			updates.Wait()
			loaded := func() int { return strings.Count(nft(t, "list chains"), "chain outbound_guest-") }
			if bad == "" {
				require.LessOrEqual(t, commits, 2)
			} else {
				require.Equal(t, sandboxes-1, loaded())
				h.Hook(nftables.Hooks{})
				h.requireRepair(true)
			}
			require.Equal(t, sandboxes, loaded())
		})
	}
}

func TestReplacedGenerationsAreSkipped(t *testing.T) {
	const waiting = 600
	g := &stubGateway{}
	h := newHost(t, nftables.Options{Gateway: g, GatewayPort: gatewayPort})
	guest := h.guest(0, closed)
	var applied int
	g.onApply = func() error {
		if applied++; applied == 1 {
			waitUntil(t, func() bool { return h.Waiting(guest.Name) >= waiting-1 })
		}
		return nil
	}
	var updates sync.WaitGroup
	earlier, last := compile(t, onlyServer), compile(t, onlyOther)
	for generation := range int64(waiting) {
		updates.Go(func() {
			policy := earlier
			if generation == waiting-1 {
				policy = last
			}
			assert.NoError(t, h.Apply(t.Context(), guest.Name, 1+generation, policy))
		})
	}
	updates.Wait()
	require.LessOrEqual(t, applied, 3)
	require.True(t, h.reaches(guest, other4))
	require.False(t, h.reaches(guest, server4))
}

func TestLockDownHoldsWhenTheGenerationThatReplacedItFails(t *testing.T) {
	g := &stubGateway{}
	h := newHost(t, nftables.Options{Gateway: g, GatewayPort: gatewayPort})
	guest := h.guest(0, open)
	var updates sync.WaitGroup
	var once sync.Once
	g.onApply = func() error {
		once.Do(func() {
			updates.Go(func() { assert.NoError(t, h.Apply(t.Context(), guest.Name, 2, nil)) })
			waitUntil(t, func() bool { return h.Waiting(guest.Name) == 2 })
			updates.Go(func() { assert.Error(t, h.Apply(t.Context(), guest.Name, 3, compile(t, onlyServer))) })
			waitUntil(t, func() bool { return h.Waiting(guest.Name) == 3 })
		})
		return nil
	}
	h.Hook(nftables.Hooks{Commit: func(tx nftables.Transaction) bool { return tx.Elements == 0 }})
	require.NoError(t, h.Apply(t.Context(), guest.Name, 1, compile(t, open)))
	updates.Wait()
	h.requireSilent(guest)
}

func TestLargePolicyDoesNotHoldUpASmallOne(t *testing.T) {
	h := newHost(t, nftables.Options{})
	large, small := h.guest(0, closed), h.guest(1, open)
	var update sync.WaitGroup
	var filled, filledAtLockDown int
	h.Hook(nftables.Hooks{Commit: func(tx nftables.Transaction) bool {
		if filled == 0 {
			update.Go(func() {
				assert.NoError(t, h.Apply(t.Context(), small.Name, 1, compile(t, onlyOther)))
			})
			waitUntil(t, func() bool { return h.Waiting(small.Name) == 1 })
		}
		if slices.Contains(tx.Chains, "outbound_"+small.Name) {
			filledAtLockDown = filled
		} else if filledAtLockDown == 0 {
			time.Sleep(20 * time.Millisecond) // a slow kernel, so that the machine's load does not decide
		}
		filled += tx.Elements
		return true
	}})
	h.update(large, largest(2))
	update.Wait()
	require.Positive(t, filledAtLockDown)
	require.Less(t, filledAtLockDown, filled/2)
	require.False(t, h.reaches(small, server4))
}

func TestSearchForFlowsHoldsUpNoOtherSandbox(t *testing.T) {
	h := newHost(t, nftables.Options{})
	busy, other := h.guest(0, open), h.guest(1, open)
	stream := h.stream(busy, "tcp", server4)
	var searches int
	h.Hook(nftables.Hooks{Search: func() {
		if searches++; searches == 1 {
			assert.NoError(t, h.Apply(t.Context(), other.Name, 1, nil))
			h.requireRepair(false)
		}
	}})
	h.update(busy, closed)
	netnstest.RequireEnded(t, stream)
	h.update(busy, open)
	require.Equal(t, 1, searches, "none for a sandbox with no flows, or for a wider policy")
}

func TestFlowsAreFoundOnABusyNode(t *testing.T) {
	h := newHost(t, nftables.Options{Masquerade: true})
	guest, neighbor := h.guest(0, open), h.guest(1, open)
	startFlows(t, neighbor, other4, 3000)
	kept := h.stream(neighbor, "tcp", server4)
	stream4, stream6 := h.stream(guest, "tcp", server4), h.stream(guest, "tcp", server6)
	send(t, netns.Host, echoAt(guest.PeerAddrs()[0].String()))
	h.update(guest, closed)
	netnstest.RequireEnded(t, stream4)
	netnstest.RequireEnded(t, stream6)

	require.Positive(t, trackedFlows(t, guest))
	require.NoError(t, h.Detach(t.Context(), guest.Name))
	require.Zero(t, trackedFlows(t, guest))
	require.Greater(t, trackedFlows(t, neighbor), 3000)
	require.NoError(t, netnstest.Echo(kept))
}

func TestConcurrentCallsLeaveNothingBehind(t *testing.T) {
	var options nftables.Options
	options.Gateway, options.GatewayPort = &stubGateway{}, gatewayPort
	h := newHost(t, options)
	empty := nft(t, "list ruleset")
	bodies := []string{open, onlyServer, closed, "{" + withNames + "}", onlyOther}
	large := compile(t, largest(2))
	var calls sync.WaitGroup
	for n := range 200 {
		calls.Go(func() {
			sb := idleSandbox(n)
			if n%50 == 0 {
				sb.Policy = large
			}
			assert.NoError(t, h.Attach(t.Context(), sb))
			for i := range 3 {
				assert.NoError(t, h.Apply(t.Context(), sb.ID, int64(i), compile(t, bodies[(n+i)%len(bodies)])))
			}
			if n == 100 {
				assert.NoError(t, h.Install(t.Context()))
			}
			assert.NoError(t, h.Detach(t.Context(), sb.ID))
		})
	}
	calls.Wait()
	require.Equal(t, empty, nft(t, "list ruleset"))
}
