package network_test

import (
	"encoding/json"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/testkit/vectors"
	"github.com/e2bnet/e2bnet/network"
)

// An accepted body compiles, means to us what it means to encoding/json, and is
// accepted again when it is sent back.
func FuzzBody(f *testing.F) {
	f.Add([]byte(everyField))
	for _, row := range vectors.Validations(f) {
		f.Add([]byte(row.Body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		profile := network.E2B()
		if config, err := profile.ParseCreate(body); err != nil {
			require.NotEmpty(t, problems(t, err))
		} else {
			_, err := profile.Compile(config)
			require.NoError(t, err)
		}
		update, err := profile.ParseUpdate(body)
		if err != nil {
			require.NotEmpty(t, problems(t, err))
			return
		}
		var lenient network.Update
		require.NoError(t, json.Unmarshal(jsonscan.TrimBOM(body), &lenient))
		require.Equal(t, lenient.AllowOut, update.AllowOut)
		require.Equal(t, lenient.DenyOut, update.DenyOut)
		require.Equal(t, lenient.AllowInternetAccess, update.AllowInternetAccess)
		again, err := profile.ParseUpdate([]byte(marshal(t, update)))
		require.NoError(t, err)
		require.Equal(t, update, again)
	})
}

// An accepted entry allows something: no entry is accepted and then never matched.
func FuzzEntry(f *testing.F) {
	for _, seed := range []string{"*", "*.a.com", "A.com.", " bücher.example", "a。com", "1.2.3.4/24", "::ffff:1.2.3.4/120", "2001:db8::1", "https://a.com:1/x"} {
		f.Add(seed)
	}
	everywhere := []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	f.Fuzz(func(t *testing.T, entry string) {
		profile := network.Profile{Features: network.E2B().Features, Unblock: everywhere}
		policy, err := profile.Compile(network.Config{Egress: network.Egress{AllowOut: []string{entry}, DenyOut: []string{network.AllTraffic}}})
		if err != nil {
			require.Len(t, problems(t, err), 1)
			return
		}
		if names := policy.Names(); names != nil {
			host := strings.Replace(names[0], "*", "x", 1)
			require.Equal(t, host, network.NormalizeHost(host))
			require.Equal(t, entry, policy.Decide(to(host, "203.0.113.1:443")).Entry)
			return
		}
		require.NotEmpty(t, append(policy.IPv4().Allowed, policy.IPv6().Allowed...))
	})
}

// A port, request or preset is refused with advice that works, or else it keeps
// its meaning when Intersect writes it out again.
func FuzzExtendedEntry(f *testing.F) {
	for _, seed := range []string{"a.com:22", "[2001:db8::/32]:1-9/udp", "get,put https://*.a.com:8443/*/x%2f/*", "@pypi", "- 'ssh://a.com',", "https://a.com/{x}", "GET http://a.com/a*?b", "ut http://A"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, entry string) {
		profile := extended()
		profile.Features &^= network.FeatureExpiry // a ceiling cannot have it
		if err := profile.Validate(allowing(entry)); err != nil {
			require.Len(t, problems(t, err), 1)
			if !strings.ContainsAny(entry, `"\`) && !strings.Contains(entry, "write") {
				require.NoError(t, profile.Validate(allowing(offered(t, err)...)), "%v", err)
			}
			return
		}
		require.NoError(t, profile.CheckCeiling(allowing(entry), allowing(entry), network.Config{}))
		both, warnings, err := profile.Intersect(allowing(entry), allowing(entry))
		require.NoError(t, err)
		require.Empty(t, warnings)
		require.NoError(t, profile.CheckCeiling(allowing(entry), both, network.Config{}))
		require.NoError(t, profile.CheckCeiling(both, allowing(entry), network.Config{}))
	})
}

// An entry that a patch adds can be sent back, expires if it says so, and is gone once a patch removes it.
func FuzzPatchedEntry(f *testing.F) {
	for _, seed := range []string{"a.com for 5m", "@pypi until 2031-01-01T00:00:00.5+01:00", "get,for https://a.com/%2f/* FOR 1h", "[::/0]:53/udp", "1.2.3.4\u00a0for\t1s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, entry string) {
		admit := func(before network.Config, u network.Update) (network.Admission, error) {
			return extended().Admit(before, u, network.Config{}, noon)
		}
		added, err := admit(allowing(), network.Update{Patch: &network.Patch{Add: network.Additions{AllowOut: []string{entry}}}})
		if err != nil {
			require.NotEmpty(t, problems(t, err))
			return
		}
		again, err := admit(added.Requested, updateOf(added.Requested))
		require.NoError(t, err)
		require.Equal(t, added.Requested, again.Requested)

		next := added.Policy.NextExpiry()
		require.Equal(t, next, added.Requested.NextExpiry())
		require.Equal(t, next, added.Enforced.NextExpiry())
		if !next.IsZero() {
			require.Equal(t, allowing(), added.Requested.Expire(next))
			require.Equal(t, allowing(), added.Enforced.Expire(next))
		}
		removed, err := admit(added.Requested, network.Update{Patch: &network.Patch{Remove: network.Removals{AllowOut: []string{entry}}}})
		require.NoError(t, err)
		require.Equal(t, allowing(), removed.Requested)
	})
}

// A path that passes a prefix stays below it, however often it is decoded and cleaned.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/v1/a/b", "/v1/@s%2fn", "/v1/%2e%2e/x", "/v1/..;/x", `/v1/a\..\..`, "/v1/%252e."} {
		f.Add(seed)
	}
	policy := compileAllowing(f, "* https://a.com/v1/*")
	parameters := regexp.MustCompile(`;[^/]*`)
	f.Fuzz(func(t *testing.T, target string) {
		if !policy.Decide(request("GET", "a.com", target)).Allowed {
			return
		}
		reading, _, _ := strings.Cut(target, "?")
		for range 4 {
			cleaned := path.Clean(parameters.ReplaceAllString(strings.ReplaceAll(reading, `\`, "/"), ""))
			require.True(t, strings.HasPrefix(cleaned+"/", "/v1/"), "%q reads as %q", target, cleaned)
			if decoded, err := url.PathUnescape(reading); err == nil {
				reading = decoded
			}
		}
	})
}

// An accepted value expands to a valid one, and unchanged if it has no placeholder.
func FuzzPlaceholders(f *testing.F) {
	for _, seed := range []string{"Bearer ${e2b.secrets.a}", "${e2b.identity.tokens.A}${e2b.secrets.b}", "${e2b.${e2b.secrets.a}}", "${e2b.secrets.", "${x}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		rule := network.Rule{Transform: &network.Transform{Headers: map[string]network.Secret{"X": network.NewSecret(value)}}}
		policy, err := network.E2B().Compile(network.Config{Egress: network.Egress{Rules: map[string][]network.Rule{"a.com": {rule}}}})
		if err != nil {
			require.NotEmpty(t, problems(t, err))
			return
		}
		asked := 0
		headers, err := policy.RuleFor("a.com", nil, nil).Headers(func(network.Placeholder) (network.Secret, error) {
			asked++
			return network.NewSecret("#"), nil
		})
		require.NoError(t, err)
		expanded := headers["X"].Reveal()
		require.True(t, httpguts.ValidHeaderFieldValue(expanded))
		require.Equal(t, strings.Count(value, "${e2b.secrets.")+strings.Count(value, "${e2b.identity.tokens."), asked)
		require.Equal(t, asked == 0, expanded == value)
	})
}

// The intersection of two request entries allows only what both do, and loses nothing.
func FuzzPathIntersection(f *testing.F) {
	f.Add("/v1/*", "/*/a%2fb/*", "/v1/a%2Fb/c")
	f.Add("/*/*/x", "/a/;b/*", "/a/;b/x")
	f.Add("/*", "/a/", "/a/")
	f.Fuzz(func(t *testing.T, first, second, target string) {
		a, b := allowing("* https://a.com"+first), allowing("GET https://a.com"+second)
		both, _, err := extended().Intersect(a, b)
		if err != nil || len(first)+len(second) > 600 { // the result could be too long
			return
		}
		allows := func(c network.Config) bool {
			return compileAllowing(t, c.Egress.AllowOut...).Decide(request("GET", "a.com", target)).Allowed
		}
		require.Equal(t, allows(a) && allows(b), allows(both), "%q", both.Egress.AllowOut)
	})
}
