package kubepolicy_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/vectors"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

var kinds = []kubepolicy.Kind{kubepolicy.NetworkPolicy, kubepolicy.TrafficPolicy}

var options = kubepolicy.Options{Name: "abc", PodLabels: map[string]string{"sandbox": "abc"}}

func render(t *testing.T, kind kubepolicy.Kind, profile network.Profile, config network.Config) (*network.Policy, evaluator) {
	t.Helper()
	policy, err := profile.Compile(config)
	require.NoError(t, err)
	object, err := kind.Render(policy, options)
	require.NoError(t, err)
	return policy, newEvaluator(t, object)
}

// anchors make random ranges overlap each other and the important boundaries.
var anchors = strings.Fields(`0.0.0.0 9.255.255.255 10.96.0.10 169.254.169.254 203.0.113.7 255.255.255.255
	:: ::fffe:0:1 ::1:0:0:0 2001:db8::1 fe80::1 ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff`)

func randomPrefix(random *rand.Rand) netip.Prefix {
	for {
		raw := netip.MustParseAddr(anchors[random.IntN(len(anchors))]).AsSlice()
		for range random.IntN(3) {
			raw[random.IntN(len(raw))] ^= 1 << random.IntN(8)
		}
		addr, _ := netip.AddrFromSlice(raw)
		bits := []int{addr.BitLen(), addr.BitLen() * 3 / 4, random.IntN(addr.BitLen() + 1)}[random.IntN(3)]
		if !addr.Is4In6() {
			return netip.PrefixFrom(addr, bits).Masked()
		}
	}
}

func randomList(random *rand.Rand, most int) (list []string) {
	for range random.IntN(most + 1) {
		list = append(list, randomPrefix(random).String())
	}
	return list
}

func randomPolicy(random *rand.Rand, kind kubepolicy.Kind) (network.Profile, network.Config) {
	profile, most := kind.Profile(), []int{1, 4, 50}[random.IntN(3)]
	if random.IntN(4) == 0 {
		profile.Unblock = []netip.Prefix{randomPrefix(random)}
	}
	if random.IntN(4) == 0 {
		profile.Block = []netip.Prefix{randomPrefix(random)}
	}
	if random.IntN(3) == 0 {
		profile.DefaultDNSServers = []netip.Addr{netip.MustParseAddr("10.96.0.10"), netip.MustParseAddr("203.0.113.7")}
	}
	config := network.Config{Egress: network.Egress{AllowOut: randomList(random, most), DenyOut: randomList(random, most)}}
	switch random.IntN(5) {
	case 0:
		config.AllowInternetAccess = new(bool)
	case 1:
		config.Egress.DenyOut = append(config.Egress.DenyOut, network.AllTraffic)
	default:
		return profile, config
	}
	profile.Features |= network.FeaturePorts | network.FeatureNamePorts
	for range random.IntN(3) {
		prefix := randomPrefix(random)
		config.Egress.AllowOut = append(config.Egress.AllowOut, prefix.String()+[]string{":22", ":20-80", ":53/udp"}[random.IntN(3)])
	}
	if kind == kubepolicy.TrafficPolicy {
		config.Egress.AllowOut = append(config.Egress.AllowOut, [][]string{nil, {"n0.example.com:22"}, {"db.example.com:20-80", "db.example.com:22"}}[random.IntN(3)]...)
		for i := range random.IntN(most + 2) {
			config.Egress.AllowOut = append(config.Egress.AllowOut, fmt.Sprintf("N%d.example.com.", i))
		}
		config.Egress.DNSServers = [][]string{nil, {}, {"198.51.100.53", "10.96.0.10"}}[random.IntN(3)]
	}
	return profile, config
}

// edges returns each address at which the object or the policy can change its
// verdict. Two verdicts that agree on all of these agree everywhere.
func edges(policy *network.Policy, e evaluator) []netip.Addr {
	addrs := []netip.Addr{netip.MustParseAddr("::1:0:0:0")} // the first after the IPv4-mapped ones
	for _, ranges := range []network.Ranges{policy.IPv4(), policy.IPv6()} {
		for _, r := range slices.Concat(ranges.Allowed, ranges.Denied, ranges.Blocked) {
			addrs = append(addrs, r.First, r.Last.Next())
		}
	}
	for _, o := range policy.Openings() {
		addrs = append(addrs, o.First, o.Last.Next())
	}
	for _, c := range e.cidrs() {
		raw := slices.Clone(c.IP)
		first, _ := netip.AddrFromSlice(raw)
		for i := range raw {
			raw[i] |= ^c.Mask[i]
		}
		last, _ := netip.AddrFromSlice(raw)
		addrs = append(addrs, first, last.Next())
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.DeleteFunc(slices.Compact(addrs), func(a netip.Addr) bool { return !a.IsValid() })
}

var services = []packet{
	{port: port{"TCP", 443}, name: "n0.example.com"},
	{port: port{"TCP", 80}, name: "n21.example.com"},
	{port: port{"TCP", 443}, name: "sub.n0.example.com"},
	{port: port{"TCP", 22}, name: "n0.example.com"},
	{port: port{"UDP", 443}, name: "n0.example.com"},
	{port: port{"TCP", 80}, name: "db.example.com"},
	{port: port{"TCP", 443}, name: "db.example.com"},
}

// probesFor returns packets to addr, for each service that the policy may treat differently.
func probesFor(policy *network.Policy, addr netip.Addr) []packet {
	probes := slices.Clone(services)
	if len(policy.NamePorts()) == 0 {
		probes = probes[:1]
	}
	for _, o := range policy.Openings() {
		if addr.Compare(o.First) >= 0 && addr.Prev().Compare(o.Last) <= 0 {
			for _, number := range []uint16{o.Ports.First - 1, o.Ports.First, o.Ports.Last, o.Ports.Last + 1} {
				probes = append(probes, packet{port: port{"TCP", number}}, packet{port: port{"UDP", number}})
			}
		}
	}
	for i := range probes {
		probes[i].to = addr
	}
	return probes
}

func (p packet) destination() network.Destination {
	return network.Destination{Addr: netip.AddrPortFrom(p.to, p.Port), Host: p.name, Protocol: network.Protocol(strings.ToLower(p.Protocol))}
}

// inWideBlock reports whether addr is in a blocked range that holds a whole /16.
func inWideBlock(policy *network.Policy, addr netip.Addr) bool {
	for _, r := range slices.Concat(policy.IPv4().Blocked, policy.IPv6().Blocked) {
		if r.First.Compare(addr) <= 0 && addr.Compare(r.Last) <= 0 {
			return slices.ContainsFunc(r.Prefixes(), func(p netip.Prefix) bool { return p.Bits() <= 16 })
		}
	}
	return false
}

func requireAgreement(t *testing.T, policy *network.Policy, e evaluator) {
	t.Helper()
	reversed := e.reversed()
	for _, addr := range edges(policy, e) {
		for _, p := range probesFor(policy, addr) {
			want := policy.Decide(p.destination())
			allowed, matched := e.verdict(p)
			switch {
			case allowed != want.Allowed:
				t.Fatalf("%+v: the object says %v, and Decide %+v", p, allowed, want)
			case !matched && e.kind == "TrafficPolicy":
				t.Fatalf("%+v is left to the plugin's default", p)
			case want.Reason == network.ReasonBlocked && reversed.allows(packet{to: addr, port: p.port}) && inWideBlock(policy, addr):
				t.Fatalf("%+v is blocked only by the order of the rules", p)
			}
		}
	}
}

func TestObjectsAgreeWithDecideOnRandomPolicies(t *testing.T) {
	for _, kind := range kinds {
		for seed := range uint64(100) {
			t.Run(fmt.Sprint(kind, "/", seed), func(t *testing.T) {
				profile, config := randomPolicy(rand.New(rand.NewPCG(seed, 0)), kind)
				policy, e := render(t, kind, profile, config)
				requireAgreement(t, policy, e)
			})
		}
	}
}

func TestObjectsAgreeWithE2B(t *testing.T) {
	for _, kind := range kinds {
		probed := 0
		for _, c := range vectors.Decisions(t) {
			config, err := kind.Profile().ParseCreate(c.Body)
			if err != nil {
				requireProblem(t, err, network.CodeUnsupported, "")
				continue
			}
			_, e := render(t, kind, kind.Profile(), config)
			for _, p := range c.Probes {
				probed++
				require.Equal(t, p.Allow, e.allows(packet{netip.MustParseAddr(p.IP), port{"TCP", p.Port}, p.Host}), "%s, %s: %+v", kind, c.Name, p)
			}
		}
		require.Greater(t, probed, 100)
	}
}

func TestShortListsMeanTheSameInAnyOrder(t *testing.T) {
	for _, egress := range []network.Egress{
		{},
		{DenyOut: []string{"203.0.113.0/24", "2001:db8::/32"}, AllowOut: []string{"203.0.113.7"}},
		{DenyOut: []string{network.AllTraffic}, AllowOut: []string{"203.0.113.7", "8.0.0.0/5"}},
	} {
		policy, e := render(t, kubepolicy.TrafficPolicy, kubepolicy.TrafficPolicy.Profile(), network.Config{Egress: egress})
		requireAgreement(t, policy, e.reversed())
	}
}

// scattered returns entries that no wider range can merge. The format takes two bytes.
func scattered(n int, format string) []string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf(format, i/100, i%100*2+1)
	}
	return list
}

func TestAny500EntriesFitATrafficPolicy(t *testing.T) {
	all := []string{network.AllTraffic}
	for name, egress := range map[string]network.Egress{
		"allowed":       {AllowOut: scattered(499, "11.%d.%d.7"), DenyOut: all},
		"denied":        {DenyOut: scattered(500, "11.%d.%d.7")},
		"denied IPv6":   {DenyOut: scattered(500, "2001:db8:%d:%d::7")},
		"holes":         {DenyOut: scattered(250, "2001:db8:%d:%d::/64"), AllowOut: scattered(250, "2001:db8:%d:%d::7")},
		"names":         {AllowOut: append(scattered(250, "n%[2]d.d%[1]d.example.com"), scattered(249, "11.%d.%d.7")...), DenyOut: all},
		"both families": {DenyOut: append(scattered(250, "11.%d.%d.7"), scattered(250, "2001:db8:%d:%d::7")...)},
		"all IPv6":      {AllowOut: append(scattered(498, "11.%d.%d.7"), "::/0"), DenyOut: all},
		"over blocked":  {DenyOut: append(scattered(498, "2001:db8:%d:%d::7"), "::/3"), AllowOut: []string{"::/4"}},
	} {
		t.Run(name, func(t *testing.T) {
			policy, e := render(t, kubepolicy.TrafficPolicy, kubepolicy.TrafficPolicy.Profile(), network.Config{Egress: egress})
			if name == "denied" || name == "both families" { // the IPv6 forms of so many IPv4 ranges are denied whole
				egress.DenyOut = append(egress.DenyOut, "::/96", "64:ff9b::/96", "2002::/16")
				policy, _ = render(t, kubepolicy.TrafficPolicy, kubepolicy.TrafficPolicy.Profile(), network.Config{Egress: egress})
			}
			requireAgreement(t, policy, e)
			requireOnlyListed(t, kubepolicy.TrafficPolicy.Profile(), network.Config{Egress: egress})
		})
	}
}

func TestIPv4MappedRangeIsNeverWritten(t *testing.T) {
	// What is left of the denied range is ::ffff:0:0/96, which package net reads as all of IPv4.
	config := network.Config{Egress: network.Egress{AllowOut: []string{"::fffe:0:0/96"}, DenyOut: []string{"::fffe:0:0/95"}}}
	for _, kind := range kinds {
		policy, e := render(t, kind, kind.Profile(), config)
		requireAgreement(t, policy, e)
	}
}
