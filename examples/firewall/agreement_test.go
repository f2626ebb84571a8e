package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
)

// Set E2BNET_SEED to try other policies.
func TestExplainAndTheWireAgreeOnRandomPolicies(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	seed, _ := strconv.ParseUint(os.Getenv("E2BNET_SEED"), 10, 64)
	for i, filter := range []bool{false, true} {
		t.Run(fmt.Sprint("filter ", filter), func(t *testing.T) {
			f := newFixture(t, withFilter(filter), withDefaultDNS(t, gatewayDNSAddr))
			w, g := newWire(f), f.create(`{}`)
			random := generator{rand.New(rand.NewPCG(seed, uint64(i)))}
			verdicts := map[string]int{}
			for round := range 24 {
				proxy := round%2 == 1
				body := random.policy(proxy)
				f.update(g, body)
				var probes sync.WaitGroup
				for range 40 {
					kind := pick(random, trafficKinds)
					d := kind.destination(random)
					explained := f.explain(g, d)
					if kind.name == "DNS over TCP" && !isFilterVerdict(explained) { // port entries take a query as UDP
						explained = f.explain(g, network.Destination{Addr: d.Addr})
					}
					verdicts[fmt.Sprint(kind.name, proxy, explained.Allowed)]++
					probes.Go(func() {
						err := kind.send(w, probe{g, d, explained.Allowed})
						assert.Equal(t, explained.Allowed, err == nil, "%s to %+v\nexplain: %+v\nwire: %v\npolicy: %s", kind.name, d, explained, err, body)
					})
				}
				if probes.Wait(); t.Failed() {
					return
				}
			}
			require.Len(t, verdicts, 4*len(trafficKinds), "each kind of traffic was allowed and denied, with and without a proxy")
		})
	}
}

func isFilterVerdict(d network.Decision) bool {
	return d.Reason == network.ReasonDNSFilter || d.Allowed && (d.Entry == "*" || strings.Contains(d.Entry, "example."))
}

// trafficKinds are the kinds of traffic that each policy is tried with.
var trafficKinds = []struct {
	name        string
	destination func(generator) network.Destination
	send        func(*wire, probe) error
}{
	{"TCP", func(g generator) network.Destination { return g.unnamed(network.ProtocolTCP, 7, 22) }, (*wire).echoTCP},
	{"UDP", func(g generator) network.Destination { return g.unnamed(network.ProtocolUDP, 7, 80, 443) }, (*wire).echoUDP},
	{"web without a name", func(g generator) network.Destination { return g.unnamed(network.ProtocolTCP, 80, 443) }, (*wire).get},
	{"web with a name", func(g generator) network.Destination { return g.named(80, 443) }, (*wire).get},
	{"DNS over UDP", generator.query, func(w *wire, p probe) error { return w.lookUp(p, "udp") }},
	{"DNS over TCP", generator.query, func(w *wire, p probe) error { return w.lookUp(p, "tcp") }},
}

// site is a name with its one address.
type site struct{ name, addr string }

var (
	sites = []site{
		{"example.org", "203.0.113.1"}, {"a.example.org", "203.0.113.2"}, {"b.example.org", "2001:db8:1::3"},
		{"a.example.com", "203.0.113.130"}, {"b.example.com", "2001:db8:2::5"}, {"dns.example.com", tenantDNS},
	}
	resolvers = []string{tenantDNS, "198.51.100.54", gatewayDNSAddr}
	ranges    = []string{"203.0.113.0/24", "203.0.113.0/25", "203.0.113.2/31", "198.51.100.0/24", "198.51.100.52/31", "2001:db8::/33", "2001:db8:1::/48"}
)

// entryKinds are the kinds of entry in allowOut. Add each new kind here.
var entryKinds = []struct {
	needsDenyAll bool // and it is not valid in denyOut
	generate     func(generator) string
}{
	{false, generator.address},
	{false, func(g generator) string { return pick(g, ranges) }},
	{true, func(g generator) string { return pick(g, sites).name }},
	{true, generator.wildcard},
	{true, func(g generator) string {
		return pick(g, []string{g.address(), g.addressWithPorts(), pick(g, ranges), g.wildcard()}) + pick(g, []string{" for 1h", " for 2h"})
	}},
	{true, generator.addressWithPorts},
	{true, func(g generator) string { return pick(g, sites).name + pick(g, []string{":80", ":443"}) }},
	{true, func(g generator) string {
		return pick(g, []string{"GET", "POST", "*"}) + pick(g, []string{" http://", " https://"}) + pick(g, sites).name + pick(g, []string{"/*", "/v1/*"})
	}},
}

type generator struct{ *rand.Rand }

func pick[T any](g generator, from []T) T { return from[g.IntN(len(from))] }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g generator) address() string {
	if g.oneIn(4) {
		return pick(g, resolvers)
	}
	return pick(g, sites).addr
}

func (g generator) addressWithPorts() string {
	host := pick(g, append([]string{g.address(), g.address()}, ranges...))
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host + pick(g, []string{":7", ":22", ":7-80", ":443", ":53", ":7/udp", ":53-443/udp"})
}

func (g generator) wildcard() string {
	return pick(g, []string{"*.example.org", "*.example.com", "*.example.org", "*.example.com", "*"})
}

// policy returns the body of a valid update.
func (g generator) policy(proxy bool) string {
	var allow, deny []string
	denyAll := g.oneIn(4)
	for range g.IntN(5) {
		kind := pick(g, entryKinds)
		allow, denyAll = append(allow, kind.generate(g)), denyAll || kind.needsDenyAll
	}
	for range g.IntN(5) {
		if kind := pick(g, entryKinds); !kind.needsDenyAll {
			deny = append(deny, kind.generate(g))
		}
	}
	if denyAll {
		deny = append(deny, network.AllTraffic)
	}
	body := `{"allowOut":` + jsonList(allow) + `,"denyOut":` + jsonList(deny)
	body += fmt.Sprint(`,"allow_internet_access":`, !g.oneIn(6))
	if !g.oneIn(3) {
		var servers []string
		for _, i := range g.Perm(len(resolvers))[:g.IntN(len(resolvers))] {
			servers = append(servers, resolvers[i])
		}
		body += `,"dnsServers":` + jsonList(servers)
	}
	if g.oneIn(3) {
		body += "," + ruleFor(pick(g, []string{"a.example.org", "b.example.com", "*.example.org"}))
	}
	if proxy {
		body += `,"egressProxy":{"address":"` + socksIP + ":" + socksPort + `","username":"tenant","password":"password"}`
	}
	return body + "}"
}

func jsonList(entries []string) string {
	list, _ := json.Marshal(append([]string{}, entries...))
	return string(list)
}

func (g generator) unnamed(protocol network.Protocol, ports ...uint16) network.Destination {
	return network.Destination{Addr: netip.AddrPortFrom(netip.MustParseAddr(g.address()), pick(g, ports)), Protocol: protocol}
}

func (g generator) named(ports ...uint16) network.Destination {
	s := pick(g, sites)
	return network.Destination{
		Addr: netip.AddrPortFrom(netip.MustParseAddr(s.addr), pick(g, ports)), Host: s.name,
		Method: "GET", Path: pick(g, []string{"/", "/v1/items"}),
	}
}

func (g generator) query() network.Destination {
	server := netip.AddrPortFrom(netip.MustParseAddr(pick(g, resolvers)), 53)
	return network.Destination{Addr: server, Host: pick(g, sites).name, Protocol: network.ProtocolDNS}
}
