package network_test

import (
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

func allowing(entries ...string) network.Config {
	return network.Config{Egress: network.Egress{AllowOut: entries, DenyOut: []string{network.AllTraffic}}}
}

// offered returns the entries that the message about one entry says to write.
func offered(t testing.TB, err error) (entries []string) {
	_, advice, _ := strings.Cut(problems(t, err)[0].Message, "write ")
	if !strings.Contains(advice, "such as") && !strings.HasPrefix(advice, "a ") {
		for _, quoted := range regexp.MustCompile(`"(\\.|[^"\\])+"`).FindAllString(advice, -1) {
			entry, err := strconv.Unquote(quoted)
			require.NoError(t, err)
			entries = append(entries, entry)
		}
	}
	return entries
}

func TestAdviceGivesTheWholeFix(t *testing.T) {
	for entry, want := range map[string]string{
		"db.example.org:5432":               `has a port, but names hold only on ports 80 and 443 here`,
		"ssh://git.example.org":             `is a URL, but names hold only on ports 80 and 443 here`,
		"git@example.org:team/repo.git":     `names hold only on ports 80 and 443 here`,
		"https://a.com:8443/x":              `names hold only on ports 80 and 443 here`,
		"*.a.com:*":                         `names hold only on ports 80 and 443 here`,
		"203.0.113.7:22":                    `write "203.0.113.7", which covers every port`,
		"*-docker.example.org":              `write "*.example.org", which is wider`,
		"s3.*.amazonaws.com":                `write "*.amazonaws.com", which is wider`,
		"https://{region}.example.org:443/": `write "*.example.org", which is wider`,
		"*-docker.org":                      `list each name`,
		"*example.org":                      `write "*.example.org" for its subdomains, or "example.org"`,
		`- "https://*.a.com:443/*", # CDN`:  `write "*.a.com"`,
		"*://*.a.com/*":                     `write "*.a.com"`,
		`^api\.a\.com$`:                     `write "api.a.com"`,
		"a.com, https://b.com/":             `write "a.com", "b.com"`,
		"203.0.113.*":                       `write "203.0.113.0/24"`,
		"203.0.113.0/255.255.255.0":         `write "203.0.113.0/24"`,
		"203.0.113.4-203.0.113.9":           `"203.0.113.4/30", "203.0.113.8/31"`,
		"https://[2001:db8::1]/":            `write "2001:db8::1"`,
	} {
		assert.ErrorContains(t, network.E2B().Validate(allowing(entry)), want, entry)
	}
}

func TestEachOfferedEntryIsValidAndReachesWhatWasMeant(t *testing.T) {
	hosts := [][2]string{ // as written, and one destination that it means
		{"api.example.org", "api.example.org"}, {".example.org", "a.example.org"}, {"**.example.org", "a.b.example.org"},
		{"*-docker.example.org", "eu-docker.example.org"}, {"api.*.example.org", "api.eu.example.org"}, {"<id>.example.org", "x.example.org"},
		{"203.0.113.7", ""}, {"203.0.113.*", ""},
	}
	offers := 0
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 3))
		profile := network.Profile{Features: pick(r, network.E2B().Features, network.Features(r.Uint32()))}
		host := pick(r, hosts...)
		form := pick(r, [2]string{"%", "443"}, [2]string{"%:443", "443"}, [2]string{"http://%", "80"}, [2]string{"https://u:p@%/v1/x?q", "443"},
			[2]string{"%/v1/x", "443"}, [2]string{"%:5432", "5432"}, [2]string{"ssh://git@%/repo", "22"}, [2]string{"https://%:8443", "8443"})
		entry := strings.Replace(pick(r, "%", `"%"`, "- %", "%,", "'%', # why", "`%`"), "%", strings.Replace(form[0], "%", host[0], 1), 1)
		meant := to(host[1], "203.0.113.7:"+form[1])

		if err := profile.Validate(allowing(entry)); err != nil && offered(t, err) != nil {
			policy, err := profile.Compile(allowing(offered(t, err)...))
			require.NoError(t, err, entry)
			require.True(t, policy.Decide(meant).Allowed, "%s with %v", entry, profile.Features)
			offers++
		}
		if err := profile.Validate(network.Config{Egress: network.Egress{DenyOut: []string{entry}}}); err != nil && offered(t, err) != nil {
			policy, err := profile.Compile(network.Config{Egress: network.Egress{DenyOut: offered(t, err)}})
			require.NoError(t, err, entry)
			require.False(t, policy.Decide(meant).Allowed, entry)
		}
	}
	assert.Greater(t, offers, 1000)
}

func TestANameThatCannotBePublicGetsAWarning(t *testing.T) {
	for _, name := range []string{"localhost", "app.localhost", "host.docker.internal", "metadata.google.internal", "*.svc.cluster.local", "redis"} {
		if warnings := network.E2B().Warnings(allowing(name)); assert.Len(t, warnings, 1, name) {
			assert.Equal(t, network.CodeLocalName, warnings[0].Code)
		}
	}
	assert.Empty(t, network.E2B().Warnings(allowing("localhost.example.com", "*", "internal.example.com")))
}

func TestAdviceSaysWhenItAllowsMoreThanWasWritten(t *testing.T) {
	request := func(host, path string) network.Destination {
		d := to(host, "203.0.113.7:443")
		d.Method, d.Path = "GET", path
		return d
	}
	for entry, unwritten := range map[string]network.Destination{
		"0.0.0.0 ads.example.net":             request("ads.example.net", "/"),
		"127.0.0.1\tads.example.net # ads":    request("ads.example.net", "/"),
		"0.0.0.0, a.example.org":              request("b.example.org", "/"),
		"deny ads.example.net":                request("ads.example.net", "/"),
		"*.example.org except b.example.org":  request("b.example.org", "/"),
		"* .example.org":                      request("example.net", "/"),
		"code.example.org/acme/*":             request("code.example.org", "/other"),
		"code.example.org:443/acme/":          request("code.example.org", "/other"),
		"GET code.example.org/acme":           request("code.example.org", "/other"),
		"https://code.example.org/acme":       request("code.example.org", "/other"),
		"https://code.example.org/acme-*":     request("code.example.org", "/other"),
		"https://code.example.org/a/../b":     request("code.example.org", "/other"),
		"https://code.example.org/?repo=1":    request("code.example.org", "/other"),
		"https://code.example.org/a?repo=1":   request("code.example.org", "/a?repo=2"),
		"code.example.org/acme, example.net":  request("code.example.org", "/other"),
		"git@code.example.org:acme/app.git":   to("code.example.org", "203.0.113.7:22"),
		"code.example.org:443":                to("code.example.org", "203.0.113.7:80"),
		"https://203.0.113.7":                 to("", "203.0.113.7:22"),
		"https://*-docker.example.org/v2/app": request("www.example.org", "/v2/app"),
	} {
		for _, profile := range []network.Profile{network.E2B(), {Features: ^network.Features(0)}} {
			err := profile.Validate(allowing(entry))
			if err == nil || offered(t, err) == nil || strings.Contains(err.Error(), `", which `) {
				continue
			}
			policy, compileErr := profile.Compile(allowing(offered(t, err)...))
			require.NoError(t, compileErr, entry)
			assert.False(t, policy.Decide(unwritten).Allowed, err)
		}
	}
	everything := network.Profile{Features: ^network.Features(0)}
	assert.ErrorContains(t, everything.Validate(allowing("0.0.0.0 ads.example.net")), "hosts file")
	assert.ErrorContains(t, everything.Validate(allowing("code.example.org/acme/*")), `write "* https://code.example.org/acme/*"`)
}
