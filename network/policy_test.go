package network_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/vectors"
	"github.com/e2bnet/e2bnet/network"
)

func TestDecisionVectors(t *testing.T) {
	for _, row := range vectors.Decisions(t) {
		config, err := network.E2B().ParseCreate(row.Body)
		require.NoError(t, err, row.Name)
		policy, err := network.E2B().Compile(config)
		require.NoError(t, err, row.Name)
		for _, probe := range row.Probes {
			d := network.Destination{Host: probe.Host, Addr: netip.AddrPortFrom(netip.MustParseAddr(probe.IP), probe.Port)}
			assert.Equal(t, probe.Allow, policy.Decide(d).Allowed, "%s: %+v", row.Name, probe)
		}
	}
}

func TestADecisionGivesItsReasonAndTheEntryAsWritten(t *testing.T) {
	named := compile(t, `{"allowOut":["*.Example.org","*.b.example.org","10.0.0.1"," 203.0.113.77/24","203.0.113.9"],"denyOut":["0.0.0.0/0"]}`)
	for _, c := range []struct {
		policy *network.Policy
		to     network.Destination
		want   network.Decision
	}{
		{named, to("a.example.org", "198.51.100.1:443"), network.Decision{Allowed: true, Reason: network.ReasonAllowOut, Entry: "*.Example.org"}},
		{named, to("a.b.example.org", "198.51.100.1:80"), network.Decision{Allowed: true, Reason: network.ReasonAllowOut, Entry: "*.b.example.org"}},
		{named, to("a.example.org", "198.51.100.1:22"), network.Decision{Reason: network.ReasonDenyOut, Entry: "0.0.0.0/0"}},
		{named, to("a.example.org", "10.0.0.1:443"), network.Decision{Reason: network.ReasonBlocked, Entry: "10.0.0.0/8"}},
		{named, to("", "203.0.113.1:22"), network.Decision{Allowed: true, Reason: network.ReasonAllowOut, Entry: " 203.0.113.77/24"}},
		{named, to("", "203.0.113.9:22"), network.Decision{Allowed: true, Reason: network.ReasonAllowOut, Entry: "203.0.113.9"}},
		{named, to("", "8.8.8.8:53"), network.Decision{Allowed: true, Reason: network.ReasonDNS, Entry: "8.8.8.8"}},
		{named, to("", "[::ffff:198.51.100.7]:80"), network.Decision{Reason: network.ReasonDenyOut, Entry: "0.0.0.0/0"}},
		{named, to("", "[2001:db8::1]:80"), network.Decision{Reason: network.ReasonDenyOut, Entry: "0.0.0.0/0"}},
		{named, to("", "[fe80::1%eth0]:80"), network.Decision{Reason: network.ReasonBlocked, Entry: "fe80::/10"}},
		{named, network.Destination{Host: "a.example.org"}, network.Decision{Reason: network.ReasonInvalid}},
		{compile(t, `{"allow_internet_access":false}`), to("", "8.8.8.8:53"), network.Decision{Reason: network.ReasonInternetOff}},
		{compile(t, `{}`), to("", "198.51.100.1:1"), network.Decision{Allowed: true, Reason: network.ReasonDefault}},
	} {
		assert.Equal(t, c.want, c.policy.Decide(c.to), "%+v", c.to)
	}
}

func TestNamesMatchByOneNormalForm(t *testing.T) {
	policy := compile(t, `{"allowOut":["svc.example.com","*.example.org","Bücher.example."],"allow_internet_access":false}`)
	assert.Equal(t, []string{"*.example.org", "svc.example.com", "xn--bcher-kva.example"}, policy.Names())
	for host, want := range map[string]bool{
		"svc.example.com.": true, "SVC.Example.COM": true, "svc.example.com:80": true, "svc.example.com.:80": true,
		"a.b.example.org": true, "xn--bcher-kva.example": true, "bücher.example": true,
		"example.org": false, "badexample.org": false, "x/y z.example.org": false, ".example.org": false,
		"a.svc.example.com": false, "svc.example.com..": false, "*.example.org": false, "": false,
	} {
		_, matched := policy.MatchName(host)
		assert.Equal(t, want, matched, host)
		assert.Equal(t, want, policy.Decide(to(host, "198.51.100.1:443")).Allowed, host)
	}
	assert.Equal(t, "a.com", network.NormalizeHost("A.com.:443"))
	assert.Empty(t, network.NormalizeHost("203.0.113.7:80"))
}

func TestDNSServersAreOpenOnlyWhileANameIsAllowed(t *testing.T) {
	for body, want := range map[string]string{
		`{"allow_internet_access":false,"dnsServers":["1.1.1.1"]}`:                                       `null`,
		`{"allow_internet_access":false,"allowOut":["*"]}`:                                               `["8.8.8.8"]`,
		`{"allow_internet_access":false,"allowOut":["*"],"dnsServers":[]}`:                               `null`,
		`{"allow_internet_access":false,"allowOut":["*"],"dnsServers":["10.0.0.2","1.1.1.1","1.1.1.1"]}`: `["1.1.1.1"]`,
	} {
		assert.JSONEq(t, want, marshal(t, compile(t, body).DNSServers()), body)
	}
}

func TestAMissingPolicyDeniesEverything(t *testing.T) {
	for _, policy := range []*network.Policy{nil, {}} {
		assert.Equal(t, network.Decision{Reason: network.ReasonNoPolicy}, policy.Decide(to("a.com", "1.1.1.1:443")))
		_, matched := policy.MatchName("a.com")
		ruled := !policy.RuleFor("a.com", nil, nil).IsZero()
		assert.False(t, matched || ruled || policy.HasRules())
		assert.Empty(t, policy.Names())
		assert.Empty(t, policy.DNSServers())
		assert.Nil(t, policy.Proxy())
		assert.Empty(t, policy.IPv4().Allowed)
		assert.Equal(t, []netip.Prefix{netip.MustParsePrefix("::/0")}, policy.IPv6().Blocked[0].Prefixes())
	}
}

func TestOnlyTheOperatorChangesTheAlwaysDeniedRanges(t *testing.T) {
	profile := network.Profile{
		Unblock: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")},
		Block:   []netip.Prefix{netip.MustParsePrefix("10.1.2.0/24"), netip.MustParsePrefix("198.51.100.0/24")},
	}
	policy, err := profile.Compile(parse(t, `{"allowOut":["0.0.0.0/0"]}`))
	require.NoError(t, err)
	for addr, want := range map[string]bool{
		"10.1.0.0": true, "10.1.255.255": true, "10.0.255.255": false, "10.2.0.0": false, "10.1.2.3": false, "198.51.100.1": false,
	} {
		assert.Equal(t, want, policy.Decide(to("", addr+":80")).Allowed, addr)
	}
}

func TestDecideDoesNotAllocate(t *testing.T) {
	policy := compile(t, `{"allowOut":["*.example.org","2001:db8::/32"],"denyOut":["0.0.0.0/0"]}`)
	for _, d := range []network.Destination{to("A.b.Example.org.:443", "1.1.1.1:443"), to("x y", "[2001:db8::1]:80"), to("", "1.1.1.1:22")} {
		assert.Zero(t, testing.AllocsPerRun(10, func() { policy.Decide(d) }), "%+v", d)
	}
}

func TestHeadersComeFromTheMostSpecificRuleAlone(t *testing.T) {
	policy := compile(t, `{"rules":{
		"*.a.com":       [{"transform":{"headers":{"x-wide":"1"}}}],
		"*.b.a.com":     [{"transform":{"headers":{"x-narrow":"${x} ${e2b.other} ${e2b.secrets. Key }/${e2b.identity.tokens.Aud}"}}}],
		"plain.b.a.com": []}}`)
	resolve := func(p network.Placeholder) (network.Secret, error) {
		return network.NewSecret(string(p.Kind) + ":" + p.Name + "${e2b.secrets.again}"), nil
	}
	for host, want := range map[string]string{
		"B.a.com":       `{"X-Wide":"1"}`,
		"c.b.a.com":     `{"X-Narrow":"${x} ${e2b.other} secrets:key${e2b.secrets.again}/identity.tokens:Aud${e2b.secrets.again}"}`,
		"plain.b.a.com": `{}`,
		"a.com":         `{}`,
	} {
		headers, err := policy.RuleFor(host, nil, nil).Headers(resolve)
		require.NoError(t, err)
		assert.JSONEq(t, want, marshal(t, headers), host)
		assert.Equal(t, want == `{}`, policy.RuleFor(host, nil, nil).IsZero(), host)
	}
	assert.True(t, policy.HasRules())
	assert.False(t, compile(t, `{"rules":{"a.com":[]}}`).HasRules())

	for _, failing := range []func(network.Placeholder) (network.Secret, error){
		nil,
		func(network.Placeholder) (network.Secret, error) {
			return network.Secret{}, errors.New("no such secret")
		},
		func(network.Placeholder) (network.Secret, error) { return network.NewSecret("a\r\nB: c"), nil },
	} {
		_, err := policy.RuleFor("c.b.a.com", nil, nil).Headers(failing)
		assert.ErrorContains(t, err, "header X-Narrow")
	}
}

func TestWarnings(t *testing.T) {
	rule := func(key string) string { return `"rules":{"` + key + `":[{"transform":{"headers":{"X":"y"}}}]}` }
	for body, want := range map[string][]string{
		`{"allowOut":["1.1.1.1"]}`:   {"allowOut no_effect"},
		`{"dnsServers":["1.1.1.1"]}`: {"dnsServers no_effect"},
		`{"allowOut":["10.1.0.0/16","8.0.0.0/5"],"denyOut":["0.0.0.0/0","::1"]}`:          {"allowOut[0] blocked_address", "denyOut[1] blocked_address"},
		`{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"],"dnsServers":["10.0.0.2"]}`:        {"dnsServers[0] blocked_address"},
		`{"allowOut":["1.1.1.0/25","1.1.1.128/25"],"denyOut":["1.1.1.0/24","1.0.0.0/8"]}`: {"denyOut[0] deny_covered"},
		`{"allow_internet_access":false,` + rule("a.com") + `}`:                           {`rules["a.com"] rule_unreachable`},
		`{` + rule("*.corp") + `}`: {`rules["*.corp"] rule_too_broad`},
		`{"allowOut":["*.a.com"],"denyOut":["0.0.0.0/0"],` + rule("b.a.com") + `}`: nil,
		`{"allowOut":["b.a.com"],"denyOut":["0.0.0.0/0"],` + rule("*.a.com") + `}`: nil,
		`{}`: nil,
	} {
		var got []string
		for _, warning := range network.E2B().Warnings(parse(t, body)) {
			got = append(got, warning.Field+" "+string(warning.Code))
		}
		assert.Equal(t, want, got, body)
	}
}
