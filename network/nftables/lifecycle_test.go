package nftables_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/nftables"
)

const (
	onlyServer = `{"allowOut":["203.0.113.9","2001:db8:1::9"],"denyOut":["0.0.0.0/0"]}`
	onlyOther  = `{"allowOut":["203.0.113.10","2001:db8:1::10"],"denyOut":["0.0.0.0/0"]}`
)

// requireSilent fails if a datagram from the guest gets out.
func (h *host) requireSilent(guest netns.Link) {
	h.t.Helper()
	arrived := netnstest.Count(h.t, h.in.Namespace, "udp dport 7")
	send(h.t, guest.Peer, echoAt(server4))
	send(h.t, guest.Peer, echoAt(server6))
	require.Zero(h.t, arrived())
}

func TestInterfaceIsClosedUnlessItHasAPolicy(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := netnstest.Guest(t, 0)
	h.requireSilent(guest)

	require.NoError(t, h.Attach(t.Context(), sandboxOn(guest)))
	require.False(t, h.reaches(guest, server4) || h.reaches(guest, server6))

	h.update(guest, open)
	require.NoError(t, h.Attach(t.Context(), sandboxOn(guest)), "a repeat keeps the policy")
	h.stream(guest, "udp", server4)
	h.stream(guest, "udp", server6)

	require.NoError(t, h.Detach(t.Context(), guest.Name))
	h.requireSilent(guest)
	require.ErrorIs(t, h.Apply(t.Context(), guest.Name, 9, compile(t, open)), nftables.ErrNotAttached)
	require.NoError(t, h.Detach(t.Context(), guest.Name))
}

func TestOlderGenerationIsIgnored(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, closed)
	require.NoError(t, h.Apply(t.Context(), guest.Name, 3, compile(t, onlyServer)))

	late := sandboxOn(guest)
	late.Generation, late.Policy = 2, compile(t, onlyOther)
	require.NoError(t, errors.Join(
		h.Apply(t.Context(), guest.Name, late.Generation, late.Policy), h.Attach(t.Context(), late), h.Install(t.Context(), late)))
	require.True(t, h.reaches(guest, server4))
	require.False(t, h.reaches(guest, other4))

	require.NoError(t, h.Apply(t.Context(), guest.Name, 4, nil))
	require.False(t, h.reaches(guest, server4))
}

func TestUpdateEndsTheFlowsThatItDeniesAndNoOthers(t *testing.T) {
	for name, masquerade := range map[string]bool{"routed": false, "masqueraded": true} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, nftables.Options{Masquerade: masquerade})
			guest := h.guest(0, open)
			idle := []net.Conn{h.stream(guest, "tcp", server4), h.stream(guest, "tcp", server6)}
			datagrams := []net.Conn{h.stream(guest, "udp", server4), h.stream(guest, "udp", server6)}
			kept := []net.Conn{h.stream(guest, "tcp", other4), h.stream(guest, "tcp", other6), h.stream(guest, "udp", other4)}

			h.update(guest, onlyOther)
			arrived := netnstest.Count(t, h.in.Namespace, "udp dport 7")
			for _, conn := range idle {
				_, err := conn.Read(make([]byte, 1))
				require.ErrorIs(t, err, syscall.ECONNRESET)
			}
			for _, conn := range datagrams {
				requireRefused(t, netnstest.Echo(conn))
			}
			require.Zero(t, arrived())
			for _, conn := range kept {
				require.NoError(t, netnstest.Echo(conn))
			}
		})
	}
}

func TestUpdateStopsWhatADeniedServerSends(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, open)
	inside := listenUDP(t, guest.Peer, ":0")
	denied, kept := listenUDP(t, h.in.Namespace, server4+":9"), listenUDP(t, h.in.Namespace, other4+":9")
	sendTo(t, inside, server4+":9", "subscribe")
	sendTo(t, inside, other4+":9", "subscribe")
	_, subscriber := receive(t, denied)
	receive(t, kept)

	h.update(guest, onlyOther)
	sendTo(t, denied, subscriber, "denied")
	sendTo(t, kept, subscriber, "kept")
	text, _ := receive(t, inside)
	require.Equal(t, "kept", text)
}

func TestUpdateEndsADownload(t *testing.T) {
	h := newHost(t, nftables.Options{Masquerade: true})
	guest := h.guest(0, open)
	require.NoError(t, h.in.ServeTCP(":19", func(conn net.Conn) {
		for range time.Tick(time.Millisecond) {
			if _, err := conn.Write([]byte("more")); err != nil {
				return
			}
		}
	}))
	download := netnstest.Dial(t, guest.Peer, "tcp", server4+":19")
	_, err := download.Read(make([]byte, 1))
	require.NoError(t, err)

	h.update(guest, onlyOther)
	arrived := netnstest.Count(t, h.in.Namespace, netnstest.To(server4))
	netnstest.RequireEnded(t, download)
	require.Zero(t, arrived())
}

func TestKeepOpenFlowsSparesOnlyThoseThatAreOpen(t *testing.T) {
	h := newHost(t, nftables.Options{KeepOpenFlows: true})
	guest := h.guest(0, open)
	flows := []net.Conn{h.stream(guest, "tcp", server4), h.stream(guest, "udp", server6)}
	h.update(guest, closed)
	for _, conn := range flows {
		require.NoError(t, netnstest.Echo(conn))
	}
	require.False(t, h.reaches(guest, server4))
}

func TestReusedSlotHasNothingOfItsLastUser(t *testing.T) {
	// With this option, a flow that was remembered would pass.
	options := nftables.Options{KeepOpenFlows: true}
	for name, release := range map[string]func(*host, netns.Link){
		"detached": func(h *host, slot netns.Link) { require.NoError(h.t, h.Detach(h.t.Context(), slot.Name)) },
		"crashed":  func(h *host, _ netns.Link) { h.restart(options) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, options)
			empty := nft(t, "list ruleset")
			slot := h.guest(0, closed)
			require.NoError(t, h.Apply(t.Context(), slot.Name, 7, compile(t, onlyServer)))
			flows := []net.Conn{h.stream(slot, "tcp", server4), h.stream(slot, "udp", server6)}

			release(h, slot)
			require.Equal(t, empty, nft(t, "list ruleset"))
			next := sandboxOn(slot)
			next.ID, next.Generation, next.Policy = "next", 1, compile(t, onlyOther)
			require.NoError(t, h.Attach(t.Context(), next))
			counters, err := h.Counters(t.Context())
			require.NoError(t, err)
			require.Equal(t, map[string]nftables.Counters{"next": {}}, counters)

			for _, conn := range flows {
				requireRefused(t, netnstest.Echo(conn))
			}
			require.False(t, h.reaches(slot, server4))
			require.True(t, h.reaches(slot, other4))
		})
	}
}

func TestRestartRestoresTheRecordsAndClosesTheRest(t *testing.T) {
	h := newHost(t, nftables.Options{})
	kept, lost := h.guest(0, onlyServer), h.guest(1, open)
	stream := h.stream(kept, "tcp", server4)

	// The record is ahead of the kernel, as after a crash between the two.
	record := sandboxOn(kept)
	record.Generation, record.Policy = 5, compile(t, `{"denyOut":["2001:db8:1::9"]}`)
	h.restart(nftables.Options{}, record)
	require.NoError(t, netnstest.Echo(stream))
	require.True(t, h.reaches(kept, other4))
	require.False(t, h.reaches(kept, server6))
	h.requireSilent(lost)

	require.NoError(t, h.Apply(t.Context(), kept.Name, 4, compile(t, open)))
	require.False(t, h.reaches(kept, server6))
	require.NoError(t, h.Detach(t.Context(), kept.Name))
	require.NotContains(t, nft(t, "list ruleset"), "_guest")
}

func TestInstallGoesOnAfterABadRecord(t *testing.T) {
	h := newHost(t, nftables.Options{})
	good := sandboxOn(netnstest.Guest(t, 0))
	good.Policy = compile(t, open)
	err := h.Install(t.Context(), nftables.Sandbox{ID: "bad", Interface: "guest1"}, good)
	require.ErrorContains(t, err, `"bad": Sandbox.Addrs is empty`)
	require.True(t, netnstest.Reaches(t, "guest0", echoAt(server4)))
}

func TestARemovedTableIsPutBack(t *testing.T) {
	h := newHost(t, nftables.Options{Unowned: true})
	guest, neighbor := h.guest(0, onlyServer), h.guest(1, onlyServer)
	for _, damage := range []string{"flush ruleset", "flush table inet e2bnet"} {
		nft(t, damage)
		for _, want := range []bool{true, false} {
			repaired, err := h.Repair(t.Context())
			require.NoError(t, err)
			require.Equal(t, want, repaired, damage)
		}
		require.True(t, h.reaches(guest, server4))
		require.False(t, h.reaches(guest, other4))
	}

	for _, damage := range []string{"flush ruleset", "flush table inet e2bnet"} {
		h.update(guest, onlyServer)
		for range 2 { // the second update changes no rule
			nft(t, damage)
			h.update(guest, closed)
			require.False(t, h.reaches(guest, server4))
			require.False(t, h.reaches(neighbor, other4))
		}
	}

	nft(t, "flush ruleset")
	require.NoError(t, h.Detach(t.Context(), neighbor.Name))
	h.requireSilent(neighbor)
}

func TestAFailedUpdateLeavesNothingInTheKernel(t *testing.T) {
	gateway := &stubGateway{}
	h := newHost(t, nftables.Options{Gateway: gateway, GatewayPort: gatewayPort})
	guest := h.guest(0, onlyServer)
	before := nft(t, "list ruleset")
	gateway.onApply = func() error { return net.ErrClosed }
	require.ErrorIs(t, h.Apply(t.Context(), guest.Name, 1, compile(t, onlyOther)), net.ErrClosed)
	require.Equal(t, strings.Count(before, "set "), strings.Count(nft(t, "list ruleset"), "set "))
}

func TestAnInterfaceThatHasJoinedABridgeFailsItsUpdates(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, open)
	require.NoError(t, netns.Host.IP("link add late type bridge", "link set "+guest.Name+" master late"))
	defer func() { require.NoError(t, netns.Host.IP("link delete late")) }()
	require.ErrorContains(t, h.Apply(t.Context(), guest.Name, 1, compile(t, closed)), "port of a bridge")
}

func TestTheHostsConnectionToASlotsLastUserDoesNotReachTheNext(t *testing.T) {
	h := newHost(t, nftables.Options{})
	slot := h.guest(0, closed)
	serveEcho(t, slot.Peer)
	var conns []net.Conn
	for _, addr := range slot.PeerAddrs() {
		conns = append(conns, netnstest.Dial(t, netns.Host, "tcp", echoAt(addr.String())))
		require.NoError(t, netnstest.Echo(conns[len(conns)-1]))
	}
	require.NoError(t, h.Detach(t.Context(), slot.Name))
	next := sandboxOn(slot)
	next.ID = "next"
	require.NoError(t, h.Attach(t.Context(), next))

	delivered := netnstest.Count(t, slot.Peer, "tcp dport 7 tcp flags & psh == psh")
	for _, conn := range conns {
		requireRefused(t, netnstest.Echo(conn))
	}
	require.Zero(t, delivered())
	require.True(t, netnstest.Reaches(t, netns.Host, echoAt(slot.PeerAddrs()[0].String())))
}

func TestOtherTablesAreLeftAlone(t *testing.T) {
	h := newHost(t, nftables.Options{})
	h.guest(0, open)
	before := nft(t, "list table inet e2bnet")

	other, err := nftables.New(nftables.Options{InterfacePrefix: "tap", Table: "my-platform.v2"})
	require.NoError(t, err)
	defer other.Close()
	require.NoError(t, other.Install(t.Context()))
	require.NoError(t, other.Attach(t.Context(), nftables.Sandbox{ID: "a", Interface: "tap-1_a.b", Addrs: someAddrs(), Policy: compile(t, open)}))
	require.NoError(t, other.Install(t.Context()))
	require.NoError(t, other.Detach(t.Context(), "a"))
	require.NotContains(t, nft(t, "list ruleset"), "tap-1")
	require.Equal(t, before, nft(t, "list table inet e2bnet"))
}

func TestCanceledCallChangesNothing(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, onlyServer)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, h.Apply(ended, guest.Name, 1, compile(t, open)), context.Canceled)
	require.ErrorIs(t, h.Detach(ended, guest.Name), context.Canceled)
	require.True(t, h.reaches(guest, server4))
	require.False(t, h.reaches(guest, other4))
}
