package nftables_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
)

var _ connlog.Reader = (*nftables.Firewall)(nil)

func (h *host) runLog() (stop func()) {
	ctx, cancel := context.WithCancel(h.t.Context())
	var running sync.WaitGroup
	firewall := h.Firewall
	running.Go(func() { assert.NoError(h.t, firewall.RunLog(ctx)) })
	h.t.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}

func (h *host) log(id string) connlog.Log {
	h.t.Helper()
	log, err := h.ReadLog(h.t.Context(), id)
	require.NoError(h.t, err)
	return log
}

func (h *host) requireLog(id string, dropped int, want ...string) {
	h.t.Helper()
	log := h.log(id)
	var rows []string
	for _, r := range log.Entries {
		rows = append(rows, strings.Join(strings.Fields(fmt.Sprintln(r.Count, r.Protocol, r.Host, r.IP, r.Port, r.Outcome, r.Reason, r.Entry)), " "))
	}
	require.ElementsMatch(h.t, want, rows)
	require.EqualValues(h.t, dropped, log.Dropped)
}

func eventsIn(log connlog.Log) int {
	n := log.Dropped
	for _, row := range log.Entries {
		n += row.Count
	}
	return int(n)
}

func TestLogHasEachNewFlowOnceWithItsReason(t *testing.T) {
	h := newHost(t, nftables.Options{ConnectionLog: new(connlog.Recorder), Extensions: network.FeaturePorts, Masquerade: true, InboundSources: everySource})
	guest, neighbor := h.guest(0, allowOnly("203.0.113.8/31", "[2001:db8:1::9]:7", "192.0.2.0/24")), h.guest(1, open)
	for range 2 {
		for _, conn := range []net.Conn{h.stream(guest, "tcp", server4), h.stream(guest, "tcp", server6), h.stream(guest, "udp", server4)} {
			require.NoError(t, netnstest.Echo(conn))
		}
	}
	require.False(t, h.reaches(guest, other4) || h.reaches(guest, guest.HostAddrs()[0].String()) || h.reaches(guest, neighbor.PeerAddrs()[0].String()))
	require.Equal(t, "-", whoAnswers(t, guest, "udp", netip.MustParseAddrPort(echoAt(server6))))
	for _, c := range []struct{ network, to, message string }{
		{"ip4:1", server4, "\x08\x00\xf7\xff\x00\x00\x00\x00"},
		{"ip6:58", other6, "\x80\x00\x00\x00\x00\x00\x00\x00"},
		{"ip4:253", server4, "no row has this protocol"},
	} {
		conn, err := guest.Peer.ListenPacket(c.network, "")
		require.NoError(t, err)
		_, err = conn.WriteTo([]byte(c.message), &net.IPAddr{IP: net.ParseIP(c.to)})
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
	// Inbound flows are not the sandbox's.
	answerWith(t, guest.Peer, "K", ":9", ":9")
	_ = netnstest.Dial(t, h.in.Namespace, "tcp", guest.PeerAddrs()[0].String()+":9")
	_ = netnstest.Dial(t, netns.Host, "tcp", guest.PeerAddrs()[0].String()+":9")

	waitUntil(t, func() bool { return eventsIn(h.log(guest.Name)) >= 13 })
	h.requireLog(guest.Name, 1,
		"2 tcp 203.0.113.9 7 allowed allowOut 203.0.113.8/31",
		"2 udp 203.0.113.9 7 allowed allowOut 203.0.113.8/31",
		"2 tcp 2001:db8:1::9 7 allowed allowOut [2001:db8:1::9]:7",
		"1 icmp 203.0.113.9 0 allowed allowOut 203.0.113.8/31",
		"1 tcp 203.0.113.10 7 denied denyOut 0.0.0.0/0",
		"1 udp 2001:db8:1::9 7 denied denyOut 0.0.0.0/0",
		"1 icmp 2001:db8:1::10 0 denied denyOut 0.0.0.0/0",
		"1 tcp 192.0.2.1 7 denied blocked",
		"1 tcp 192.0.2.6 7 denied blocked")
	h.requireLog(neighbor.Name, 0)
}

func TestFlowThatAnUpdateEndsGetsADeniedRow(t *testing.T) {
	h := newHost(t, nftables.Options{ConnectionLog: new(connlog.Recorder), Gateway: &stubGateway{}, GatewayPort: gatewayPort})
	for n, c := range []struct {
		update, protocol, addr string
		want                   network.Reason
	}{
		{closed, "tcp", server4, network.ReasonInternetOff},
		{allowOnly(other4), "tcp", server6, network.ReasonDenyOut},
		{allowOnly(other4), "udp", server4, network.ReasonDenyOut},
		{closed, "udp", server6, network.ReasonInternetOff},
		{`{"egressProxy":{"address":"198.51.100.1:1080"}}`, "tcp", server4, egress.ReasonRerouted},
	} {
		guest := h.guest(n, open)
		conn := h.stream(guest, c.protocol, c.addr)
		h.update(guest, c.update)
		if c.protocol == "tcp" {
			netnstest.RequireEnded(t, conn)
		} else {
			requireRefused(t, netnstest.Echo(conn))
		}
		rows := h.log(guest.Name).Entries
		require.Len(t, rows, 2, c)
		require.Equal(t, connlog.Denied, rows[0].Outcome, c)
		require.Equal(t, c.want, rows[0].Reason, c)
	}
}

func TestRedirectedTrafficIsLoggedOnlyByTheGateway(t *testing.T) {
	recorder := new(connlog.Recorder)
	g := newGateway(t, egress.Options{ConnectionLog: recorder})
	g.zone.Set("a.example.org", server4)
	g.options.ConnectionLog = recorder
	h := newHost(t, g.options)
	require.NoError(t, h.in.ServeEcho(":443"))
	guest := h.guest(0, "{"+withNames+"}")
	require.NoError(t, h.in.ServeDNS(dnsServer+":53", &g.zone))
	_, passed := callByName(t, guest, "a.example.org")
	require.True(t, passed)
	_, err := ask(t, netnstest.Dial(t, guest.Peer, "udp", dnsServer+":53"), "b.example.org")
	require.NoError(t, err)
	require.True(t, h.reaches(guest, server4))
	h.requireLog(guest.Name, 0,
		"1 tcp a.example.org 203.0.113.9 443 allowed allowOut a.example.org",
		"1 dns b.example.org 198.51.100.53 53 denied dnsFilter",
		"1 tcp 203.0.113.9 7 allowed allowOut 203.0.113.9")
}

func TestLogShowsTheHostsResolverAndTheLimits(t *testing.T) {
	h := newHost(t, nftables.Options{ConnectionLog: new(connlog.Recorder), MaxFlows: 2})
	guest, profile := h.guest(0, closed), network.E2B()
	resolver := netip.AddrPortFrom(h.in.Uplink.HostAddrs()[0], 53)
	profile.DefaultDNSServers = []netip.Addr{resolver.Addr()}
	answerWith(t, netns.Host, "K", resolver.String(), resolver.String())
	require.NoError(t, h.Apply(t.Context(), guest.Name, 1, policytest.Compile(t, profile, open)))
	require.Equal(t, "K", whoAnswers(t, guest, "udp", resolver))
	h.stream(guest, "tcp", server4)
	require.False(t, h.reaches(guest, other4))
	h.requireLog(guest.Name, 0,
		"1 udp 192.0.2.253 53 allowed dns 192.0.2.253", "1 tcp 203.0.113.9 7 allowed default", "1 tcp 203.0.113.10 7 denied limit")
}

// connectOnce causes exactly one event. It ends with a reset, since the last packets
// of an orderly close could come after the next change, and be events too.
func (h *host) connectOnce(guest netns.Link) {
	if conn, err := guest.Peer.DialContext(h.t.Context(), "tcp", echoAt(server4)); err == nil {
		require.NoError(h.t, errors.Join(netnstest.Echo(conn), conn.(*net.TCPConn).SetLinger(0), conn.Close()))
	}
}

func TestEventIsExplainedByThePolicyThatCausedIt(t *testing.T) {
	h := newHost(t, nftables.Options{ConnectionLog: new(connlog.Recorder)})
	guest := h.guest(0, closed)
	for _, body := range []string{open, allowOnly(other4), allowOnly(server4), closed} {
		h.connectOnce(guest)
		h.update(guest, body)
	}
	h.requireLog(guest.Name, 0,
		"1 tcp 203.0.113.9 7 denied internetOff", "1 tcp 203.0.113.9 7 allowed default",
		"1 tcp 203.0.113.9 7 denied denyOut 0.0.0.0/0", "1 tcp 203.0.113.9 7 allowed allowOut 203.0.113.9")
	require.Equal(t, 1, h.LogSources())
}

func TestEventNeverReachesTheSlotsNextUser(t *testing.T) {
	h := newHost(t, nftables.Options{ConnectionLog: new(connlog.Recorder)})
	guest := h.guest(0, closed)
	h.reaches(guest, server4)
	h.requireLog(guest.Name, 0, "1 tcp 203.0.113.9 7 denied internetOff")
	release := h.HoldEvents()
	h.reaches(guest, other4)
	require.NoError(t, h.Detach(t.Context(), guest.Name))
	require.Zero(t, h.LogSources())
	h.reaches(guest, other6) // while the slot is free

	next := sandboxOn(guest)
	next.ID = "next"
	require.NoError(t, h.Attach(t.Context(), next))
	release()
	h.reaches(guest, server6)
	h.requireLog("next", 0, "1 tcp 2001:db8:1::9 7 denied noPolicy")
	h.requireLog(guest.Name, 1, "1 tcp 203.0.113.9 7 denied internetOff")
}

func TestLogSurvivesAPauseAndARepairAndAdmitsWhatARestartLost(t *testing.T) {
	h := newHost(t, nftables.Options{ConnectionLog: new(connlog.Recorder), Unowned: true})
	guest := h.guest(0, open)
	sb := sandboxOn(guest)
	sb.Policy = compile(t, open)
	const row = " tcp 203.0.113.9 7 allowed default"
	for i, step := range []func(){
		func() {
			require.NoError(t, h.Detach(t.Context(), sb.ID))
			require.NoError(t, h.Attach(t.Context(), sb))
		},
		func() {
			nft(t, "flush ruleset")
			h.requireRepair(true)
		},
		func() { require.NoError(t, h.Install(t.Context())) },
	} {
		h.connectOnce(guest)
		step()
		h.connectOnce(guest)
		h.requireLog(sb.ID, 0, fmt.Sprint(2*(i+1), row))
	}

	require.NoError(t, h.Close())
	h.connectOnce(guest)
	h.restart(nftables.Options{ConnectionLog: new(connlog.Recorder)}, sb)
	h.connectOnce(guest)
	h.requireLog(sb.ID, 2, "1"+row)
}

func TestRunLogFillsTheRecorderUntilClose(t *testing.T) {
	recorder := new(connlog.Recorder)
	h := newHost(t, nftables.Options{ConnectionLog: recorder, MaxLogEventsPerSecond: 10})
	guest, done := h.guest(0, closed), make(chan error)
	go func() { done <- h.RunLog(context.Background()) }()
	startFlows(t, guest, server4, 500)
	waitUntil(t, func() bool {
		log, _ := recorder.ReadLog(t.Context(), guest.Name)
		return len(log.Entries) >= 10 && log.Dropped > 0 && eventsIn(log) == 500
	})
	require.NoError(t, h.Close())
	require.NoError(t, <-done)
	require.ErrorContains(t, h.RunLog(t.Context()), "call Install first")

	h.restart(nftables.Options{})
	require.ErrorContains(t, h.RunLog(t.Context()), "Options.ConnectionLog is nil")
}

func TestLogGroupThatIsTakenFailsInstall(t *testing.T) {
	newHost(t, nftables.Options{ConnectionLog: new(connlog.Recorder)})
	install := func(group uint16) error {
		second, err := nftables.New(nftables.Options{InterfacePrefix: "other", Table: "other", ConnectionLog: new(connlog.Recorder), LogGroup: group})
		require.NoError(t, err)
		defer func() { require.NoError(t, second.Close()) }()
		return second.Install(t.Context())
	}
	require.ErrorContains(t, install(0), "choose another Options.LogGroup")
	require.NotContains(t, nft(t, "list tables"), "other")
	require.NoError(t, install(7))
}

func TestScanLeavesMemoryBoundedDroppedHonestAndOtherRowsWhole(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	const rounds, perRound = 100, 1000
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	h := newHost(t, nftables.Options{ConnectionLog: new(connlog.Recorder), MaxFlowsPerSecond: 5000})
	h.runLog()
	scanner, neighbor := h.guest(0, allowOnly(server6)), h.guest(1, allowOnly(server4))
	require.True(t, h.reaches(scanner, server6))
	before := heap()
	for round := range rounds {
		startFlows(t, scanner, offsetAddr("203.0.113.0", 1+round).String(), perRound)
		require.True(t, h.reaches(neighbor, server4))
		require.False(t, h.reaches(neighbor, other4))
	}

	log := h.log(scanner.Name)
	require.Equal(t, 1+rounds*perRound, eventsIn(log))
	require.LessOrEqual(t, len(log.Entries), 1024)
	require.Len(t, log.Filter(connlog.Allowed).Entries, 1)
	require.Less(t, heap()-before, 2<<20)
	h.requireLog(neighbor.Name, 0, "100 tcp 203.0.113.9 7 allowed allowOut 203.0.113.9", "100 tcp 203.0.113.10 7 denied denyOut 0.0.0.0/0")
}

func TestEventsThatOverflowTheSocketCountAsDropped(t *testing.T) {
	const flows = 50_000
	h := newHost(t, nftables.Options{ConnectionLog: &connlog.Recorder{MaxRows: flows}, MaxLogEventsPerSecond: flows})
	guest := h.guest(0, closed)
	startFlows(t, guest, server4, flows)
	log := h.log(guest.Name)
	require.NotEmpty(t, log.Entries)
	require.Positive(t, log.Dropped)
	require.Equal(t, flows, eventsIn(log))
}
