package node_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/network/node"
)

func TestOneCallStartsEveryPart(t *testing.T) {
	m := newMachine(t)
	goroutines := goleak.IgnoreCurrent()
	m.options.StateDir, m.options.Firewall.Unowned = "", true
	m.options.Gateway.ResolvePlaceholder = func(ctx context.Context, _ string, _ network.Placeholder) (network.Secret, error) {
		identity, _ := egress.IdentityFrom(ctx)
		assert.Equal(t, "acme", identity.Owner)
		return network.NewSecret("token"), nil
	}
	guest := m.start().guest(0, withKey(allowOnly(apiName, other+":7"), "${e2b.secrets.token}"))

	require.Equal(t, "key=*****", m.curl(guest, m.CACert()))
	require.Equal(t, server, m.lookUp(guest, apiName))
	require.Empty(t, m.lookUp(guest, otherName))
	require.NotContains(t, m.zone.Asked(), otherName)
	require.True(t, m.reaches(guest, other))
	require.False(t, m.reaches(guest, server))
	log, err := m.ReadLog(t.Context(), guest.Name)
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(log.Entries), 5)

	_, err = netns.Host.Run("nft", "flush ruleset")
	require.NoError(t, err)
	require.Eventually(t, func() bool { return m.Status().InForce[guest.Name] == 1 }, netnstest.Patience, 10*time.Millisecond)
	require.False(t, m.reaches(guest, server))

	require.NoError(t, m.Close())
	require.NoError(t, m.Wait())
	require.ErrorIs(t, m.Apply(t.Context(), guest.Name, 2, network.Config{}), node.ErrClosed)
	require.Empty(t, m.Status().InForce)
	require.NoError(t, goleak.Find(goroutines))

	m.start().requireSilent(guest) // with no StateDir
}

func TestUpdatesAreOrderedAndBadOnesChangeNothing(t *testing.T) {
	m, ctx := newMachine(t).start(), t.Context()
	guest := netnstest.Guest(t, 0)
	sb := sandboxOn(guest, network.Config{})
	sb.Generation = 0
	require.ErrorIs(t, m.Apply(ctx, sb.ID, 1, sb.Network), node.ErrNotAttached)
	require.NoError(t, m.Attach(ctx, sb))
	require.False(t, m.reaches(guest, server), "generation 0 is closed")

	private := allowOnly(server)
	private.Ingress.AllowPublicTraffic = new(bool)
	require.NoError(t, m.Apply(ctx, sb.ID, 5, private))
	private.Egress.AllowOut[0] = other
	require.NoError(t, m.Apply(ctx, sb.ID, 4, allowOnly(other)))
	require.NoError(t, m.Attach(ctx, sb))
	var invalid *network.ValidationError
	require.ErrorAs(t, m.Apply(ctx, sb.ID, 6, allowOnly("not an entry")), &invalid)
	require.ErrorContains(t, m.Apply(ctx, sb.ID, 0, network.Config{}), "count a sandbox's networks from 1")

	for want, change := range map[string]func(*node.Sandbox){
		"ID is empty":              func(sb *node.Sandbox) { sb.ID = "" },
		"ID is too long":           func(sb *node.Sandbox) { sb.ID = strings.Repeat("/", 100) },
		"Generation is -1":         func(sb *node.Sandbox) { sb.Generation = -1 },
		"it is attached to guest0": func(sb *node.Sandbox) { sb.ID = guest.Name },
		"guest0 belongs to":        func(sb *node.Sandbox) { sb.Interface = guest.Name },
		"allowOut[0]":              func(sb *node.Sandbox) { sb.Network = allowOnly("not an entry") },
	} {
		bad := idleSandbox(1)
		change(&bad)
		require.ErrorContains(t, m.Attach(ctx, bad), want)
	}
	for range 2 {
		require.Equal(t, node.Status{InForce: map[string]int64{sb.ID: 5}, Problems: map[string]string{}}, m.Status())
		require.True(t, m.reaches(guest, server))
		require.False(t, m.reaches(guest, other))
		m.start()
	}

	require.NoError(t, m.Detach(ctx, sb.ID))
	require.NoError(t, m.Detach(ctx, sb.ID))
	m.requireSilent(guest)
	require.Empty(t, m.start().Sandboxes())
	left, err := filepath.Glob(m.stateFile("*", "*"))
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestSyncMakesTheNodeMatchAList(t *testing.T) {
	m := newMachine(t).start()
	updated, gone, refused := m.guest(0, allowOnly(server)), m.guest(1, network.Config{}), m.guest(2, allowOnly(server))
	invalid, unlisted := netnstest.Guest(t, 3), m.guest(4, network.Config{})
	desired := []node.Sandbox{
		sandboxOn(updated, allowOnly(other)), sandboxOn(gone, allowOnly(other)),
		sandboxOn(refused, allowOnly("not an entry")), sandboxOn(invalid, allowOnly("not an entry")), {ID: "nowhere"},
	}
	desired[0].Generation, desired[1].ID, desired[2].Generation = 2, "../successor", 2

	for range 2 {
		status, err := m.Sync(t.Context(), desired)
		require.NoError(t, err)
		require.Equal(t, map[string]int64{updated.Name: 2, "../successor": 1, refused.Name: 1, invalid.Name: 0}, status.InForce)
		require.Len(t, status.Problems, 3)
		require.Contains(t, status.Problems[refused.Name], "allowOut[0]")
		require.Contains(t, status.Problems[invalid.Name], "allowOut[0]")
		require.Contains(t, status.Problems["nowhere"], "Sandbox.Interface")
		for i, guest := range []netns.Link{updated, gone, refused, invalid} {
			require.Equal(t, []bool{i == 2, i < 2}, []bool{m.reaches(guest, server), m.reaches(guest, other)}, guest.Name)
		}
		m.requireSilent(unlisted)
		m.start()
	}

	_, err := m.Sync(t.Context(), []node.Sandbox{desired[0], desired[0]})
	require.ErrorContains(t, err, "desired[1] repeats")
	require.Len(t, m.Sandboxes(), 4)

	moved := sandboxOn(unlisted, allowOnly(server))
	moved.ID, moved.Generation = updated.Name, 2
	status, err := m.Sync(t.Context(), []node.Sandbox{moved, sandboxOn(invalid, allowOnly(server))})
	require.NoError(t, err)
	require.Equal(t, node.Status{InForce: map[string]int64{moved.ID: 2, invalid.Name: 1}, Problems: map[string]string{}}, status)
	require.True(t, m.reaches(unlisted, server) && m.reaches(invalid, server))
	m.requireSilent(updated)
}

func TestServiceIsReachedByItsNameAndPortAlone(t *testing.T) {
	m := newMachine(t)
	const private = "10.20.30.40"
	own := m.in.Uplink.HostAddrs()[0].String()
	require.NoError(t, m.in.IP("address add "+private+" dev lo"))
	require.NoError(t, netns.Host.IP("route add "+private+" via "+m.in.Uplink.PeerAddrs()[0].String()))
	serveEcho(t, netns.Host, ":7")
	m.options.Services = []node.Service{
		{Name: "mirror.internal", Port: 8080, Addr: netip.MustParseAddrPort(private + ":7")},
		{Name: "cache.internal", Port: 6379, Addr: netip.MustParseAddrPort("127.0.0.1:7")},
		{Name: "web.internal", Port: 80, Addr: netip.MustParseAddrPort(private + ":80")},
	}
	m.zone.Set("mine.example.org", private)
	m.zone.Set("own.example.org", own)
	guest := m.start().guest(0, allowOnly("mirror.internal:8080", "mirror.internal:22", "cache.internal:6379", "web.internal",
		"*.example.org", "*.example.org:7", "*.example.org:8080"))
	neighbor := m.guest(1, allowOnly(apiName, apiName+":8080"))
	reaches := func(from netns.Link, addr, port string) bool { return netnstest.Reaches(t, from.Peer, addr+":"+port) }

	mirror, cache := m.lookUp(guest, "mirror.internal"), m.lookUp(guest, "cache.internal")
	require.True(t, reaches(guest, mirror, "8080"))
	require.True(t, reaches(guest, cache, "6379"))
	require.Equal(t, "key=", m.get(guest, "web.internal"))

	arrived := netnstest.Count(t, m.in.Namespace, netnstest.To(private)+" tcp flags syn")
	m.lookUp(guest, "mine.example.org")
	m.lookUp(guest, "own.example.org")
	for _, to := range [][2]string{{mirror, "22"}, {mirror, "7"}, {private, "7"}, {private, "8080"}, {own, "7"}} {
		require.False(t, reaches(guest, to[0], to[1]), to)
	}
	require.Empty(t, m.get(guest, "mine.example.org"))
	require.Empty(t, m.lookUp(neighbor, "mirror.internal"))
	require.False(t, reaches(neighbor, mirror, "8080"))
	require.Empty(t, m.get(neighbor, "web.internal"))
	require.Zero(t, arrived())

	require.Empty(t, m.Profile().Warnings(allowOnly("web.internal", "*.internal:8080")), "such a name works here")
	require.Len(t, m.Profile().Warnings(allowOnly("db.internal")), 1)
	denials, err := m.ReadLog(t.Context(), neighbor.Name)
	require.NoError(t, err)
	require.Contains(t, connlog.Suggest(denials, connlog.SuggestOptions{Profile: m.Profile(), Config: allowOnly(apiName)}).Denied, "web.internal")

	m.start()
	require.True(t, reaches(guest, mirror, "8080"), "the cached address works after a restart")
	require.NoError(t, m.Apply(t.Context(), guest.Name, 2, allowOnly("mirror.internal:8080", network.AllTraffic)))
	require.True(t, reaches(guest, mirror, "8080"), "and where every address is allowed")
	require.False(t, reaches(guest, cache, "6379") || reaches(guest, private, "7"))
}

func TestStartNamesWhatIsWrongAndChangesNothing(t *testing.T) {
	m := newMachine(t).start()
	guest := m.guest(0, allowOnly(apiName))
	shared := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(shared, "file"), nil, 0o600))
	require.NoError(t, os.Chmod(shared, 0o777))
	for want, change := range map[string]func(*node.Options){
		"another node is using it":     func(o *node.Options) { o.StateDir = m.options.StateDir },
		"stop the other node":          func(*node.Options) {},
		"other users can write":        func(o *node.Options) { o.StateDir = shared },
		"not a directory":              func(o *node.Options) { o.StateDir = filepath.Join(shared, "file") },
		"Options.InterfacePrefix":      func(o *node.Options) { o.Firewall = nftables.Options{} },
		"Profile.Block[0]":             func(o *node.Options) { o.Profile.Block = []netip.Prefix{{}} },
		"Options.Gateway.ProxyOnly is": func(o *node.Options) { o.Gateway.ProxyOnly = true },
	} {
		options := optionsFor("")
		change(&options)
		_, err := node.Start(t.Context(), options)
		require.ErrorContains(t, err, want)
	}
	require.Equal(t, "key=", m.get(guest, apiName))
}

func TestProfileHasOnlyWhatIsEnforced(t *testing.T) {
	m := newMachine(t)
	m.options.Profile = network.E2B()
	features := m.start().Profile().Features
	require.Zero(t, features&network.FeaturePlaceholders, "nothing resolves them")
	want := network.FeatureRules | network.FeatureDNSFilter | network.FeatureNamePorts | network.FeaturePrivateIngress
	require.Equal(t, want, features&want)
}

func TestSandboxKeepsCredentialsInJSONAndOutOfLogs(t *testing.T) {
	sb := idleSandbox(0)
	sb.Network = withKey(allowOnly(apiName), "hunter2")
	data, err := json.Marshal(sb)
	require.NoError(t, err)
	var received node.Sandbox
	require.NoError(t, json.Unmarshal(data, &received))
	require.Equal(t, sb, received)

	var logged bytes.Buffer
	slog.New(slog.NewJSONHandler(&logged, nil)).Info("attach", "sandbox", sb)
	require.Contains(t, logged.String(), apiName)
	require.NotContains(t, logged.String(), "hunter2")
}
