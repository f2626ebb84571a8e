package e2bhttptest_test

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// busyGuests gives every sandbox one allowed row and one denied row.
type busyGuests struct{}

func (busyGuests) ReadLog(ctx context.Context, id string) (connlog.Log, error) {
	var logs connlog.Recorder
	logs.Open(id).Record(network.Destination{Addr: netip.MustParseAddrPort("192.0.2.1:443")}, network.Decision{Allowed: true, Reason: network.ReasonDefault})
	logs.Open(id).Record(network.Destination{Addr: netip.MustParseAddrPort("203.0.113.200:443")}, network.Decision{Reason: network.ReasonDenyOut})
	return logs.ReadLog(ctx, id)
}

func withExtensions() network.Profile {
	profile := network.E2B()
	profile.Features |= network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets | network.FeatureExpiry
	return profile
}

func brokenExtensions() []brokenServer {
	asAdmin := func(x *exchange) { x.Header.Set("X-Api-Key", exampletest.AdminKey) }
	// widened stores a broader entry than GET shows.
	widened := func(entry, broader string) fault {
		return func(x *exchange) {
			x.body = strings.ReplaceAll(x.body, `["`+entry+`"]`, `["`+broader+`"]`)
			x.forward()
			x.responseBody = strings.ReplaceAll(x.responseBody, `["`+broader+`"]`, `["`+entry+`"]`)
		}
	}
	return []brokenServer{
		{"sends 404 for a route that it lacks", before(`/metrics$`, func(x *exchange) { x.URL.Path += "/unknown" }), "an unsupported route"},
		{"shows a foreign log", before(`/log$`, asAdmin), "another owner's"},
		{"previews for a foreign sandbox", before(`/preview$`, asAdmin), "another owner's"},
		{"sends null entries", inResponse(`/log$`, `\[.*\]`, "null"), "the log and"},
		{"omits a row's count", inResponse(`/log$`, `"count"`, `"n"`), "the log and"},
		{"ignores the outcome filter", before(`/log$`, func(x *exchange) { x.URL.RawQuery = "" }), "the log and"},
		{"streams rows without a count", inResponse(`/log$`, `(data: .*)"count"`, `$1"n"`), "a followed log"},
		{"previews a paused sandbox", status(`/preview$`, 409, 200), "preview agrees"},
		{"ignores If-Match in a preview", before(`/preview$`, func(x *exchange) { x.Header.Del("If-Match") }), "preview agrees"},
		{"never enforces a network", inResponse(`/explain$`, `"enforced"`, `"pending"`), "networkStatus"},
		{"takes an address with nothing denied", inRequest(writes, `"allowOut":\["203.0.113.7"\]\}`, `"denyOut":[]}`), "a body that would"},
		{"drops an empty denyOut", inResponse(get, `,"denyOut":\[\]`, ""), "an empty denyOut"},
		{"ignores a wrapped network", inRequest(create, `"networkPolicy":\{.*?\}`, `"gpu":1`), "a misspelled or"},
		{"opens every port of a DNS server", inRequest(`/explain$`, `"port":853`, `"port":53`), "a name opens"},
		{"lets UDP out beside a proxy", inRequest(`/explain$`, `,"protocol":"udp"`, ""), "a proxy lets"},
		{"takes a rule for all of .com", inRequest(writes, `"\*\.com"`, `"*.example.com"`), "a rule for a public"},
		{"shows header values to every key", before(`/connect$`, asAdmin), "a restricted key does"},
		{"names no domain", inResponse(create, `"domain"`, `"other"`), "the responses name"},
		{"patches a foreign sandbox", before(patch, asAdmin), "another owner's"},
		{"ignores removals", inRequest(patch, `,"remove":.*`, "}"), "PATCH adds"},
		{"loses one of the racing additions", inRequest(patch, `192\.0\.2\.3`, "192.0.2.1"), "concurrent PATCHes"},
		{"hides that a removal did nothing", status(patch, 409, 204), "a removal that"},
		{"forgets a patch while paused", inRequest(patch, `"remove":\{"allowOut"`, `"add":{"allowOut"`), "PATCH works on"},
		{"ignores an expiry", inRequest(put, ` for 1h`, ""), "an expiring entry"},
		{"keeps an entry that has expired", inRequest(put, ` until 1999`, " until 2120"), "an expiring entry"},
		{"suggests without a log", status(`/log$`, 200, 501), "the log and"},
		{"omits incomplete", inResponse(`/suggestion$`, `"incomplete"`, `"partial"`), "the log and"},
		{"applies a preview", after(`/preview$`, func(x *exchange) { x.sideRequest(http.MethodPut, "/network", x.body) }), "preview warns"},
		{"previews an invalid update", inRequest(`/preview$`, `"example.com"`, ""), "preview warns"},
		{"previews without warnings", inResponse(`/preview$`, `no_effect`, "other"), "preview warns"},
		{"sends another warning on PUT", after(put, func(x *exchange) { x.header.Set("Network-Warning", "other allowOut") }), "PUT returns warnings"},
		{"sends another warning on create", inResponse(create, `no_effect`, "other"), "create returns warnings"},
		{"ignores the protocol in explain", inRequest(`/explain$`, `,"protocol":"udp"`, ""), "a name alone"},
		{"opens every port of an entry", widened("203.0.113.7:8000-8100", "203.0.113.7"), "port entries"},
		{"takes a name and port that never match", widened("db.example.com:5432", "never.example.com"), "port entries"},
		{"opens every method of an entry", widened("GET,HEAD https://api.example.com/v1/*", "* https://api.example.com/v1/*"), "request entries"},
		{"rewrites a request entry", inRequest(put, `GET,HEAD`, "GET"), "request entries"},
		{"expands a preset in GET", inRequest(put, `"@pypi"`, `"pypi.org"`), "presets"},
		{"refuses a preset after storing it", after(put, func(x *exchange) {
			if strings.Contains(x.body, "@pypi") {
				x.status = 400
			}
		}), "presets"},
	}
}

func TestAServerWithoutTheNewRoutesFailsNoCheck(t *testing.T) {
	report := run(t, mustServer(t, before(`/network/\w+$`, func(x *exchange) { x.URL.Path += "/unknown" })).options())
	assert.Empty(t, named(report, e2bhttptest.Fail), "%s", report)
	assert.Len(t, named(report, e2bhttptest.NotSupported), 12, "%s", report)
}
