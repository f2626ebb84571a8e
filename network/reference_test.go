package network_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// sample is an entry of allowOut with its meaning, which is built beside the
// text and never parsed from it.
type sample struct {
	text   string
	allows func(network.Destination) bool
}

var (
	sampleAddrs = strings.Fields("203.0.113.7 203.0.113.8 203.0.113.200 198.51.100.1 8.8.8.8 1.1.1.1 10.0.0.2 2001:db8::7 2001:db9::1")
	sampleHosts = strings.Fields("a.com b.a.com c.b.a.com b.com pypi.org")
	samplePorts = []uint16{22, 53, 80, 443, 444, 8000, 8443}
	samplePaths = strings.Fields("/ /v1 /v1/ /v1/x /v1/x/y /v1/x/y/z /v2/x /x/x /v1/../x")
)

func isTCP(d network.Destination) bool { return d.Protocol == network.ProtocolTCP }

func randomSample(r *rand.Rand) sample {
	host := pick(r, "a.com", "b.a.com", "*.a.com", "*.b.a.com", "b.com", "*")
	named := func(d network.Destination) bool { return isTCP(d) && d.Host != "" && matches([]string{host}, d.Host) }
	cidr := pick(r, "203.0.113.7", "203.0.113.0/25", "203.0.0.0/8", "8.8.8.8", "0.0.0.0/0", "0.0.0.0/1", "2001:db8::7", "2001:db8::/32")
	prefixes, _ := readEntries([]string{cidr})
	first := pick(r, samplePorts...)
	last := pick(r, first, first, first+400)
	onPorts := func(d network.Destination) bool { return first <= d.Addr.Port() && d.Addr.Port() <= last }
	web := func(d network.Destination) bool { return d.Addr.Port() == 80 || d.Addr.Port() == 443 }
	switch r.IntN(7) {
	case 0:
		return sample{cidr, func(d network.Destination) bool { return contains(prefixes, d.Addr.Addr()) }}
	case 1:
		return sample{host, func(d network.Destination) bool { return named(d) && web(d) }}
	case 2:
		return sample{fmt.Sprintf("%s:%d-%d", host, first, last), func(d network.Destination) bool { return named(d) && onPorts(d) }}
	case 3:
		protocol := pick(r, network.ProtocolTCP, network.ProtocolUDP)
		if strings.Contains(cidr, ":") {
			cidr = "[" + cidr + "]"
		}
		return sample{fmt.Sprintf("%s:%d-%d/%s", cidr, first, last, protocol), func(d network.Destination) bool {
			return d.Protocol == protocol && contains(prefixes, d.Addr.Addr()) && onPorts(d)
		}}
	case 4:
		return sample{"@pypi", func(d network.Destination) bool { return isTCP(d) && d.Host == "pypi.org" && web(d) }}
	}
	methods, port := pick(r, "*", "GET", "GET,POST", "PUT"), pick[uint16](r, 80, 443, 443, 8443)
	path := pick(r, [2]string{"/*", `/.*`}, [2]string{"/v1/*", `/v1(/.*)?`}, [2]string{"/*/x", `/[^/]+/x`}, [2]string{"/v1/*/*", `/v1/[^/]+(/.*)?`}, [2]string{"/v1/x", `/v1/x`})
	pattern := regexp.MustCompile("^" + path[1] + "$")
	scheme := map[bool]string{true: "http", false: "https"}[port == 80]
	return sample{fmt.Sprintf("%s %s://%s:%d%s", methods, scheme, host, port, path[0]), func(d network.Destination) bool {
		return named(d) && d.Addr.Port() == port && (d.Method == "" ||
			(methods == "*" || strings.Contains(methods, d.Method)) && pattern.MatchString(d.Path) && !strings.Contains(d.Path, ".."))
	}}
}

func randomDestination(r *rand.Rand) network.Destination {
	d := network.Destination{
		Addr:     netip.AddrPortFrom(netip.MustParseAddr(pick(r, sampleAddrs...)), pick(r, samplePorts...)),
		Host:     pick(r, "", pick(r, sampleHosts...), pick(r, sampleHosts...)),
		Protocol: pick(r, network.ProtocolTCP, network.ProtocolTCP, network.ProtocolTCP, network.ProtocolUDP, network.ProtocolICMP),
	}
	if isTCP(d) && r.IntN(2) == 0 {
		d.Method, d.Path = pick(r, "GET", "POST", "PUT"), pick(r, samplePaths...)
	}
	return d
}

func TestDecideEqualsTheReferenceOnPortsRequestsAndPresets(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 4))
		config := allowing()
		config.Egress.DNSServers = []string{}
		var samples []sample
		for range 1 + r.IntN(6) {
			samples = append(samples, randomSample(r))
			config.Egress.AllowOut = append(config.Egress.AllowOut, samples[len(samples)-1].text)
		}
		policy, err := extended().Compile(config)
		require.NoError(t, err)
		blocked, openings, wholeRanges := newLinear(network.Config{}).blocked, policy.Openings(), slices.Concat(policy.IPv4().Allowed, policy.IPv6().Allowed)
		for range 200 {
			d := randomDestination(r)
			want := !contains(blocked, d.Addr.Addr()) && slices.ContainsFunc(samples, func(s sample) bool { return s.allows(d) })
			require.Equal(t, want, policy.Decide(d).Allowed, "%q to %+v", config.Egress.AllowOut, d)
			verdicts[want]++

			holds := func(r network.Range) bool { return contains(r.Prefixes(), d.Addr.Addr()) }
			if d.Host == "" && seed%8 == 0 {
				require.Equal(t, want, slices.ContainsFunc(wholeRanges, holds) || slices.ContainsFunc(openings, func(o network.Opening) bool {
					return o.Protocol == d.Protocol && o.Ports.First <= d.Addr.Port() && d.Addr.Port() <= o.Ports.Last && holds(o.Range)
				}), "the data of %q differs for %+v", config.Egress.AllowOut, d)
			}
		}
	}
	require.Greater(t, min(verdicts[true], verdicts[false]), 5000)
}
