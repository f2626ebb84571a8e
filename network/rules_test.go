package network_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

func withRule(key, value string) network.Egress {
	headers := map[string]network.Secret{"X-Key": network.NewSecret(value)}
	return network.Egress{Rules: map[string][]network.Rule{key: {{Transform: &network.Transform{Headers: headers}}}}}
}

// sendRule returns the error of a PUT, after checking that a stored rule still compiles.
func sendRule(t *testing.T, key, value string) error {
	_, err := network.E2B().Compile(network.Config{Egress: withRule(key, value)})
	require.NoError(t, err)
	body, err := json.Marshal(withRule(key, value))
	require.NoError(t, err)
	_, err = network.E2B().ParseUpdate(body)
	return err
}

func TestANewRuleCannotCoverAPublicSuffix(t *testing.T) {
	for _, key := range []string{"*.com", "*.CO.uk.", "*.com.au", "*.ck", "*.kawasaki.jp", "*.рф"} {
		assert.ErrorContains(t, sendRule(t, key, "v"), "anyone who registers a name", key)
	}
	for _, key := range []string{"*.googleapis.com", "*.example.co.uk", "*.s3.amazonaws.com", "*.amazonaws.com", "*.internal", "gov.uk"} {
		assert.NoError(t, sendRule(t, key, "v"), key)
	}
}

func TestANewValueCannotHaveAMisspelledPlaceholderOrAHiddenValue(t *testing.T) {
	for want, values := range map[string][]string{
		"${e2b.secrets.NAME}": {
			"${e2b.secret.token}", "${E2B.secrets.token}", "Bearer $e2b.secrets.token", "{e2b.secrets.token}", "${{ e2b.secrets.token }}",
			"${ e2b.secrets.token}", "${e2b.secrets:token}", "${e2b_secrets_token}", "${e2b.secerts.token}", "${e2b.secrets}", "$(e2b.secrets.token)",
			"${e2bnet.secrets.token}", "${secrets.token}", "${{ secrets.token }}", "e2b.secrets.token", "${e2b.secrets.a} ${e2b.Secrets.token}",
			"${e2bsecrets.token}", "${e2b,secrets.token}", "${e2b secrets token}", "${e2b.secretstoken}", "${e2b.\u200bsecrets.token}",
			"${e2.secrets.token}", "${e3b.secrets.token}", "${2eb.secrets.token}",
		},
		"${e2b.identity.tokens.NAME}": {"${e2b.identity.token.aws}", "${e2b.identity.aws}", "${e2b.tokens.aws}", "${identity.tokens.aws}", "${e2b.identities.tokens.aws}"},
		"stands for a hidden value":   {network.Redacted, fmt.Sprint("Bearer ", network.NewSecret("token"))},
	} {
		for _, value := range values {
			err := sendRule(t, "a.com", value)
			require.ErrorContains(t, err, want, value)
			assert.NotContains(t, err.Error(), "token}", "the value is not quoted")
		}
	}
	for _, value := range []string{
		"${HOME}", "${e2b.other.value}", "${E2B_API_KEY}", "${SECRET_KEY}", "e2b_secret_123", "my-e2b-secret", "secret.value", `{"secret":"e2b"}`,
		"https://e2b.dev/secrets", "${E2E_SECRET}", "${vault.secrets.token}", "${e2b.secrets.token}", "${e2b.identity.tokens.aws}",
	} {
		assert.NoError(t, sendRule(t, "a.com", value), value)
	}
}

func TestARestrictedRuleStaysRestrictedUntilItsSecretsAreRemoved(t *testing.T) {
	isRestricted := func(c network.Config) (restricted bool) {
		stored, err := json.Marshal(c)
		require.NoError(t, err)
		var onNode network.Config
		require.NoError(t, json.Unmarshal(stored, &onNode))
		policy, err := network.E2B().Compile(onNode)
		require.NoError(t, err)
		_, err = policy.RuleFor("a.com", nil, nil).Headers(func(p network.Placeholder) (network.Secret, error) {
			restricted = p.Restricted
			return network.Secret{}, nil
		})
		require.NoError(t, err)
		return restricted
	}
	written := withRule("a.com", "${e2b.secrets.token}")
	before := network.Config{Egress: written.Restricted()}
	assert.True(t, isRestricted(before))
	assert.False(t, isRestricted(network.Config{Egress: written}))
	for value, want := range map[string]bool{"${e2b.secrets.token}": true, "Bearer ${e2b.secrets.Token}": true, "${e2b.secrets.other}": false} {
		next, err := before.Replace(network.Update{Egress: withRule("a.com", value)})
		require.NoError(t, err)
		assert.Equal(t, want, isRestricted(next), value)
	}
	_, err := network.E2B().ParseUpdate([]byte(`{"rules":{"a.com":[{"restricted":false}]}}`))
	assert.ErrorContains(t, err, "unknown field")
}

func TestSlogGetsNoSecretFromAnyContainerAndRecordsLoseNone(t *testing.T) {
	config := network.Config{Egress: withRule("a.com", "MARKER")}
	var deep any = config
	for range 30 {
		deep = []any{deep}
	}
	for _, value := range []any{
		[]network.Config{config}, config.Egress.Rules, map[string]network.Secret{"TOKEN": network.NewSecret("MARKER")},
		&struct{ Network network.Config }{config}, deep,
	} {
		var log bytes.Buffer
		slog.New(slog.NewJSONHandler(&log, nil)).With("early", value).Info("", "late", value)
		assert.NotContains(t, log.String(), "MARKER")
		assert.Contains(t, log.String(), network.Redacted)
		record, err := json.Marshal(value)
		require.NoError(t, err)
		assert.Contains(t, string(record), "MARKER")
	}
}

func ruleProfile() network.Profile {
	return network.Profile{Features: network.E2B().Features | network.FeatureRequests}
}

func TestTheMostSpecificRuleThatSurelyMatchesWins(t *testing.T) {
	keys := []string{
		"*.example.com", "POST https://*.example.com/acme/site/push", "git.example.com", "* https://git.example.com/acme/*",
		"GET,POST https://git.example.com/acme/*", "POST https://git.example.com/acme/*", "* https://git.example.com/acme/*/push",
		"* https://git.example.com/acme/site/*", "GET https://api.example.com/v1",
	}
	rules := map[string][]network.Rule{"* https://git.example.com/admin/*": {}}
	for _, key := range keys {
		rules[key] = withRule(key, key).Rules[key]
	}
	policy, err := ruleProfile().Compile(network.Config{Egress: network.Egress{Rules: rules}})
	require.NoError(t, err)
	assert.NotZero(t, policy.Needs()&network.FeatureRequests)
	for request, want := range map[string]string{
		"git POST /acme/site/push":       keys[7],
		"git POST /acme/app/push":        keys[6],
		"git POST /acme/app":             keys[5],
		"git GET /acme/app":              keys[4],
		"git POST,PUT /acme/app":         keys[3],
		"git POST /other/app":            keys[2],
		"git POST /acme/app,/other/app":  keys[2],
		"git POST /%61cme/app":           keys[2],
		"git POST /acmeco/app":           keys[2],
		"git GET /admin":                 "",
		"git GET //%41dmin;a/users":      "",
		"git GET /other,/admin/users":    "",
		"git POST /acme/../admin/users":  "",
		"api GET /v1":                    keys[8],
		"api GET /v1/":                   keys[0],
		"api POST /acme/site/push":       keys[1],
		"api POST /acme/site/../../push": keys[0],
	} {
		parts := strings.Fields(request)
		headers, err := policy.RuleFor(parts[0]+".example.com", strings.Split(parts[1], ","), strings.Split(parts[2], ",")).Headers(nil)
		require.NoError(t, err)
		assert.Equal(t, want, headers["X-Key"].Reveal(), request)
	}
}

func TestAKeyThatIsARequestEntryIsChecked(t *testing.T) {
	const key = "GET,POST https://a.com/x/*"
	policy, err := ruleProfile().Compile(network.Config{Egress: withRule(key, "v")})
	require.NoError(t, err)
	assert.True(t, policy.Route(network.Destination{Addr: netip.MustParseAddrPort("203.0.113.7:443"), Host: "a.com"}).TLS)
	require.Error(t, network.E2B().Validate(network.Config{Egress: withRule(key, "v")}))

	for other, want := range map[string]string{
		"post,get https://A.com./x/*":  "matches the same requests",
		"GET http://a.com/x":           `write "GET https://a.com/x"`,
		"GET https://a.com:8443/x":     `write "GET https://a.com/x"`,
		"GET https://*/x":              "every server",
		"GET https://a.com/x*":         "only whole segments",
		"GET https://*.co.uk/x":        "anyone who registers",
		"GET https://user:pw@a.com/x/": "has credentials",
	} {
		body, err := json.Marshal(network.Egress{Rules: map[string][]network.Rule{key: {}, other: {}}})
		require.NoError(t, err)
		_, err = ruleProfile().ParseUpdate(body)
		assert.ErrorContains(t, err, want, other)
	}
}

func expand(t *testing.T, value, secret string) (string, error) {
	policy, err := network.E2B().Compile(network.Config{Egress: withRule("a.com", value)})
	require.NoError(t, err)
	headers, err := policy.RuleFor("a.com", nil, nil).Headers(func(network.Placeholder) (network.Secret, error) { return network.NewSecret(secret), nil })
	return headers["X-Key"].Reveal(), err
}

func TestBasicIsEncodedOnce(t *testing.T) {
	for _, c := range []struct{ value, secret, want string }{
		{"Basic user:${e2b.secrets.a}", "pass", "Basic dXNlcjpwYXNz"},
		{"basic  ${e2b.secrets.a}", "user:pass", "basic dXNlcjpwYXNz"},
		{"Basic ${e2b.secrets.a}", "dXNlcjpwYXNz", "Basic dXNlcjpwYXNz"},
		{"Bearer user:${e2b.secrets.a}", "pass", "Bearer user:pass"},
		{"Basic plan: monthly", "", "Basic plan: monthly"},
	} {
		got, err := expand(t, c.value, c.secret)
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}

func TestExpandedHeadersHaveALimit(t *testing.T) {
	secret := strings.Repeat("s", 8<<10)
	got, err := expand(t, strings.Repeat("${e2b.secrets.a}", 8), secret)
	require.NoError(t, err)
	assert.Len(t, got, 64<<10)
	for _, value := range []string{strings.Repeat("${e2b.secrets.a}", 127), "Basic u:" + strings.Repeat("${e2b.secrets.a}", 7)} {
		_, err = expand(t, value, secret)
		assert.ErrorIs(t, err, network.ErrHeadersTooLarge)
	}
}
