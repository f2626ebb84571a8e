package network_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
)

// assertVerdict checks Decide, and the data that an enforcer loads.
func assertVerdict(t *testing.T, policy *network.Policy, protocol network.Protocol, addrPort string, want bool) {
	t.Helper()
	d := over(protocol, to("", addrPort))
	assert.Equal(t, want, policy.Decide(d).Allowed, "%s %s", protocol, addrPort)
	assert.Equal(t, want, dataAllows(policy, d), "the data for %s %s", protocol, addrPort)
}

func dataAllows(policy *network.Policy, d network.Destination) bool {
	return openingsAllow(policy.Openings(), d) || slices.ContainsFunc(slices.Concat(policy.IPv4().Allowed, policy.IPv6().Allowed), func(r network.Range) bool {
		return contains(r.Prefixes(), d.Addr.Addr())
	})
}

func openingsAllow(openings []network.Opening, d network.Destination) bool {
	return slices.ContainsFunc(openings, func(o network.Opening) bool {
		onPort := o.Protocol == d.Protocol && o.Ports.First <= d.Addr.Port() && d.Addr.Port() <= o.Ports.Last
		return (onPort || o.Protocol == "") && contains(o.Prefixes(), d.Addr.Addr())
	})
}

func TestANameOpensItsDNSServersOnPort53Alone(t *testing.T) {
	for server, body := range map[string]string{"8.8.8.8": lock, "1.1.1.1": `{"allowOut":["a.com"],"allow_internet_access":false,"dnsServers":["1.1.1.1"]}`} {
		policy := compile(t, body)
		assertVerdict(t, policy, "tcp", server+":53", true)
		assertVerdict(t, policy, "udp", server+":53", true)
		assertVerdict(t, policy, "tcp", server+":443", false)
		assertVerdict(t, policy, "tcp", server+":853", false)
		assertVerdict(t, policy, "udp", server+":4433", false)
		assertVerdict(t, policy, "icmp", server+":53", false)
	}
	assert.Error(t, network.E2B().CheckCeiling(allowing("8.8.8.8"), parse(t, lock), network.Config{}))
}

func TestOnlyDNSAndListedAddressesGoAroundAProxy(t *testing.T) {
	policy := compile(t, `{"allowOut":["203.0.113.7"],"denyOut":["192.0.2.0/24"],"egressProxy":{"address":"p.com:1"}}`)
	assertVerdict(t, policy, "tcp", "198.51.100.1:443", true)
	assertVerdict(t, policy, "udp", "198.51.100.1:53", true)
	assertVerdict(t, policy, "udp", "198.51.100.1:443", false)
	assertVerdict(t, policy, "udp", "[2001:db8::1]:443", false)
	assertVerdict(t, policy, "icmp", "198.51.100.1:53", false)
	assertVerdict(t, policy, "udp", "203.0.113.7:123", true)
	assertVerdict(t, policy, "icmp", "203.0.113.7:0", true)
	assertVerdict(t, policy, "udp", "192.0.2.1:53", false)
	assertVerdict(t, policy, "tcp", "10.0.0.1:443", false)
	assert.False(t, policy.Route(over("udp", toName("a.com", 443))).Allowed)
}

func TestACeilingsEntriesDoNotOpenUDPBesideAProxy(t *testing.T) {
	proxied := parse(t, `{"allowOut":["203.0.113.7"],"denyOut":[],"egressProxy":{"address":"203.0.113.1:1080"}}`)
	for i, ceiling := range []network.Config{allowing("203.0.113.0/24"), allowing("203.0.113.0/24", "a.com", "192.0.2.1:123/udp")} {
		a, err := []network.Profile{network.E2B(), extended()}[i].AdmitCreate(proxied, ceiling, noon)
		require.NoError(t, err)
		assertVerdict(t, a.Policy, "tcp", "203.0.113.9:443", true)
		assertVerdict(t, a.Policy, "udp", "203.0.113.9:443", false)
		assertVerdict(t, a.Policy, "udp", "203.0.113.7:443", true)
		assertVerdict(t, a.Policy, "udp", "192.0.2.1:123", false)
		assertVerdict(t, a.Policy, "tcp", "198.51.100.1:443", false)
		assertVerdict(t, a.Policy, "tcp", "[2001:db8::1]:443", false)
	}
}

func TestADeniedIPv4RangeIsDeniedInItsIPv6Forms(t *testing.T) {
	denying := parse(t, `{"denyOut":["203.0.113.0/24"]}`)
	underCeiling, err := network.E2B().AdmitCreate(network.Config{}, denying, noon)
	require.NoError(t, err)
	for _, policy := range []*network.Policy{compile(t, `{"denyOut":["203.0.113.0/24"]}`), underCeiling.Policy} {
		for _, addr := range []string{"[64:ff9b::203.0.113.7]", "[2002:cb00:7107::1]", "[::203.0.113.7]"} {
			assertVerdict(t, policy, "tcp", addr+":443", false)
			assert.Equal(t, "203.0.113.0/24", policy.Decide(to("", addr+":443")).Entry)
		}
		assertVerdict(t, policy, "tcp", "[64:ff9b::203.0.114.7]:443", true)
	}
	assert.Error(t, network.E2B().CheckCeiling(allowing("64:ff9b::/96"), denying, network.Config{}))
}

func TestCapturedDNSIgnoresTheAddress(t *testing.T) {
	profile := network.E2B()
	profile.CaptureDNS = true
	require.ErrorContains(t, profile.Validate(network.Config{}), "CaptureDNS needs")
	profile.Features |= network.FeatureDNSFilter
	profile.DefaultDNSServers = []netip.Addr{netip.MustParseAddr("10.0.0.2")}
	for body, want := range map[string][2]bool{lock: {true, false}, `{}`: {true, true}, internetOff: {false, false}} {
		policy := policytest.Compile(t, profile, body)
		assert.True(t, policy.CapturesDNS())
		assert.Equal(t, want[0], slices.Equal(profile.DefaultDNSServers, policy.DNSServers()), body)
		for _, server := range []string{"10.96.0.10:53", "[2001:db8::53]:53"} {
			assert.Equal(t, want[0], policy.Route(to("", server)).FilterDNS, body)
			assert.Equal(t, want[0], policy.Decide(over("dns", to("api.example.org", server))).Allowed, body)
			assert.Equal(t, want[1], policy.Decide(over("dns", to("other.example.org", server))).Allowed, body)
		}
		assert.False(t, policy.Decide(to("", "10.96.0.10:54")).Allowed)
	}
}

func TestPresetsHoldTheirVendorsMirrors(t *testing.T) {
	for preset, hosts := range map[string][]string{
		"@huggingface": {"hf.co", "transfer.xethub.hf.co"},
		"@ubuntu":      {"azure.archive.ubuntu.com", "us-east-1.ec2.ports.ubuntu.com"},
		"@github":      {"lfs.github.com", "github-cloud.githubusercontent.com", "github-cloud.s3.amazonaws.com"},
	} {
		policy, err := extended().Compile(allowing(preset))
		require.NoError(t, err)
		for _, host := range hosts {
			assert.True(t, policy.Route(toName(host, 443)).Allowed, host)
		}
	}
	exact := extended()
	exact.Features &^= network.FeatureWildcards
	policy, err := exact.Compile(allowing("@ubuntu"))
	require.NoError(t, err)
	assert.Contains(t, policy.Names(), "archive.ubuntu.com")
}

func TestTheEntryAfterADenialLiftsIt(t *testing.T) {
	for _, c := range []struct {
		body string
		to   network.Destination
		want string
	}{
		{lock, to("b.com", "203.0.113.7:443"), "b.com"},
		{internetOff, to("", "203.0.113.7:22"), "203.0.113.7:22"},
		{`{"denyOut":["203.0.113.0/24"]}`, to("b.com", "203.0.113.7:443"), "203.0.113.7"},
		{`{"denyOut":[],"egressProxy":{"address":"p.com:1"}}`, over("udp", to("", "203.0.113.7:123")), "203.0.113.7"},
		{lock, to("b.com", "10.0.0.1:443"), ""},
	} {
		config := parse(t, c.body)
		entry, ok := extended().EntryAfter(c.to, compile(t, c.body).Decide(c.to))
		if assert.Equal(t, c.want, entry); ok {
			config.Egress.AllowOut = append(config.Egress.AllowOut, entry)
			policy, err := extended().Compile(config)
			require.NoError(t, err)
			assert.True(t, policy.Decide(c.to).Allowed, entry)
		}
	}
}
