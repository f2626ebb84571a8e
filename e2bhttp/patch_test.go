package e2bhttp_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

func adding(entry string) string   { return fmt.Sprintf(`{"add":{"allowOut":[%q]}}`, entry) }
func removing(entry string) string { return fmt.Sprintf(`{"remove":{"allowOut":[%q]}}`, entry) }

func withExpiry(s *setup) { s.sandboxes.Profile.Features |= network.FeatureExpiry }

func TestAPatchChangesOnlyWhatItNames(t *testing.T) {
	logs := &connlog.Recorder{}
	onBothHandlers(t, func() connlog.Reader { return logs }, withNetwork(onlyPyPI), func(t *testing.T, api networkAPI) {
		path := strings.TrimSuffix(api.path, "/network")
		api.connect(logs, "cdn.example.net")
		changes := decoded[connlog.Changes](api.send("POST "+api.path+"/preview", adding("*.example.net")).want(200))
		assert.Equal(t, []string{"cdn.example.net"}, hostsOf(changes.NewlyAllowed))
		assert.Equal(t, []string{"pypi.org"}, api.guestNetwork(path).Egress.AllowOut)

		api.send("PATCH "+api.path, `{"add":{"allowOut":["*.example.net","a.example.net"]},"remove":{"allowOut":["PyPI.org."]}}`).want(204)
		warnings := api.send("PATCH "+api.path, removing("a.example.net")).want(204).Header().Values("Network-Warning")
		assert.Equal(t, []string{"still_allowed remove.allowOut[0]"}, warnings)
		failure := api.send("PATCH "+api.path, removing("a.example.net")).want(409).failure()
		assert.Equal(t, "still_allowed", failure.Code)
		assert.Contains(t, failure.Message, "*.example.net")

		for _, body := range []string{"", "{}", `{"add":{}}`, onlyPyPI, adding("https://a.example"), `{"add":{"allow_out":["a.example"]}}`} {
			api.send("PATCH "+api.path, body).want(400)
		}
		api.send("PUT "+api.path, adding("a.example")).want(400)
		api.stranger.send("PATCH "+api.path, adding("a.example")).want(404)
		assert.Equal(t, network.Egress{AllowOut: []string{"*.example.net"}, DenyOut: []string{network.AllTraffic}}, api.guestNetwork(path).Egress)
	})
}

func TestAPatchHonorsIfMatchAndWorksWhilePaused(t *testing.T) {
	api := newAPI(t)
	path := api.create(withNetwork(onlyPyPI))
	etag := api.send("GET "+path, "").Header().Get("Etag")
	api.send("POST "+path+"/pause", "").want(204)
	api.send("PATCH "+path+"/network", removing("pypi.org"), "If-Match", etag).want(204)
	api.send("PATCH "+path+"/network", adding("pypi.org"), "If-Match", etag).want(412)
	api.send("POST /v2"+path+"/connect", "").want(201)
	assert.True(t, api.guestNetwork(path).DeniesAll())
}

func TestRacingPatchesLoseNothing(t *testing.T) {
	api := newAPI(t)
	replicas, path := []client{api, api.replica()}, api.create(withNetwork(onlyPyPI))
	want := []string{"pypi.org"}
	var racers sync.WaitGroup
	for i := range 32 {
		entry := fmt.Sprintf("host%d.example", i)
		want = append(want, entry)
		racers.Go(func() { assert.Equal(t, 204, replicas[i%2].send("PATCH "+path+"/network", adding(entry)).Code) })
	}
	racers.Wait()
	assert.ElementsMatch(t, want, api.guestNetwork(path).Egress.AllowOut)
}

func TestAPatchMarksOnlyTheRulesThatARestrictedKeyAdds(t *testing.T) {
	full := newAPI(t).newKey("red")
	path := full.create(withNetwork(headerRule("api.example", "${e2b.secrets.token}")))
	full.keyWith(restricted).send("PATCH "+path+"/network", `{"add":`+headerRule("own.example", "${e2b.secrets.token}")+`}`).want(204)
	assert.True(t, full.ruleIsRestricted(path, "own.example"))
	assert.False(t, full.ruleIsRestricted(path, "api.example"))
}

// A host's Update may copy the fields of its argument, and a patch has none of them.
func TestANetworkHandlerTakesAPatchOnlyIfAsked(t *testing.T) {
	c := client{backend: newBackend(t), ctx: t.Context()}
	c.handler = &e2bhttp.NetworkHandler{Update: func(*http.Request, string, network.Update) error { panic("Update got a patch") }}
	assert.Equal(t, "PUT", c.send("PATCH /vms/a/network", adding("203.0.113.7")).want(405).Header().Get("Allow"))
}

func TestUpdateGetsTheVerdictAndWarningsOfWhatConfigReturns(t *testing.T) {
	updates := 0
	c := client{backend: newBackend(t), ctx: t.Context()}
	c.handler = &e2bhttp.NetworkHandler{
		Profile: network.E2B(),
		Update:  func(*http.Request, string, network.Update) error { updates++; return nil },
		Config: func(_ *http.Request, id string) (network.Config, error) {
			if id == "off" {
				return network.Config{AllowInternetAccess: new(bool)}, nil
			}
			return network.Config{Egress: network.Egress{DenyOut: []string{network.AllTraffic}}}, nil
		},
	}
	rule := headerRule("api.example", "a")
	c.send("PUT /vms/locked/network", rule).want(400)
	assert.Contains(t, c.send("PUT /vms/off/network", rule).want(204).Header().Get("Network-Warning"), "rule_unreachable")
	assert.Equal(t, 1, updates)
}

func TestANetworkHandlerNeverGuessesTheVerdictOfChange(t *testing.T) {
	ceiling := network.Config{Egress: network.Egress{AllowOut: []string{"pypi.org"}, DenyOut: []string{network.AllTraffic}}}
	admit := func(_ *http.Request, _ string, u network.Update) (network.Admission, error) {
		return network.E2B().Admit(network.Config{}, u, ceiling, time.Now())
	}
	handler := &e2bhttp.NetworkHandler{
		Profile: network.E2B(), Change: admit,
		Config: func(*http.Request, string) (network.Config, error) { return network.Config{}, nil },
	}
	c := client{backend: newBackend(t), ctx: t.Context()}
	c.handler = handler
	refusal := c.send("PUT /vms/a/network", allowOnly("a.example")).want(400).failure()
	c.send("POST /vms/a/network/preview", allowOnly("a.example")).want(501)

	handler.Preview = admit
	assert.Equal(t, refusal, c.send("POST /vms/a/network/preview", allowOnly("a.example")).want(400).failure())
	c.send("POST /vms/a/network/preview", allowOnly("pypi.org")).want(200)
}

func TestAnEntryExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		newAPI(t).send("POST /sandboxes", withNetwork(allowOnly("pypi.org for 5m"))).want(400)

		api := newAPI(t, withExpiry)
		created := api.send("POST /sandboxes", withNetwork(allowOnly("pypi.org for 5m"))).want(201)
		assert.JSONEq(t, allowOnly("pypi.org until 2000-01-01T00:05:00Z"), created.field("network"))
		path := "/sandboxes/" + created.text("sandboxID")
		time.Sleep(time.Minute)
		api.send("PATCH "+path+"/network", adding("a.example for 10m")).want(204)
		shown := api.send("GET "+path, "").field("network")

		time.Sleep(4 * time.Minute)
		left := allowOnly("a.example until 2000-01-01T00:11:00Z")
		assert.JSONEq(t, left, api.send("GET "+path, "").field("network"))
		assert.False(t, api.allows(path, `{"host":"pypi.org"}`))
		assert.Equal(t, "pending pending", api.statuses(path))
		require.NoError(t, api.sandboxes.Reconcile(t.Context()))
		assert.Equal(t, "enforced enforced", api.statuses(path))
		assert.Len(t, api.guestNetwork(path).Egress.AllowOut, 1)

		assert.Equal(t, []string{"expired allowOut[0]"}, api.send("PUT "+path+"/network", shown).want(204).Header().Values("Network-Warning"))
		assert.JSONEq(t, left, api.send("GET "+path, "").field("network"))
	})
}
