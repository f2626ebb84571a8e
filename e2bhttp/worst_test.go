package e2bhttp_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/bench"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// many joins n formats of the numbers i/256 and i%256.
func many(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i/256, i%256)
	}
	return strings.Join(items, ",")
}

// worstEntries has a form for each kind of entry, and for each way to make many collide.
var worstEntries = []struct{ name, format string }{
	{"addresses", "11.%d.%d.0/24"},
	{"IPv6", "2001:db8:%x:%x::1"},
	{"names", "a%d.b%d.example.com"},
	{"deepWildcards", "*.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.b%d.c%d.example"},
	{"unicode", "bücher-größe-übermäßig-%d-%d.example"},
	{"ports", "11.%d.%d.1:8000-8100"},
	{"nestedPorts", "11.0.0.0/8:1%02d-6%04d"},
	{"namePorts", "db.example.com:1%02d-6%04d"},
	{"requests", "GET,POST https://api.example.com/v%d/%d/*"},
	{"requestHosts", "GET https://*.a%d.b%d.example.com/v1/*"},
	{"expiring", "11.%d.%d.0/24 for 1%[1]d%03[2]ds"},
	{"invalid", "https://a%d..b%d"},
}

func withEveryFeature(s *setup) {
	s.sandboxes.Profile.Features |= network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets | network.FeatureExpiry
}

// BenchmarkWorstLists sends lists of the greatest length to each route that reads
// them, with no ceiling and with one of 1,000 entries. The log is full.
func BenchmarkWorstLists(b *testing.B) {
	for _, kind := range worstEntries {
		for _, limit := range []string{"noCeiling", "ceiling"} {
			b.Run(kind.name+"/"+limit, func(b *testing.B) {
				logs := &connlog.Recorder{}
				edits := []func(*setup){withEveryFeature, func(s *setup) { s.handler.Logs = logs }}
				if limit == "ceiling" {
					ceiling := strings.Split(many(333, "GET https://api.example.org/v%d/%d/*,12.%[1]d.%[2]d.0/24:443,a%[1]d-%[2]d.example.org"), ",")
					ceiling = append(ceiling, "11.0.0.0/8", "2001:db8::/32", "*.example", "*.example.com", "db.example.com:100-65535", "pypi.org")
					edits = append(edits, withCeiling(&ceiling, logs))
				}
				benchmarkRoutes(b, newAPI(b, edits...), logs, `"allowOut":[`+many(10_000, `"`+kind.format+`"`)+"]")
			})
		}
	}
}

// benchmarkRoutes reports the time of the slowest route.
func benchmarkRoutes(b *testing.B, api client, logs *connlog.Recorder, allowOut string) {
	path, update := api.create(withNetwork(onlyPyPI)), "{"+allowOut+`,"denyOut":["0.0.0.0/0",`+many(5000, `"11.%d.%d.128/25"`)+"]}"
	for i := range 2000 {
		d := network.Destination{Addr: netip.MustParseAddrPort("11.0.0.1:443"), Host: "api.example.com", Method: "GET", Path: fmt.Sprint("/other/", i)}
		if i%2 == 0 {
			d = network.Destination{Addr: d.Addr, Host: fmt.Sprintf("h%d.example.com", i)}
		}
		logs.Open(strings.TrimPrefix(path, "/sandboxes/")).Record(d, network.Decision{Reason: network.ReasonDenyOut})
	}
	steps := [][2]string{
		{"POST /sandboxes", withNetwork(update)}, {"PUT " + path + "/network", update}, {"POST " + path + "/network/preview", update},
		{"PUT " + path + "/network", update}, {"GET " + path, ""}, {"POST " + path + "/network/explain", unlisted},
		{"GET " + path + "/network/log", ""}, {"GET " + path + "/network/suggestion", ""},
		{"POST " + path + "/pause", ""}, {"POST /v2" + path + "/connect", ""},
		{"PATCH " + path + "/network", `{"add":{` + allowOut + "}}"},
		{"PATCH " + path + "/network", `{"remove":{` + allowOut + "}}"}, {"PATCH " + path + "/network", `{"remove":{` + allowOut + "}}"},
	}
	if status := reportSlowest(b, api, path, steps)[1]; !strings.Contains(b.Name(), "invalid") {
		require.Equal(b, 204, status, api.send(steps[1][0], update).Body.String())
	}
}

func reportSlowest(b *testing.B, api client, path string, steps [][2]string) (statuses []int) {
	contenders, statuses := make([]func(), len(steps)), make([]int, len(steps))
	for i, step := range steps {
		contenders[i] = func() { statuses[i] = api.send(step[0], step[1]).Code }
	}
	times := bench.Interleave(b, contenders...)
	slowest := slices.Index(times, slices.Max(times))
	require.Less(b, slices.Max(statuses), 500, statuses)
	require.NotContains(b, statuses, 413)
	route := strings.NewReplacer(path, "", " ", "_").Replace(steps[slowest][0])
	b.ReportMetric(times[slowest]/1e6, fmt.Sprintf("ms/%s_%d", route, statuses[slowest]))
	return statuses
}

// BenchmarkWorstJSON sends bodies of nearly the greatest size.
func BenchmarkWorstJSON(b *testing.B) {
	for _, c := range []struct{ name, members string }{
		{"unknownFields", many(70_000, `"f%d_%d":0`)},
		{"largeUnknownFields", many(250, `"f%d_%d":{`+many(300, `"g%d_%d":0`)+"}")},
		{"envVars", `"envVars":{` + many(70_000, `"f%d_%d":""`) + "}"},
		{"metadata", `"metadata":{` + many(70_000, `"f%d_%d":""`) + "}"},
		{"mistyped", `"metadata":{` + many(70_000, `"f%d_%d":0`) + "}"},
		{"repeats", strings.Repeat(`"timeout":60,`, 75_000) + `"secure":true`},
		{"nested", many(250, `"f%d_%d":`+strings.Repeat(`{"a":`, 600)+"0"+strings.Repeat("}", 600))},
		{"escapes", `"` + strings.Repeat(`\u00fc`, 170_000) + `":0`},
		{"rules", `"network":{"rules":{` + many(50_000, `"a%d.b%d.com":[]`) + "}}"},
		{"identities", `"iam":{"tokens":{` + many(70_000, `"t%d_%d":{}`) + "}}"},
	} {
		b.Run(c.name, func(b *testing.B) {
			api, body := newAPI(b), `{"templateID":"base",`+c.members+"}"
			path := api.create("")
			reportSlowest(b, api, path, [][2]string{
				{"POST /sandboxes", body}, {"POST " + path + "/timeout", body}, {"PUT " + path + "/network", body},
				{"PATCH " + path + "/network", body}, {"POST " + path + "/network/preview", body}, {"POST /api-keys", body},
			})
		})
	}
}
