package network_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

func randomSide(r *rand.Rand) (c network.Config) {
	if r.IntN(4) == 0 { // open, but for some addresses
		for range r.IntN(3) {
			c.Egress.DenyOut = append(c.Egress.DenyOut, pick(r, "203.0.113.0/25", "8.8.8.8", "2001:db8::/32", "10.0.0.0/8", "::fffe:0:0/96"))
		}
		if slices.Contains(c.Egress.DenyOut, "203.0.113.0/25") {
			c.Egress.AllowOut = pick(r, nil, []string{"203.0.113.7"})
		}
		return c
	}
	c = allowing()
	for range r.IntN(6) {
		c.Egress.AllowOut = append(c.Egress.AllowOut, randomSample(r).text)
	}
	c.Egress.DNSServers = pick(r, nil, nil, []string{}, []string{"1.1.1.1", "8.8.8.8"})
	return c
}

func forRandomCeilings(t *testing.T, check func(r *rand.Rand, profile network.Profile, c, ceiling network.Config, own, limit *network.Policy)) {
	for seed := range uint64(600) {
		r := rand.New(rand.NewPCG(seed, 5))
		profile := extended()
		profile.Features |= pick(r, 0, network.FeatureDNSFilter)
		profile.DefaultDNSServers = pick(r, nil, nil, []netip.Addr{netip.MustParseAddr("10.0.0.2")})
		c, ceiling := randomSide(r), randomSide(r)
		own, err := profile.Compile(c)
		require.NoError(t, err)
		limit, err := profile.Compile(ceiling)
		require.NoError(t, err)
		check(r, profile, c, ceiling, own, limit)
	}
}

func TestAnIntersectionAllowsNothingThatEitherSideDenies(t *testing.T) {
	kept, lost := 0, 0
	forRandomCeilings(t, func(r *rand.Rand, profile network.Profile, c, ceiling network.Config, own, limit *network.Policy) {
		config, _, err := profile.Intersect(c, ceiling)
		require.NoError(t, err)
		profile.Features &^= network.FeaturePresets
		both, err := profile.Compile(config)
		require.NoError(t, err)
		for range 200 {
			d := randomDestination(r)
			if d.Protocol == network.ProtocolUDP && d.Addr.Port() == 53 {
				d.Protocol = network.ProtocolDNS
			}
			switch want := own.Decide(d).Allowed && limit.Decide(d).Allowed; {
			case both.Decide(d).Allowed:
				require.True(t, want, "%+v under %+v gives %+v, which allows %+v", c.Egress, ceiling.Egress, config.Egress, d)
				kept++
			case want:
				lost++
				isDNSServer := d.Addr.Addr().Is4() && d.Addr.Addr().As4()[0] <= 10
				require.True(t, d.Host != "" || isDNSServer, "%+v under %+v gives %+v, which loses %+v", c.Egress, ceiling.Egress, config.Egress, d)
			}
		}
	})
	assert.Greater(t, kept, 5000)
	assert.Less(t, lost, kept/5, "only a name against addresses may be lost")
}

func TestEachRefusalNamesADestinationThatTheEntryAllowsAndTheCeilingDenies(t *testing.T) {
	refused, accepted := 0, 0
	forRandomCeilings(t, func(r *rand.Rand, profile network.Profile, c, ceiling network.Config, own, limit *network.Policy) {
		err := profile.CheckCeiling(c, ceiling, network.Config{})
		for i, entry := range c.Egress.AllowOut {
			if slices.Index(c.Egress.AllowOut, entry) < i {
				continue // a repeated preset is read once
			}
			alone := allowing(entry)
			alone.Egress.DNSServers = []string{}
			policy, compileErr := profile.Compile(alone)
			require.NoError(t, compileErr)
			if d, text, found := profile.Counterexample(c, ceiling, i); found {
				refused++
				require.ErrorContains(t, err, fmt.Sprintf("%q is above this sandbox's ceiling, which denies %s;", entry, text))
				_, isNamed := policy.MatchName(d.Host)
				require.True(t, policy.Decide(d).Allowed || d.Protocol == network.ProtocolDNS && isNamed, "%s does not allow %+v", entry, d)
				require.False(t, limit.Decide(d).Allowed, "%+v allows %+v", ceiling, d)
				continue
			}
			accepted++
			for range 100 {
				d := randomDestination(r)
				if policy.Decide(d).Reason == network.ReasonAllowOut && own.Decide(d).Allowed {
					require.True(t, limit.Decide(d).Allowed, "%s passed under %+v, which denies %+v", entry, ceiling.Egress, d)
				}
			}
		}
	})
	assert.Greater(t, min(refused, accepted), 150)
}

func TestAnOpenConfigGetsTheCeiling(t *testing.T) {
	ceiling := allowing("@pypi", "GET https://a.com/v1/*", "203.0.113.7:22", "198.51.100.0/24")
	require.NoError(t, extended().CheckCeiling(network.Config{}, ceiling, network.Config{}))
	both, warnings, err := extended().Intersect(network.Config{}, ceiling)
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.Empty(t, cmp.Diff(allowing("pypi.org", "files.pythonhosted.org", "GET https://a.com/v1/*", "203.0.113.7:22", "198.51.100.0/24"), both))

	both, warnings, err = extended().Intersect(parse(t, `{"denyOut":["1.1.1.1"]}`), ceiling)
	require.NoError(t, err)
	assert.Equal(t, []string{"203.0.113.7:22", "198.51.100.0/24"}, both.Egress.AllowOut)
	if assert.Len(t, warnings, 1) {
		assert.Equal(t, network.CodeNarrowed, warnings[0].Code)
	}
}

func TestAProxyOrADNSServerIsNoWayAroundACeiling(t *testing.T) {
	ceiling := allowing("a.com", "proxy.example.com:1080")
	const listed = `{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"],`
	for body, field := range map[string]string{
		listed + `"dnsServers":["203.0.113.7"]}`:                  "dnsServers[0]",
		listed + `"egressProxy":{"address":"203.0.113.7:1080"}}`:  "egressProxy.address",
		listed + `"egressProxy":{"address":"b.example.com:443"}}`: "egressProxy.address",
	} {
		problem := problems(t, extended().CheckCeiling(parse(t, body), ceiling, network.Config{}))[0]
		assert.Equal(t, [2]string{field, "above_ceiling"}, [2]string{problem.Field, string(problem.Code)})
		both, warnings, err := extended().Intersect(parse(t, body), ceiling)
		require.NoError(t, err)
		assert.NotEmpty(t, warnings)
		assert.Nil(t, both.Egress.Proxy)
		assert.NotContains(t, both.Egress.DNSServers, "203.0.113.7")
		assert.Equal(t, field == "dnsServers[0]", len(both.Egress.AllowOut) == 1, "traffic that was meant for a proxy must not go direct")
	}
	assert.NoError(t, extended().CheckCeiling(parse(t, listed+`"egressProxy":{"address":"proxy.example.com:1080"}}`), ceiling, network.Config{}))
}

func TestALoweredCeilingNeverStopsAStricterUpdate(t *testing.T) {
	ceiling, before := allowing("a.com"), allowing("a.com", "*.b.com", "c.com")
	assert.NoError(t, extended().CheckCeiling(allowing("x.b.com"), ceiling, before))
	assert.ErrorContains(t, extended().CheckCeiling(allowing("c.com", "d.com"), ceiling, before), `allowOut[1]: "d.com" is above`)
	assert.Error(t, extended().CheckCeiling(allowing("d.com"), ceiling, network.Config{}), "an open config listed nothing")
}

func TestAnIntersectionThatDoesNotFitAllowsLess(t *testing.T) {
	profile := network.Profile{MaxEntries: 4}
	both, warnings, err := profile.Intersect(parse(t, `{"denyOut":["203.0.113.7"]}`), allowing("203.0.113.0/24"))
	require.NoError(t, err)
	assert.Len(t, both.Egress.AllowOut, 4)
	assert.Equal(t, network.CodeNarrowed, warnings[0].Code)
}

func TestABadCeilingIsNotTheClientsFault(t *testing.T) {
	for _, ceiling := range []network.Config{allowing("a b"), parse(t, header("X", "y"))} {
		err := extended().CheckCeiling(network.Config{}, ceiling, network.Config{})
		require.ErrorContains(t, err, "the ceiling is not valid")
		assert.NotErrorAs(t, err, new(*network.ValidationError))
	}
}

func TestARuleCannotOverrideTheMethodOrPathThatACeilingAllows(t *testing.T) {
	ceiling := allowing("GET https://*.a.com/v1/*", "b.com")
	withRule := func(c network.Config, host, name string) network.Config {
		headers := map[string]network.Secret{name: network.NewSecret("DELETE")}
		c.Egress.Rules = map[string][]network.Rule{host: {{Transform: &network.Transform{Headers: headers}}}}
		return c
	}
	for _, name := range []string{"X-HTTP-Method-Override", "x_http_method", "X-Original-URL"} {
		assert.ErrorContains(t, extended().Validate(withRule(ceiling, "x.a.com", name)), "remove the header", name)
		assert.NoError(t, extended().Validate(withRule(ceiling, "b.com", name)), name)

		both, warnings, err := extended().Intersect(withRule(network.Config{}, "x.a.com", name), ceiling)
		require.NoError(t, err)
		assert.Empty(t, both.Egress.AllowOut, name)
		if assert.Len(t, warnings, 1, name) {
			assert.Contains(t, warnings[0].Message, "remove the header")
		}
	}
}

func TestARequestWithAnotherSchemeIsAboveTheCeiling(t *testing.T) {
	err := extended().CheckCeiling(allowing("GET http://a.com:8443/x"), allowing("* https://a.com:8443/*"), network.Config{})
	assert.ErrorContains(t, err, "which denies GET http://a.com:8443/x at")
}

func TestAnEntryThatPassesTheCeilingIsNeverDroppedWithoutAWarning(t *testing.T) {
	filtering := extended()
	filtering.Features |= network.FeatureDNSFilter
	for entry, c := range map[string]struct {
		profile network.Profile
		ceiling network.Config
	}{
		"8.8.8.8:53/udp": {extended(), allowing("a.com")},
		"a.com:22":       {filtering, allowing("a.com", "0.0.0.0/0")},
	} {
		require.NoError(t, c.profile.CheckCeiling(allowing(entry), c.ceiling, network.Config{}))
		_, warnings, err := c.profile.Intersect(allowing(entry), c.ceiling)
		require.NoError(t, err)
		if assert.Len(t, warnings, 1, entry) {
			assert.Equal(t, [2]string{"allowOut[0]", "narrowed"}, [2]string{warnings[0].Field, string(warnings[0].Code)})
		}
	}
}

func TestAWildcardOfTheLongestLengthIsCheckedAgainstTheCeiling(t *testing.T) {
	longest := "*." + strings.Repeat("a.", 124) + "com"
	assert.Error(t, extended().CheckCeiling(allowing(longest), allowing("b.com"), network.Config{}))
	assert.NoError(t, extended().CheckCeiling(allowing(longest), allowing(longest), network.Config{}))
}

func TestAnIntersectionIsValidAndNoWiderOnAnyPlatform(t *testing.T) {
	for seed := range uint64(600) {
		r := rand.New(rand.NewPCG(seed, 9))
		profile := extended()
		profile.Features |= pick(r, 0, network.FeatureDNSFilter)
		profile.Features &^= pick(r, 0, network.FeatureDNSServers, network.FeatureIPv6, network.FeatureNamePorts, network.FeatureWildcards, network.FeaturePorts)
		profile.NamesImplyDenyAll, profile.MaxEntries = r.IntN(3) == 0, pick(r, 0, 0, 6)
		profile.DefaultDNSServers = pick(r, nil, []netip.Addr{netip.MustParseAddr("10.0.0.2")}, []netip.Addr{netip.MustParseAddr("1.1.1.1")})
		profile.Unblock = pick(r, nil, nil, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")})
		side := func() (network.Config, *network.Policy) {
			for {
				c := randomSide(r)
				if r.IntN(3) == 0 {
					c.AllowInternetAccess, c.Egress.DenyOut = pick(r, nil, new(bool)), nil
				}
				if r.IntN(3) == 0 {
					c.Egress.AllowOut = append(c.Egress.AllowOut, pick(r, "10.0.0.2", "1.1.1.1", "0.0.0.0/0", "0.0.0.0/0:53/udp", "0.0.0.0/0:1-65535", "*:53"))
				}
				if policy, err := profile.Compile(c); err == nil {
					return c, policy
				}
			}
		}
		c, own := side()
		if seed%3 == 0 {
			c.Egress.Proxy = &network.Proxy{Address: "203.0.113.7:443"}
			own, _ = profile.Compile(c)
		}
		ceiling, limit := side()
		config, _, err := profile.Intersect(c, ceiling)
		if errors.Is(err, network.ErrInvalidCeiling) {
			require.False(t, slices.Contains(ceiling.Egress.DenyOut, network.AllTraffic))
			continue
		}
		require.NoError(t, err)
		both, err := profile.Compile(config)
		require.NoError(t, err)
		for range 200 {
			d := randomDestination(r)
			if r.IntN(4) == 0 {
				d.Addr = netip.AddrPortFrom(d.Addr.Addr(), 53)
			}
			if d.Protocol == network.ProtocolUDP && d.Addr.Port() == 53 {
				d.Protocol = network.ProtocolDNS
			} else if isTCP(d) && r.IntN(5) == 0 && (c.Egress.Proxy == nil || profile.Features&network.FeaturePorts != 0) {
				d.Addr = netip.AddrPortFrom(netip.Addr{}, d.Addr.Port())
			}
			got, a, b := both.Route(d), own.Route(d), limit.Route(d)
			skipsFilter := (a.FilterDNS || b.FilterDNS) && !got.FilterDNS && !got.ByName
			if got.Allowed && (!a.Allowed || !b.Allowed || skipsFilter) {
				t.Fatalf("seed %d: %+v under %+v gives %+v, which allows %+v", seed, c.Egress, ceiling.Egress, config.Egress, d)
			}
		}
	}
}

func TestACeilingThatLimitsNothingIsRefused(t *testing.T) {
	for body, valid := range map[string]bool{
		`{"allowOut":["203.0.113.7"]}`:                               false,
		`{"allowOut":[]}`:                                            false,
		`{"allowOut":["203.0.113.7"],"denyOut":[]}`:                  false,
		`{"allowOut":["203.0.113.7"],"denyOut":["10.0.0.0/8"]}`:      false,
		`{"allowOut":["203.0.113.0/24"],"denyOut":["203.0.113.7"]}`:  false,
		`{"dnsServers":["1.1.1.1"]}`:                                 false,
		`{"allowPublicTraffic":false}`:                               false,
		`{"denyOut":["0.0.0.0/0"],"allowPublicTraffic":false}`:       false,
		`{"allowOut":["203.0.113.7"],"denyOut":["203.0.113.0/24"]}`:  true,
		`{"allowOut":[],"denyOut":["203.0.113.0/24"]}`:               true,
		`{"allowOut":["203.0.113.7"],"allow_internet_access":false}`: true,
		`{}`: true,
	} {
		_, err := network.E2B().AdmitCreate(network.Config{}, parse(t, body), noon)
		assert.Equal(t, valid, err == nil, body)
		assert.Equal(t, !valid, errors.Is(err, network.ErrInvalidCeiling), body)
	}
}

func TestListsOfRequestsIntersectExactly(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 11))
		path := func(segments ...string) (path string) {
			for range 1 + r.IntN(3) {
				path += "/" + pick(r, segments...)
			}
			return path
		}
		side := func() (network.Config, *network.Policy) {
			c := allowing()
			for range 25 {
				c.Egress.AllowOut = append(c.Egress.AllowOut, pick(r, "GET", "PUT", "*")+" https://"+pick(r, "b.a.com", "b.a.com", "*.a.com")+path("a", "b", "c", "%2b", "%2B", "*"))
			}
			return c, compileAllowing(t, c.Egress.AllowOut...)
		}
		c, own := side()
		ceiling, limit := side()
		a, err := extended().Readmit(c, ceiling, noon)
		require.NoError(t, err)
		for range 100 {
			d := request(pick(r, "GET", "PUT"), pick(r, "b.a.com", "c.a.com"), path("a", "b", "c", "%2b", "z"))
			byOwn, byLimit := own.Decide(d), limit.Decide(d)
			require.Equal(t, byOwn.Allowed && byLimit.Allowed, a.Policy.Decide(d).Allowed, "seed %d: %+v", seed, d)
			if verdicts[byOwn.Allowed && byLimit.Allowed]++; byOwn.Allowed && !byLimit.Allowed {
				require.Error(t, extended().CheckCeiling(allowing(byOwn.Entry), ceiling, network.Config{}), "seed %d: %s", seed, byOwn.Entry)
			}
		}
	}
	assert.Greater(t, min(verdicts[true], verdicts[false]), 2000)
}

func TestListingTheResolverDoesNotLiftACeilingsCapturedFilter(t *testing.T) {
	profile := extended()
	profile.Features |= network.FeatureDNSFilter
	profile.CaptureDNS, profile.DefaultDNSServers = true, []netip.Addr{netip.MustParseAddr("10.0.0.2")}
	ceiling := allowing("a.com", "10.0.0.2")
	ceiling.Egress.DNSServers = []string{"1.1.1.1"}
	a, err := profile.Readmit(allowing("10.0.0.2"), ceiling, noon)
	require.NoError(t, err)
	assert.False(t, a.Policy.Decide(network.Destination{Addr: netip.MustParseAddrPort("10.0.0.2:53"), Host: "b.com", Protocol: network.ProtocolDNS}).Allowed)
}
