package e2bhttp_test

import (
	"context"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// These tests check that no sandbox is open unless a request asked for that.

const (
	lockDown    = `{"allow_internet_access":false}`
	offlineBody = `{"templateID":"base","timeout":3600,"allow_internet_access":false}`
	someRules   = `"rules":{"api.example.org":[{"transform":{"headers":{"X-A":"b"}}}]}`
	unlisted    = `{"ip":"198.51.100.9","port":443}`
)

func (c client) allows(path, destination string) bool {
	c.t.Helper()
	return c.send("POST "+path+"/network/explain", destination).want(200).field("allowed") == "true"
}

// guestIsOpen asks the network that the Runtime has, and not the stored one.
func (c client) guestIsOpen(path string) bool {
	guest, _ := c.runtime.Guest(strings.TrimPrefix(path, "/sandboxes/"))
	policy, err := network.E2B().Compile(guest.Network)
	require.NoError(c.t, err)
	return policy.Route(network.Destination{Host: "unlisted.example", Protocol: network.ProtocolICMP}).Allowed
}

func (c client) statuses(path string) string {
	return c.send("GET "+path, "").text("networkStatus") + " " + c.send("POST "+path+"/network/explain", unlisted).text("networkStatus")
}

func (c client) reconcileLater() {
	time.Sleep(5 * time.Minute)
	_ = c.sandboxes.Reconcile(c.ctx) // it reports the Runtime's errors
}

func TestAPassingErrorOfANodeDoesNotUndoALockDown(t *testing.T) {
	for _, status := range []int{401, 403, 404, 408, 409, 429, 503} {
		synctest.Test(t, func(t *testing.T) {
			api := newAPI(t)
			path := api.create("")
			assert.Equal(t, "enforced enforced", api.statuses(path))
			api.during(sandboxtest.CallApplyNetwork, func() error { return &e2bhttp.Error{Status: status, Message: "from the node"} })
			assert.Equal(t, "network_not_applied", api.send("PUT "+path+"/network", lockDown).want(500).failure().Code, status)
			assert.Equal(t, "pending pending", api.statuses(path))
			assert.False(t, api.allows(path, unlisted))

			api.runtime.Before = nil
			api.reconcileLater()
			assert.False(t, api.guestIsOpen(path))
			assert.Equal(t, "enforced enforced", api.statuses(path))
		})
	}
}

func TestALockDownThatIsRefusedLaterLeavesTheSandboxClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(t)
		path := api.create("")
		api.during(sandboxtest.CallApplyNetwork, func() error { return errFault })
		api.send("PUT "+path+"/network", onlyPyPI).want(500)
		api.runtime.Before = func(_ context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
			if len(sb.Network.Egress.AllowOut) > 0 {
				return &e2bhttp.Error{Status: 400, Message: "this node has no gateway"}
			}
			return nil
		}
		api.reconcileLater()
		api.reconcileLater()
		assert.False(t, api.guestIsOpen(path))
		assert.False(t, api.allows(path, unlisted))
	})
}

func TestAnUpdateKeepsTheInternetOffUntilItSaysTrue(t *testing.T) {
	onBothHandlers(t, noLogs, offlineBody, func(t *testing.T, api networkAPI) {
		path := strings.TrimSuffix(api.path, "/network")
		for _, body := range []string{`{}`, `{"denyOut":["203.0.113.7"]}`, "{" + someRules + "}", `{"allowOut":["pypi.org"]}`} {
			api.send("PUT "+api.path, body).want(204)
			assert.False(t, api.guestIsOpen(path), body)
		}
		api.send("PUT "+api.path, `{"allow_internet_access":true}`).want(204)
		assert.True(t, api.guestIsOpen(path))
	})
}

func TestAnOmittedDenyOutOpensNothing(t *testing.T) {
	const oneAddress = `{"allowOut":["203.0.113.7"]}`
	assert.Contains(t, newAPI(t).send("POST /sandboxes", withNetwork(oneAddress)).want(400).failure().Message, "denyOut")
	onBothHandlers(t, noLogs, withNetwork(onlyPyPI), func(t *testing.T, api networkAPI) {
		path := strings.TrimSuffix(api.path, "/network")
		for _, body := range []string{"{" + someRules + "}", oneAddress} {
			assert.Equal(t, network.CodeNeedsDenyAll, api.send("PUT "+api.path, body).want(400).failure().Problems[0].Code)
			assert.False(t, api.guestIsOpen(path), body)
		}
		api.send("PUT "+api.path, `{}`).want(204)
		assert.True(t, api.guestIsOpen(path))
	})
}

func TestAnEmptyDenyOutSurvivesARoundTrip(t *testing.T) {
	const open = `{"allowOut":["203.0.113.7"],"denyOut":[]}`
	api := newAPI(t)
	created := api.send("POST /sandboxes", withNetwork(open)).want(201)
	assert.JSONEq(t, open, created.field("network"))
	path := "/sandboxes/" + created.text("sandboxID")
	api.send("PUT "+path+"/network", api.send("GET "+path, "").field("network")).want(204)
	assert.JSONEq(t, open, api.send("GET "+path, "").field("network"))
}

func TestTheOfficialSDKOpensNothingByOmission(t *testing.T) {
	for _, version := range sdktest.Versions() {
		api := newAPI(t)
		server := httptest.NewServer(api.handler)
		t.Cleanup(server.Close)
		ids := strings.Fields(sdktest.Run(t, version, "testdata/closed.cjs", server.URL, adminToken))
		require.Len(t, ids, 2)
		for _, id := range ids {
			assert.False(t, api.guestIsOpen("/sandboxes/"+id), version)
		}
	}
}

func TestACeilingThatLimitsNothingStartsNoSandbox(t *testing.T) {
	api := newAPI(t, func(s *setup) {
		s.sandboxes.Ceiling = func(context.Context, sandbox.Sandbox) (network.Config, error) {
			return network.Config{Egress: network.Egress{AllowOut: []string{"203.0.113.7"}}}, nil
		}
	})
	assert.GreaterOrEqual(t, api.send("POST /sandboxes", baseBody).Code, 500)
	assert.Empty(t, api.runtime.Guests())
}

func TestANameOpensADNSServerOnlyForDNS(t *testing.T) {
	plain, limited := newAPI(t), newAPI(t, withCeiling(&[]string{"pypi.org"}, nil))
	for path, api := range map[string]client{plain.create(withNetwork(onlyPyPI)): plain, limited.create(""): limited} {
		for _, traffic := range []string{`"port":443`, `"port":22`, `"port":4433,"protocol":"udp"`, `"protocol":"icmp"`} {
			assert.False(t, api.allows(path, `{"ip":"8.8.8.8",`+traffic+`}`), traffic)
		}
		assert.True(t, api.allows(path, `{"ip":"8.8.8.8","port":53,"protocol":"udp"}`))
	}
}

func TestNothingLeavesBesideAProxyOrThroughNAT64(t *testing.T) {
	api := newAPI(t)
	proxied := api.create(withNetwork(`{"egressProxy":{"address":"proxy.example.com:1080"}}`))
	assert.True(t, api.allows(proxied, unlisted))
	assert.False(t, api.allows(proxied, `{"ip":"198.51.100.9","port":443,"protocol":"udp"}`))
	assert.False(t, api.allows(proxied, `{"ip":"198.51.100.9","protocol":"icmp"}`))

	denying := api.create(withNetwork(`{"denyOut":["203.0.113.0/24"]}`))
	assert.False(t, api.allows(denying, `{"ip":"64:ff9b::203.0.113.7","port":443}`))
	assert.True(t, api.allows(denying, `{"ip":"64:ff9b::198.51.100.9","port":443}`))
}

func TestVolumesAndMCPNeedAHostThatHandlesThem(t *testing.T) {
	plain := newAPI(t)
	able := newAPI(t, func(s *setup) { s.sandboxes.SupportsVolumeMounts, s.sandboxes.SupportsMCP = true, true })
	for field, value := range map[string]string{"volumeMounts": `[{"name":"data","path":"/data"}]`, "mcp": `{"github":{}}`} {
		body := fmt.Sprintf(`{"templateID":"base",%q:%s}`, field, value)
		assert.Equal(t, field, plain.send("POST /sandboxes", body).want(400).failure().Problems[0].Field)
		able.send("POST /sandboxes", body).want(201)
	}
	plain.requireEmpty()
	plain.create(`{"templateID":"base","volumeMounts":[],"mcp":null}`)
}

func TestAHostThatSetsNoLimitsHasTheRecommendedOnes(t *testing.T) {
	admin := newAPI(t)
	admin.send("POST /sandboxes", `{"templateID":"base","timeout":2147483647}`).want(400)
	admin.send("POST /sandboxes", `{"templateID":"base","metadata":{"a":"`+strings.Repeat("x", 900_000)+`"}}`).want(400)
	for request, body := range map[string]string{"POST /sandboxes": baseBody, "POST /api-keys": `{"name":"x","teamName":"red"}`} {
		accepted := 0
		for accepted < 20_000 && admin.send(request, body).Code == 201 {
			accepted++
		}
		assert.Equal(t, network.CodeLimit, admin.send(request, body).want(400).failure().Problems[0].Code, accepted)
	}
}
