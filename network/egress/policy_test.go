package egress_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestARuleCausesNoLookupOfANameThatIsNotAllowed(t *testing.T) {
	for _, pattern := range []string{"*.example.org", svc} {
		t.Run(pattern, func(t *testing.T) {
			_, x := newRulesWorld(t)
			x.serveHTTPS(otherIP, http2, x.site, tellKey)
			x.put(with(with(only(otherIP, "203.0.113.9"), `"dnsServers":[]`), rule(pattern, secret)))
			got, err := x.guest(box, otherIP, http2, x.ca).try(svc)
			assert.NoError(t, err)
			assert.Equal(t, ok(secret), got, "the guest's address has the name's certificate")
			_, err = x.guest(box, "203.0.113.9", http2, x.ca).try(svc)
			assert.Error(t, err, "nothing listens there")
			assert.Empty(t, x.lookups.all())
		})
	}
}

func TestThePolicyOfAFilteringGatewayAgreesWithTheWire(t *testing.T) {
	w := newWorld(t)
	w.echoAt(dnsIP + ":22")
	body := withDNS(only(svc))
	want := network.Decision{Reason: network.ReasonDenyOut, Entry: network.AllTraffic}
	assert.Equal(t, want, policytest.Compile(t, w.Profile(), body).Decide(network.Destination{Addr: netip.MustParseAddrPort(dnsIP + ":22")}))
	for _, w.profile = range []network.Profile{w.Profile(), network.E2B()} {
		w.put(body)
		assert.False(t, w.reaches(dnsIP+":22", ping))
	}
	w.requireEvent(event(dnsIP+":22", "", false, want.Reason, want.Entry))
}

func TestAPolicyThatNeedsTheDNSFilterIsRefusedWithoutIt(t *testing.T) {
	w := newWorld(t, unfilteredDNS)
	w.put(closed)
	w.profile.Features |= network.FeatureDNSFilter
	err := w.Apply(box, 9, policytest.Compile(t, w.profile, withDNS(only(svc))))
	require.ErrorContains(t, err, "needs the DNS filter")
	require.ErrorContains(t, err, "remove Options.UnfilteredDNS")
	requireReset(t, w.dial(dnsAddress))
	assert.Empty(t, w.dials.all())
}

func TestTheOperatorsResolverIsReachedOnPort53Alone(t *testing.T) {
	const ownIP = "192.0.2.53"
	for name, ip := range map[string]string{"private": "10.0.0.53", "the host's own": ownIP} {
		for _, filtered := range []bool{true, false} {
			t.Run(name+map[bool]string{true: ", filtered"}[filtered], func(t *testing.T) {
				w := newWorld(t, func(o *egress.Options) { o.UnfilteredDNS = !filtered })
				w.SetHostAddress(netip.MustParseAddr(ownIP))
				w.profile.DefaultDNSServers = addrs(ip)
				w.serveDNS(ip+":53", new(dnsServer))
				w.zone.Set(svc, ip)
				w.zone.Set("proxy.test", ip)

				w.put(with(only(svc), viaProxy))
				assert.Len(t, ask(t, framedConn{w.dial(ip + ":53")}, query(svc)).Answers, 1)
				if filtered {
					assert.Len(t, ask(t, w.dialDNS("udp"), query(svc)).Answers, 1)
				}
				dials := w.dials.all()
				assert.Subset(t, []string{ip + ":53"}, dials, "the tenant's proxy is not used")

				w.put(only(svc, ip))
				assert.False(t, w.reaches(ip+":22", ping))
				assert.False(t, w.reaches(svcIP+":443", hello(svc)))
				w.put(with(only(svc, otherIP), proxy("proxy.test:53", secret, "")))
				assert.False(t, w.reaches(otherIP+":7", ping))
				assert.Equal(t, dials, w.dials.all())
			})
		}
	}
}

func TestATenantCannotNameTheHostAsItsDNSServer(t *testing.T) {
	w := newWorld(t, unfilteredDNS)
	w.SetHostAddress(netip.MustParseAddr(dnsIP))
	w.put(withDNS(only(svc)))
	assert.False(t, w.reaches(dnsAddress, ping))
	w.requireEvent(event(dnsAddress, "", false, egress.ReasonLocal, ""))
}
