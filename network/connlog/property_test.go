package connlog_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// world makes configs and traffic from a few names and addresses, so that they often meet.
type world struct {
	*rand.Rand
	profile network.Profile
}

func pick[T comparable](w world, choices ...T) T { return choices[w.IntN(len(choices))] }

func newWorld(seed uint64) world {
	w := world{Rand: rand.New(rand.NewPCG(seed, 0)), profile: network.E2B()}
	w.profile.Features |= pick(w, 0, network.FeatureDNSFilter) | pick(w, 0, network.FeaturePorts, newEntries, newEntries)
	if w.profile.Features&network.FeaturePresets != 0 {
		w.profile.Presets = extended().Presets
	}
	if w.IntN(4) == 0 {
		w.profile.DefaultDNSServers = []netip.Addr{netip.MustParseAddr("10.0.0.2")}
	}
	return w
}

func (w world) config() network.Config {
	config := only()
	if w.IntN(5) == 0 {
		config.Egress.DenyOut = []string{pick(w, "203.0.113.0/24", "8.8.8.8")}
	}
	if w.IntN(4) == 0 {
		config.Egress.DNSServers = []string{"1.1.1.1"}
	}
	for range w.IntN(6) {
		next := config.Clone()
		next.Egress.AllowOut = append(next.Egress.AllowOut, pick(w,
			"*", "*.example.com", "A.example.com.", "pypi.org", "203.0.113.0/24", "2001:db8::/32", "8.8.8.8", "@pypi", "@docs",
			"*.example.com:22", "b.example.com:443", "198.51.100.0/24:20-80", "198.51.100.1:53/udp",
			"GET https://*.example.com/v1/*", "POST https://a.example.com/up", "* http://b.example.com/*/x", "GET https://a.example.com:8443/v1/*",
		))
		if w.profile.Validate(next) == nil {
			config = next
		}
	}
	return config
}

// traffic returns what an enforcer of policy could report.
func (w world) traffic(policy *network.Policy) (traffic []network.Destination) {
	for range 1 + w.IntN(25) {
		addr := netip.MustParseAddr(pick(w, "203.0.113.7", "203.0.113.8", "198.51.100.1", "2001:db8::1", "8.8.8.8", "1.1.1.1", "10.0.0.2"))
		d := network.Destination{
			Addr:     netip.AddrPortFrom(addr, pick[uint16](w, 22, 53, 80, 443, 443, 8443)),
			Protocol: pick(w, network.ProtocolTCP, network.ProtocolTCP, network.ProtocolTCP, network.ProtocolUDP, network.ProtocolICMP, network.ProtocolDNS),
		}
		name := pick(w, "a.example.com", "b.example.com", "pypi.org", "other.example.net")
		switch d.Protocol {
		case network.ProtocolICMP:
			d.Addr = netip.AddrPortFrom(addr, 0)
		case network.ProtocolDNS:
			if policy.Needs()&network.FeatureDNSFilter == 0 {
				continue
			}
			d.Addr, d.Host = netip.AddrPortFrom(policy.DNSServers()[0], 53), name
		case network.ProtocolTCP:
			d.Host = pick(w, name, name, "")
		}
		traffic = append(traffic, d)
		if policy.Route(d).Inspect {
			d.Method, d.Path = pick(w, "GET", "POST"), pick(w, "/v1/x", "/up", "/docs/a", "/")
			traffic = append(traffic, d)
		}
	}
	return traffic
}

func (w world) compile(t *testing.T, config network.Config) *network.Policy {
	policy, err := w.profile.Compile(config)
	require.NoError(t, err)
	return policy
}

const seeds = 500

func TestASuggestionAllowsWhatWasReachedAndOpensWhatWasDenied(t *testing.T) {
	for seed := range uint64(seeds) {
		w := newWorld(seed)
		config := w.config()
		before := w.compile(t, config)
		traffic := w.traffic(before)
		suggestion := connlog.Suggest(run(before, traffic), connlog.SuggestOptions{Profile: w.profile, Config: config})
		about := fmt.Sprintf("seed %d: %q gave %+v", seed, config.Egress.AllowOut, suggestion)
		require.False(t, suggestion.Incomplete, about)

		all := slices.Concat(suggestion.AllowOut, suggestion.Denied)
		for _, entry := range all {
			require.NotRegexp(t, `(^|://)\*(\.|:|$)|^@`, entry, about)
		}
		narrow, wide := only(suggestion.AllowOut...), only(all...)
		narrow.Egress.DNSServers, wide.Egress.DNSServers = config.Egress.DNSServers, config.Egress.DNSServers
		after, opened := w.compile(t, narrow), w.compile(t, wide)
		for _, d := range traffic {
			was := before.Route(d)
			require.True(t, !was.Allowed || after.Route(d).Allowed, "%s, which denies %+v", about, d)
			isBlocked := was.Reason == network.ReasonBlocked || d.Protocol == network.ProtocolDNS && slices.ContainsFunc(traffic, func(other network.Destination) bool {
				return other.Host == d.Host && before.Route(other).Reason == network.ReasonBlocked
			})
			require.True(t, isBlocked || opened.Route(d).Allowed, "%s, which does not open %+v", about, d)
			// A server that was reached by address had no limit on its requests.
			byAddress := slices.ContainsFunc(traffic, func(other network.Destination) bool {
				return other.Host == d.Host && other.Protocol == network.ProtocolTCP && before.Decide(network.Destination{Addr: other.Addr}).Allowed
			})
			if r := after.Route(d); !was.Allowed && d.Method != "" && !byAddress {
				require.False(t, r.Allowed && r.Resolve, "%s, which allows %+v", about, d)
			}
		}
	}
}

func TestAPortableSuggestionForWebTrafficIsValidOnE2B(t *testing.T) {
	for seed := range uint64(seeds) {
		w := newWorld(seed)
		config := w.config()
		policy := w.compile(t, config)
		traffic := slices.DeleteFunc(w.traffic(policy), func(d network.Destination) bool {
			return d.Protocol != network.ProtocolDNS && (d.Protocol != network.ProtocolTCP || d.Addr.Port() != 80 && d.Addr.Port() != 443)
		})
		suggestion := connlog.Suggest(run(policy, traffic), connlog.SuggestOptions{Profile: w.profile, Config: config, Portable: true})
		require.NoError(t, network.E2B().Validate(only(slices.Concat(suggestion.AllowOut, suggestion.Denied)...)), "seed %d", seed)
	}
}

func TestAPreviewHasExactlyTheRowsWhoseVerdictChanges(t *testing.T) {
	changed := 0
	for seed := range uint64(seeds) {
		w := newWorld(seed)
		before, after := w.compile(t, w.config()), w.compile(t, w.config())
		// The log has no row for an allowed request.
		traffic := slices.DeleteFunc(w.traffic(before), func(d network.Destination) bool { return d.Method != "" && before.Route(d).Allowed })
		want, got := map[network.Destination]bool{}, map[network.Destination]bool{}
		for _, d := range traffic {
			if allowed := after.Route(d).Allowed; allowed != before.Route(d).Allowed {
				want[d] = allowed
			}
		}
		changes := connlog.Preview(after, run(before, traffic))
		for _, row := range changes.NewlyDenied {
			got[row.Destination()] = false
		}
		for _, row := range changes.NewlyAllowed {
			got[row.Destination()] = true
		}
		for _, row := range changes.Unknown {
			require.Empty(t, row.Host)
			require.False(t, after.Route(row.Destination()).Allowed)
			delete(want, row.Destination())
		}
		require.Equal(t, want, got, "seed %d", seed)
		changed += len(want)
	}
	require.Greater(t, changed, seeds)
}
