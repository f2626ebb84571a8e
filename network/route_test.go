package network_test

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
)

func over(protocol network.Protocol, d network.Destination) network.Destination {
	d.Protocol = protocol
	return d
}

func toName(host string, port uint16) network.Destination {
	return network.Destination{Host: host, Addr: netip.AddrPortFrom(netip.Addr{}, port)}
}

func TestEveryFormOfAMetadataAddressIsAlwaysDenied(t *testing.T) {
	profile := network.E2B()
	profile.Block = []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")}
	profile.Unblock = []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("::1/128")}
	policy := policytest.Compile(t, profile, `{"allowOut":["0.0.0.0/0","*"],"denyOut":["0.0.0.0/0"]}`)
	for addr, allowed := range map[string]bool{
		"168.63.129.16": false, "192.0.0.192": false, "[64:ff9b::a9fe:a9fe]": false, "[64:ff9b::a83f:8110]": false, "[2002:a9fe:a9fe::1]": false,
		"[2002:7f00:1:5::9]": false, "[::10.0.0.1]": false, "[64:ff9b:1::808:808]": false, "[fec0::1]": false, "[64:ff9b::198.51.100.9]": false,
		"168.63.129.17": true, "198.18.0.1": true, "240.0.0.1": true, "[64:ff9b::808:808]": true, "[2002:808:808::1]": true,
		"[64:ff9b::10.1.0.1]": true, "[::1]": true,
	} {
		assert.Equal(t, allowed, policy.Decide(to("a.com", addr+":80")).Allowed, addr)
	}
}

func TestRouteSaysHowToHandleTraffic(t *testing.T) {
	const rules = `"rules":{"*.example.org":[{"transform":{"headers":{"X":"y"}}}]}`
	closed := compile(t, `{"allowOut":["a.example.org","b.com","203.0.113.7"],"denyOut":["0.0.0.0/0"],`+rules+`}`)
	open := compile(t, `{"denyOut":["198.51.100.0/24"],"egressProxy":{"address":"p.com:1"},`+rules+`}`)
	by := func(reason network.Reason, entry string) network.Decision {
		return network.Decision{Allowed: true, Reason: reason, Entry: entry}
	}
	denied := network.Route{Decision: network.Decision{Reason: network.ReasonDenyOut, Entry: "0.0.0.0/0"}}
	filtered := network.Route{Decision: network.Decision{Reason: network.ReasonDNSFilter}}
	for name, c := range map[string]struct {
		policy *network.Policy
		to     network.Destination
		want   network.Route
	}{
		"a name":                  {closed, to("b.com", "1.1.1.1:443"), network.Route{Decision: by("allowOut", "b.com"), Resolve: true, ByName: true}},
		"plain HTTP":              {closed, to("b.com", "1.1.1.1:80"), network.Route{Decision: by("allowOut", "b.com"), Resolve: true, ByName: true, Inspect: true}},
		"a name over UDP":         {closed, over("udp", to("b.com", "1.1.1.1:443")), denied},
		"a rule":                  {closed, to("a.example.org", "1.1.1.1:443"), network.Route{Decision: by("allowOut", "a.example.org"), Resolve: true, ByName: true, Inspect: true, TLS: true}},
		"a rule, name not listed": {closed, to("data.example.org", "203.0.113.7:443"), network.Route{Decision: by("allowOut", "203.0.113.7"), Inspect: true, TLS: true}},
		"a rule, open policy":     {open, to("a.example.org", "1.1.1.1:443"), network.Route{Decision: by("default", ""), Resolve: true, Inspect: true, TLS: true, Proxy: true}},
		"UDP and a proxy":         {open, over("udp", to("", "1.1.1.1:443")), network.Route{Decision: network.Decision{Reason: network.ReasonProxy}}},
		"a name alone":            {closed, toName("b.com", 443), network.Route{Decision: by("allowOut", "b.com"), Resolve: true, ByName: true}},
		"another name alone":      {closed, toName("c.com", 443), denied},
		"a name alone, open":      {open, toName("c.com", 22), network.Route{Decision: by("default", ""), Resolve: true, Proxy: true}},
		"nothing":                 {open, toName("", 22), network.Route{Decision: network.Decision{Reason: network.ReasonInvalid}}},
		"an open DNS server":      {closed, to("", "8.8.8.8:53"), network.Route{Decision: by("dns", "8.8.8.8")}},
		"a filtered DNS server":   {closed.WithDNSFilter(), to("", "8.8.8.8:53"), network.Route{Decision: by("dns", "8.8.8.8"), FilterDNS: true}},
		"its other ports":         {closed.WithDNSFilter(), to("", "8.8.8.8:22"), denied},
		"ICMP to it":              {closed.WithDNSFilter(), over("icmp", to("", "8.8.8.8:53")), denied},
		"an allowed query":        {closed.WithDNSFilter(), over("dns", to("b.com", "8.8.8.8:53")), network.Route{Decision: by("allowOut", "b.com"), FilterDNS: true}},
		"another query":           {closed.WithDNSFilter(), over("dns", toName("c.com", 53)), filtered},
		"an unfiltered query":     {closed, over("dns", toName("c.com", 53)), network.Route{Decision: by("dns", "8.8.8.8")}},
	} {
		assert.Empty(t, cmp.Diff(c.want, c.policy.Route(c.to)), name)
	}
	assert.Len(t, closed.WithDNSFilter().Openings(), 2)
	assert.Len(t, closed.WithDNSFilter().IPv4().Allowed, 1)
}

func TestTheOperatorsResolverIsOpenOnPort53Alone(t *testing.T) {
	profile := network.E2B()
	profile.DefaultDNSServers = []netip.Addr{netip.MustParseAddr("10.0.0.2")}
	for body, open := range map[string]bool{
		`{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"]}`:                           true,
		`{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"],"dnsServers":["10.0.0.2"]}`: true,
		`{}`:                              true,
		`{"denyOut":["203.0.113.0/24"]}`:  true,
		`{"denyOut":["0.0.0.0/0"]}`:       false,
		`{"allow_internet_access":false}`: false,
		`{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"],"dnsServers":[]}`: false,
	} {
		policy := policytest.Compile(t, profile, body)
		assert.Equal(t, open, policy.Decide(over("udp", to("", "10.0.0.2:53"))).Allowed, body)
		assert.Equal(t, open, len(policy.Openings()) == 2, body)
		assert.False(t, policy.Decide(to("a.com", "10.0.0.2:80")).Allowed, body)
		assert.NotContains(t, policy.DNSServers(), netip.MustParseAddr("8.8.8.8"), body)
		assert.Empty(t, profile.Warnings(parse(t, body)), body)
	}
	profile.DefaultDNSServers = []netip.Addr{{}}
	assert.ErrorContains(t, profile.Validate(network.Config{}), "DefaultDNSServers[0]")
}

func TestANameCanImplyDenyAll(t *testing.T) {
	profile := network.E2B()
	profile.NamesImplyDenyAll = true
	policy := policytest.Compile(t, profile, `{"allowOut":["a.com","203.0.113.7"]}`)
	assert.True(t, policy.Decide(to("a.com", "1.1.1.1:443")).Allowed)
	assert.True(t, policy.Decide(to("", "203.0.113.7:22")).Allowed)
	assert.False(t, policy.Decide(to("b.com", "[2001:db8::1]:443")).Allowed)
	for body, open := range map[string]bool{
		`{"allowOut":["203.0.113.7"]}`:                              false,
		`{"allowOut":["203.0.113.7"],"allow_internet_access":true}`: false,
		`{"allowOut":["203.0.113.7"],"denyOut":[]}`:                 true,
		`{"allowOut":["a.com"],"denyOut":[]}`:                       false,
	} {
		assert.Equal(t, open, policytest.Compile(t, profile, body).Decide(to("", "1.1.1.1:22")).Allowed, body)
	}
}

func TestAPolicyNeedsOnlyTheFeaturesThatHaveAnEffect(t *testing.T) {
	for body, want := range map[string]string{
		`{"denyOut":["0.0.0.0/0"],"dnsServers":[],"rules":{"*.a.com":[]},"allowPublicTraffic":false}`: "",
		`{"denyOut":["::/0"],"egressProxy":{"address":"p.com:1"}}`:                                    "IPv6, an upstream proxy",
		`{"allowOut":["*.a.com"],"denyOut":["0.0.0.0/0"],"dnsServers":[]}`:                            "names, wildcards, DNS servers",
		header("X", "${e2b.secrets.a}"):                                                               "header rules, placeholders",
	} {
		assert.Equal(t, want, compile(t, body).Needs().String(), body)
	}
	require.NotZero(t, compile(t, `{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"]}`).WithDNSFilter().Needs()&network.FeatureDNSFilter)
}
