package network_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/parsecount"
	"github.com/e2bnet/e2bnet/network"
)

func updateOf(c network.Config) network.Update {
	return network.Update{Egress: c.Egress, AllowInternetAccess: c.AllowInternetAccess}
}

func codes(problems []network.Problem) (codes []network.Code) {
	for _, problem := range problems {
		codes = append(codes, problem.Code)
	}
	return codes
}

func TestAnUpdateIsParsedAtMostFiveTimes(t *testing.T) {
	for _, c := range []struct {
		ceiling network.Config
		parses  int64
	}{{network.Config{}, 2}, {allowing("*.example.org"), 4}, {allowing("lowered.example"), 5}} {
		before, start := parse(t, lock), parsecount.Total.Load()
		u, err := extended().ParseUpdate([]byte(lock))
		require.NoError(t, err)
		_, err = extended().Admit(before, u, c.ceiling, noon)
		require.NoError(t, err)
		assert.Equal(t, c.parses, parsecount.Total.Load()-start, c.ceiling)
	}
}

func TestAnAdmissionHoldsWhatWasWrittenAndWhatIsEnforced(t *testing.T) {
	requested := allowing("@pypi", "a.com", "localhost")
	a, err := extended().Readmit(requested, allowing("*.pythonhosted.org", "a.com"), noon)
	require.NoError(t, err)
	assert.Equal(t, requested, a.Requested)
	assert.Equal(t, allowing("files.pythonhosted.org", "a.com"), a.Enforced)
	assert.False(t, a.Policy.Route(toName("pypi.org", 443)).Allowed)
	assert.True(t, a.Limited && a.Rewritten)
	assert.Equal(t, []network.Code{"above_ceiling", "above_ceiling"}, codes(a.Narrowed))

	a, err = extended().AdmitCreate(requested, network.Config{}, noon)
	require.NoError(t, err)
	assert.Equal(t, [2]bool{false, true}, [2]bool{a.Limited, a.Rewritten})
	assert.Equal(t, []network.Code{"local_name"}, codes(a.Warnings))
}

func TestWithoutTheCeilingOnlyAStricterUpdateIsAdmitted(t *testing.T) {
	const expiring = "c.com until 2030-01-02T12:01:00Z"
	before, enforced := allowing("*.a.com", "b.com", expiring), allowing("x.a.com", "b.com", expiring)
	for name, c := range map[string]struct {
		update network.Update
		want   []string
		err    error
	}{
		"a lock-down":   {update: updateOf(allowing())},
		"fewer entries": {update: updateOf(allowing("*.a.com", expiring)), want: []string{"x.a.com", expiring}},
		"a removal":     {update: network.Update{Patch: &network.Patch{Remove: network.Removals{AllowOut: []string{"c.com"}}}}, want: []string{"x.a.com", "b.com"}},
		"a new entry":   {update: updateOf(allowing("d.com")), err: network.ErrNotStricter},
		"more time":     {update: updateOf(allowing("c.com")), err: network.ErrNotStricter},
		"{}":            {err: network.ErrNotStricter},
	} {
		a, err := extended().AdmitStricter(before, enforced, c.update, noon)
		assert.Equal(t, c.err, err, name)
		assert.Equal(t, c.want, a.Enforced.Egress.AllowOut, name)
	}
	_, err := extended().AdmitStricter(allowing("b.com"), allowing("b.com"), updateOf(allowing("d.com")), noon)
	assert.Equal(t, network.ErrNotStricter, err)
}

func TestPermitsAgreesWithCheckCeiling(t *testing.T) {
	ceiling := allowing("*.a.com", "GET https://b.com/v1/*", "203.0.113.0/24:22")
	permits, err := extended().Permits(ceiling)
	require.NoError(t, err)
	for entry, want := range map[string]bool{
		"x.a.com": true, "a.com": false, "GET https://b.com/v1/x": true, "b.com": false, "203.0.113.7:22": true, "203.0.113.7": false, "a b": false,
	} {
		assert.Equal(t, want, permits(entry), entry)
		assert.Equal(t, want, extended().CheckCeiling(allowing(entry), ceiling, network.Config{}) == nil, entry)
	}
}

// numbered formats n entries, each with its number from 1, and then the two bytes of its index.
func numbered(n int, format string) []string {
	entries := make([]string, n)
	for i := range entries {
		entries[i] = fmt.Sprintf(format, i+1, i>>8, i&255)
	}
	return entries
}

func TestALowerCeilingIsExactOnLongLists(t *testing.T) {
	for _, format := range []string{"GET https://a.com/repos/%[1]d/*", "GET https://a.com/*/%[1]d", "a.com:%[1]d", "n%[1]d.a.com", "203.0.113.7:%[1]d", "11.%[2]d.%[3]d.7:22"} {
		all := numbered(10_500, format)
		requested, ceiling := allowing(all[:10_000]...), allowing(all[9500:]...)
		a, err := extended().Readmit(requested, ceiling, noon)
		require.NoError(t, err)
		assert.Equal(t, all[9500:10_000], a.Enforced.Egress.AllowOut, format)

		_, err = extended().AdmitCreate(requested, ceiling, noon)
		var invalid *network.ValidationError
		require.ErrorAs(t, err, &invalid)
		assert.Equal(t, 9500, len(invalid.Problems)+invalid.Omitted, format)
	}
}

func TestTheLastOfManyRequestEntriesIsStillCompared(t *testing.T) {
	within := numbered(9999, "* https://a.com/repos/%[1]d/x/*")
	_, err := extended().AdmitCreate(allowing(append(within, "GET https://a.com/other")...), allowing(numbered(10_000, "* https://a.com/repos/%[1]d/*")...), noon)
	assert.ErrorContains(t, err, "allowOut[9999]")
}

// BenchmarkWorstAdmit sends the longest lists of each kind, with the same stored before, under a long ceiling.
func BenchmarkWorstAdmit(b *testing.B) {
	deep := strings.Repeat("/a", 990)
	for _, c := range []struct {
		name          string
		list, ceiling []string
	}{
		{"requests above", numbered(10_000, "GET https://a.com/repos/%[1]d/*"), numbered(1000, "GET https://a.com/other/%[1]d/*")},
		{"requests within", numbered(10_000, "* https://a.com/repos/%[1]d/x/*"), numbered(10_000, "* https://a.com/repos/%[1]d/*")},
		{"requests crossing", numbered(10_000, "GET https://a.com/*/%[1]d/x"), numbered(10_000, "GET https://a.com/%[1]d/*/y")},
		{"odd methods", numbered(9000, "TAAT,TBBT,TCCT,TDDT,TFFT,TGGT,THHT,TIIT,TJJT,TKKT,TLLT,TMMT,TNNT,TOOT,TQQT,TRRT https://a.com/%[1]d"), []string{"a.com"}},
		{"deep paths", numbered(500, "GET https://*"+deep+"/%[1]d/*"), numbered(1000, "n%[1]d.a.com")},
		{"name ports", numbered(10_000, "a.com:%[1]d-65535"), numbered(10_000, "a.com:%[1]d1")[:6000]},
		{"wildcards", numbered(10_000, "*.a.com:%[1]d"), numbered(10_000, "n%[1]d.a.com")},
		{"unicode names", numbered(10_000, "%[1]dñöüéèçåøæßðþ.αβγδεζηθικλμνξοπρ.абвгдежзик.com"), []string{"*.com"}},
		{"ports", numbered(10_000, "203.0.113.7:%[1]d"), numbered(10_000, "203.0.113.7:%[1]d/udp")},
		{"ports crossing", numbered(10_000, "11.0.0.0/8:%[1]d"), numbered(10_000, "11.%[2]d.%[3]d.7:1-65535")},
		{"IPv6", numbered(10_000, "2001:db8:%[2]d:%[3]d::/64"), numbered(10_000, "2001:db8:%[2]d:%[3]d::7")},
		{"expiring", numbered(10_000, "11.%[2]d.%[3]d.0/24 for %[1]ds"), numbered(10_000, "11.%[2]d.%[3]d.7:22")},
		{"presets", numbered(10_000, "@github for %[1]ds"), []string{"*"}},
		{"denied", nil, numbered(1000, "11.%[2]d.%[3]d.0/24")},
	} {
		config, ceiling := allowing(c.list...), allowing(c.ceiling...)
		if c.list == nil {
			config.Egress.DenyOut = numbered(10_000, "11.%[2]d.%[3]d.7")
		}
		stored, err := extended().AdmitCreate(config, network.Config{}, noon)
		require.NoError(b, err)
		run := func(name, body string) {
			b.Run(c.name+"/"+name, func(b *testing.B) {
				for b.Loop() {
					u, err := extended().ParsePreview([]byte(body))
					require.NoError(b, err)
					if _, err := extended().Admit(stored.Requested, u, ceiling, noon); err != nil {
						require.Equal(b, network.CodeStillAllowed, problems(b, err)[0].Code)
					}
				}
			})
		}
		run("put", marshal(b, updateOf(config)))
		if c.list != nil {
			run("patch", marshal(b, network.Patch{Remove: network.Removals{AllowOut: slices.Clone(c.list[:len(c.list)/2])}}))
		}
	}
}

func BenchmarkAdmit(b *testing.B) {
	for name, ceiling := range map[string]network.Config{"no ceiling": {}, "ceiling": allowing("*.example.org", "203.0.113.0/24")} {
		b.Run(name, func(b *testing.B) {
			u := updateOf(allowing("api.example.org", "*.cdn.example.org", "203.0.113.7"))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := network.E2B().Admit(network.Config{}, u, ceiling, noon); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestEachMethodOfAnAdmittedPolicyWorksWhenItIsCalledFirst(t *testing.T) {
	config := parse(t, everyField)
	config.Egress.AllowOut, config.Egress.DNSServers = []string{"api.example.com", "a.com:22", "203.0.113.7:22 until 2031-01-01T00:00:00Z"}, nil
	compiled, err := extended().Compile(config)
	require.NoError(t, err)
	arguments := []any{"api.example.com", to("api.example.com", "203.0.113.7:443"), noon}
	for i := range reflect.TypeOf(compiled).NumMethod() {
		a, err := extended().Readmit(config, network.Config{}, noon)
		require.NoError(t, err)
		call := func(policy *network.Policy) (results []any) {
			method := reflect.ValueOf(policy).Method(i)
			var in []reflect.Value
			for n := range method.Type().NumIn() {
				in = append(in, reflect.Zero(method.Type().In(n)))
				for _, argument := range arguments {
					if reflect.TypeOf(argument) == method.Type().In(n) {
						in[n] = reflect.ValueOf(argument)
					}
				}
			}
			for _, result := range method.Call(in) {
				if derived, ok := result.Interface().(*network.Policy); ok {
					return []any{derived.Needs(), derived.Openings()}
				}
				results = append(results, result.Interface())
			}
			return results
		}
		assert.Equal(t, call(compiled), call(a.Policy), reflect.TypeOf(compiled).Method(i).Name)
	}
}

// withProxyAndExpiries gives a random config what the other random tests leave out.
func withProxyAndExpiries(r *rand.Rand, c network.Config) network.Config {
	c.Egress.Proxy = pick(r, nil, &network.Proxy{Address: pick(r, sampleAddrs[:2]...) + ":443"})
	for i := range c.Egress.AllowOut {
		if slices.Contains(c.Egress.DenyOut, network.AllTraffic) {
			c.Egress.AllowOut[i] += pick(r, "", " until 2030-01-02T12:01:00Z", " until 2030-01-02T12:02:00Z")
		}
	}
	return c
}

func TestNoAdmissionEverAllowsMoreThanItsOwnerAndItsCeiling(t *testing.T) {
	allowed := 0
	forRandomCeilings(t, func(r *rand.Rand, profile network.Profile, c, ceiling network.Config, _, _ *network.Policy) {
		profile.CaptureDNS = profile.DefaultDNSServers != nil && profile.Features&network.FeatureDNSFilter != 0 && r.IntN(2) == 0
		limit, err := profile.Compile(ceiling)
		require.NoError(t, err)
		first, err := profile.Readmit(withProxyAndExpiries(r, c), ceiling, noon)
		require.NoError(t, err)
		admissions := []network.Admission{first}
		if next, err := profile.AdmitStricter(first.Requested, first.Enforced, updateOf(withProxyAndExpiries(r, randomSide(r))), noon); err == nil {
			admissions = append(admissions, next)
		}
		for _, a := range admissions {
			for minutes := range 3 {
				now := noon.Add(time.Duration(minutes) * time.Minute)
				own, err := profile.Compile(a.Requested.Expire(now))
				require.NoError(t, err)
				enforced, err := profile.Compile(a.Enforced.Expire(now))
				require.NoError(t, err)
				for range 40 {
					d := randomDestination(r)
					if d.Protocol == network.ProtocolUDP && r.IntN(2) == 0 {
						d.Addr = netip.AddrPortFrom(d.Addr.Addr(), 53)
					}
					if d.Protocol == network.ProtocolUDP && d.Addr.Port() == 53 {
						d.Protocol = network.ProtocolDNS
					}
					if enforced.Decide(d).Allowed {
						allowed++
						require.True(t, own.Decide(d).Allowed && limit.Decide(d).Allowed, "%+v under %+v gives %+v, which at %v allows %+v (capture: %v)",
							a.Requested.Egress, ceiling.Egress, a.Enforced.Egress, now, d, profile.CaptureDNS)
					}
				}
			}
		}
	})
	assert.Greater(t, allowed, 3000)
}
