package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
)

const (
	tenantDNS     = "198.51.100.53"
	namesWithDNS  = `{"allowOut":["api.example.org","*.example.com"],"denyOut":["0.0.0.0/0"],"dnsServers":["` + tenantDNS + `"]}`
	smuggledQuery = "some-data.example.net"
)

// newDNSFixture returns the zone of the sandboxes' DNS servers too.
func newDNSFixture(t *testing.T, filter bool) (*fixture, *internet.Zone) {
	netnstest.Require(t, "dig")
	f, zone := newFixture(t, withFilter(filter)), new(internet.Zone)
	zone.Set("api.example.org", "203.0.113.1")
	zone.Set("a.b.example.com", "2001:db8::2")
	zone.Set(smuggledQuery, "203.0.113.3")
	require.NoError(t, f.in.ServeDNS(tenantDNS+":53", zone))
	require.NoError(t, f.in.ServeDNS("198.51.100.54:53", zone))
	require.NoError(t, f.in.ServeEcho(tenantDNS+":853"))
	return f, zone
}

func dig(t *testing.T, g guest, args ...string) string {
	t.Helper()
	printed, err := g.Run("dig", append([]string{"-r", "@" + tenantDNS, "+tries=1", "+time=20"}, args...)...)
	require.NoError(t, err)
	return printed
}

func TestDigResolvesOnlyAllowedNames(t *testing.T) {
	f, zone := newDNSFixture(t, true)
	g := f.create(namesWithDNS)
	for _, transport := range []string{"+notcp", "+tcp"} {
		assert.Equal(t, "203.0.113.1\n", dig(t, g, transport, "+short", "API.example.org"))
		assert.Equal(t, "2001:db8::2\n", dig(t, g, transport, "+short", "a.b.example.com", "AAAA"))
		assert.Contains(t, dig(t, g, transport, smuggledQuery), "status: NXDOMAIN")
		assert.Contains(t, dig(t, g, transport, "some-data.api.example.org", "TXT"), "status: NXDOMAIN")
	}
	_, err := g.Run("dig", "-r", "@198.51.100.54", "+tries=1", "+time=1", smuggledQuery)
	require.Error(t, err, "a server that the policy does not list")
	assert.False(t, netnstest.Reaches(t, g.Namespace, tenantDNS+":853"), "its server is open on port 53 alone")

	assert.Equal(t, []string{"api.example.org", "a.b.example.com", "api.example.org", "a.b.example.com"}, zone.Asked())
	assert.Empty(t, f.zone.Asked())
	var refused []string
	for _, e := range f.decisions() {
		if e.SandboxID == g.ID && e.Decision.Reason == network.ReasonDNSFilter && e.Destination.Addr.Port() == 53 {
			refused = append(refused, e.Destination.Host)
		}
	}
	assert.Equal(t, []string{smuggledQuery, "some-data.api.example.org", smuggledQuery, "some-data.api.example.org"}, refused)

	f.update(g, `{}`)
	assert.Equal(t, "203.0.113.3\n", dig(t, g, "+short", smuggledQuery), "with no name in the policy, nothing is filtered")
}

func TestWithoutTheFilterADNSServerGetsAnyQuery(t *testing.T) {
	f, _ := newDNSFixture(t, false)
	g := f.create(namesWithDNS)
	assert.Equal(t, "203.0.113.3\n", dig(t, g, "+short", smuggledQuery))
	assert.False(t, netnstest.Reaches(t, g.Namespace, tenantDNS+":853"))
}

func TestThePrivateDefaultResolverSurvivesAnUpdate(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	const private = "10.99.0.53"
	for _, filter := range []bool{true, false} {
		t.Run(fmt.Sprint("filter ", filter), func(t *testing.T) {
			netnstest.Require(t, "dig")
			f := newFixture(t, withFilter(filter), withDefaultDNS(t, private))
			require.NoError(t, f.in.IP("address add "+private+"/32 dev lo"))
			require.NoError(t, netns.Host.IP("route add "+private+" via "+f.in.Uplink.PeerAddrs()[0].String()))
			require.NoError(t, f.in.ServeDNS(private+":53", &f.zone))
			require.NoError(t, f.in.ServeEcho(private+":22"))
			f.zone.Set("api.example.org", "203.0.113.1")
			f.zone.Set(smuggledQuery, "203.0.113.3")
			g := f.create(namesWithDNS)
			requireResolves := func(name string, want bool) {
				t.Helper()
				for _, transport := range []string{"+notcp", "+tcp"} {
					wait := map[bool]string{true: "+time=20", false: "+time=1"}[want]
					printed, _ := g.Run("dig", "-r", "@"+private, "+tries=1", wait, "+short", transport, name)
					require.Equal(t, want, printed == f.zone.Lookup(name)[0].String()+"\n", "%s %s: %s", transport, name, printed)
				}
				require.False(t, netnstest.Reaches(t, g.Namespace, private+":22"), "the resolver is open on port 53 alone")
			}
			requireResolves("api.example.org", false) // the sandbox has its own servers

			f.update(g, `{"allowOut":["api.example.org"],"denyOut":["0.0.0.0/0"]}`)
			requireResolves("api.example.org", true)
			requireResolves(smuggledQuery, !filter)

			f.update(g, `{"allowOut":["api.example.org"],"denyOut":["0.0.0.0/0"],"egressProxy":{"address":"`+socksIP+`:1080"}}`)
			requireResolves("api.example.org", true) // no proxy is listening

			f.update(g, `{}`)
			requireResolves(smuggledQuery, true)

			f.update(g, `{"denyOut":["0.0.0.0/0"]}`)
			requireResolves("api.example.org", false)
		})
	}
}
