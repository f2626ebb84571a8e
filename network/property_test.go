package network_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// linear is the plain reading of the rules: parsed once, then scanned in order.
// It shares no code with Policy.
type linear struct {
	blocked, allow, deny, dns []netip.Prefix
	names                     []string
}

func newLinear(c network.Config) *linear {
	l := &linear{}
	l.blocked, _ = readEntries(strings.Fields(`0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16 169.254.0.0/16
		172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 224.0.0.0/4 :: ::1 64:ff9b:1::/48 fc00::/7 fe80::/10 fec0::/10 ff00::/8`))
	l.blocked = withIPv6Forms(l.blocked)
	l.allow, l.names = readEntries(c.Egress.AllowOut)
	l.deny, _ = readEntries(c.Egress.DenyOut)
	l.deny = withIPv6Forms(l.deny)
	if c.AllowInternetAccess != nil && !*c.AllowInternetAccess {
		l.deny, _ = readEntries([]string{"0.0.0.0/0"})
	}
	if servers := c.Egress.DNSServers; len(l.names) > 0 {
		if servers == nil {
			servers = []string{"8.8.8.8"}
		}
		l.dns, _ = readEntries(servers)
	}
	return l
}

func withIPv6Forms(prefixes []netip.Prefix) []netip.Prefix {
	for _, prefix := range prefixes {
		if b, bits := prefix.Addr().AsSlice(), prefix.Bits(); len(b) == 4 {
			forms, _ := readEntries(strings.Fields(fmt.Sprintf("64:ff9b::%s/%d ::%[1]s/%[2]d 2002:%x:%x::/%d", prefix.Addr(), 96+bits, b[:2], b[2:], 16+bits)))
			prefixes = append(prefixes, forms...)
		}
	}
	return prefixes
}

func readEntries(entries []string) (prefixes []netip.Prefix, names []string) {
	for _, entry := range entries {
		entry = strings.TrimSpace(entry)
		if addr, err := netip.ParseAddr(entry); err == nil {
			entry = fmt.Sprint(addr.Unmap(), "/", addr.Unmap().BitLen())
		}
		prefix, err := netip.ParsePrefix(entry)
		if err != nil {
			names = append(names, strings.ToLower(strings.TrimSuffix(entry, ".")))
			continue
		}
		if prefixes = append(prefixes, prefix.Masked()); prefix.Masked().String() == "0.0.0.0/0" {
			prefixes = append(prefixes, netip.MustParsePrefix("::/0"))
		}
	}
	return prefixes, names
}

func contains(prefixes []netip.Prefix, addr netip.Addr) bool {
	for _, prefix := range prefixes {
		if prefix.Contains(addr) {
			return true
		}
	}
	return false
}

func matches(patterns []string, host string) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	for _, pattern := range patterns {
		if pattern == host || pattern[0] == '*' && strings.HasSuffix(host, pattern[1:]) {
			return true
		}
	}
	return false
}

func (l *linear) allows(d network.Destination) bool {
	addr, port := d.Addr.Addr().Unmap(), d.Addr.Port()
	if contains(l.blocked, addr) {
		return false
	}
	if d.Host != "" && (port == 80 || port == 443) && matches(l.names, d.Host) {
		return true
	}
	return contains(l.allow, addr) || !contains(l.deny, addr) || port == 53 && contains(l.dns, addr)
}

// edges returns the first and last address of every range, and their neighbors.
func (l *linear) edges() []netip.Addr {
	var edges []netip.Addr
	for _, prefix := range slices.Concat(l.blocked, l.allow, l.deny, l.dns) {
		bytes := prefix.Addr().AsSlice()
		for bit := prefix.Bits(); bit < 8*len(bytes); bit++ {
			bytes[bit/8] |= 0x80 >> (bit % 8)
		}
		last, _ := netip.AddrFromSlice(bytes)
		edges = append(edges, prefix.Addr().Prev(), prefix.Addr(), last, last.Next())
	}
	return slices.DeleteFunc(edges, func(addr netip.Addr) bool { return !addr.IsValid() })
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// randomAddr draws on few byte values, so that ranges often nest and touch.
func randomAddr(r *rand.Rand) netip.Addr {
	bytes := make([]byte, pick(r, 4, 4, 16))
	for i := range bytes {
		bytes[i] = pick[byte](r, 0, 1, 10, 11, 128, 254, 255)
	}
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

func randomName(r *rand.Rand) string {
	return pick(r, "", "a.", "b.", "a.b.") + pick(r, "a", "B", "ab") + pick(r, ".com", ".ORG", ".com.")
}

func randomRange(r *rand.Rand) string {
	addr := randomAddr(r)
	if addr.IsUnspecified() || r.IntN(4) > 0 {
		return fmt.Sprint(addr, "/", r.IntN(addr.BitLen()+1))
	}
	if addr.Is4() {
		return pick(r, "", " ", "::ffff:") + addr.String()
	}
	return addr.String()
}

func randomConfig(r *rand.Rand) network.Config {
	var c network.Config
	for range r.IntN(12) {
		c.Egress.AllowOut = append(c.Egress.AllowOut, randomRange(r))
	}
	for range r.IntN(12) {
		c.Egress.DenyOut = append(c.Egress.DenyOut, randomRange(r))
	}
	no, yes := false, true
	c.AllowInternetAccess = pick(r, nil, nil, &yes, &no)
	if r.IntN(2) == 0 {
		for range 1 + r.IntN(3) {
			c.Egress.AllowOut = append(c.Egress.AllowOut, pick(r, randomName(r), randomName(r), "*."+randomName(r), pick(r, "*", "*.com")))
		}
		c.Egress.DenyOut = append(c.Egress.DenyOut, network.AllTraffic)
		c.Egress.DNSServers = pick(r, nil, []string{}, []string{"1.1.1.1", "10.0.0.2"})
	}
	return c
}

// forRandomConfigs gives check a config, its policy, and destinations to try.
func forRandomConfigs(t *testing.T, check func(r *rand.Rand, c network.Config, p *network.Policy, probes []network.Destination)) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 1))
		config := randomConfig(r)
		policy, err := network.E2B().Compile(config)
		require.NoError(t, err, "seed %d", seed)
		var probes []network.Destination
		for _, addr := range append(newLinear(config).edges(), randomAddr(r), randomAddr(r)) {
			addr = pick(r, addr, netip.AddrFrom16(addr.As16()))
			probes = append(probes, network.Destination{Addr: netip.AddrPortFrom(addr, pick[uint16](r, 22, 53, 80, 443)), Host: pick(r, "", randomName(r))})
		}
		check(r, config, policy, probes)
	}
}

func TestDecideEqualsTheLinearReference(t *testing.T) {
	verdicts := map[bool]int{}
	forRandomConfigs(t, func(_ *rand.Rand, c network.Config, p *network.Policy, probes []network.Destination) {
		reference := newLinear(c)
		for _, d := range probes {
			require.Equal(t, reference.allows(d), p.Decide(d).Allowed, "%+v to %+v", c, d)
			verdicts[reference.allows(d)]++
		}
	})
	require.Greater(t, min(verdicts[true], verdicts[false]), 5000, "the probes must try both verdicts")
}

func TestTheNeutralFormEqualsTheLinearReference(t *testing.T) {
	flatten := func(v4, v6 []network.Range) (prefixes []netip.Prefix) {
		for _, ranges := range [][]network.Range{v4, v6} {
			for i, r := range ranges {
				require.True(t, i == 0 || ranges[i-1].Last.Next().Less(r.First), "%v are not sorted and apart", ranges)
				prefixes = append(prefixes, r.Prefixes()...)
			}
		}
		return prefixes
	}
	forRandomConfigs(t, func(_ *rand.Rand, c network.Config, p *network.Policy, probes []network.Destination) {
		reference, v4, v6 := newLinear(c), p.IPv4(), p.IPv6()
		neutral := linear{blocked: flatten(v4.Blocked, v6.Blocked), allow: flatten(v4.Allowed, v6.Allowed), deny: flatten(v4.Denied, v6.Denied), names: p.Names()}
		for _, opening := range p.Openings() {
			require.Equal(t, network.PortRange{First: 53, Last: 53}, opening.Ports)
			neutral.dns = append(neutral.dns, opening.Prefixes()...)
		}
		for _, d := range probes {
			addr := d.Addr.Addr().Unmap()
			require.Equal(t, reference.allows(d), neutral.allows(d), "%+v to %+v", c, d)
			require.NotEqual(t, contains(neutral.allow, addr), contains(neutral.deny, addr), "%+v at %v", c, addr)
			require.Equal(t, contains(reference.blocked, addr), contains(neutral.blocked, addr), "%+v at %v", c, addr)
		}
	})
}

func TestOrderAndDuplicatesChangeNoVerdict(t *testing.T) {
	forRandomConfigs(t, func(r *rand.Rand, c network.Config, p *network.Policy, probes []network.Destination) {
		for _, list := range []*[]string{&c.Egress.AllowOut, &c.Egress.DenyOut} {
			mixed := slices.Concat(*list, (*list)[:r.IntN(len(*list)+1)])
			r.Shuffle(len(mixed), func(i, j int) { mixed[i], mixed[j] = mixed[j], mixed[i] })
			*list = mixed
		}
		shuffled, err := network.E2B().Compile(c)
		require.NoError(t, err)
		for _, d := range probes {
			require.Equal(t, p.Decide(d).Reason, shuffled.Decide(d).Reason, "%+v to %+v", c, d)
		}
	})
}

func TestExactlyWhatValidatesCompiles(t *testing.T) {
	outcomes := map[bool]int{}
	forRandomConfigs(t, func(r *rand.Rand, c network.Config, _ *network.Policy, _ []network.Destination) {
		if len(c.Egress.AllowOut) > 0 && r.IntN(2) == 0 {
			entry := []byte(c.Egress.AllowOut[0])
			entry[r.IntN(len(entry))] = pick[byte](r, '0', '9', 'a', '.', ':', '/', '*', '%', ' ', 0xff)
			c.Egress.AllowOut[0] = string(entry)
		}
		profile := network.Profile{Features: network.E2B().Features &^ (1 << r.IntN(16))}
		policy, err := profile.Compile(c)
		require.Equal(t, profile.Validate(c), err)
		require.Equal(t, err == nil, policy != nil)
		outcomes[err == nil]++
	})
	require.Greater(t, min(outcomes[true], outcomes[false]), 50, "the configs must be of both kinds")
}

func TestReplacingTwiceEqualsReplacingOnce(t *testing.T) {
	replace := func(c, with network.Config) network.Config {
		on := true
		replaced, err := c.Replace(network.Update{AllowInternetAccess: cmp.Or(with.AllowInternetAccess, &on), Egress: with.Egress})
		require.NoError(t, err)
		return replaced
	}
	first := parse(t, everyField)
	forRandomConfigs(t, func(r *rand.Rand, last network.Config, _ *network.Policy, _ []network.Destination) {
		once := replace(first, last)
		require.Equal(t, once, replace(once, last))
		require.Equal(t, once, replace(replace(first, randomConfig(r)), last))
	})
}
