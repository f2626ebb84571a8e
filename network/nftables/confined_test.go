package nftables_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func TestAttachedOnlyConfinesAnInterfaceUntilItIsDeleted(t *testing.T) {
	options := nftables.Options{AttachedOnly: true, Unowned: true}
	h := newHost(t, options)
	kept, forgotten, detached := h.guest(0, onlyServer), h.guest(1, open), h.guest(2, open)
	stranger := netnstest.Guest(t, 3)
	require.NoError(t, h.Detach(t.Context(), detached.Name))
	h.requireSilent(detached)

	h.underTraffic(kept, func() { h.restart(options, recordOf(t, kept, onlyServer)) })
	for range 2 {
		h.requireSilent(forgotten)
		h.requireSilent(detached)
		require.True(t, h.reaches(stranger, other4) && h.reaches(kept, server4))
		nft(t, "flush ruleset")
		h.requireRepair(true)
		h.requireRepair(false)
	}

	require.NoError(t, detached.Delete())
	require.NoError(t, detached.Create())
	require.NoError(t, detached.Up())
	h.requireRepair(false)
	require.True(t, h.reaches(detached, other4), "the name leads to no sandbox now")
	h.requireSilent(forgotten)
}

func TestAlternativeNameOfAnInterfaceIsRefused(t *testing.T) {
	h := newHost(t, nftables.Options{AttachedOnly: true})
	guest := netnstest.Guest(t, 0)
	require.NoError(t, netns.Host.IP("link property add dev "+guest.Name+" altname pod0"))
	sb := sandboxOn(guest)
	sb.Interface = "pod0"
	require.ErrorContains(t, h.Attach(t.Context(), sb), "pod0 is an alternative name; give the interface's own, guest0")
}

func TestAttachedOnlyDeniesAFlowThatOtherRulesTranslate(t *testing.T) {
	h := newHost(t, nftables.Options{AttachedOnly: true})
	guest, stranger := h.guest(0, open), netnstest.Guest(t, 1)
	nft(t, "add table ip own; add chain ip own services { type nat hook prerouting priority dstnat; }; "+
		"add rule ip own services ip daddr "+other4+" dnat to "+server4)
	require.True(t, h.reaches(stranger, other4) && h.reaches(guest, server4))
	require.False(t, h.reaches(guest, other4))
}

func TestGatewayOnlyForwardsNothing(t *testing.T) {
	h := newHost(t, nftables.Options{
		Gateway: &stubGateway{filtersDNS: true}, GatewayPort: gatewayPort, DNSPort: dnsPort, GatewayOnly: true,
		ConnectionLog: new(connlog.Recorder),
	})
	answerWith(t, netns.Host, "G", fmt.Sprint(":", gatewayPort), fmt.Sprint(":", dnsPort))
	guest := h.guest(0, open)
	const unrouted = "192.0.2.240"
	for _, addr := range []string{server4, server6, unrouted, "10.0.0.1", guest.HostAddrs()[0].String()} {
		at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr(addr), port) }
		require.Equal(t, "GG", whoAnswers(t, guest, "tcp", at(7))+whoAnswers(t, guest, "udp", at(53)), addr)
	}
	for _, addr := range []string{server4, unrouted} {
		require.Equal(t, "-", whoAnswers(t, guest, "udp", netip.MustParseAddrPort(echoAt(addr))))
	}
	h.requireLog(guest.Name, 0, "1 udp "+server4+" 7 denied blocked", "1 udp "+unrouted+" 7 denied blocked")
}

func TestNewPrefixCannotOpenAConfinedInterface(t *testing.T) {
	for name, options := range map[string]nftables.Options{"prefix": {}, "attached only": {AttachedOnly: true}} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, options)
			guest := h.guest(0, onlyServer)
			require.NoError(t, h.Close())
			next, err := nftables.New(nftables.Options{InterfacePrefix: "sbx"})
			require.NoError(t, err)
			defer next.Close()
			require.ErrorContains(t, next.Install(t.Context()), "would open the interface guest0")
			require.False(t, h.reaches(guest, other4))

			require.NoError(t, guest.Delete())
			require.NoError(t, next.Install(t.Context()))
		})
	}
}
