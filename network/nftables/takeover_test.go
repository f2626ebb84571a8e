package nftables_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// underTraffic runs work while a guest with the policy onlyServer uses the server
// and tries another. It fails if the first is ever cut off, or the second reached.
func (h *host) underTraffic(guest netns.Link, work func()) {
	t := h.t
	t.Helper()
	arrived4 := netnstest.Count(t, h.in.Namespace, netnstest.To(other4))
	arrived6 := netnstest.Count(t, h.in.Namespace, netnstest.To(other6))
	var traffic sync.WaitGroup
	done := make(chan struct{})
	repeat := func(pause time.Duration, try func() bool) {
		traffic.Go(func() {
			for try() {
				select {
				case <-done:
					return
				case <-time.After(pause):
				}
			}
		})
	}
	datagrams, err := guest.Peer.ListenPacket("udp", ":0")
	require.NoError(t, err)
	defer datagrams.Close()
	repeat(0, func() bool {
		for _, addr := range []string{other4, other6} {
			_, _ = datagrams.WriteTo([]byte("x"), &net.UDPAddr{IP: net.ParseIP(addr), Port: 7})
		}
		return true
	})
	for _, addr := range []string{server4, server6} {
		for _, protocol := range []string{"tcp", "udp"} { // UDP does not hide a lost packet
			conn := h.stream(guest, protocol, addr)
			repeat(100*time.Microsecond, func() bool {
				return assert.NoError(t, conn.SetDeadline(time.Now().Add(netnstest.Patience))) && assert.NoError(t, netnstest.Echo(conn))
			})
		}
		repeat(time.Millisecond, func() bool { return assert.True(t, h.reaches(guest, addr)) })
	}
	func() {
		defer traffic.Wait()
		defer close(done)
		work()
	}()
	require.Zero(t, arrived4()+arrived6())
}

func recordOf(t testing.TB, guest netns.Link, body string) nftables.Sandbox {
	record := sandboxOn(guest)
	record.Policy = compile(t, body)
	return record
}

func TestUpgradeFromEachReleaseLeavesNoGap(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	for _, release := range []string{"be67cfc", "3095513"} {
		t.Run(release, func(t *testing.T) { testUpgradeFrom(t, "testdata/"+release+".nft") })
	}
}

// testUpgradeFrom starts from a table in which guests 0 to 2 have the policy onlyServer.
func testUpgradeFrom(t *testing.T, table string) {
	h := &host{t: t, in: netnstest.Internet(t)}
	require.NoError(t, h.in.ServeEcho(":7"))
	busy, quiet, forgotten := netnstest.Guest(t, 0), netnstest.Guest(t, 1), netnstest.Guest(t, 2)
	nft(t, "--file="+table)
	idle := h.stream(quiet, "tcp", server4)
	require.False(t, h.reaches(quiet, other4) || h.reaches(quiet, other6))

	h.underTraffic(busy, func() {
		for range 3 { // the upgrade, and then restarts
			h.restart(nftables.Options{Masquerade: true, MaxFlowsPerSecond: -1}, recordOf(t, busy, onlyServer), recordOf(t, quiet, onlyServer))
			require.NoError(t, h.Close())
		}
		require.NoError(t, h.Install(t.Context()))
	})

	require.NoError(t, netnstest.Echo(idle))
	counters, err := h.Counters(t.Context())
	require.NoError(t, err)
	require.Equal(t, nftables.Counters{Allowed: 1, Denied: 2}, counters[quiet.Name])
	require.Greater(t, counters[busy.Name].Denied, uint64(100), "the guest kept trying")
	h.requireSilent(forgotten)
	require.Equal(t, "table inet e2bnet\n", nft(t, "list tables"))

	h.update(quiet, closed)
	netnstest.RequireEnded(t, idle)
}

// skipBeforeLinux69 is for a test that needs tables with the flags owner and persist.
func skipBeforeLinux69(t *testing.T) {
	t.Helper()
	netnstest.Require(t)
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	require.NoError(t, err)
	var major, minor int
	_, err = fmt.Sscanf(string(release), "%d.%d", &major, &minor)
	require.NoError(t, err)
	if major < 6 || major == 6 && minor < 9 {
		t.Skipf("Linux %d.%d has no persistent owned tables", major, minor)
	}
}

func TestInstallThatStopsAtAnyStepLeavesNoGap(t *testing.T) {
	h := newHost(t, nftables.Options{Masquerade: true})
	guest := h.guest(0, onlyServer)
	h.underTraffic(guest, func() {
		for steps := 0; ; steps++ {
			left := steps
			h.Hook(nftables.Hooks{Commit: func(nftables.Transaction) bool { left--; return left >= 0 }})
			err := h.Install(t.Context())
			h.Hook(nftables.Hooks{})
			if err == nil {
				require.Greater(t, steps, 8)
				return
			}
			h.requireRepair(true)
			require.Equal(t, "table inet e2bnet\n", nft(t, "list tables"))
		}
	})
}

func TestFlushingTheRulesetOpensNothing(t *testing.T) {
	skipBeforeLinux69(t)
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, onlyServer)
	h.underTraffic(guest, func() {
		nft(t, "flush ruleset")
		for _, damage := range []string{"flush table inet e2bnet", "delete table inet e2bnet", "flush chain inet e2bnet forward"} {
			_, err := netns.Host.Run("nft", damage)
			require.ErrorContains(t, err, "not permitted")
		}
		h.requireRepair(false)
	})
}

func TestKernelWithoutOwnedTablesGetsARepairableOne(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, onlyServer)
	h.Hook(nftables.Hooks{NoOwners: true})
	require.NoError(t, h.Install(t.Context()))
	h.requireRepair(false)
	nft(t, "flush ruleset")
	h.requireRepair(true)
	require.True(t, h.reaches(guest, server4))
	require.False(t, h.reaches(guest, other4))
}

func TestRulesOutliveClose(t *testing.T) {
	h := newHost(t, nftables.Options{})
	guest := h.guest(0, onlyServer)
	require.NoError(t, h.Close())
	require.NoError(t, h.Close())
	require.True(t, h.reaches(guest, server4))
	require.False(t, h.reaches(guest, other4))
	require.ErrorContains(t, h.Apply(t.Context(), guest.Name, 1, nil), "call Install")

	require.NoError(t, h.Install(t.Context()))
	h.update(guest, closed)
	h.requireSilent(guest)
}

func TestReplacedFirewallStillWorksAndUndoesNothing(t *testing.T) {
	skipBeforeLinux69(t)
	h := newHost(t, nftables.Options{})
	kept, lost := h.guest(0, onlyServer), h.guest(1, open)
	old := *h
	h.restart(nftables.Options{}, recordOf(t, kept, onlyServer))
	old.requireRepair(false)
	h.requireSilent(lost)
	require.NoError(t, old.Detach(t.Context(), lost.Name))
	require.NoError(t, old.Close())

	nft(t, "flush ruleset")
	h.update(kept, onlyOther)
	require.True(t, h.reaches(kept, other4))
	require.False(t, h.reaches(kept, server4))
}

func TestTableOfALiveProcessIsLeftAlone(t *testing.T) {
	skipBeforeLinux69(t)
	netnstest.Internet(t)
	path, err := netns.LookPath("nft")
	require.NoError(t, err)
	owner := exec.Command(path, "--interactive")
	input, err := owner.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, owner.Start())
	defer func() {
		_ = input.Close()
		_ = owner.Wait()
	}()
	_, err = io.WriteString(input, "add table inet e2bnet { flags owner; chain forward { accept; }; }\n")
	require.NoError(t, err)
	waitUntil(t, func() bool { return strings.Contains(nft(t, "list ruleset"), "accept") })
	before := nft(t, "list ruleset")

	firewall, err := nftables.New(nftables.Options{InterfacePrefix: "guest"})
	require.NoError(t, err)
	require.ErrorContains(t, firewall.Install(t.Context()), "another process owns the table inet e2bnet")
	require.Equal(t, before, nft(t, "list ruleset"))
}
