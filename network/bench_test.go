package network_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/bench"
	"github.com/e2bnet/e2bnet/network"
)

var sizes = []int{10, 100, 1000, 10_000}

// workload denies all but n entries: of every ten, five IPv4 ranges, one IPv6
// range, two names and two wildcards. Half of its probes hit an entry.
func workload(n int) (config network.Config, probes []network.Destination) {
	r := rand.New(rand.NewPCG(uint64(n), 2))
	entry := func(i int) (string, network.Destination) {
		v4 := netip.AddrFrom4([4]byte{byte(11 + r.IntN(80)), byte(r.Uint32()), byte(r.Uint32()), 1})
		name := fmt.Sprintf("api%d.example%d.com", r.IntN(1e6), r.IntN(1e3))
		switch i % 10 {
		case 0, 1:
			return name, to(name, v4.String()+":443")
		case 2, 3:
			return "*." + name, to("www."+name, v4.String()+":443")
		case 4:
			v6 := fmt.Sprintf("2001:db8:%x:%x::1", r.IntN(1<<16), r.IntN(1<<16))
			return v6 + "/64", to("", "["+v6+"]:5432")
		}
		return v4.String() + "/24", to("", v4.String()+":5432")
	}
	config.Egress.DenyOut = []string{network.AllTraffic}
	var hits []network.Destination
	for i := range n {
		text, hit := entry(i)
		config.Egress.AllowOut, hits = append(config.Egress.AllowOut, text), append(hits, hit)
	}
	for range 2048 {
		_, miss := entry(r.IntN(10))
		probes = append(probes, pick(r, hits...), miss)
	}
	return config, probes
}

func BenchmarkDecide(b *testing.B) {
	var contenders []func()
	for _, n := range sizes {
		config, probes := workload(n)
		policy, err := network.E2B().Compile(config)
		require.NoError(b, err)
		for _, allows := range []func(network.Destination) bool{
			func(d network.Destination) bool { return policy.Decide(d).Allowed }, newLinear(config).allows,
		} {
			contenders = append(contenders, func() {
				allowed := 0
				for _, d := range probes {
					if allows(d) {
						allowed++
					}
				}
				if allowed < len(probes)/2 {
					b.Fatalf("only %d of %d probes were allowed", allowed, len(probes))
				}
			})
		}
	}
	times := bench.Interleave(b, contenders...)
	for i, n := range sizes {
		b.ReportMetric(times[2*i]/4096, fmt.Sprintf("ns/decide@%d", n))
		b.ReportMetric(times[2*i+1]/4096, fmt.Sprintf("ns/scan@%d", n))
	}
	b.ReportMetric(times[5]/times[4], "scan/decide@1000")
	b.ReportMetric(times[6]/times[0], "decide@10000/decide@10")
}

// mixedWorkload turns half of the workload's entries into ports and requests.
func mixedWorkload(n int) (config network.Config, probes []network.Destination) {
	config, probes = workload(n)
	for i, text := range config.Egress.AllowOut {
		switch i % 10 {
		case 1:
			config.Egress.AllowOut[i] = "GET,HEAD https://" + text + "/repos/*/contents/*"
		case 3:
			config.Egress.AllowOut[i] = text + ":400-500"
		case 5, 6, 7:
			config.Egress.AllowOut[i] = text + ":5432"
		}
	}
	for i := range probes {
		if probes[i].Host != "" {
			probes[i].Method, probes[i].Path = "GET", "/repos/acme/contents/docs/README.md"
		}
	}
	return config, probes
}

func BenchmarkDecideMixed(b *testing.B) {
	var contenders []func()
	for _, build := range []func(int) (network.Config, []network.Destination){workload, mixedWorkload} {
		config, probes := build(1000)
		policy, err := extended().Compile(config)
		require.NoError(b, err)
		contenders = append(contenders, func() {
			for i, d := range probes {
				if !policy.Decide(d).Allowed && i%2 == 0 {
					b.Fatalf("%+v was denied", d)
				}
			}
		})
	}
	times := bench.Interleave(b, contenders...)
	b.ReportMetric(times[0]/4096, "ns/e2b")
	b.ReportMetric(times[1]/4096, "ns/mixed")
	b.ReportMetric(times[1]/times[0], "mixed/e2b")
}

func BenchmarkCompile(b *testing.B) {
	for _, n := range sizes {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			config, _ := workload(n)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := network.E2B().Compile(config); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
