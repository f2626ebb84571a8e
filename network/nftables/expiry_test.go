package nftables_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func until(entry string, end time.Time) string {
	return entry + " until " + end.UTC().Format(time.RFC3339Nano)
}

func TestKernelEndsAnAddressWithNoHelp(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	h := newHost(t, nftables.Options{Extensions: network.FeaturePorts, ConnectionLog: new(connlog.Recorder)})
	guest := h.guest(0, closed)
	endAt := func(end time.Time) {
		h.update(guest, allowOnly(
			until("203.0.113.0/24", end), server4, until(other4, end.AddDate(500, 0, 0)),
			until("["+server6+"]:7", end), until("["+server6+"]:7/udp", end), until(other6, end.Add(-2*time.Hour))))
	}
	endAt(time.Now().Add(time.Hour)) // so that a slow machine can start the flows
	kept := []net.Conn{h.stream(guest, "tcp", server4), h.stream(guest, "tcp", other4)}
	cut := []net.Conn{h.stream(guest, "tcp", "203.0.113.11"), h.stream(guest, "tcp", server6), h.stream(guest, "udp", server6)}
	idle := h.stream(guest, "tcp", "203.0.113.12")
	require.False(t, h.reaches(guest, other6))

	end := time.Now().Add(2 * time.Second)
	endAt(end)
	time.Sleep(time.Until(end))
	for _, conn := range cut {
		requireRefused(t, netnstest.Echo(conn))
	}
	require.Equal(t, "-", whoAnswers(t, guest, "tcp", netip.MustParseAddrPort("203.0.113.13:7")))
	require.Equal(t, network.ReasonDenyOut, h.log(guest.Name).Entries[0].Reason)

	h.requireRepair(false)
	netnstest.RequireEnded(t, idle)
	for _, conn := range kept {
		require.NoError(t, netnstest.Echo(conn))
	}
}

func TestManyDifferentTimesTakeFewRules(t *testing.T) {
	h := newHost(t, nftables.Options{})
	first := time.Now().Add(time.Hour)
	var entries []string
	for i := range 5000 {
		entries = append(entries, until(fmt.Sprint(offsetAddr("198.19.0.0", 2*i)), first.Add(time.Duration(i)*time.Second)))
	}
	guest := h.guest(0, allowOnly(append(entries, until(server4, first.AddDate(1, 0, 0)))...))
	require.True(t, h.reaches(guest, server4))
	require.False(t, h.reaches(guest, other4))
	require.Less(t, strings.Count(h.RenderSandbox(guest.Name), "meta time"), 100)
}

// expiryGateway has no clock, like the real one. It reports which sandboxes have an entry that expires.
type expiryGateway struct {
	stubGateway
	expiring sync.Map // from ID to bool
}

func (g *expiryGateway) Apply(id string, _ int64, p *network.Policy) error {
	g.expiring.Store(id, !p.NextExpiry().IsZero())
	return nil
}

func (g *expiryGateway) hasExpiring(id string) bool {
	has, _ := g.expiring.Load(id)
	return has == true
}

func newExpiryHost(t *testing.T) (*host, *expiryGateway) {
	g := &expiryGateway{stubGateway: stubGateway{adds: network.FeatureExpiry}}
	return newHost(t, nftables.Options{Gateway: g, GatewayPort: gatewayPort}), g
}

func TestSlowSandboxDelaysNoOtherExpiry(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	h, g := newExpiryHost(t)
	slow, guest, end := h.guest(0, closed), h.guest(1, closed), time.Now().Add(2*time.Second)
	h.update(slow, allowOnly(until(server4, end)))
	release := h.HoldCalls(slow.Name)
	var first sync.WaitGroup
	defer first.Wait()
	defer release()
	time.Sleep(time.Until(end))
	first.Go(func() { _, _ = h.Repair(t.Context()) })
	waitUntil(t, func() bool { return h.IsRepairing(slow.Name) })

	end = time.Now().Add(time.Second)
	h.update(guest, allowOnly(until("api.example.org", end)))
	time.Sleep(time.Until(end))
	ctx, cancel := context.WithTimeout(t.Context(), netnstest.Patience)
	defer cancel()
	_, err := h.Repair(ctx)
	require.NoError(t, err)
	require.False(t, g.hasExpiring(guest.Name))
}

func TestNameExpiresWhileTheKernelRefusesAnUpdate(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	h, g := newExpiryHost(t)
	early, late, end := h.guest(0, closed), h.guest(1, closed), time.Now().Add(2*time.Second)
	name := until("api.example.org", end)
	h.update(early, allowOnly(name))
	h.update(late, allowOnly(name))
	h.Hook(nftables.Hooks{Commit: func(nftables.Transaction) bool { return false }})
	// A new set fails before the gateway gets the update, and new rules after it.
	require.Error(t, h.Apply(t.Context(), early.Name, 9, compile(t, allowOnly(name, server4, other4, "198.19.0.1", "198.19.0.3"))))
	require.Error(t, h.Apply(t.Context(), late.Name, 9, compile(t, allowOnly(name, "other.example.org"))))

	time.Sleep(time.Until(end))
	_, err := h.Repair(t.Context())
	require.Error(t, err)
	assert.False(t, g.hasExpiring(early.Name))
	assert.False(t, g.hasExpiring(late.Name))

	h.Hook(nftables.Hooks{})
	h.requireRepair(true)
	require.True(t, h.reaches(early, server4))
}
