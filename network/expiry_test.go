package network_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

func TestAnExpiryIsStoredAsATimeInUTC(t *testing.T) {
	for written, stored := range map[string]string{
		"@pypi for 5m":       "@pypi until 2030-01-02T12:05:00Z",
		" A.com  FOR\t1.5s ": "A.com until 2030-01-02T12:00:01.5Z",
		"203.0.113.7:22 until 2030-01-02T15:00:00+02:00": "203.0.113.7:22 until 2030-01-02T13:00:00Z",
		"2001:db8::/32 until 2030-01-03 00:00:00z":       "2001:db8::/32 until 2030-01-03T00:00:00Z",
		"GET, FOR https://a.com/for for 1h":              "GET, FOR https://a.com/for until 2030-01-02T13:00:00Z",
		"for for 1s":                                     "for until 2030-01-02T12:00:01Z",
		"b.com until 2030-01-03T01:00:00+0100":           "b.com until 2030-01-03T00:00:00Z",
		"c.com until 2030-01-03 00:00:00.25+00":          "c.com until 2030-01-03T00:00:00.25Z",
	} {
		u, err := extended().ParseUpdate([]byte(marshal(t, updateOf(allowing(written)))))
		require.NoError(t, err, written)
		a, err := extended().Admit(network.Config{}, u, network.Config{}, noon)
		require.NoError(t, err, written)
		assert.Equal(t, allowing(stored), a.Requested)
		assert.Equal(t, a.Policy.NextExpiry(), a.Requested.NextExpiry())

		again, err := extended().Admit(a.Requested, updateOf(a.Requested), network.Config{}, noon.Add(time.Second/2))
		require.NoError(t, err)
		assert.Equal(t, a.Requested, again.Requested, "sending it back does not extend it")
	}
}

func TestABadExpiryNamesTheFix(t *testing.T) {
	for entry, want := range map[string]string{
		"a.com for 5":                           "such as 90s, 5m",
		"a.com for 5 minutes":                   "such as 90s, 5m",
		"a.com for 1d":                          "such as 90s, 5m",
		"a.com for":                             "such as 90s, 5m",
		"a.com for 5m for 5m":                   "such as 90s, 5m",
		"a.com for 999ms":                       `write "for 1s"`,
		"a.com for -5m":                         `write "for 1s"`,
		"a.com until 2030-01-03":                "a date, a time and a zone",
		"a.com until 9999-12-31T23:59:59-05:00": "a date, a time and a zone",
		"@pipy for 5m":                          "is not a preset here",
		"a.com,b.com for 5m":                    "and then the expiry",
	} {
		_, err := extended().AdmitCreate(allowing(entry), network.Config{}, noon)
		assert.ErrorContains(t, err, want, entry)
	}
	_, err := network.E2B().ParseUpdate([]byte(`{"allowOut":["a.com for 5m"],"denyOut":["0.0.0.0/0"]}`))
	assert.Equal(t, network.CodeUnsupported, problems(t, err)[0].Code)
	_, err = extended().ParseUpdate([]byte(`{"denyOut":["192.0.2.1 for 5m"]}`))
	assert.ErrorContains(t, err, "only entries of allowOut")
	_, err = extended().ParseCreate([]byte(`{"network":{"allowOut":["192.0.2.1 for 5m"],"denyOut":[]}}`))
	assert.ErrorContains(t, err, "expires, which needs all else denied")
	assert.ErrorContains(t, extended().Validate(allowing("a.com for 5m")), `write "until"`)
	assert.ErrorContains(t, extended().Validate(allowing("@pypi", "@pypi for 5m")), `write "until"`)
	_, err = extended().AdmitCreate(allowing(), allowing("a.com until 2031-01-01T00:00:00Z"), noon)
	assert.ErrorIs(t, err, network.ErrInvalidCeiling)
}

func TestAnExpiryNeverOpensASandbox(t *testing.T) {
	profile := extended()
	profile.NamesImplyDenyAll = true
	implied := network.Config{Egress: network.Egress{AllowOut: []string{"203.0.113.7 for 1m"}, DenyOut: []string{}}}
	a, err := profile.AdmitCreate(implied, network.Config{}, noon)
	require.NoError(t, err)
	assert.Equal(t, a.Requested, a.Requested.Expire(noon.Add(time.Minute-time.Millisecond)))
	assert.Equal(t, allowing(), a.Requested.Expire(noon.Add(time.Minute)))
	assert.False(t, a.Policy.At(noon.Add(time.Minute)).Decide(to("", "203.0.113.7:22")).Allowed)

	resumed, err := profile.Readmit(a.Requested, network.Config{}, noon.Add(time.Hour))
	require.NoError(t, err)
	assert.Equal(t, allowing(), resumed.Enforced)

	late, err := profile.Admit(network.Config{}, updateOf(a.Requested), network.Config{}, noon.Add(time.Hour))
	require.NoError(t, err)
	assert.Equal(t, allowing(), late.Requested)
	assert.Equal(t, []network.Code{network.CodeExpired}, codes(late.Warnings))
}

func TestAddingAnEntryAgainReplacesItsExpiry(t *testing.T) {
	c := allowing("A.com", "b.com")
	for _, step := range [][2]string{
		{"a.com for 1h", "a.com until 2030-01-02T13:00:00Z"}, {"a.com for 1m", "a.com until 2030-01-02T12:01:00Z"}, {"a.com", "a.com"},
	} {
		a, err := patch(extended(), c, `{"add":{"allowOut":["`+step[0]+`"]}}`)
		require.NoError(t, err)
		c = a.Requested
		assert.Equal(t, allowing(step[1], "b.com"), c)
	}
}

func TestExpiringEntriesEndOnTimeAndStayUnderACeiling(t *testing.T) {
	ended := 0
	forRandomCeilings(t, func(r *rand.Rand, profile network.Profile, c, ceiling network.Config, _, limit *network.Policy) {
		if !slices.Contains(c.Egress.DenyOut, network.AllTraffic) {
			return
		}
		for i := range c.Egress.AllowOut {
			if minutes := r.IntN(3); minutes > 0 {
				c.Egress.AllowOut[i] += fmt.Sprintf(" until 2030-01-02T12:0%d:00Z", minutes)
			}
		}
		whole, err := profile.Compile(c)
		require.NoError(t, err)
		limited, err := profile.Readmit(c, ceiling, noon)
		require.NoError(t, err)
		for minutes := range 3 {
			now := noon.Add(time.Duration(minutes) * time.Minute)
			want, err := profile.Compile(c.Expire(now))
			require.NoError(t, err)
			fresh, err := profile.Readmit(c, ceiling, now)
			require.NoError(t, err)
			pending := slices.DeleteFunc(whole.Expiring(), func(o network.Opening) bool { return !o.Until.After(now) })
			own, enforced, lasting := whole.At(now), limited.Policy.At(now), whole.Lasting()
			for i := range 40 {
				d := randomDestination(r)
				allowed := want.Decide(d).Allowed
				require.Equal(t, allowed, own.Decide(d).Allowed, "%q at %v to %+v", c.Egress.AllowOut, now, d)
				if d.Host == "" && i%4 == 0 {
					require.Equal(t, allowed, lasting.Decide(d).Allowed || openingsAllow(pending, d), "the data of %q at %v to %+v", c.Egress.AllowOut, now, d)
				}
				if d.Addr.Port() != 53 {
					got := enforced.Decide(d).Allowed
					require.Equal(t, fresh.Policy.Decide(d).Allowed && got, got, "%q under %q at %v to %+v", c.Egress.AllowOut, ceiling.Egress.AllowOut, now, d)
					require.True(t, !got || allowed && limit.Decide(d).Allowed, "%q under %q at %v to %+v", c.Egress.AllowOut, ceiling.Egress.AllowOut, now, d)
					require.True(t, got || d.Host != "" || !fresh.Policy.Decide(d).Allowed, "%q under %q at %v loses %+v", c.Egress.AllowOut, ceiling.Egress.AllowOut, now, d)
				}
				if !allowed && whole.Decide(d).Allowed {
					ended++
				}
			}
		}
	})
	assert.Greater(t, ended, 500)
}

func TestAnExpiryDoesNotLiftTheDNSFilter(t *testing.T) {
	const name = "a.com until 2030-01-02T12:01:00Z"
	profile := extended()
	profile.Features |= network.FeatureDNSFilter
	query := network.Destination{Addr: netip.MustParseAddrPort("8.8.8.8:53"), Host: "data.other.example", Protocol: network.ProtocolDNS}
	for _, c := range []struct {
		own, ceiling network.Config
		wantOpen     bool
	}{
		{allowing(name, "8.8.8.8"), allowing("a.com", "8.8.8.0/24"), false},
		{allowing(name, "8.8.8.8:53/udp"), allowing("a.com", "8.8.8.8:53/udp"), false},
		{allowing(name, "8.8.8.8 until 2030-01-02T13:00:00Z"), allowing("a.com", "8.8.8.8"), false},
		{allowing(name, "b.com", "8.8.8.8"), allowing("a.com", "8.8.8.8"), false},
		{allowing(name, "8.8.8.8"), allowing("0.0.0.0/0"), true},
		{allowing("@pypi until 2030-01-02T12:01:00Z", "8.8.8.8"), network.Config{}, true},
	} {
		a, err := profile.Readmit(c.own, c.ceiling, noon)
		require.NoError(t, err)
		assert.False(t, a.Policy.Decide(query).Allowed, c)
		assert.Equal(t, c.wantOpen, a.Policy.At(noon.Add(time.Minute)).Decide(query).Allowed, c)
	}
}

func TestACommentIsNoExpiry(t *testing.T) {
	for _, profile := range []network.Profile{network.E2B(), extended()} {
		for _, entry := range []string{"pypi.org # for pip", "pypi.org (needed for pip)", "pypi.org // until we have a mirror"} {
			assert.ErrorContains(t, profile.Validate(allowing(entry)), `has a comment; write "pypi.org"`, entry)
		}
	}
}

func TestEntriesThatAreNotReportedGetNoAdvice(t *testing.T) {
	for _, format := range []string{"::%[1]d-ffff:: for 5m", "@unknown%[1]d", "@unknown%[1]d for 5m"} {
		allocations := func(n int) float64 {
			c := allowing(numbered(n, format)...)
			return testing.AllocsPerRun(1, func() { _ = extended().Validate(c) })
		}
		assert.Less(t, (allocations(120)-allocations(20))/100, 25.0, format)
	}
}

func TestACeilingsDNSServerDoesNotOutlastTheEntryThatAllowsIt(t *testing.T) {
	own := allowing("a.com", "8.8.8.8 until 2030-01-02T12:01:00Z")
	own.Egress.DNSServers = []string{}
	a, err := extended().Readmit(own, allowing("a.com"), noon)
	require.NoError(t, err)
	assert.False(t, a.Policy.At(noon.Add(time.Minute)).Decide(to("", "8.8.8.8:53")).Allowed)
}
