package e2bhttp_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
)

// withCeiling limits every sandbox to *allowed, and fails while that is nil.
func withCeiling(allowed *[]string, logs connlog.Reader) func(*setup) {
	return func(s *setup) {
		s.handler.Logs = logs
		s.sandboxes.Profile.Features |= network.FeaturePresets
		s.sandboxes.Ceiling = func(context.Context, sandbox.Sandbox) (network.Config, error) {
			if *allowed == nil {
				return network.Config{}, errFault
			}
			return network.Config{Egress: network.Egress{AllowOut: *allowed, DenyOut: []string{network.AllTraffic}}}, nil
		}
	}
}

func allowOnly(entries ...string) string {
	return `{"allowOut":["` + strings.Join(entries, `","`) + `"],"denyOut":["0.0.0.0/0"]}`
}

func TestGetShowsWhatWasWrittenAndWhatIsEnforced(t *testing.T) {
	api := newAPI(t, withCeiling(&[]string{"@pypi", "*.example"}, nil))
	open := api.send("GET "+api.create(""), "").want(200)
	assert.Empty(t, open.field("network"))
	assert.JSONEq(t, allowOnly("pypi.org", "files.pythonhosted.org", "*.example"), open.field("effectiveNetwork"))

	created := api.send("POST /sandboxes", withNetwork(allowOnly("@pypi"))).want(201)
	assert.JSONEq(t, allowOnly("@pypi"), created.field("network"))
	path := "/sandboxes/" + created.text("sandboxID")
	assert.JSONEq(t, allowOnly("@pypi"), api.send("GET "+path, "").field("network"))

	api.send("PUT "+path+"/network", `{"allow_internet_access":false}`).want(204)
	assert.JSONEq(t, `{"allowOut":[],"denyOut":["0.0.0.0/0"]}`, api.send("GET "+path, "").field("effectiveNetwork"))

	unlimited := newAPI(t)
	assert.Empty(t, unlimited.send("GET "+unlimited.create(""), "").field("effectiveNetwork"))
}

func TestAnEntryAboveTheCeilingGetsA400ThatShowsWhy(t *testing.T) {
	api := newAPI(t, withCeiling(&[]string{"a.example"}, nil))
	path, above := api.create("")+"/network", allowOnly("a.example", "*.example")
	for request, field := range map[string]string{
		"POST /sandboxes": "network.allowOut[1]", "PUT " + path: "allowOut[1]", "POST " + path + "/preview": "allowOut[1]",
	} {
		body := above
		if field != "allowOut[1]" {
			body = withNetwork(above)
		}
		refusal := api.send(request, body).want(400)
		assert.Equal(t, "above_ceiling", refusal.failure().Code, request)
		assert.Contains(t, refusal.failure().Message, field+`: "*.example" is above this sandbox's ceiling, which denies `, request)
	}
}

func TestExplainNamesTheCeilingOrTheOwnersEntry(t *testing.T) {
	api := newAPI(t, withCeiling(&[]string{"@pypi"}, nil))
	explain := func(path, host string) network.Decision {
		return decoded[network.Decision](api.send("POST "+path+"/network/explain", `{"host":"`+host+`"}`).want(200))
	}
	open, listed := api.create(""), api.create(withNetwork(allowOnly("@pypi")))
	assert.True(t, explain(open, "pypi.org").Allowed)
	assert.Equal(t, network.Decision{Reason: network.ReasonCeiling}, explain(open, "example.com"))
	assert.Equal(t, network.Decision{Allowed: true, Reason: network.ReasonAllowOut, Entry: "@pypi"}, explain(listed, "pypi.org"))
	assert.Equal(t, network.ReasonDenyOut, explain(listed, "example.com").Reason)
}

func TestTheCeilingsWarningsReachTheOwner(t *testing.T) {
	allowed := []string{"a.example", "b.example"}
	api := newAPI(t, withCeiling(&allowed, nil))
	created := decoded[wire.Connection](api.send("POST /sandboxes", withNetwork(`{"denyOut":["203.0.113.7"]}`)).want(201))
	require.Len(t, created.NetworkWarnings, 1)
	assert.Equal(t, "narrowed network.denyOut", wire.FormatWarning(created.NetworkWarnings[0]))

	path := api.create(withNetwork(allowOnly("a.example", "b.example"))) + "/network"
	allowed = []string{"a.example"}
	preview := decoded[connlog.Changes](api.send("POST "+path+"/preview", allowOnly("b.example")).want(200))
	require.Len(t, preview.Warnings, 1)
	assert.Equal(t, network.CodeAboveCeiling, preview.Warnings[0].Code)
	assert.Equal(t, []string{"above_ceiling allowOut[0]"}, api.send("PUT "+path, allowOnly("b.example")).want(204).Header().Values("Network-Warning"))
}

func TestTheLogSuggestionAndPreviewKnowTheCeiling(t *testing.T) {
	recorder, allowed := &connlog.Recorder{}, []string{"*.under.example"}
	api := newAPI(t, withCeiling(&allowed, recorder))
	path := api.create(withNetwork(`{"denyOut":["0.0.0.0/0"]}`))
	log := recorder.Open(strings.TrimPrefix(path, "/sandboxes/"))
	var under []string
	for i := range 30 {
		under = append(under, fmt.Sprintf("%02d.under.example", i))
		for _, host := range []string{under[i], fmt.Sprintf("%02d.above.example", i)} {
			log.Record(network.Destination{Addr: netip.MustParseAddrPort("203.0.113.7:443"), Host: host},
				network.Decision{Reason: network.ReasonDenyOut, Entry: network.AllTraffic})
		}
	}
	path += "/network"
	assert.Equal(t, under, decoded[connlog.Suggestion](api.send("GET "+path+"/suggestion", "").want(200)).Denied)
	assert.Len(t, decoded[connlog.Changes](api.send("POST "+path+"/preview", `{}`).want(200)).NewlyAllowed, len(under))

	api.send("PUT "+path, `{}`).want(204)
	for _, row := range decoded[connlog.Log](api.send("GET "+path+"/log", "").want(200)).Entries {
		assert.Equal(t, strings.Contains(row.Host, "above"), row.Reason == network.ReasonCeiling, row)
	}

	allowed = nil
	for _, request := range []string{"GET " + path + "/suggestion", "POST " + path + "/preview"} {
		assert.NotContains(t, api.send(request, allowOnly("new.example")).want(503).Body.String(), "db.internal")
	}
	api.send("POST /sandboxes", baseBody).want(503)
	api.send("GET "+path+"/log", "").want(200)
}
