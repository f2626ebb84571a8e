package nftables_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func someAddrs() []netip.Addr { return []netip.Addr{netip.MustParseAddr("192.0.2.202")} }

func TestNewNamesTheBadOption(t *testing.T) {
	for want, options := range map[string]nftables.Options{
		`InterfacePrefix is ""`:                {},
		`InterfacePrefix is "tap*"`:            {InterfacePrefix: "tap*"},
		`InterfacePrefix is "fifteen-letters"`: {InterfacePrefix: "fifteen-letters"},
		`Table is "my table"`:                  {InterfacePrefix: "tap", Table: "my table"},
		`Table is "2nd"`:                       {InterfacePrefix: "tap", Table: "2nd"},
		"GatewayPort is 0":                     {InterfacePrefix: "tap", Gateway: &stubGateway{}},
		"DNSPort is 0":                         {InterfacePrefix: "tap", Gateway: &stubGateway{filtersDNS: true}, GatewayPort: gatewayPort},
		"DNSPort is 53":                        {InterfacePrefix: "tap", Gateway: &stubGateway{}, GatewayPort: gatewayPort, DNSPort: 53},
		"MaxFlows is -2":                       {InterfacePrefix: "tap", MaxFlows: -2},
		"MaxFlowsPerSecond is 2000000000":      {InterfacePrefix: "tap", MaxFlowsPerSecond: 2e9},
		"MaxDNSQueriesPerSecond is -5":         {InterfacePrefix: "tap", MaxDNSQueriesPerSecond: -5},
		"MaxBytesPerSecond is 100000000000":    {InterfacePrefix: "tap", MaxBytesPerSecond: 1e11},
		"MaxLogEventsPerSecond is -1":          {InterfacePrefix: "tap", MaxLogEventsPerSecond: -1},
		"Extensions has request entries":       {InterfacePrefix: "tap", Extensions: network.FeatureRequests},
		"Extensions has ports, which":          {InterfacePrefix: "tap", Extensions: network.FeaturePorts, Gateway: &stubGateway{}, GatewayPort: gatewayPort},
		"AttachedOnly is set":                  {InterfacePrefix: "tap", AttachedOnly: true},
		"GatewayOnly is set":                   {InterfacePrefix: "tap", GatewayOnly: true},
		"InboundSources[0] is invalid":         {InterfacePrefix: "tap", InboundSources: []netip.Prefix{{}}},
		"Gateway is nil":                       {InterfacePrefix: "tap", DNSPort: dnsPort},
	} {
		_, err := nftables.New(options)
		require.ErrorContains(t, err, "Options."+want)
	}
}

func TestProfileIsAddressesOrElseTheGateways(t *testing.T) {
	alone, err := nftables.New(nftables.Options{InterfacePrefix: "tap"})
	require.NoError(t, err)
	require.Equal(t, network.FeatureIPv6, alone.Profile().Features)

	extended, err := nftables.New(nftables.Options{InterfacePrefix: "tap", Extensions: network.FeaturePorts})
	require.NoError(t, err)
	require.Equal(t, network.FeatureIPv6|network.FeaturePorts, extended.Profile().Features)

	paired, err := nftables.New(nftables.Options{InterfacePrefix: "tap", Gateway: &stubGateway{}, GatewayPort: gatewayPort})
	require.NoError(t, err)
	require.Equal(t, network.E2B().Features, paired.Profile().Features)
	require.ErrorContains(t, paired.Attach(t.Context(), nftables.Sandbox{ID: "a"}), "call Install first")
}

func TestBadSandboxIsRefusedAndChangesNothing(t *testing.T) {
	h := newHost(t, nftables.Options{})
	taken := h.guest(0, open)
	require.NoError(t, netns.Host.IP("link add guestbridge type bridge", "link add guestport master guestbridge type veth peer name peer"))
	defer func() { require.NoError(t, netns.Host.IP("link delete guestport", "link delete guestbridge")) }()
	before := nft(t, "list sets; list chains")

	mapped := netip.AddrFrom16(taken.PeerAddrs()[0].As16())
	for want, change := range map[string]func(*nftables.Sandbox){
		"ID is empty":                         func(sb *nftables.Sandbox) { sb.ID = "" },
		`Interface is "guest1\n"`:             func(sb *nftables.Sandbox) { sb.Interface = "guest1\n" },
		`Interface is "guest\" }"`:            func(sb *nftables.Sandbox) { sb.Interface = `guest" }` },
		`Interface is "guest1@if2"`:           func(sb *nftables.Sandbox) { sb.Interface = "guest1@if2" },
		"begins with the InterfacePrefix":     func(sb *nftables.Sandbox) { sb.Interface = "uplink" },
		"guestport is a port of a bridge":     func(sb *nftables.Sandbox) { sb.Interface = "guestport" },
		`guest0 belongs to sandbox "guest0"`:  func(sb *nftables.Sandbox) { sb.Interface = taken.Name },
		"Addrs is empty":                      func(sb *nftables.Sandbox) { sb.Addrs = nil },
		"Addrs[1] is invalid IP":              func(sb *nftables.Sandbox) { sb.Addrs = append(sb.Addrs, netip.Addr{}) },
		"Addrs[0] is fe80::2":                 func(sb *nftables.Sandbox) { sb.Addrs[0] = netip.MustParseAddr("fe80::2") },
		`192.0.2.2 belongs to sandbox "guest`: func(sb *nftables.Sandbox) { sb.Addrs[0] = mapped },
		"it is attached to guest0":            func(sb *nftables.Sandbox) { sb.ID = taken.Name },
		"set Options.Extensions":              func(sb *nftables.Sandbox) { sb.Policy = compile(t, allowOnly("203.0.113.9:7")) },
		"set Options.Gateway":                 func(sb *nftables.Sandbox) { sb.Policy = compile(t, "{"+withNames+"}") },
	} {
		sb := nftables.Sandbox{ID: "new", Interface: "guest1", Addrs: someAddrs()}
		change(&sb)
		require.ErrorContains(t, h.Attach(t.Context(), sb), want)
	}
	for _, body := range []string{withNames, withRules, withProxy} {
		require.ErrorContains(t, h.Apply(t.Context(), taken.Name, 1, compile(t, "{"+body+"}")), "set Options.Gateway")
	}
	require.Equal(t, before, nft(t, "list sets; list chains"))
	require.NoError(t, h.Attach(t.Context(), nftables.Sandbox{ID: "any \"text\"\n", Interface: "guestbridge", Addrs: someAddrs()}))
}
