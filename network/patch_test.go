package network_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/network"
)

func patch(profile network.Profile, before network.Config, body string) (network.Admission, error) {
	u, err := profile.ParsePatch([]byte(body))
	if err != nil {
		return network.Admission{}, err
	}
	return profile.Admit(before, u, network.Config{}, noon)
}

func removal(t *testing.T, entry string) string {
	return marshal(t, network.Patch{Remove: network.Removals{AllowOut: []string{entry}}})
}

func TestAPatchKeepsWhatItDoesNotName(t *testing.T) {
	before := parse(t, everyField)
	const body = `{"add":{"allowOut":["b.com","B.com."],"denyOut":[],"rules":{"API.example.com":[]}},"remove":{"allowOut":["xn--bcher-kva.example"],"rules":["B.example."]}}`
	a, err := patch(extended(), before, body)
	require.NoError(t, err)
	want := parse(t, everyField)
	assert.Equal(t, want, before, "before must not change")
	want.Egress.AllowOut[2] = "b.com"
	want.Egress.Rules = map[string][]network.Rule{"API.example.com": {}, "c.example": {{}}}
	assert.Equal(t, want, a.Requested)

	again, err := patch(extended(), a.Requested, body)
	require.NoError(t, err)
	assert.Equal(t, want, again.Requested)
}

func TestAPatchComparesEntriesByMeaning(t *testing.T) {
	for stored, written := range map[string]string{
		"api.example.com":                    " API.example.com. ",
		"203.0.113.77/24":                    "203.0.113.0/24",
		"203.0.113.7":                        "::ffff:203.0.113.7/128",
		"[2001:db8::7]:22":                   "[2001:DB8:0::7]:22-22/tcp",
		"GET,POST https://a.com/a%2bb/*":     "post get HTTPS://A.com:443/a%2Bb/*",
		"@pypi":                              "@PyPI",
		"b.com until 2031-01-01T00:00:00Z":   "b.com",
		"c.com until 2031-01-01T00:00:00.5Z": "c.com for 5m",
	} {
		a, err := patch(extended(), allowing(stored), removal(t, written))
		require.NoError(t, err, stored)
		assert.Equal(t, allowing(), a.Requested, stored)
		assert.Empty(t, a.Warnings, stored)
	}
}

func TestARemovalNeverFailsQuietly(t *testing.T) {
	for _, c := range []struct {
		before      network.Config
		remove      string
		error, warn string
	}{
		{allowing("*.a.com"), "x.a.com", `allowed by "*.a.com"`, ""},
		{allowing("@pypi"), "pypi.org", `allowed by "@pypi"`, ""},
		{allowing("pypi.org"), "@pypi", `allowed by "pypi.org"`, ""},
		{allowing("x.a.com:443"), "*.a.com", `allowed by "x.a.com:443"`, ""},
		{allowing("GET https://a.com/v1/*"), "a.com", `allowed by "GET https://a.com/v1/*"`, ""},
		{allowing("a.com"), "GET https://a.com/v1/*", `allowed by "a.com"`, ""},
		{allowing("203.0.113.0/24"), "203.0.113.7:22", `allowed by "203.0.113.0/24"`, ""},
		{allowing("203.0.113.7:123/udp"), "203.0.113.0/24", `allowed by "203.0.113.7:123/udp"`, ""},
		{allowing("0.0.0.0/0"), "a.com", `allowed by "0.0.0.0/0"`, ""},
		{network.Config{}, "a.com", "allowed by default", ""},
		{parse(t, `{"denyOut":["192.0.2.1"]}`), "a.com", "allowed by default", ""},
		{network.Config{}, "203.0.113.7", "allowed by default", ""},
		{allowing("*.a.com", "x.a.com"), "x.a.com", "", `allowed by "*.a.com"`},
		{allowing("@pypi", "pypi.org"), "@pypi", "", `allowed by "pypi.org"`},
		{parse(t, `{"allowOut":["203.0.113.7"],"denyOut":[]}`), "203.0.113.7", "", "allowed by default"},
		{allowing("x.a.com", "*.a.com:443"), "x.a.com", "", `allowed by "*.a.com:443"`},
		{allowing("a.com", "0.0.0.0/0:443"), "a.com", "", `allowed by "0.0.0.0/0:443"`},
		{allowing("*.a.com", "GET https://*.a.com/*"), "*.a.com", "", `allowed by "GET https://*.a.com/*"`},
		{allowing("203.0.113.7", "203.0.113.0/24:22"), "203.0.113.7", "", `allowed by "203.0.113.0/24:22"`},
		{allowing("GET https://a.com/*", "GET https://a.com/x"), "GET https://a.com/*", "", ""},
		{allowing("a.com", "a.com:22"), "a.com", "", ""},
		{allowing("203.0.113.0/24", "203.0.113.0/28"), "203.0.113.0/24", "", ""},
		{allowing("*.a.com", "x.a.com"), "*.a.com", "", ""},
		{allowing("a.com"), "8.8.8.8:53/udp", "port 53 of 8.8.8.8 is open", ""},
		{allowing("a.com"), "8.8.8.8", "", "port 53 of 8.8.8.8 is open"},
		{allowing("a.com", "8.8.8.0/24"), "8.8.8.0/24", "", "port 53 of 8.8.8.8 is open"},
		{allowing("a.com"), "8.8.8.8:443", "", ""},
		{allowing("8.8.8.8"), "8.8.8.8", "", ""},
		{allowing("a.com"), "b.com", "", ""},
		{allowing("a.com"), "a.com:22", "", ""},
		{network.Config{}, "10.0.0.1", "", ""},
	} {
		a, err := patch(extended(), c.before, removal(t, c.remove))
		found, want := a.Warnings, c.warn
		if c.error != "" {
			found, want = problems(t, err), c.error
		} else {
			require.NoError(t, err, c.remove)
		}
		if want == "" {
			assert.Empty(t, found, c.remove)
		} else if assert.Len(t, found, 1, c.remove) {
			assert.Equal(t, [2]string{"remove.allowOut[0]", "still_allowed"}, [2]string{found[0].Field, string(found[0].Code)})
			assert.Contains(t, found[0].Message, want)
		}
	}
	_, err := patch(extended(), allowing("x.a.com"), `{"add":{"allowOut":["x.a.com"]},"remove":{"allowOut":["*.a.com"]}}`)
	assert.NoError(t, err, "a patch that narrows an entry can be repeated")
	for _, before := range []network.Config{allowing("a.com"), allowing("b.com")} {
		for _, added := range []string{"a.com:443", "a.com for 5m"} {
			a, err := patch(extended(), before, `{"remove":{"allowOut":["a.com"]},"add":{"allowOut":["`+added+`"]}}`)
			require.NoError(t, err, "the patch asks for what is left")
			assert.Empty(t, a.Warnings, added)
		}
	}

	u, err := extended().ParsePatch([]byte(removal(t, "x.a.com")))
	require.NoError(t, err)
	_, err = extended().Admit(allowing("*.a.com"), u, allowing("y.a.com"), noon)
	assert.NoError(t, err, "the ceiling denies it")
}

func TestAPatchNeverOpensASandboxUnasked(t *testing.T) {
	profile := extended()
	profile.NamesImplyDenyAll = true
	for _, c := range [][2]string{
		{`{"allowOut":["a.com"]}`, removal(t, "a.com")},
		{`{"allowOut":["a.com","203.0.113.7"],"denyOut":[]}`, removal(t, "a.com")},
		{`{"allowOut":["203.0.113.7"]}`, removal(t, "203.0.113.7")},
		{`{"allowOut":["203.0.113.7"]}`, `{"add":{"denyOut":["192.0.2.1"]}}`},
		{`{"allowOut":["203.0.113.7"]}`, `{"add":{"allowOut":["192.0.2.1"],"denyOut":[]}}`},
		{`{"allowOut":["a.com"],"allow_internet_access":false}`, removal(t, "a.com")},
	} {
		a, err := patch(profile, parse(t, c[0]), c[1])
		require.NoError(t, err)
		assert.False(t, isOpen(t, profile, a.Requested), c)
	}
	a, err := patch(extended(), allowing("203.0.113.7"), `{"remove":{"denyOut":["0.0.0.0/0"]}}`)
	require.NoError(t, err)
	assert.Equal(t, []string{}, a.Requested.Egress.DenyOut, "so that its GET can be sent back")
}

func TestABadPatchNamesItsField(t *testing.T) {
	small := extended()
	small.MaxBodyBytes = 20
	for body, want := range map[string]string{
		`{}`:                                   "names nothing",
		`{"add":{"allowOut":[]},"remove":{}}`:  "names nothing",
		`{"allowOut":["a.com"]}`:               `unknown field "allowOut"`,
		`{"add":{"dnsServers":["1.1.1.1"]}}`:   `add: unknown field "dnsServers"`,
		`{"add":{"allowOut":["b.com","a b"]}}`: "add.allowOut[1]: ",
		`{"add":{"rules":{"*.com":[]}}}`:       `add.rules["*.com"]: `,
		`{"remove":{"allowOut":["a..com"]}}`:   "remove.allowOut[0]: ",
		`{"remove":{"denyOut":["a.com"]}}`:     "remove.denyOut[0]: ",
		`{"remove":{"rules":["1.1.1.1"]}}`:     "remove.rules[0]: ",
		`{"remove":{"denyOut":["0.0.0.0/0"]}}`: "needs all else denied",
		`{"add":{"allowOut":["longer.com"]}}`:  "add: would make the lists 24 bytes long",
	} {
		_, err := patch(small, allowing("a.com"), body)
		assert.ErrorContains(t, err, want, body)
	}
	_, err := patch(extended(), network.Config{}, `{"add":{"allowOut":["203.0.113.7"]}}`)
	assert.ErrorContains(t, err, "add.allowOut: restricts nothing")
	_, err = extended().ParseUpdate([]byte(`{"patch":{}}`))
	assert.ErrorContains(t, err, "unknown field")
}

func TestAPatchKeepsAStoredRuleThatNoRequestCouldSet(t *testing.T) {
	before := allowing("a.com")
	before.Egress.Rules = map[string][]network.Rule{"*.com": {}}
	a, err := patch(extended(), before, removal(t, "a.com"))
	require.NoError(t, err)
	assert.Equal(t, []string{"*.com"}, slices.Collect(maps.Keys(a.Requested.Egress.Rules)))

	a, err = patch(extended(), before, `{"remove":{"rules":["*.com"]}}`)
	require.NoError(t, err)
	assert.Nil(t, a.Requested.Egress.Rules)
}

func TestTheManualsPatchAndExpiriesAreAdmitted(t *testing.T) {
	u, err := extended().ParsePreview([]byte(docs.Find(t, "docs/policy.md", "for 5m")))
	require.NoError(t, err)
	a, err := extended().Admit(network.Config{}, u, network.Config{}, noon)
	require.NoError(t, err)
	assert.Empty(t, a.Warnings)

	a, err = patch(extended(), allowing("api.example.com", "registry.npmjs.org"), docs.Find(t, "docs/policy.md", "X-Job"))
	require.NoError(t, err)
	assert.Empty(t, a.Warnings)
}

func TestPaddingCannotGrowAConfigWithoutBound(t *testing.T) {
	small, padding := extended(), strings.Repeat(" ", 60)
	small.MaxBodyBytes = 100
	for _, format := range []string{`{"add":{"denyOut":["192.0.2.%d%s"]}}`, `{"add":{"rules":{"GET https://a.com/%d%s":[]}}}`} {
		a, err := patch(small, allowing("a.com"), fmt.Sprintf(format, 1, padding))
		require.NoError(t, err)
		_, err = patch(small, a.Requested, fmt.Sprintf(format, 2, padding))
		assert.ErrorContains(t, err, "they can have 100", format)
	}
}

func TestAPatchsWarningNamesThePatchsField(t *testing.T) {
	a, err := patch(extended(), allowing("a.com"), `{"add":{"allowOut":["b.com until 2020-01-01T00:00:00Z"]}}`)
	require.NoError(t, err)
	require.Len(t, a.Warnings, 1)
	assert.Equal(t, "add.allowOut[0]", a.Warnings[0].Field)
}

func TestAPatchCanStateADenyAllThatWasSpelledOtherwise(t *testing.T) {
	a, err := patch(extended(), parse(t, `{"denyOut":["1.2.3.4/0"]}`), `{"add":{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"]}}`)
	require.NoError(t, err)
	assert.Equal(t, allowing("a.com"), a.Requested)
}
