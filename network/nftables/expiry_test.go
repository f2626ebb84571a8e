package nftables_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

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
	guest, end := h.guest(0, closed), time.Now().Add(3*time.Second)
	h.update(guest, allowOnly(
		until("203.0.113.0/24", end), server4, until(other4, end.AddDate(500, 0, 0)),
		until("["+server6+"]:7", end), until("["+server6+"]:7/udp", end), until(other6, end.Add(-time.Hour))))
	kept := []net.Conn{h.stream(guest, "tcp", server4), h.stream(guest, "tcp", other4)}
	cut := []net.Conn{h.stream(guest, "tcp", "203.0.113.11"), h.stream(guest, "tcp", server6), h.stream(guest, "udp", server6)}
	idle := h.stream(guest, "tcp", "203.0.113.12")
	require.False(t, h.reaches(guest, other6))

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
