package network_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

const extensions = network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets

func extended() network.Profile {
	return network.Profile{Features: network.E2B().Features | extensions | network.FeatureExpiry}
}

func compileAllowing(t testing.TB, entries ...string) *network.Policy {
	t.Helper()
	policy, err := extended().Compile(allowing(entries...))
	require.NoError(t, err)
	return policy
}

func request(method, host, path string) network.Destination {
	d := to(host, "203.0.113.9:443")
	d.Method, d.Path = method, path
	return d
}

func TestEachNewEntryAllowsWhatItSaysAndNothingNearby(t *testing.T) {
	type probes = []network.Destination
	for entry, c := range map[string]struct{ allowed, denied probes }{
		"db.example.com:5432": {probes{to("DB.example.com.", "1.1.1.1:5432"), toName("db.example.com", 5432)},
			probes{to("db.example.com", "1.1.1.1:443"), to("", "1.1.1.1:5432"), to("db.example.com", "10.0.0.1:5432"), over("udp", to("db.example.com", "1.1.1.1:5432"))}},
		"*.example.com:22":      {probes{to("a.b.example.com", "1.1.1.1:22")}, probes{to("example.com", "1.1.1.1:22")}},
		"203.0.113.7:8000-8100": {probes{to("", "203.0.113.7:8000"), to("", "[::ffff:203.0.113.7]:8100")}, probes{to("", "203.0.113.7:8101"), over("udp", to("", "203.0.113.7:8000"))}},
		" 198.51.100.0/24:443 ": {probes{to("", "198.51.100.255:443")}, probes{to("", "198.51.101.0:443"), over("icmp", to("", "198.51.100.1:443"))}},
		"[2001:db8::7]:22":      {probes{to("", "[2001:db8::7]:22")}, probes{to("", "[2001:db8::8]:22")}},
		"[2001:db8::/32]:22":    {probes{to("", "[2001:db8::7]:22")}, probes{to("", "[2001:db9::7]:22")}},
		"203.0.113.7:123/UDP":   {probes{over("udp", to("", "203.0.113.7:123"))}, probes{to("", "203.0.113.7:123")}},
		"0.0.0.0/0:443":         {probes{to("", "[2001:db8::7]:443"), toName("a.com", 443)}, probes{to("", "169.254.169.254:443"), toName("a.com", 80)}},
		"@PyPI":                 {probes{to("files.pythonhosted.org", "1.1.1.1:443")}, probes{to("test.pypi.org", "1.1.1.1:443")}},
		"get, HEAD https://a.com/repos/acme/*": {
			probes{request("GET", "a.com", "/repos/acme"), request("HEAD", "a.com", "/repos/acme/x/@s%2fn/?q=/../"), to("a.com", "1.1.1.1:443")},
			probes{request("POST", "a.com", "/repos/acme/x"), request("get", "a.com", "/repos/acme/x"), request("GET", "a.com", "/repos/acmex"), to("a.com", "1.1.1.1:80")}},
		"POST https://a.com/*/*/git-upload-pack": {probes{request("POST", "a.com", "/a/b.git/git-upload-pack")},
			probes{request("POST", "a.com", "/a/git-upload-pack"), request("POST", "a.com", "/a/b/git-upload-pack/"), request("POST", "a.com", "/a/b%2Fc/git-upload-pack"),
				request("POST", "a.com", "/a//git-upload-pack"), request("POST", "a.com", "/a/;x/git-upload-pack"), request("POST", "a.com", "/a/b#/git-upload-pack")}},
		"* https://a.com/café/a%2fb": {probes{request("PURGE", "a.com", "/caf%c3%a9/a%2Fb")}, probes{request("GET", "a.com", "/caf%C3%A9/a/b")}},
		"GET https://a.com/%za/%a":   {probes{request("GET", "a.com", "/%za/%a")}, probes{request("GET", "a.com", "/%zA/%a"), request("GET", "a.com", "/%za/%A")}},
		"GET https://a.com/*":        {probes{request("GET", "a.com", "/@scope%2fname"), request("GET", "a.com", "/100%")}, probes{request("GET", "a.com", "*")}},
	} {
		policy := compileAllowing(t, entry)
		for _, d := range c.allowed {
			assert.Equal(t, network.Decision{Allowed: true, Reason: network.ReasonAllowOut, Entry: entry}, policy.Route(d).Decision, "%+v", d)
			assert.Zero(t, testing.AllocsPerRun(2, func() { policy.Decide(d) }), "%+v", d)
		}
		for _, d := range c.denied {
			assert.False(t, policy.Route(d).Allowed, "%s allows %+v", entry, d)
		}
		assert.Equal(t, network.CodeInvalid, problems(t, network.E2B().Validate(allowing(entry)))[0].Code, entry)
		assert.Equal(t, network.CodeNeedsDenyAll, problems(t, extended().Validate(network.Config{Egress: network.Egress{AllowOut: []string{entry}}}))[0].Code)
		assert.Error(t, extended().Validate(network.Config{Egress: network.Egress{DenyOut: []string{entry}}}), entry)
	}
}

func TestNoAmbiguousPathPassesAPrefix(t *testing.T) {
	policy := compileAllowing(t, "* https://a.com/v1/*")
	for _, path := range strings.Fields(`/v1/../x /v1/%2e%2E/x /v1/.%2e /v1/./x /v1/..;/x /v1/..%3b/x /v1/..\x /v1/a\b /v1/..%5cx /v1/a%2f..%2f..%2fx
		//v1/x /v1//x /v1%2fx /v1;a/x /%761/x /V1/x /v1/%252e%252e/x /v1/%25%32%65./x /v1/..%00/x /v1/..%20/x /v1/.%09./x /v1/%c0%ae%c0%ae/x /v1/%u002e%u002e/x
		/v1/%e0%80%ae%e0%80%ae/x /v1/..%f0%80%80%afx /v1/..%3f /v1/x#/../.. v1/x https://a.com/v1/x`) {
		assert.False(t, policy.Decide(request("GET", "a.com", path)).Allowed, path)
	}
	for _, path := range strings.Fields(`/v1/ /v1/.well-known/a..b /v1/a;b=.. /v1/group%2Fproject /v1/a%20b/ /v1/main...dev /v1/%e0%a4%95`) {
		assert.True(t, policy.Decide(request("GET", "a.com", path)).Allowed, path)
	}
}

func TestRequestEntriesAreInspectedUnlessABroaderEntryAllowsAll(t *testing.T) {
	policy := compileAllowing(t, "* https://a.com:8443/v1/*", "GET http://b.com:8080/*", "GET https://c.com/*", "*.com:443", "d.com:22")
	route := func(host, addr string) [3]bool {
		r := policy.Route(to(host, addr))
		return [3]bool{r.Resolve, r.Inspect, r.TLS}
	}
	assert.Equal(t, [3]bool{true, true, true}, route("a.com", "1.1.1.1:8443"))
	assert.Equal(t, [3]bool{true, true, false}, route("b.com", "1.1.1.1:8080"))
	assert.Equal(t, [3]bool{true, false, false}, route("c.com", "1.1.1.1:443"))
	assert.Empty(t, cmp.Diff([]network.PortRange{{22, 22}, {443, 443}, {8080, 8080}, {8443, 8443}}, policy.NamePorts()))
	assert.Empty(t, cmp.Diff(map[string][]network.PortRange{"*.com": {{443, 443}}, "d.com": {{22, 22}}}, policy.NamesWithPorts()))
	assert.Empty(t, policy.Names())

	for _, broader := range []string{"c.com", "*.com:400-500", "0.0.0.0/0:443"} {
		if warnings := extended().Warnings(allowing("GET https://c.com/*", broader)); assert.Len(t, warnings, 1, broader) {
			assert.Equal(t, network.CodeRequestCovered, warnings[0].Code)
		}
	}
	assert.Empty(t, extended().Warnings(allowing("GET https://*.c.com/*", "a.c.com", "*.c.com:22")))
}

func TestABadNewEntrySaysWhatToWrite(t *testing.T) {
	for entry, want := range map[string]string{
		"https://a.com/v1/*":              `has no method; write "* https://a.com/v1/*" for any method, or "GET https://a.com/v1/*"`,
		"https://a.com":                   `write "* https://a.com/*"`,
		"ssh://git@a.com/x":               `write "a.com:22"`,
		"git@a.com:team/x.git":            `write "a.com:22"`,
		`"a.com:22",`:                     `write "a.com:22"`,
		`- "GET https://a.com/*"`:         `write "GET https://a.com/*"`,
		"a.com:*":                         `write "a.com:1-65535"`,
		"a.com:0":                         `from 1 to 65535`,
		"a.com:90-80":                     `write "a.com:80-90"`,
		"a.com:53/udp":                    `UDP is allowed only by address`,
		"GET https://a.com":               `write "GET https://a.com/*"`,
		"GET https://a.com/x?key=hunter2": `write "GET https://a.com/x"`,
		"GET https://a.com/v1*":           `write "GET https://a.com/*", which is wider`,
		"GET https://a.com/v1/**":         `write "GET https://a.com/v1/*"`,
		"GET https://a.com/a/../b":        `servers read in different ways`,
		"GET https://u:hunter2@a.com/":    `has credentials`,
		"GET https://203.0.113.7/":        `matched by name`,
		"GET ftp://a.com/":                `other than http and https`,
		"GET http://a.com:443/":           `does not fit its port`,
		"GTE https://a.com/":              `use GET`,
		"CONNECT https://a.com/":          `never passed on`,
		"@pip":                            `the presets are @conda, @crates`,
	} {
		err := extended().Validate(allowing(entry))
		if assert.ErrorContains(t, err, want, entry) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
	assert.Error(t, extended().Validate(allowing("[2001:db8::1]0:22")), "it is not 2001:db8::10")
	assert.ErrorContains(t, extended().Validate(allowing("GET https://a.com:81/", "GET http://b.com:81/")), "one scheme for each port")

	for entry, want := range map[string]string{
		"@pypi":               `write "pypi.org", "files.pythonhosted.org"`,
		"GET https://a.com/x": `write "a.com", which allows every request`,
		"198.51.100.0/24:443": `write "198.51.100.0/24"`,
	} {
		assert.ErrorContains(t, network.E2B().Validate(allowing(entry)), want)
	}
	webOnly := network.Profile{Features: network.E2B().Features | network.FeaturePorts}
	assert.NoError(t, webOnly.Validate(allowing("a.com:443", "203.0.113.7:22")))
	assert.ErrorContains(t, webOnly.Validate(allowing("a.com:22")), "names hold only on ports 80 and 443 here")
}

func TestTheOperatorAddsReplacesAndRemovesPresets(t *testing.T) {
	profile := extended()
	profile.Presets = map[string][]string{"@pypi": {"mirror.example.com"}, "db": {"203.0.113.7:5432"}, "npm": nil}
	policy, err := profile.Compile(allowing("@pypi", "@db", "@go", "@go"))
	require.NoError(t, err)
	assert.Equal(t, []string{"mirror.example.com", "proxy.golang.org", "sum.golang.org"}, policy.Names())
	assert.Equal(t, "@db", policy.Decide(to("", "203.0.113.7:5432")).Entry)
	assert.ErrorContains(t, profile.Validate(allowing("@npm")), "is not a preset here")

	profile.Features &^= network.FeatureWildcards
	assert.Equal(t, network.CodeUnsupported, problems(t, profile.Validate(allowing("@huggingface")))[0].Code)
	profile.Presets["bad"] = []string{"@pypi"}
	assert.ErrorContains(t, profile.Validate(network.Config{}), `Profile.Presets["bad"]`)
	profile.Presets = map[string][]string{"@DB": {"a.com"}, "db": {"b.com"}}
	assert.ErrorContains(t, profile.Validate(network.Config{}), `"@DB" and "db", which are the same name`)
	profile.Presets = map[string][]string{"my db": {"a.com"}}
	assert.ErrorContains(t, profile.Validate(network.Config{}), `"my db", which no entry can name`)
}

func TestEntryForGivesTheNarrowestValidEntry(t *testing.T) {
	for _, c := range []struct {
		to            network.Destination
		extended, e2b string
	}{
		{to("A.com", "203.0.113.7:443"), "a.com", "a.com"},
		{to("a.com", "203.0.113.7:22"), "a.com:22", "203.0.113.7"},
		{toName("a.com", 22), "a.com:22", ""},
		{over("udp", to("", "[2001:db8::1]:123")), "[2001:db8::1]:123/udp", "2001:db8::1"},
		{over("icmp", to("", "203.0.113.7:0")), "203.0.113.7", "203.0.113.7"},
		{over("dns", to("a.com", "8.8.8.8:53")), "a.com", "a.com"},
		{request("POST", "a.com", "/x?token=1"), "POST https://a.com/x", "a.com"},
		{request("POST", "a.com", "/*"), "a.com", "a.com"},
		{to("a.com", "10.0.0.1:443"), "", ""},
	} {
		entry, _ := extended().EntryFor(c.to)
		assert.Equal(t, c.extended, entry, "%+v", c.to)
		entry, _ = network.E2B().EntryFor(c.to)
		assert.Equal(t, c.e2b, entry, "%+v", c.to)
	}
}

// Decoding a long segment allocates, so the allocations count the times that it is decoded.
func TestALongPathIsDecodedOnceHoweverManyEntriesThereAre(t *testing.T) {
	d := request("GET", "a.com", "/"+strings.Repeat("%41", 1000)+"/..")
	for entries, most := range map[int]float64{30: 2, 1000: 8} {
		policy := compileAllowing(t, slices.Repeat([]string{"GET https://a.com/*/*"}, entries)...)
		assert.LessOrEqual(t, testing.AllocsPerRun(2, func() { assert.False(t, policy.Decide(d).Allowed) }), most)
	}
}

func TestARepeatedPresetIsReadOnce(t *testing.T) {
	allocations := func(n int) float64 {
		config := allowing(slices.Repeat([]string{"@huggingface"}, n)...)
		return testing.AllocsPerRun(2, func() { assert.NoError(t, extended().Validate(config)) })
	}
	assert.Less(t, allocations(1000), 2*allocations(1))
}

func TestManyRequestEntriesDecideAsEachDoesAlone(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(30) {
		r := rand.New(rand.NewPCG(seed, 12))
		path := func(segments ...string) (path string) {
			for range 2 + r.IntN(3) {
				path += "/" + pick(r, segments...)
			}
			return path
		}
		var entries []string
		var alone []*network.Policy
		for range 100 {
			entries = append(entries, pick(r, "GET", "PUT", "*")+" https://a.com"+pick(r, "", ":8443")+path("a", "b", "c", "d", "%2b", "%2B", "*"))
			alone = append(alone, compileAllowing(t, entries[len(entries)-1]))
		}
		all := compileAllowing(t, entries...)
		for range 100 {
			d := request(pick(r, "GET", "PUT"), "a.com", path("a", "b", "c", "%2b", "z", "*", "..", "")+pick(r, "", "?a/b"))
			first := slices.IndexFunc(alone, func(p *network.Policy) bool { return p.Decide(d).Allowed })
			require.Equal(t, alone[max(first, 0)].Decide(d), all.Decide(d), "seed %d: %+v", seed, d)
			verdicts[first >= 0]++
		}
	}
	assert.Greater(t, min(verdicts[true], verdicts[false]), 500)
}
