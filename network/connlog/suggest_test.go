package connlog_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

const newEntries = network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets

func extended() network.Profile {
	return network.Profile{
		Features: network.E2B().Features | network.FeatureDNSFilter | newEntries,
		Presets:  map[string][]string{"docs": {"GET https://a.example.com/docs/*", "b.example.com:22"}},
	}
}

func only(entries ...string) network.Config {
	return network.Config{Egress: network.Egress{AllowOut: entries, DenyOut: []string{network.AllTraffic}}}
}

// run records a policy's verdicts on some traffic.
func run(policy *network.Policy, traffic []network.Destination) connlog.Log {
	var recorder connlog.Recorder
	for _, d := range traffic {
		recorder.Open("a").Record(d, policy.Route(d).Decision)
	}
	return recorder.Remove("a")
}

func TestSuggest(t *testing.T) {
	const web, ssh = "203.0.113.7:443", "203.0.113.7:22"
	type traffic = []network.Destination
	permitting := func(entries ...string) func(string) bool {
		return func(entry string) bool { return slices.Contains(entries, entry) }
	}
	for name, c := range map[string]struct {
		options          connlog.SuggestOptions
		traffic          traffic
		allowOut, denied []string
		incomplete       bool
	}{
		"a name replaces the wildcard, its lookup and the DNS server": {
			options:  connlog.SuggestOptions{Config: only("*")},
			traffic:  traffic{udp("8.8.8.8:53"), query("pypi.org"), tcp("pypi.org", web), tcp("pypi.org", "203.0.113.8:80"), query("idle.example")},
			allowOut: []string{"idle.example", "pypi.org"},
		},
		"a DNS server is listed if no name opens it": {
			traffic:  traffic{udp("8.8.8.8:53"), tcp("", ssh)},
			allowOut: []string{ssh, "8.8.8.8:53/udp"},
		},
		"a denied name makes its DNS server needless": {
			options: connlog.SuggestOptions{Config: only()},
			traffic: traffic{udp("8.8.8.8:53"), tcp("a.example", web)},
			denied:  []string{"a.example"},
		},
		"the lookup of a name on another port opens no web port": {
			options:  connlog.SuggestOptions{Config: only("*.example.com:22")},
			traffic:  traffic{query("a.example.com"), tcp("a.example.com", ssh), query("b.example.com")},
			allowOut: []string{"a.example.com:22", "b.example.com:22"},
		},
		"search domains and local names are left out": {
			options: connlog.SuggestOptions{Config: only("pypi.org")},
			traffic: traffic{
				query("pypi.org.corp.example"), query("pypi.org.lan"), query("pypi.org"), query("a.com.corp.example"), query("a.com"), query("a.com.au"),
				query("wpad"), query("metadata.google.internal"), query("7.113.0.203.in-addr.arpa"), query(""),
			},
			allowOut: []string{"pypi.org"}, denied: []string{"a.com", "a.com.au"},
		},
		"blocked addresses and a guest's wildcards are left out": {
			options: connlog.SuggestOptions{Config: only("pypi.org")},
			traffic: traffic{tcp("", "169.254.169.254:80"), query("in.example"), tcp("in.example", "10.0.0.1:443"), query("*.example"), tcp("*", web)},
			denied:  []string{web},
		},
		"request entries are not widened": {
			options: connlog.SuggestOptions{Config: only("GET https://*.example.com/v1/*", "POST https://a.example.com/up", "GET http://a.example.com/*", "@docs")},
			traffic: traffic{
				query("a.example.com"), tcp("a.example.com", web), request("DELETE", "a.example.com", web, "/v1/x"),
				request("GET", "a.example.com", web, "/*"), request("GET", "a.example.com", web, "/"+strings.Repeat("x", 1500)),
			},
			allowOut: []string{"GET https://a.example.com/docs/*", "GET https://a.example.com/v1/*", "POST https://a.example.com/up"},
			denied:   []string{"DELETE https://a.example.com/v1/x"},
		},
		"white space in an entry changes nothing": {
			options:  connlog.SuggestOptions{Config: only("\t@docs", "c.example:22\n", "GET\thttps://d.example/x", "e.example")},
			traffic:  traffic{tcp("a.example.com", web), query("c.example"), query("d.example"), query("e.example")},
			allowOut: []string{"GET\thttps://d.example/x", "GET https://a.example.com/docs/*", "c.example:22", "e.example"},
		},
		"the spelling of a host does not widen a request entry": {
			options:  connlog.SuggestOptions{Config: only("GET https://a.example/x")},
			traffic:  traffic{query("A.example."), tcp("A.example", web)},
			allowOut: []string{"GET https://a.example/x"},
		},
		"a request that no request entry can name gets its server": {
			options: connlog.SuggestOptions{Config: only()},
			traffic: traffic{request("GET", "", "203.0.113.7:80", "/"), request("GET", "a.example", "203.0.113.8:80", "/a*b")},
			denied:  []string{"203.0.113.7:80", "a.example"},
		},
		"that server's entry does not widen a request entry": {
			options: connlog.SuggestOptions{Config: only("GET https://a.example/x")},
			traffic: traffic{request("GET", "a.example", "203.0.113.8:80", "/a*b")},
			denied:  []string{"a.example:80"},
		},
		"the other web port does not widen a request entry": {
			options:  connlog.SuggestOptions{Config: only("GET https://*.example/x", "a.example:80")},
			traffic:  traffic{tcp("a.example", web), tcp("a.example", "203.0.113.7:80"), tcp("b.example", "203.0.113.7:80")},
			allowOut: []string{"GET https://a.example/x", "a.example:80"}, denied: []string{"b.example:80"},
		},
		"a request on another port is not widened": {
			options:  connlog.SuggestOptions{Config: only("GET https://a.example:8443/*")},
			traffic:  traffic{tcp("a.example", "203.0.113.7:8443"), request("PUT", "a.example", "203.0.113.7:8443", "/x")},
			allowOut: []string{"GET https://a.example:8443/*"}, denied: []string{"PUT https://a.example:8443/x"},
		},
		"a portable list has ports only beyond the web": {
			options:  connlog.SuggestOptions{Portable: true},
			traffic:  traffic{tcp("a.example", web), tcp("", "203.0.113.8:80"), tcp("", ssh)},
			allowOut: []string{ssh, "203.0.113.8", "a.example"},
		},
		"a portable list does not widen a request entry": {
			options:    connlog.SuggestOptions{Portable: true, Config: only("GET https://a.example/x")},
			traffic:    traffic{query("a.example"), tcp("a.example", web)},
			incomplete: true,
		},
		"entries stay under the ceiling": {
			options:  connlog.SuggestOptions{Config: only("*.example"), Permit: permitting("a.example:443", "203.0.113.8:443")},
			traffic:  traffic{tcp("a.example", web), tcp("b.example", "203.0.113.8:443"), tcp("c.example", web), tcp("d.example.com", web)},
			allowOut: []string{"203.0.113.8:443", "a.example:443"}, incomplete: true,
		},
		"a platform without names or IPv6 gets what it accepts": {
			options:  connlog.SuggestOptions{Profile: network.Profile{MaxEntries: 5}},
			traffic:  traffic{tcp("a.example", web), tcp("", "[2001:db8::1]:22")},
			allowOut: []string{"203.0.113.7"}, incomplete: true,
		},
		"the list fits the platform's limit": {
			options:  connlog.SuggestOptions{Profile: network.Profile{MaxEntries: 1}},
			traffic:  traffic{tcp("", web), tcp("", "203.0.113.8:443")},
			allowOut: []string{"203.0.113.7"}, incomplete: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.options.Profile.MaxEntries == 0 {
				c.options.Profile = extended()
			}
			policy, err := c.options.Profile.Compile(c.options.Config)
			require.NoError(t, err)
			want := connlog.Suggestion{AllowOut: append([]string{}, c.allowOut...), Denied: append([]string{}, c.denied...), Incomplete: c.incomplete}
			assert.Equal(t, want, connlog.Suggest(run(policy, c.traffic), c.options))
		})
	}
}

func TestFailuresCNAMETargetsAndTheGatewaysDenialsGetNoEntry(t *testing.T) {
	var recorder connlog.Recorder
	w := recorder.Open("a")
	w.Record(query("edge.example.net"), network.Decision{Allowed: true, Reason: connlog.ReasonCNAME, Entry: "a.example"})
	w.RecordFailure(query("a.example.corp.example"), connlog.ReasonNoSuchName, "*")
	for _, reason := range []network.Reason{"local", "limit", "rerouted", "request", network.ReasonNoPolicy} {
		w.Record(tcp("b.example", "203.0.113.7:443"), network.Decision{Reason: reason})
	}
	log := read(t, &recorder, "a")
	suggestion := connlog.Suggest(log, connlog.SuggestOptions{Profile: extended(), Config: only("*")})
	assert.Equal(t, connlog.Suggestion{AllowOut: []string{"a.example"}, Denied: []string{}}, suggestion)

	// This Profile does not say that the node filters DNS.
	policy, err := network.E2B().Compile(only("a.example", "b.example"))
	require.NoError(t, err)
	changes := connlog.Preview(policy, log)
	assert.Equal(t, []string{"a.example.corp.example"}, hosts(changes.NewlyDenied))
	assert.Empty(t, changes.NewlyAllowed)
}

func TestEmptyResultsHaveEmptyListsAndDroppedEventsMakeASuggestionIncomplete(t *testing.T) {
	log := connlog.Log{Dropped: 1}
	suggestion, err := json.Marshal(connlog.Suggest(log, connlog.SuggestOptions{}))
	require.NoError(t, err)
	assert.JSONEq(t, `{"allowOut": [], "denied": [], "incomplete": true}`, string(suggestion))
	changes, err := json.Marshal(connlog.Preview(nil, log))
	require.NoError(t, err)
	assert.JSONEq(t, `{"warnings": [], "newlyDenied": [], "newlyAllowed": []}`, string(changes))
}

func BenchmarkSuggest(b *testing.B) {
	var requests []string
	for i := range 10_000 {
		requests = append(requests, fmt.Sprint("GET https://*.example.com/", i))
	}
	for name, config := range map[string]network.Config{"reached": only("*"), "denied": only("a.example"), "requests": only(requests...)} {
		b.Run(name, func(b *testing.B) {
			policy, err := extended().Compile(config)
			require.NoError(b, err)
			var traffic []network.Destination
			for i := range 1024 {
				traffic = append(traffic, tcp(fmt.Sprint(i, ".example.com"), "203.0.113.7:443"))
			}
			log := run(policy, traffic)
			for b.Loop() {
				connlog.Suggest(log, connlog.SuggestOptions{Profile: extended(), Config: config})
			}
		})
	}
}

func TestAnEntryFromAnEarlierConfigIsSuggestedOnlyIfItIsValid(t *testing.T) {
	policy, err := extended().Compile(only("GET\thttps://a.example/x", "b.example"))
	require.NoError(t, err)
	suggestion := connlog.Suggest(run(policy, []network.Destination{query("a.example"), query("b.example")}), connlog.SuggestOptions{Profile: extended()})
	assert.Equal(t, connlog.Suggestion{AllowOut: []string{"b.example"}, Denied: []string{}, Incomplete: true}, suggestion)
}

func TestPreviewMarksARowAsUnknownIfANameCouldAllowIt(t *testing.T) {
	var recorder connlog.Recorder
	w := recorder.Open("a")
	for _, d := range []network.Destination{tcp("", "203.0.113.7:443"), tcp("", "203.0.113.7:22"), udp("203.0.113.7:443"), tcp("b.example", "203.0.113.8:443")} {
		w.Record(d, allow)
	}
	w.Record(tcp("", "10.0.0.1:443"), network.Decision{Reason: network.ReasonBlocked})
	policy, err := extended().Compile(only("a.example"))
	require.NoError(t, err)

	changes := connlog.Preview(policy, read(t, &recorder, "a"))
	assert.Equal(t, "[allowed tcp 203.0.113.7:443 (default) x1]", fmt.Sprint(changes.Unknown))
	assert.Len(t, changes.NewlyDenied, 3)
}

func TestADeniedConnectionIsSuggestedByTheNameThatWasLookedUp(t *testing.T) {
	var recorder connlog.Recorder
	w := recorder.Open("a")
	w.UseLookups(func(netip.Addr) string { return "db.example" })
	w.Record(tcp("", "203.0.113.11:5432"), deny)
	w.Record(tcp("", "203.0.113.11:443"), deny) // a client that sent no name
	w.Record(udp("203.0.113.11:123"), deny)

	suggestion := connlog.Suggest(read(t, &recorder, "a"), connlog.SuggestOptions{Profile: extended(), Config: only("db.example")})
	assert.Equal(t, []string{"203.0.113.11:123/udp", "203.0.113.11:443", "db.example:5432"}, suggestion.Denied)
}

func TestAnEntryThatExpiresIsSuggestedWithoutItsTime(t *testing.T) {
	profile, config := extended(), only("GET https://*.example.com/v1/* until 2100-01-02T03:04:05Z", "@docs until 2100-01-02T03:04:05Z")
	profile.Features |= network.FeatureExpiry
	policy, err := profile.Compile(config)
	require.NoError(t, err)
	log := run(policy, []network.Destination{tcp("c.example.com", "203.0.113.7:443"), query("b.example.com")})
	assert.Equal(t, []string{"GET https://b.example.com/v1/*", "GET https://c.example.com/v1/*", "b.example.com:22"},
		connlog.Suggest(log, connlog.SuggestOptions{Profile: profile, Config: config}).AllowOut)
}
