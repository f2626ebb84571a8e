package node_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/network/node"
)

// A stopwatch keeps the times of one kind of call.
type stopwatch []time.Duration

func (s *stopwatch) time(b *testing.B, call func() error) {
	start := time.Now()
	err := call()
	*s = append(*s, time.Since(start))
	require.NoError(b, err)
}

func (s *stopwatch) medianMilliseconds() float64 {
	return 1000 * slices.Sorted(slices.Values(*s))[len(*s)/2].Seconds()
}

// crowdedMachine has sandboxes with a name and addresses of their own, and its StateDir in memory.
func crowdedMachine(b *testing.B, sandboxes int) (*machine, []node.Sandbox) {
	m := newMachine(b)
	dir, err := os.MkdirTemp("/dev/shm", "state")
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, os.RemoveAll(dir)) })
	m.options.StateDir = dir
	desired := make([]node.Sandbox, sandboxes)
	for n := range desired {
		desired[n] = idleSandbox(n)
	}
	status, err := m.start().Sync(b.Context(), desired)
	require.NoError(b, err)
	require.Empty(b, status.Problems)
	return m, desired
}

// BenchmarkRestart times a Start that takes over 1,000 sandboxes, and a Sync that changes none.
func BenchmarkRestart(b *testing.B) {
	m, desired := crowdedMachine(b, 1000)
	var starts, syncs stopwatch
	for b.Loop() {
		require.NoError(b, m.Close())
		starts.time(b, func() error { m.start(); return nil })
		require.Len(b, m.Status().InForce, len(desired))
		for range 5 {
			syncs.time(b, func() error { _, err := m.Sync(b.Context(), desired); return err })
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(starts.medianMilliseconds(), "ms/start")
	b.ReportMetric(syncs.medianMilliseconds(), "ms/sync")
}

// BenchmarkApply compares Node.Apply with Firewall.Apply of a policy that is compiled
// already, in a namespace with the same sandboxes and a gateway but no log.
func BenchmarkApply(b *testing.B) {
	netnstest.Require(b)
	for name, sandboxes := range map[string]int{"1": 1, "1000": 1000} {
		b.Run(name, func(b *testing.B) {
			m, desired := crowdedMachine(b, sandboxes)
			compile := func(c network.Config) *network.Policy {
				policy, err := m.Profile().Compile(c)
				require.NoError(b, err)
				return policy
			}
			gateway, err := egress.New(egress.Options{})
			require.NoError(b, err)
			bare, err := nftables.New(nftables.Options{InterfacePrefix: "guest", Gateway: gateway, GatewayPort: 15001, DNSPort: 15053})
			require.NoError(b, err)
			ns, err := netns.Add("bare")
			require.NoError(b, err)
			b.Cleanup(func() { _, _ = bare.Close(), ns.Delete() })
			require.NoError(b, ns.Do(func() error { return bare.Install(b.Context()) }))
			for _, sb := range desired {
				require.NoError(b, bare.Attach(b.Context(), nftables.Sandbox{ID: sb.ID, Interface: sb.Interface, Addrs: sb.Addrs, Policy: compile(sb.Network)}))
			}

			var withNode, withFirewall stopwatch
			for id, generation := desired[0].ID, int64(2); b.Loop(); generation++ {
				config := idleSandbox(2000 + int(generation%2)).Network
				policy := compile(config)
				withNode.time(b, func() error { return m.Apply(b.Context(), id, generation, config) })
				withFirewall.time(b, func() error { return bare.Apply(b.Context(), id, generation, policy) })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(withNode.medianMilliseconds(), "ms/apply")
			b.ReportMetric(withNode.medianMilliseconds()/withFirewall.medianMilliseconds(), "node/firewall")
		})
	}
}
