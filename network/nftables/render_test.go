package nftables_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// loadText replaces a namespace's rules with the text.
func loadText(t *testing.T, ns netns.Namespace, text string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "rules.nft")
	require.NoError(t, os.WriteFile(file, []byte("flush ruleset\n"+text), 0o600))
	_, err := ns.Run("nft", "--file", file)
	require.NoError(t, err)
}

// readBack returns nft's listing of each set and chain, sorted.
func readBack(t *testing.T, ns netns.Namespace) []string {
	t.Helper()
	listing, err := ns.Run("nft", "--stateless", "list", "table", "inet", "e2bnet")
	require.NoError(t, err)
	listing = regexp.MustCompile(`\t\telements = {[^}]*ct count[^}]*}\n`).ReplaceAllString(listing, "") // traffic adds these
	blocks := regexp.MustCompile(`(?ms)^\t(set|map|chain) .*?^\t}$`).FindAllString(listing, -1)
	require.NotEmpty(t, blocks)
	slices.Sort(blocks)
	return blocks
}

// requireSameAsText fails unless the host's table equals the one that nft loads from the text.
func requireSameAsText(t *testing.T, text string) []string {
	t.Helper()
	other, err := netns.Add("text")
	require.NoError(t, err)
	defer func() { require.NoError(t, other.Delete()) }()
	// In a user namespace nft cannot send a large transaction, so long lists go in parts.
	var parts []string
	text = regexp.MustCompile(`set (\w+) {\n(.*\n)\t\telements = {\n((?:\t\t\t.*\n)+)\t\t}\n`).ReplaceAllStringFunc(text, func(set string) string {
		lines := strings.SplitAfter(set, "\n")
		if len(lines) < 20 {
			return set
		}
		for chunk := range slices.Chunk(lines[3:len(lines)-2], 1000) {
			parts = append(parts, "table inet e2bnet {\n"+strings.Join(slices.Concat(lines[:3], chunk), "")+"}\n}\n}\n")
		}
		return lines[0] + lines[1]
	})
	loadText(t, other, text)
	for _, part := range parts {
		_, err := other.Run("nft", part)
		require.NoError(t, err)
	}
	loaded := readBack(t, netns.Host)
	require.Empty(t, cmp.Diff(readBack(t, other), loaded))
	return loaded
}

func TestKernelHoldsWhatNftLoadsFromRender(t *testing.T) {
	netnstest.Require(t)
	filtering := network.E2B()
	filtering.Features |= network.FeatureDNSFilter
	filtering.DefaultDNSServers = []netip.Addr{netip.MustParseAddr("10.53.0.1")}
	capturing := filtering
	capturing.CaptureDNS = true
	plain := nftables.Options{}
	withGateway := nftables.Options{Gateway: &stubGateway{}, GatewayPort: gatewayPort}
	withFilter := nftables.Options{Gateway: &stubGateway{filtersDNS: true}, GatewayPort: gatewayPort, DNSPort: dnsPort}
	withPorts := nftables.Options{Extensions: network.FeaturePorts}
	extended := nftables.Options{Gateway: &stubGateway{adds: extensions}, GatewayPort: gatewayPort}
	portEntries := []string{"203.0.113.7:8000-8100", "198.51.100.0/24:443", "[2001:db8::7]:22", "203.0.113.7:123/udp", "0.0.0.0/0:25"}
	nameEntries := []string{"db.example.org:5432", "*.example.org:20-22", "GET https://a.example.org:8443/v1/*"}
	for name, c := range map[string]struct {
		options nftables.Options
		policy  *network.Policy
		has     string
		times   int
	}{
		"no policy":         {plain, nil, "chain outbound_sbx0", 0},
		"open":              {plain, compile(t, open), "chain outbound_sbx0", 1},
		"10,000 ranges":     {plain, compile(t, largest(2)), "2001:db8:2::", 9_996},
		"names and rules":   {withGateway, compile(t, "{"+withNames+","+withRules+"}"), "redirect to", 5},
		"proxy":             {withGateway, compile(t, "{"+withProxy+"}"), "redirect to", 2},
		"DNS filter":        {withFilter, policytest.Compile(t, filtering, "{"+withNames+"}"), "redirect to :15053", 1},
		"ports":             {withPorts, compile(t, allowOnly(portEntries...)), "redirect to", 0},
		"ports of names":    {extended, compile(t, allowOnly(append(portEntries, nameEntries...)...)), "redirect to", 3},
		"expiring":          {withPorts, compile(t, allowOnly("203.0.113.7 until 2100-01-01T00:00:00Z", "[2001:db8::7]:22 until 2200-01-01T00:00:00Z")), "meta time <", 4},
		"captured DNS":      {withFilter, policytest.Compile(t, capturing, closed), "redirect to", 2},
		"operator resolver": {plain, policytest.Compile(t, filtering, open), "chain host_sbx0", 1},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.InterfacePrefix = "sbx"
			firewall, err := nftables.New(c.options)
			require.NoError(t, err)
			defer func() {
				require.NoError(t, firewall.Close())
				nft(t, "flush ruleset")
			}()
			require.NoError(t, firewall.Install(t.Context(), nftables.Sandbox{
				ID: "a", Interface: "sbx0", Policy: c.policy,
				Addrs: []netip.Addr{netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8:f000::2")},
			}))
			text := nftables.Render(c.policy)
			require.NotContains(t, text, "hunter2")
			require.Equal(t, c.times, strings.Count(strings.Join(requireSameAsText(t, text), ""), c.has))
		})
	}
}

func TestEveryOptionLoadsAsItsTextDoes(t *testing.T) {
	options := nftables.Options{AttachedOnly: true, InboundSources: everySource, GatewayRanges: everySource}
	options.Gateway, options.GatewayPort, options.DNSPort = &stubGateway{filtersDNS: true}, gatewayPort, dnsPort
	options.Masquerade, options.KeepOpenFlows, options.ConnectionLog = true, true, new(connlog.Recorder)
	h := newHost(t, options)
	require.NoError(t, h.Attach(t.Context(), nftables.Sandbox{ID: "a", Interface: "guest9", Addrs: someAddrs()}))
	for _, body := range []string{"{" + withNames + "," + withRules + "}", "{" + withNames + "," + withProxy + "}"} {
		require.NoError(t, h.Apply(t.Context(), "a", 0, compile(t, body)))
		requireSameAsText(t, h.RenderSandbox("a"))
	}
}

func TestOnACrowdedNodeAFewAddressesNeedNoSet(t *testing.T) {
	h := newHost(t, nftables.Options{})
	const sandboxes = 200
	for n := range sandboxes {
		sb := idleSandbox(n)
		sb.Policy = compile(t, typicalFor(n))
		require.NoError(t, h.Attach(t.Context(), sb))
	}
	require.Less(t, strings.Count(nft(t, "list sets"), "flags interval"), sandboxes)

	last := idleSandbox(sandboxes - 1)
	require.NotContains(t, h.RenderSandbox(last.ID), "flags interval")
	for n := range sandboxes - 1 {
		require.NoError(t, h.Detach(t.Context(), idleSandbox(n).ID))
	}
	requireSameAsText(t, h.RenderSandbox(last.ID))
}

func TestRenderedRulesLoadAndEnforce(t *testing.T) {
	in := netnstest.Internet(t)
	require.NoError(t, in.ServeEcho(":7"))
	guest := netnstest.Guest(t, 0)
	require.NoError(t, guest.Down())
	require.NoError(t, netns.Host.IP("link set guest0 name sbx0"))
	guest.Name = "sbx0"
	defer func() { require.NoError(t, guest.Delete()) }()
	require.NoError(t, guest.Up())

	for policy, want := range map[*network.Policy][2]bool{
		nil:                    {false, false},
		compile(t, open):       {true, true},
		compile(t, onlyServer): {true, false},
		compile(t, "{"+withNames+","+withRules+"}"): {true, false},
		compile(t, "{"+withProxy+"}"):               {false, false},
	} {
		text := nftables.Render(policy)
		require.Equal(t, text, nftables.Render(policy))
		loadText(t, netns.Host, text)
		require.Equal(t, want, [2]bool{netnstest.Reaches(t, guest.Peer, echoAt(server6)), netnstest.Reaches(t, guest.Peer, echoAt(other4))}, text)
	}
}
