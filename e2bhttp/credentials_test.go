package e2bhttp_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// These tests check that a credential reaches only the place that it was meant for.

const restricted = `"scope":"sandboxes"`

func headerRule(host, value string) string {
	return fmt.Sprintf(`{"rules":{%q:[{"transform":{"headers":{"Authorization":%q}}}]}}`, host, value)
}

func (c client) guestNetwork(path string) network.Config {
	guest, _ := c.runtime.Guest(strings.TrimPrefix(path, "/sandboxes/"))
	return guest.Network
}

func (c client) ruleIsRestricted(path, host string) bool {
	return c.guestNetwork(path).Egress.Rules[host][0].Restricted
}

func TestTheRulesOfARestrictedKeyAreMarked(t *testing.T) {
	full := newAPI(t).newKey("red")
	scoped, rule := full.keyWith(restricted), headerRule("own.example", "${e2b.secrets.token}")
	created, updated := scoped.create(withNetwork(rule)), full.create(withNetwork(rule))
	assert.True(t, full.ruleIsRestricted(created, "own.example"))
	assert.False(t, full.ruleIsRestricted(updated, "own.example"))
	scoped.send("PUT "+updated+"/network", rule).want(204)
	assert.True(t, full.ruleIsRestricted(updated, "own.example"))

	shown := full.send("GET "+updated, "").field("network")
	assert.JSONEq(t, rule, shown, "the mark is not on the wire")
	full.send("PUT "+updated+"/network", shown).want(204)
	assert.True(t, full.ruleIsRestricted(updated, "own.example"), "a full key that sends it back does not adopt it")
	scoped.send("PUT "+updated+"/network", strings.Replace(rule, `"transform"`, `"restricted":false,"transform"`, 1)).want(400)
}

func TestARestrictedKeySeesNoHeaderValueOfAnotherKey(t *testing.T) {
	full := newAPI(t).newKey("red")
	scoped, otherScoped := full.keyWith(restricted), full.keyWith(restricted)
	rule, hidden := headerRule("api.example", "Bearer HIDDEN"), headerRule("api.example", network.Redacted)
	body := withNetwork(rule)
	overwritten := scoped.create("")
	full.send("PUT "+overwritten+"/network", rule).want(204)
	replayed := "/sandboxes/" + full.send("POST /sandboxes", baseBody, "Idempotency-Key", "job").want(201).text("sandboxID")
	full.send("PUT "+replayed+"/network", rule).want(204)
	assert.JSONEq(t, hidden, scoped.send("POST /sandboxes", baseBody, "Idempotency-Key", "job").want(201).field("network"))

	for _, path := range []string{full.create(body), otherScoped.create(body), overwritten} {
		for _, request := range []string{"GET " + path, "POST " + path + "/connect", "POST /v2" + path + "/connect", "POST " + path + "/resume"} {
			full.send("POST "+path+"/pause", "")
			r := scoped.send(request, `{"timeout":3600}`)
			assert.JSONEq(t, hidden, r.field("network"), request)
			assert.NotContains(t, r.Body.String(), "HIDDEN")
		}
		assert.Contains(t, scoped.send("PUT "+path+"/network", hidden).want(400).failure().Message, network.Redacted)
		assert.JSONEq(t, rule, full.send("GET "+path, "").field("network"))
	}
	assert.JSONEq(t, rule, scoped.send("GET "+scoped.create(body), "").field("network"), "its own rule on its own sandbox")
}

func TestARestrictedKeySeesOnlyTheRulesThatItWrote(t *testing.T) {
	full := newAPI(t).newKey("red")
	scoped, otherScoped := full.keyWith(restricted), full.keyWith(restricted)
	own, hidden := headerRule("api.example", "${e2b.secrets.token}"), headerRule("api.example", network.Redacted)
	theirs := headerRule("api.example", "${e2b.secrets.token} HIDDEN")
	for _, writer := range []client{otherScoped, full} {
		for method, body := range map[string]string{"PUT ": theirs, "PATCH ": `{"add":` + theirs + `}`} {
			path := scoped.create(withNetwork(own))
			writer.send(method+path+"/network", body).want(204)
			assert.JSONEq(t, hidden, scoped.send("GET "+path, "").field("network"), method)
			assert.JSONEq(t, theirs, writer.send("GET "+path, "").field("network"), method)
		}
	}
	scoped.send("PUT "+scoped.create("")+"/network", strings.Replace(own, `"transform"`, `"author":"a","transform"`, 1)).want(400)
}

func TestASecretStaysBoundToItsHosts(t *testing.T) {
	api := newAPI(t, func(s *setup) { s.handler.Secrets = secretkit.New(secret.Options{}) })
	api.send("POST /secrets", `{"name":"token","value":"a","metadata":{"e2bnet.hosts":"api.example.org"}}`).want(201)
	rotated := api.send("POST /secrets/token", `{"value":"b","metadata":{"rotated":"today"}}`).want(200)
	assert.JSONEq(t, `{"e2bnet.hosts":"api.example.org","rotated":"today"}`, rotated.field("metadata"))
	for _, metadata := range []string{`{"hosts":"api.example.org"}`, `{"e2b.hosts":"api.example.org"}`, `{"e2bnet.hosts":"*.com"}`, `{"e2bnet.hosts":"*.co.uk"}`} {
		api.send("POST /secrets", `{"name":"other","value":"a","metadata":`+metadata+`}`).want(400)
	}
}

func TestARuleThatWouldSendTheWrongTextOrSendItAnywhereGets400(t *testing.T) {
	api := newAPI(t)
	put := "PUT " + api.create("") + "/network"
	for _, rule := range []string{
		headerRule("api.example", "${e2b.secret.token}"), headerRule("api.example", "${E2B.secrets.token}"), headerRule("api.example", "$e2b.secrets.token"),
		headerRule("*.com", "a"), headerRule("*.co.uk", "a"),
	} {
		api.send("POST /sandboxes", withNetwork(rule)).want(400)
		api.send(put, rule).want(400)
	}
	api.send(put, headerRule("*.googleapis.com", "${HOME} ${e2b.other.value}")).want(204)
}

func TestAProxysPasswordSurvivesARoundTripToTheSameProxyOnly(t *testing.T) {
	const proxy = `{"egressProxy":{"address":"proxy.example.com:1080","username":"user","password":"HIDDEN"}}`
	api := newAPI(t)
	for change, want := range map[[2]string]string{
		{"", ""}: "HIDDEN", {"proxy.example", "other.example"}: "", {`"user"`, `"other"`}: "", {`"user"`, `"user","tls":{"enabled":true}`}: "",
	} {
		path := api.create(withNetwork(proxy))
		api.send("PUT "+path+"/network", strings.Replace(api.send("GET "+path, "").field("network"), change[0], change[1], 1)).want(204)
		assert.Equal(t, want, api.guestNetwork(path).Egress.Proxy.Password.Reveal(), change)
	}
}

func TestAReusedIdempotencyKeyGetsANewTrafficToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(t)
		create := func() response {
			return api.send("POST /v2/sandboxes", withNetwork(`{"allowPublicTraffic":false}`), "Idempotency-Key", "job").want(201)
		}
		first := create()
		path, token := "/sandboxes/"+first.text("sandboxID"), first.text("trafficAccessToken")
		require.NotEmpty(t, token)
		assert.Equal(t, token, create().text("trafficAccessToken"))
		assert.Equal(t, token, api.send("POST /v2"+path+"/connect", "").want(200).text("trafficAccessToken"))
		assert.JSONEq(t, `{"allowPublicTraffic":false}`, api.send("GET "+path, "").field("network"))

		api.send("DELETE "+path, "").want(204)
		time.Sleep(time.Hour)
		require.NoError(t, api.sandboxes.Reconcile(t.Context()))
		assert.NotEqual(t, token, create().text("trafficAccessToken"))
	})
}

func TestARestrictedKeySendsAnIdentityTokenOnlyToItsAudience(t *testing.T) {
	full := newAPI(t, func(s *setup) { s.sandboxes.Profile.Features |= network.FeatureRequests }).newKey("red")
	scoped := full.keyWith(restricted)
	const token = "Bearer ${e2b.identity.tokens.vault}"
	create := func(audience, settings string) string {
		return fmt.Sprintf(`{"templateID":"base","iam":{"tokens":{"vault":{"audience":%q,"tokenType":"JWT-SVID"}}},"network":%s}`, audience, settings)
	}
	for _, audience := range []string{"vault.example.com", "https://Vault.example.com:8200/v1"} {
		path := full.create(create(audience, headerRule("own.example", token))) // a full key may choose any server
		for _, key := range []string{"own.example", "*.example.com", "GET https://own.example/vault.example.com"} {
			rule := headerRule(key, token)
			refusal := scoped.send("POST /sandboxes", create(audience, rule)).want(400).failure().Problems[0]
			assert.Equal(t, fmt.Sprintf("network.rules[%q]", key), refusal.Field)
			assert.Contains(t, refusal.Message, audience)
			scoped.send("PUT "+path+"/network", rule).want(400)
			scoped.send("POST "+path+"/network/preview", rule).want(400)
			scoped.send("PATCH "+path+"/network", `{"add":`+rule+`}`).want(400)
		}
		assert.False(t, full.ruleIsRestricted(path, "own.example"), "nothing has changed")
		for _, key := range []string{"VAULT.example.com.", "GET https://vault.example.com/v1/*"} {
			scoped.create(create(audience, headerRule(key, token)))
			scoped.send("PATCH "+path+"/network", `{"add":`+headerRule(key, token)+`}`).want(204)
		}
	}
	scoped.send("POST /sandboxes", create("an audience that is no host", headerRule("*.example.com", token))).want(400)
}
