package nftables_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// endsAtGateway returns a context that ends during the gateway's nth Apply from now.
func endsAtGateway(t *testing.T, g *stubGateway, n int) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	g.onApply = func() error {
		if n--; n == 0 {
			cancel()
		}
		return nil
	}
	return ctx
}

func (h *host) requireRepair(want bool) {
	h.t.Helper()
	repaired, err := h.Repair(h.t.Context())
	require.NoError(h.t, err)
	require.Equal(h.t, want, repaired)
}

func TestRepairFinishesACallThatWasCutShort(t *testing.T) {
	g := &stubGateway{}
	options := nftables.Options{Gateway: g, GatewayPort: gatewayPort, Unowned: true}
	h := newHost(t, options)
	var guests []netns.Link
	var records []nftables.Sandbox
	for n := range 4 {
		guests = append(guests, h.guest(n, onlyServer))
		records = append(records, sandboxOn(guests[n]))
		records[n].Policy = compile(t, onlyServer)
	}
	first := records[0]

	for name, call := range map[string]func() error{
		"Repair": func() error {
			nft(t, "flush ruleset")
			_, err := h.Repair(endsAtGateway(t, g, 2))
			return err
		},
		"Install": func() error {
			h.restart(options)
			return h.Install(endsAtGateway(t, g, 2), records...)
		},
		"Attach": func() error {
			require.NoError(t, h.Detach(t.Context(), first.ID))
			return h.Attach(endsAtGateway(t, g, 1), first)
		},
		"Apply": func() error {
			require.NoError(t, h.Apply(t.Context(), first.ID, 0, compile(t, onlyOther)))
			return h.Apply(endsAtGateway(t, g, 1), first.ID, 0, first.Policy)
		},
		"Apply that found the table gone": func() error {
			nft(t, "flush ruleset")
			return h.Apply(endsAtGateway(t, g, 2), first.ID, 0, first.Policy)
		},
	} {
		t.Log(name)
		if err := call(); err != nil { // a call may also finish in spite of its context
			require.ErrorIs(t, err, context.Canceled)
			_, err = h.Repair(t.Context())
			require.NoError(t, err)
		}
		for _, guest := range guests {
			require.True(t, h.reaches(guest, server4))
			require.False(t, h.reaches(guest, other4))
		}
		h.requireRepair(false)
	}
}

func TestRepairDoesNotRetryAPolicyThatTheGatewayRefused(t *testing.T) {
	g := &stubGateway{}
	h := newHost(t, nftables.Options{Gateway: g, GatewayPort: gatewayPort})
	guest := h.guest(0, onlyServer)
	g.onApply = func() error { return context.DeadlineExceeded }
	require.Error(t, h.Apply(t.Context(), guest.Name, 1, compile(t, open)))
	h.requireRepair(false)
	require.False(t, h.reaches(guest, other4))
}

func TestRepairFinishesALockDownAfterTheGatewayRefusesALaterPolicy(t *testing.T) {
	g := &stubGateway{}
	h := newHost(t, nftables.Options{Gateway: g, GatewayPort: gatewayPort})
	guest := h.guest(0, open)
	require.ErrorIs(t, h.Apply(endsAtGateway(t, g, 1), guest.Name, 1, nil), context.Canceled)
	g.onApply = func() error { return errors.New("refused") }
	require.Error(t, h.Apply(t.Context(), guest.Name, 2, compile(t, onlyServer)))
	g.onApply = nil
	h.requireRepair(true)
	h.requireSilent(guest)
}

func TestRepairFinishesALockDownThatEndedWhileItWaited(t *testing.T) {
	g := &stubGateway{}
	h := newHost(t, nftables.Options{Gateway: g, GatewayPort: gatewayPort})
	guest := h.guest(0, closed)
	g.onApply = func() error {
		g.onApply = nil
		ctx, cancel := context.WithCancel(t.Context())
		var lockDown sync.WaitGroup
		lockDown.Go(func() { assert.ErrorIs(t, h.Apply(ctx, guest.Name, 2, nil), context.Canceled) })
		waitUntil(t, func() bool { return h.Waiting(guest.Name) == 2 })
		cancel()
		lockDown.Wait()
		return nil
	}
	h.update(guest, open)
	h.requireRepair(true)
	h.requireSilent(guest)
}

func TestDetachThatHasBegunFinishes(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h := newHost(t, nftables.Options{Gateway: &stubGateway{onDetach: cancel}, GatewayPort: gatewayPort})
	guest := h.guest(0, open)
	require.True(t, netnstest.Reaches(t, guest.Peer, echoAt(server4)))
	require.NoError(t, h.Detach(ctx, guest.Name))
	h.requireSilent(guest)
}
