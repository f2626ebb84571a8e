package nftables_test

import (
	"bytes"
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// A process that can open no descriptor cannot run nft either.
func TestCallsNeedNoNewDescriptor(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	h := newHost(t, nftables.Options{Unowned: true, ConnectionLog: new(connlog.Recorder)})
	locked, killed := h.guest(0, open), h.guest(1, open)
	stream := h.stream(locked, "tcp", server4)
	h.stream(killed, "udp", server4)
	nft(t, "flush table inet e2bnet")

	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	_, exhausted := os.Open(os.DevNull)
	repaired, err := h.Repair(t.Context())
	_, countErr := h.Counters(t.Context())
	err = errors.Join(err, countErr,
		h.Apply(t.Context(), locked.Name, 1, nil), h.Detach(t.Context(), killed.Name), h.Attach(t.Context(), idleSandbox(0)))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))

	require.ErrorIs(t, exhausted, syscall.EMFILE)
	require.NoError(t, err)
	require.True(t, repaired)
	netnstest.RequireEnded(t, stream)
	h.requireSilent(locked)
	h.requireSilent(killed)
}

func TestCloseReleasesEveryDescriptor(t *testing.T) {
	netnstest.Internet(t)
	sockets := func() int {
		table, err := os.ReadFile("/proc/thread-self/net/netlink")
		require.NoError(t, err)
		raw, err := os.ReadFile("/proc/thread-self/net/raw")
		require.NoError(t, err)
		return bytes.Count(append(table, raw...), []byte("\n"))
	}
	before := sockets()
	var firewalls []*nftables.Firewall
	for range 2 {
		firewall, err := nftables.New(nftables.Options{InterfacePrefix: "guest", ConnectionLog: new(connlog.Recorder)})
		require.NoError(t, err)
		require.NoError(t, firewall.Install(t.Context()))
		firewalls = append(firewalls, firewall)
	}
	require.Greater(t, sockets(), before)
	require.NoError(t, errors.Join(firewalls[0].Close(), firewalls[1].Close()))
	waitUntil(t, func() bool { return sockets() <= before }) // another test's child process may hold a copy for a moment
}
