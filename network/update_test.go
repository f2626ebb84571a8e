package network_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

const (
	lock        = `{"allowOut":["api.example.org"],"denyOut":["0.0.0.0/0"]}`
	internetOff = `{"allow_internet_access":false}`
	onlyRules   = `{"rules":{"api.example.org":[{"transform":{"headers":{"X":"y"}}}]}}`
)

var noon = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

// put sends an update both ways that a host can, and requires the same result.
func put(t *testing.T, profile network.Profile, before network.Config, body string) (network.Config, error) {
	t.Helper()
	u, err := profile.ParseUpdate([]byte(body))
	require.NoError(t, err, body)
	replaced, err := before.Replace(u)
	admitted, admitErr := profile.Admit(before, u, network.Config{}, noon)
	require.Equal(t, err, admitErr, body)
	require.Equal(t, replaced, admitted.Requested, body)
	return replaced, err
}

func isOpen(t *testing.T, profile network.Profile, c network.Config) bool {
	t.Helper()
	policy, err := profile.Compile(c)
	require.NoError(t, err)
	return policy.Decide(to("", "198.51.100.1:22")).Allowed
}

func TestAnOmissionNeverOpensASandbox(t *testing.T) {
	const refused, closed, open = "refused", "closed", "open"
	implying := network.E2B()
	implying.NamesImplyDenyAll = true
	for _, c := range []struct{ before, body, want, wantIfImplied string }{
		{internetOff, `{}`, closed, closed},
		{internetOff, `{"denyOut":["203.0.113.7"]}`, closed, closed},
		{internetOff, onlyRules, closed, closed},
		{internetOff, `{"allowOut":["a.com"]}`, closed, closed},
		{internetOff, `{"allow_internet_access":null}`, closed, closed},
		{internetOff, `{"allow_internet_access":true}`, open, open},
		{lock, onlyRules, refused, refused},
		{lock, `{"allowOut":[]}`, refused, refused},
		{lock, `{"dnsServers":["1.1.1.1"],"denyOut":null}`, refused, refused},
		{lock, `{"egressProxy":{"address":"p.com:1"}}`, refused, refused},
		{lock, `{"allowPublicTraffic":true}`, refused, refused},
		{lock, `{"allowOut":["203.0.113.7"]}`, refused, closed},
		{lock, `{"allowOut":["a.com"]}`, refused, closed},
		{lock, `{"allowOut":["a.com"],"denyOut":[]}`, refused, closed},
		{lock, `{}`, open, open},
		{lock, `{"denyOut":[]}`, open, open},
		{lock, `{"allowOut":["203.0.113.7"],"denyOut":[]}`, open, open},
		{lock, `{"allow_internet_access":true}`, open, open},
		{`{"denyOut":["0.0.0.0/1"," 128.0.0.0/1"]}`, onlyRules, refused, refused},
		{`{"denyOut":["1.2.3.4/0"]}`, onlyRules, refused, refused},
		{`{"denyOut":["203.0.113.7"]}`, onlyRules, open, open},
		{`{"allowOut":["203.0.113.7"]}`, onlyRules, open, refused},
		{`{}`, `{"allowOut":["203.0.113.7"]}`, refused, closed},
	} {
		for i, profile := range []network.Profile{network.E2B(), implying} {
			got := closed
			if after, err := put(t, profile, parse(t, c.before), c.body); err != nil {
				got = refused
				assert.Equal(t, network.CodeNeedsDenyAll, problems(t, err)[0].Code)
				assert.ErrorContains(t, err, `"0.0.0.0/0"`)
			} else if isOpen(t, profile, after) {
				got = open
			}
			assert.Equal(t, []string{c.want, c.wantIfImplied}[i], got, "%s, then %s", c.before, c.body)
		}
	}
}

func TestAnAllowListAloneIsRefusedInACreateAndKeptWhenStored(t *testing.T) {
	_, err := network.E2B().ParseCreate([]byte(`{"network":{"allowOut":["203.0.113.7"]}}`))
	assert.ErrorContains(t, err, `network.allowOut: restricts nothing, because nothing is denied; add "0.0.0.0/0" to denyOut to deny all else, or send "denyOut": []`)

	stored := network.Config{Egress: network.Egress{AllowOut: []string{"203.0.113.7"}}}
	_, err = network.E2B().AdmitCreate(stored, network.Config{}, noon)
	assert.Equal(t, network.CodeNeedsDenyAll, problems(t, err)[0].Code)
	again, err := network.E2B().Readmit(stored, network.Config{}, noon)
	require.NoError(t, err)
	assert.Equal(t, stored, again.Enforced)
	assert.True(t, isOpen(t, network.E2B(), stored))
}

func TestAProxyPasswordIsKeptOnlyForTheSameLogin(t *testing.T) {
	before := parse(t, `{"egressProxy":{"address":"p.com:1080","username":"u","password":"old","tls":{"enabled":true}}}`)
	for proxy, want := range map[string]string{
		`"address":"p.com:1080","username":"u","tls":{"enabled":true}`:                      "old",
		`"address":"p.com:1080","username":"u","tls":{"enabled":true},"password":"new"`:     "new",
		`"address":"q.com:1080","username":"u","tls":{"enabled":true}`:                      "",
		`"address":"p.com:1081","username":"u","tls":{"enabled":true}`:                      "",
		`"address":"p.com:1080","username":"v","tls":{"enabled":true}`:                      "",
		`"address":"p.com:1080","tls":{"enabled":true}`:                                     "",
		`"address":"p.com:1080","username":"u"`:                                             "",
		`"address":"p.com:1080","username":"u","tls":{"enabled":true,"serverName":"q.com"}`: "",
	} {
		after, err := put(t, network.E2B(), before, `{"egressProxy":{`+proxy+`}}`)
		require.NoError(t, err)
		assert.Equal(t, want, after.Egress.Proxy.Password.Reveal(), proxy)
	}
}

func TestAProfileMakesAJSONRoundTrip(t *testing.T) {
	want := extended()
	want.MaxEntries, want.MaxBodyBytes, want.NamesImplyDenyAll, want.CaptureDNS = 5, 6, true, true
	want.Block, want.Unblock = []netip.Prefix{netip.MustParsePrefix("2001:db8::/32")}, []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}
	want.DefaultDNSServers, want.Presets = []netip.Addr{netip.MustParseAddr("10.0.0.2")}, map[string][]string{"own": {"a.com"}, "npm": nil}
	sent := want
	sent.Check = func(*network.Policy) []network.Problem { return nil }
	var got network.Profile
	require.NoError(t, json.Unmarshal([]byte(marshal(t, sent)), &got))
	assert.Equal(t, want, got)
}

func TestAProxyAddressWithALoginIsNotQuoted(t *testing.T) {
	for _, address := range []string{"p.com:1080@user:hunter2", "user:hunter2@p.com:1080", "user:hunter2", "p.com:1080 user hunter2", "p.com:1080,user,hunter2"} {
		_, err := network.E2B().ParseUpdate([]byte(`{"egressProxy":{"address":"` + address + `"}}`))
		require.Error(t, err, address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestARestrictedRuleStaysSoUnderAnotherSpellingOfItsKey(t *testing.T) {
	const body = `{"denyOut":[],"rules":{%q:[{"transform":{"headers":{"X":"${e2b.secrets.token}"}}}]}}`
	before := parse(t, fmt.Sprintf(body, "API.example.org."))
	before.Egress = before.Egress.Restricted()
	after, err := put(t, network.E2B(), before, fmt.Sprintf(body, "api.example.org"))
	require.NoError(t, err)
	assert.True(t, after.Egress.Rules["api.example.org"][0].Restricted)
}
